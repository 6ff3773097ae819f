"""Weigh groups of training rows by how well each matches the reads so far.

A group is ten to nineteen like rows of one class. It stands for a distribution over each column's
bins, and a read multiplies its weight by the chance of the bin that came.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from torchbudget.core import memory
from torchbudget.prediction.acquirer.bins import Bins, Outcomes
from torchbudget.prediction.acquirer.goals import MOST_CLASSES, Stakes

# Surprises are whole numbers of this many nats. So their sums are exact, in any order of reading.
_NAT = 2.0**-9
_ANY_BIN = 0.002
# Up to this many chances in all, gains are summed over every group; beyond it, over a sample.
_SUMMED_UP_TO = 2**20
_PAIRS_SUMMED_UP_TO, _PAIR_DRAWS = 640, 64  # likewise in groups, when looking two reads ahead
# (From this many reads, the leading classes to draw from, draws a class). Early weights are spread.
_DRAWS = ((12, 4, 16), (8, 4, 32), (5, 6, 48), (3, 10, 96), (0, 16, 256))


class Sums(NamedTuple):
    """The groups, in order of class. A quantity's classes are slices of its range."""

    counts: Tensor  # [groups, outcomes], uint8: the rows in each bin
    sizes: Tensor  # [groups]
    n_groups: Tensor  # [classes]
    targets: Tensor  # [groups]: a quantity's mean, from 0 to 1 of its span; empty for classes


class Smoothing(NamedTuple):
    pull: float = 1.0  # toward the class; 1 suits what the groups' agreement in a column shows
    blur: float = 0.03  # the share of a bin that goes to each of its neighbours
    overlap: float = 0.0  # after n reads, their evidence is divided by 1 + overlap·(n − 1)


class Groups:
    """A node's state is each group's surprise at the reads."""

    def __init__(self, sums: Sums, bins: Bins, smoothing: Smoothing) -> None:
        self.outcomes, self.overlap = Outcomes(bins), smoothing.overlap
        memory.require(20 * sums.counts.numel(), sums.counts.device, "the Acquirer's tables")
        chances, sizes = _chances(sums, bins, self.outcomes, smoothing), sums.sizes.float()
        n_groups, self.is_quantity = sums.n_groups, bool(len(sums.targets))
        if self.is_quantity:  # a group is then shared between two classes, by its mean
            shares = torch.cat([1 - sums.targets, sums.targets]).float()
            chances, sizes = chances.repeat(2, 1), sizes.repeat(2) * shares
            n_groups = n_groups.sum().repeat(2)
        self.ends = pad(n_groups.cumsum(0), (1, 0))
        self._classes = [*map(slice, self.ends[:-1].tolist(), self.ends[1:].tolist())]
        self.is_summed = chances.numel() <= _SUMMED_UP_TO and len(n_groups) <= MOST_CLASSES
        self.chances = chances.double() if self.is_summed else chances.half()
        self.prior = sizes.log()[None]
        self.surprise = pad(
            chances.log_().div_(-_NAT).round_().short().T, (0, 0, 0, 1)
        ).contiguous()
        self.node_bytes = 24 * len(sizes) + 24 * self.outcomes.none * min(len(n_groups), 16)
        draws = _PAIR_DRAWS, *(n for *_, n in _DRAWS)
        self._steps = {n: torch.arange(0.5, n, device=sizes.device).double() / n for n in draws}

    def start(self) -> Tensor:
        return torch.zeros_like(self.prior)

    def observe(self, surprise: Tensor, outcome: Tensor) -> Tensor:
        return surprise + self.surprise.index_select(0, outcome)

    def weigh(self, surprise: Tensor, n_seen: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities [nodes, classes], and the running sum of the groups' weights."""
        weights = torch.addcdiv(self.prior, surprise, self.divisor(n_seen[:, None])).softmax(1)
        running = pad(weights.cumsum(1, dtype=torch.float64), (1, 0))
        at_ends = running.index_select(1, self.ends)
        return at_ends.diff() / at_ends[:, -1:], running

    def divisor(self, n_seen: Any) -> Any:
        """Return what turns a surprise into a log weight."""
        return (n_seen * self.overlap + (1 - self.overlap)) / -_NAT

    def n_leading(self, depth: int) -> int:
        return MOST_CLASSES if self.is_summed else draws_at(depth)[0]

    def forecast(self, running: Tensor, stakes: Stakes, depth: int) -> Tensor:
        """Return the chance of each outcome in each leading class, [nodes, leading, outcomes]."""
        if self.is_summed:
            return torch.stack([w @ self.chances[own] for w, own in self._by_class(running)], 1)
        drawn = self._draw(running, stakes, draws_at(depth)[1])
        chances = embedding_bag(drawn.flatten(0, 1), self.chances, mode="mean")
        return chances.float().view(len(drawn), -1, self.outcomes.none)

    def forecast_pairs(
        self, running: Tensor, stakes: Stakes, firsts: Tensor, seconds: Tensor
    ) -> Tensor:
        """Return the chances [nodes, leading, m, n] of outcomes [nodes, m] with [nodes, n]."""
        if self.is_summed and len(self.chances) <= _PAIRS_SUMMED_UP_TO:
            parts = ((w[:, None], self.chances[own].T) for w, own in self._by_class(running))
            return torch.stack([(own[firsts] * w) @ own[seconds].mT for w, own in parts], 1)
        drawn = self._draw(running, stakes, _PAIR_DRAWS)[..., None]
        first, second = (self.chances[drawn, each[:, None, None]] for each in (firsts, seconds))
        return first.double().mT @ second.double() / _PAIR_DRAWS

    def _by_class(self, running: Tensor) -> list[tuple[Tensor, slice]]:
        weights = running.diff().add_(1e-30)
        return [
            (weights[:, own] / weights[:, own].sum(1, keepdim=True), own) for own in self._classes
        ]

    def _draw(self, running: Tensor, stakes: Stakes, n_draws: int) -> Tensor:
        """Return the groups [nodes, leading, draws] at even steps through each class's weight."""
        at_ends = running.index_select(1, self.ends).unsqueeze(2)
        low, high = stakes.of(at_ends[:, :-1]), stakes.of(at_ends[:, 1:])
        targets = low.lerp(high, self._steps[n_draws])
        drawn = torch.searchsorted(running, targets.flatten(1)).sub_(1)
        return drawn.clamp_(0, len(self.chances) - 1).view(targets.shape)


def draws_at(depth: int) -> tuple[int, int]:
    return next((n_classes, n_draws) for least, n_classes, n_draws in _DRAWS if depth >= least)


def _chances(sums: Sums, bins: Bins, outcomes: Outcomes, smoothing: Smoothing) -> Tensor:
    """Return each group's distributions, [groups, outcomes].

    A group is drawn toward its class, and a class toward the table, in each column by as much as
    their differences there could be chance.
    """
    column, widths = outcomes.column, outcomes.widths.float()

    def in_column(terms: Tensor) -> Tensor:
        return outcomes.by_column(terms).float().index_select(-1, column)

    def ratio(counts: Tensor, seen: Tensor, mean: Tensor) -> Tensor:
        """Return how much the lines of counts differ, as a multiple of what chance would give."""
        expected = seen * mean
        squares = in_column(((counts - expected).square_() / expected.clamp_min_(1e-9)).sum(0))
        n_free = ((seen > 0).sum(0) - 1) * (in_column(mean > 0) - 1)
        return (squares / n_free.clamp_min(1)).clamp_min(1)

    n_groups = sums.n_groups.tolist()
    parts = list(zip(sums.counts.split(n_groups), sums.sizes.split(n_groups), strict=True))
    totals = torch.stack([counts.sum(0, dtype=torch.int32) for counts, _ in parts]).float()
    seen = in_column(totals)
    overall = (totals.sum(0) + 0.5) / (seen.sum(0) + 0.5 * widths[column])
    to_table = 1 / ratio(totals, seen, overall) if int(sums.sizes.sum()) >= 20 else 0.0
    of_class = ((totals + overall) / (seen + 1)).lerp(overall, to_table)
    blurs = (column[1:] == column[:-1]) & ((widths > 2) & ~bins.is_unordered)[column[1:]]
    found = sums.counts.new_empty(sums.counts.shape, dtype=torch.float32)
    for own, (counts, sizes), whole, total, all_seen in zip(
        found.split(n_groups), parts, of_class, totals, seen, strict=True
    ):
        if len(own):
            counts, sizes = counts.float(), sizes.float()[:, None]
            n_seen = in_column(counts)
            n_each = (all_seen / (n_seen > 0).sum(0).clamp_min(1)).clamp_min(2)
            apart = ratio(counts, n_seen, total / all_seen.clamp_min(1))
            # The prior's rows, were the groups drawn from a Dirichlet distribution.
            n_prior = (
                smoothing.pull * (n_each - apart).clamp_min(0.05) / (apart - 1).clamp_min(1e-6)
            )
            torch.div(counts.add_(n_prior * whole), n_seen.add_(n_prior), out=own)
            flow = own.diff().mul_(smoothing.blur * blurs)
            own[:, :-1] += flow
            own[:, 1:] -= flow
    return found.mul_(1 - _ANY_BIN).add_(_ANY_BIN / widths[column])
