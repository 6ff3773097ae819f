"""What the reads of an example say of its class, and what a further read would tell."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.prediction.acquirer import gaussian
from torchbudget.prediction.acquirer.bins import Bins, Outcomes
from torchbudget.prediction.acquirer.gaussian import Gaussian
from torchbudget.prediction.acquirer.goals import MOST_CLASSES, Stakes
from torchbudget.prediction.acquirer.groups import Groups

# The reads after which the probabilities are calibrated; between these, the power is interpolated.
DEPTHS = tuple(2**n for n in range(11))
_LEAST_PROBABILITY = 1e-4


class Evidence(NamedTuple):
    """The first axis of each tensor is the node: one history of reads, which rows may share."""

    n_seen: Tensor  # the reads that were not empty
    surprise: Tensor | None  # the groups'
    normal: gaussian.State  # the Gaussian's, or empty

    def take(self, nodes: Tensor) -> "Evidence":
        surprise = None if self.surprise is None else self.surprise.index_select(0, nodes)
        return Evidence(self.n_seen[nodes], surprise, tuple(part[nodes] for part in self.normal))


class Verdict(NamedTuple):
    raw: Tensor  # [nodes, classes]: the probabilities before calibration
    running: Tensor | None  # the running sum of the groups' weights


class Belief:
    """A blend of the groups and the Gaussian, calibrated. Either may be absent."""

    def __init__(
        self,
        bins: Bins,
        scores: Tensor,
        groups: Groups | None,
        normal: Gaussian | None,
        blend: float,
        powers: Tensor,
    ) -> None:
        """``blend`` is the groups' share, and ``powers`` [DEPTHS] sharpen the evidence."""
        self.outcomes, self.groups, self.normal, self.powers = (
            Outcomes(bins),
            groups,
            normal,
            powers,
        )
        self.blend = blend if groups and normal else float(normal is None)
        self.is_quantity = groups.is_quantity if groups else isinstance(normal, gaussian.Regression)
        self.varies = self.outcomes.widths > 0 if groups else torch.zeros_like(bins.is_unordered)
        self.varies = self.varies | normal.varies if normal else self.varies
        self.node_bytes = sum(model.node_bytes for model in (groups, normal) if model)
        self.has_gaps = bool((bins.filled < 1).any())
        self._scores = ScoredValues(bins, scores) if normal and len(scores) else None
        self.prior = self.weigh(self.start()).raw

    def start(self) -> Evidence:
        none = self.outcomes.starts.new_zeros(1)
        surprise = self.groups.start() if self.groups else None
        return Evidence(none, surprise, self.normal.start() if self.normal else ())

    def observe(self, before: Evidence, column: Tensor, value: Tensor, outcome: Tensor) -> Evidence:
        _, surprise, normal = before
        if self.groups and surprise is not None:
            surprise = self.groups.observe(surprise, outcome)
        if self.normal:
            number = self._scores(column, value, outcome) if self._scores else value
            normal = self.normal.observe(normal, column, number)
        return Evidence(before.n_seen + (outcome != self.outcomes.none), surprise, normal)

    def weigh(self, evidence: Evidence) -> Verdict:
        if not self.groups or evidence.surprise is None:
            assert self.normal
            return Verdict(self.normal.probabilities(evidence.normal), None)
        raw, running = self.groups.weigh(evidence.surprise, evidence.n_seen)
        if self.normal:
            raw = self.normal.probabilities(evidence.normal).lerp(raw, self.blend)
        return Verdict(raw, running)

    def probabilities(self, evidence: Evidence, verdict: Verdict) -> Tensor:
        place = evidence.n_seen.clamp(1, DEPTHS[-1]).double().log2()
        power = self.powers[place.floor().long()].lerp(
            self.powers[place.ceil().long()], place.frac()
        )
        return calibrated(verdict.raw, self.prior, power[:, None], self.is_quantity)

    def n_leading(self, depth: int) -> int:
        return self.groups.n_leading(depth) if self.groups else MOST_CLASSES

    def gains(
        self, evidence: Evidence, verdict: Verdict, stakes: list[Stakes], depth: int
    ) -> list[Tensor]:
        """Return what each column [nodes, features] is worth, for stakes on the same classes."""
        gains = []
        if self.groups and verdict.running is not None:
            chances = self.groups.forecast(verdict.running, stakes[0], depth)
            gains = [self.outcomes.by_column(each.worth(chances)) for each in stakes]
        if self.normal:
            smooth = [self.normal.gains(evidence.normal, each) for each in stakes]
            gains = [a.lerp(b, self.blend) for a, b in zip(smooth, gains, strict=False)] or smooth
        return [gain * self.outcomes.filled for gain in gains] if self.has_gaps else gains


class ScoredValues:
    """Put each category's score in its place, for the Gaussian, which needs an order."""

    def __init__(self, bins: Bins, scores: Tensor) -> None:
        self.is_unordered, outcomes = bins.is_unordered, Outcomes(bins)
        is_used = (
            torch.arange(scores.shape[1], device=scores.device)
            < bins.widths[self.is_unordered, None]
        )
        self.scores = scores.new_full((outcomes.none + 1,), torch.nan)
        self.scores[:-1][self.is_unordered[outcomes.column]] = scores[is_used]

    def __call__(self, column: Tensor, value: Tensor, outcome: Tensor) -> Tensor:
        return self.scores[outcome].where(self.is_unordered[column], value)


def calibrated(raw: Tensor, prior: Tensor, power: Tensor, is_quantity: bool) -> Tensor:
    """Return the probabilities once the evidence, but not the prior, is raised to a power."""
    if is_quantity:
        return prior.lerp(raw, power)
    log_prior = (prior + 1e-30).log()
    return log_prior.lerp((raw + _LEAST_PROBABILITY * prior + 1e-30).log(), power).softmax(-1)
