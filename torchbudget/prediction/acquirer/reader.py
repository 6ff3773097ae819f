"""Choose the next read of some nodes, by a policy and within limits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.core.prices import PriceList, within
from torchbudget.prediction import read_policy
from torchbudget.prediction.acquirer import lookahead, policy
from torchbudget.prediction.acquirer.belief import Belief, Evidence, Verdict
from torchbudget.prediction.acquirer.lookahead import Purse
from torchbudget.prediction.acquirer.policy import Appraisal

_FIXED_READS = 64  # later columns of a fixed order follow in their order of merit by then


class Rule(NamedTuple):
    """All that decides an order of reading, beside the belief and the prices."""

    k: int
    budget: float
    policy: Any = "auto"
    parameters: tuple[tuple[str, float], ...] = ()
    seed: int = 0


class Nodes(NamedTuple):
    evidence: Evidence
    bought: Tensor  # [nodes, features]
    values: Tensor | None  # [nodes, features], only for a policy that names them
    history: Tensor | None  # [nodes]: a digest of the results, only for a policy that draws

    def take(self, nodes: Tensor) -> "Nodes":
        values, history = (None if part is None else part[nodes] for part in self[2:])
        return Nodes(self.evidence.take(nodes), self.bought[nodes], values, history)


class Reader:
    def __init__(
        self,
        belief: Belief,
        listed: PriceList,
        rule: Rule,
        openers: Tensor,
        losses: Tensor | None = None,
        order: Tensor | None = None,
    ) -> None:
        self.belief, self.listed, self.rule = belief, listed, rule
        self.openers, self.losses, self.order = openers, losses, order
        is_own = not isinstance(rule.policy, str)
        self.inputs = read_policy.inputs_of(rule.policy) if is_own else ()
        self.draws = rule.policy == "random" or "uniform" in self.inputs
        self.can_read = torch.ones_like(belief.varies) if is_own else belief.varies
        looks_ahead = losses is not None or bool(belief.groups and len(openers))
        # Then each read is the most telling, whatever the limits.
        self.is_plain = listed.is_flat() and not looks_ahead
        self.goes_by_bins = belief.normal is None and "values" not in self.inputs
        self.node_bytes = belief.node_bytes + lookahead.node_bytes(
            belief, openers, losses is not None
        )
        self.early_choices: dict[tuple[Any, ...], int] = {}  # for rows that come one at a time

    def start(self) -> Nodes:
        evidence, bought = self.belief.start(), torch.zeros_like(self.can_read)[None]
        values = self.listed.prices[None] * torch.nan if "values" in self.inputs else None
        return Nodes(evidence, bought, values, evidence.n_seen if self.draws else None)

    def observe(self, nodes: Nodes, column: Tensor, value: Tensor, outcome: Tensor) -> Nodes:
        evidence, bought, values, history = nodes
        place = column.unsqueeze(1)
        if values is not None:
            values = values.scatter(1, place, value.unsqueeze(1))
        if history is not None:  # a sum, so that the order of the reads plays no part
            history = history + philox.words(column, outcome, 1)[:, 0]
        evidence = self.belief.observe(evidence, column, value, outcome)
        return Nodes(evidence, bought.scatter(1, place, True), values, history)

    def choose(self, nodes: Nodes, verdict: Verdict, depth: int) -> Tensor:
        """Return each node's next column, or -1. Flat prices leave the limits to the caller."""
        if self.is_plain and self.rule.policy == "auto":
            gains = policy.plain_gains(self.belief, nodes.evidence, verdict, depth)
            return policy.best_of(gains, self.can_read > nodes.bought)
        purse = self._purse(nodes.bought)
        if self.rule.policy == "auto":
            return policy.choose(self.appraise(nodes, verdict, depth, purse), purse)
        is_open, offered = purse.is_open, {"prices": purse.prices, "values": nodes.values}
        if self.losses is not None or "gains" in self.inputs:
            offered["gains"], is_wanted, _ = self.appraise(nodes, verdict, depth, purse)
            is_open = is_open & is_wanted.any(1, keepdim=True)
        if nodes.history is not None:
            seed = nodes.history.new_full((1,), self.rule.seed)
            offered["uniform"] = philox.uniform(philox.words(seed, nodes.history, is_open.shape[1]))
        if "probabilities" in self.inputs:
            offered["probabilities"] = self.belief.probabilities(nodes.evidence, verdict)
        for name, value in self.rule.parameters:
            offered[name] = purse.prices.new_full((len(is_open),), value)
        return policy.best_of(self._scores(offered, is_open), is_open)

    def appraise(
        self, nodes: Nodes, verdict: Verdict, depth: int, purse: Purse | None = None
    ) -> Appraisal:
        purse = purse or self._purse(nodes.bought)
        return policy.appraise(
            self.belief, nodes.evidence, verdict, purse, self.losses, self.openers, depth
        )

    def is_confident(self, probabilities: Tensor, confidence: Tensor) -> Tensor:
        """Return [nodes, runs]. Confidence must be earned: a rare rival must be rarer still."""
        doubt, prior = 1 - confidence, self.belief.prior
        sureness, leader = probabilities.max(1, keepdim=True)
        rivals = (probabilities / (prior * prior.shape[1]).clamp(1e-12, 1)).scatter(1, leader, 0)
        return (sureness >= confidence) & (rivals.amax(1, keepdim=True) <= doubt + 1e-12)

    def one_order(self, rows: Tensor) -> Tensor:
        """Return the columns [features] in the order that serves these rows best on the whole."""
        nodes, order = self.start().take(self.openers.new_zeros(len(rows))), []
        is_free, n_steps = self.listed.is_free, _FIXED_READS + int(self.listed.is_free.sum())
        for depth in range(min(n_steps, rows.shape[1])):
            purse = self._purse(nodes.bought[:1])
            gains = self.appraise(nodes, self.belief.weigh(nodes.evidence), depth).gains.mean(
                0, True
            )
            unread = is_free & ~purse.bought
            column = policy.choose(
                Appraisal(gains, unread if unread.any() else purse.is_open, None), purse
            )
            if (chosen := int(column)) < 0:
                break
            order.append(chosen)
            column, value = column.expand(len(rows)), rows[:, chosen].double().contiguous()
            nodes = self.observe(nodes, column, value, self.belief.outcomes.of(column, value))
        rest = (gains / purse.prices.clamp_min(1e-100))[0].argsort(descending=True, stable=True)
        return torch.cat([rest.new_tensor(order), rest[~nodes.bought[0, rest]]])

    def _purse(self, bought: Tensor) -> Purse:
        listed, budget = self.listed, self.rule.budget
        prices, is_open = listed.next_prices(bought), self.can_read > bought
        if budget < math.inf and not self.is_plain:
            is_open &= within(listed.bill(bought)[:, None] + prices, budget)
        reads_left = self.rule.k - (bought > listed.is_free).sum(1, keepdim=True)
        return Purse(listed, bought, prices, is_open, reads_left, budget)

    def _scores(self, offered: dict[str, Any], is_open: Tensor) -> Tensor:
        if self.rule.policy == "random":
            return offered["uniform"]
        if self.rule.policy == "fixed" and self.order is not None:
            return -self.order.argsort(stable=True)
        return read_policy.scores_of(
            self.rule.policy, {n: offered[n] for n in self.inputs}, is_open
        )
