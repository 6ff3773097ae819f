"""One example under one run, as when its cells are fetched. Its time goes on calls, not on sums."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbudget.core.prices import within
from torchbudget.prediction.acquirer.belief import Evidence
from torchbudget.prediction.acquirer.goals import LEAST_SHARE
from torchbudget.prediction.acquirer.groups import Groups, draws_at
from torchbudget.prediction.acquirer.reader import Nodes, Reader

_KEPT_DEPTH, _MOST_KEPT = 12, 50_000  # of the tree of early choices


def lone(reader: Reader, confidence: float) -> "Lone":
    groups = reader.belief.groups
    is_simple = reader.is_plain and reader.goes_by_bins and reader.rule.policy == "auto"
    if is_simple and groups and not groups.is_summed and groups.prior.is_cpu:
        return _OnTheHost(reader, confidence, groups)
    return Lone(reader, confidence)


class Lone:
    def __init__(self, reader: Reader, confidence: float) -> None:
        self.reader, self.confidence, self._nodes = reader, confidence, reader.start()
        self.n_paid, self.bill = 0, 0.0
        self.is_free: list[bool] = reader.listed.is_free.tolist()
        self._prices = None if reader.listed.fees.any() else reader.listed.prices.tolist()
        self._path: list[tuple[int, int]] = []  # each read's column and outcome

    def price(self, column: int) -> float:
        if self._prices is not None:
            return self._prices[column]
        return float(self.reader.listed.next_prices(self._node().bought)[0, column])

    def take(self, column: int, value: float) -> None:
        """Pay for a column, and learn from its value."""
        self.n_paid += not self.is_free[column]
        self.bill += self.price(column)
        self._path.append((column, self._observe(column, value)))

    def probabilities(self) -> Tensor:
        belief, evidence = self.reader.belief, self._node().evidence
        return belief.probabilities(evidence, belief.weigh(evidence))[0]

    def next_column(self) -> int:
        """Return the column to buy, or -1."""
        reader, path = self.reader, tuple(self._path)
        if self.n_paid >= reader.rule.k or (self.confidence < math.inf and self._is_confident()):
            return -1
        if (column := reader.early_choices.get(path)) is None:
            column = self._choose()
            has_room = len(path) < _KEPT_DEPTH and len(reader.early_choices) < _MOST_KEPT
            if reader.goes_by_bins and has_room:
                reader.early_choices[path] = column
        bill: Any = self.bill + self.price(column)  # a float, which spares a tensor
        return column if column >= 0 and within(bill, reader.rule.budget) else -1

    def saving(self, column: int) -> float:
        """Return the loss that this read is expected to spare, with the reads that it leads to."""
        reader, node = self.reader, self._node()
        gains, _, net = reader.appraise(node, reader.belief.weigh(node.evidence), len(self._path))
        if net is None:
            return float(gains[0, column])
        return float(net[0, column]) + self.price(column)

    def _is_confident(self) -> bool:
        chances = self.probabilities()[None]
        return bool(self.reader.is_confident(chances, chances.new_full((1,), self.confidence)))

    def _node(self) -> Nodes:
        return self._nodes

    def _observe(self, column: int, value: float) -> int:
        place = self._nodes.evidence.n_seen.new_full((1,), column)
        cell = self.reader.listed.prices.new_full((1,), value)
        outcome = self.reader.belief.outcomes.of(place, cell)
        self._nodes = self.reader.observe(self._nodes, place, cell, outcome)
        return int(outcome)

    def _choose(self) -> int:
        verdict = self.reader.belief.weigh(self._nodes.evidence)
        return int(self.reader.choose(self._nodes, verdict, len(self._path)))


class _OnTheHost(Lone):
    """The same sums for many groups at flat prices, in NumPy, whose calls cost a fifth as much."""

    def __init__(self, reader: Reader, confidence: float, groups: Groups) -> None:
        super().__init__(reader, confidence)
        self._groups, outcomes = groups, reader.belief.outcomes
        self._edges, self._table = outcomes.edges.numpy(), outcomes.table.numpy()
        self._varied = reader.can_read.numpy().nonzero()[0]
        self._starts = outcomes.starts.numpy()[self._varied]
        self._filled = outcomes.filled.numpy()[self._varied]
        self._surprises, self._ends = groups.surprise.numpy(), groups.ends.numpy()
        self._prior, self._bought = groups.prior.numpy()[0], self._nodes.bought.numpy()[0]
        self._surprise, self._n_seen = np.zeros_like(self._prior), 0
        self._running = np.zeros(len(self._prior) + 1)
        self._sums = torch.from_numpy(self._running[1:])

    def _node(self) -> Nodes:
        n_seen = self._nodes.evidence.n_seen + self._n_seen
        evidence = Evidence(n_seen, torch.from_numpy(self._surprise)[None], ())
        return self._nodes._replace(evidence=evidence)

    def _observe(self, column: int, value: float) -> int:
        place = -1 if math.isnan(value) else bisect_left(self._edges[column], value)
        outcome = int(self._table[column, place])
        self._surprise += self._surprises[outcome]
        self._n_seen += outcome != len(self._surprises) - 1
        self._bought[column] = True
        return outcome

    def _choose(self) -> int:
        groups, running = self._groups, self._running
        logits = self._surprise / np.float32(groups.divisor(self._n_seen)) + self._prior
        # Over all the groups, torch's loops take a third of the time of NumPy's.
        self._sums.copy_(torch.from_numpy(logits).softmax(0)).cumsum_(0)
        at_ends, (n_leading, n_draws) = running[self._ends], draws_at(len(self._path))
        weights = at_ends[1:] - at_ends[:-1]
        leading = (-weights).argsort(kind="stable")[:n_leading]
        steps = np.arange(0.5, n_draws) / n_draws
        drawn = running.searchsorted(at_ends[leading, None] + weights[leading, None] * steps) - 1
        drawn, bags = np.maximum(drawn.ravel(), 0), np.arange(0, drawn.size, n_draws)
        means = embedding_bag(torch.from_numpy(drawn), groups.chances, torch.from_numpy(bags))
        chances = means.float().numpy()
        shares = np.maximum(weights[leading] / running[-1], LEAST_SHARE)
        shares = (shares / shares.sum()).astype(np.float32)
        overall = shares @ chances
        if len(weights) == 2:
            worth = np.square(chances[0] - chances[1]) / overall
        else:
            worth = shares @ (np.log(chances / overall) * chances)
        gains = np.add.reduceat(worth, self._starts) * self._filled
        gains[self._bought[self._varied]] = -np.inf
        best = gains.argmax()
        return int(self._varied[best]) if gains[best] > -np.inf else -1
