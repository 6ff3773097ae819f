"""From a run's labels to its model: the mix of features, the fit, and probabilities."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.core import calibration
from torchbudget.pool.auto import slope
from torchbudget.pool.auto.features import Features, Weights
from torchbudget.pool.auto.least_squares import Fit, Rows
from torchbudget.pool.ledger import Labels

# The shares of the linear, RBF and graph parts that compete.
_MIXES = (
    *((1.0, 0.0, 0.0), (0.7, 0.3, 0.0), (0.25, 0.75, 0.0), (0.02, 0.98, 0.0)),
    *((0.7, 0.2, 0.1), (0.4, 0.4, 0.2), (0.05, 0.65, 0.3), (0.02, 0.38, 0.6)),
)
_CLASS_REGS = (0.25, 0.6, 1.5)
_REAL_REGS = (0.0005, 0.005, 0.04, 0.2, 0.6, 1.5)
_CONSTANT = 0.3  # the share of the intercept
FIRST_SETTING = (0.25, 0.5, 0.25, _CONSTANT, 0.15)  # while the labels are all alike
MOST_DECIDING = 400
_FIRST_TRUST = 0.5  # worth about two labels that bear the guess out
_ROWS_FOR_THE_SLOPE = 1000
_GROWTH = 1.3  # of the labels, between one choice of the setting and the next


def deciding_labels(labels: Labels) -> Labels:
    """Return the labels that choose the setting. They change seldom, so it can be kept."""
    counts = labels.used.sum(1, keepdim=True)
    rungs = (_GROWTH ** torch.arange(80, device=counts.device).double()).long()
    reach = rungs[torch.searchsorted(rungs, counts, right=True) - 1].minimum(counts)
    size = reach.clamp_max(MOST_DECIDING)
    places = torch.arange(int(size.max()), device=counts.device)
    return labels.take((places * reach // size.clamp_min(1)).masked_fill(places >= size, -1))


def choose_setting(features: Features, labels: Labels, n_classes: int | None) -> Tensor:
    """Return [runs, 5]: the share of each part, then ``reg``.

    Each candidate counts by the marginal likelihood of the labels. Unlike the leave-one-out
    error, that is not misled by how the rows were picked.
    """
    first = labels.values.new_tensor(FIRST_SETTING).expand(len(labels.rows), -1)
    used, targets = labels.used, _targets(labels, n_classes).values
    if not used.shape[1]:
        return first
    rows = Rows(features, labels.rows, used, torch.ones_like(first[:, :4]))
    grams = rows.grams()
    # Copies of a row, which share its label, would pass for proof that labels have no noise.
    whole = grams.sum(0)
    norms = whole.diagonal(dim1=1, dim2=2)
    used = used & ~(norms[:, :, None] + norms[:, None] - 2 * whole < 1e-9).tril(-1).any(2)
    grams *= used[:, :, None] & used[:, None]
    targets = targets * used[:, :, None]
    regs = _CLASS_REGS if n_classes else _REAL_REGS
    candidates = first.new_tensor([(*mix, _CONSTANT, reg) for mix in _MIXES for reg in regs])
    evidence = []
    for candidate in candidates:
        matrix = torch.tensordot(candidate[:4], grams, 1)
        matrix.diagonal(dim1=1, dim2=2).add_(candidate[4].where(used, 1))
        factor = torch.linalg.cholesky(matrix)
        misfit = torch.linalg.solve_triangular(factor, targets, upper=False).square().sum((1, 2))
        volume = factor.diagonal(dim1=1, dim2=2).log().sum(1)
        evidence.append(-used.sum(1) / 2 * (misfit + 1e-9).log() - volume + candidate[4].log() / 2)
    # The heads share their rows, and so count for less than as many independent ones.
    belief = (torch.stack(evidence, 1) * ((n_classes or 2) - 1) ** 0.5).softmax(1)
    return (belief @ candidates).where(_are_varied(labels)[:, None], first)


class Predictor(NamedTuple):
    weights: Weights
    slope: Tensor  # [runs]: what turns margins into logits
    n_labels: Tensor

    @classmethod
    def joined(cls, tiles: list["Predictor"]) -> "Predictor":
        weights, *others = zip(*tiles, strict=True)
        return cls(Weights(*map(torch.cat, zip(*weights, strict=True))), *map(torch.cat, others))

    def __call__(self, features: Features) -> Tensor:
        return self.weights.margins(features)

    def probabilities(self, margins: Tensor) -> Tensor:
        return calibration.probabilities(margins, self.slope, self.n_labels)


class PoolFit:
    """The least-squares model of some runs."""

    def __init__(
        self, features: Features, labels: Labels, setting: Tensor, n_classes: int | None
    ) -> None:
        self.features, self.labels, self.setting = features, labels, setting
        self.n_classes, self.targets = n_classes, _targets(labels, n_classes)

    @cached_property
    def fit(self) -> Fit:
        return fit_rows(self.features, self.labels.rows, self.setting)

    @cached_property
    def predictor(self) -> Predictor:
        dense, terms = self.fit.weights(self._residuals)
        if guess := self.features.guess:
            dense = dense + self._trust * guess.weights.dense
            terms = terms + self._trust * guess.weights.terms
        centre, scale = self.targets.centre, self.targets.scale[:, None]
        dense = dense * scale
        dense[:, -1] += centre + self._calibration.shift
        weights = Weights(dense, terms * scale)
        n_labels = self.labels.used.sum(1) + (guess.margins.shape[1] if guess else 0)
        return Predictor(weights, self._slope(weights), n_labels)

    def on_pool(self) -> Tensor:
        """Return probabilities [runs, rows, classes], or values [runs, rows, 1]."""
        outputs = self.predictor(self.features)
        return (self.predictor.probabilities(outputs) if self.n_classes else outputs).movedim(0, 1)

    def left_out(self) -> Tensor:
        """Return each labelled row's class or value [runs, n], from a fit to all the others."""
        if self.n_classes:
            return (self._left_out + self._calibration.shift[:, None]).argmax(2).double()
        return self._left_out[:, :, 0] * self.targets.scale + self.targets.centre

    def refitted(self, labels: Labels) -> "PoolFit":
        return PoolFit(self.features, labels, self.setting, self.n_classes)

    def _slope(self, weights: Weights) -> Tensor:
        if not self.n_classes:
            return self._calibration.slope
        dense, part, terms, _ = self.features
        rows = torch.arange(
            0, len(dense), -(-len(dense) // _ROWS_FOR_THE_SLOPE), device=part.device
        )
        on_pool = weights.margins(Features(dense[rows], part, terms and terms.take(rows)))
        left_out = self._left_out + self._calibration.shift[:, None]
        return slope.posterior_mean(left_out, self.labels, on_pool.movedim(0, 1))

    @cached_property
    def _left_out(self) -> Tensor:
        return self.targets.values - self._residuals + self.fit.left_out(self._residuals)

    @cached_property
    def _residuals(self) -> Tensor:
        """What is left to fit, once the guess has had its say."""
        if not self.features.guess:
            return self.targets.values
        return self.targets.values - self._trust * self._guessed

    @cached_property
    def _guessed(self) -> Tensor:
        assert self.features.guess
        return self.features.guess.margins[self.labels.rows] * self.labels.used[:, :, None]

    @cached_property
    def _trust(self) -> Tensor:
        """The guess's weight [runs, 1, 1], by generalised least squares. It starts at 1."""
        duals = self.fit.duals(self._guessed)
        agreement = (duals * self.targets.values).sum((1, 2)) + _FIRST_TRUST
        size = (duals * self._guessed).sum((1, 2)) + _FIRST_TRUST
        return (agreement / size).clamp_min(0)[:, None, None]

    @cached_property
    def _calibration(self) -> calibration.Logistic:
        if not self.n_classes:
            return calibration.Logistic(self.targets.scale[:, 0], self.targets.centre * 0)
        return calibration.fit(self._left_out, self.labels.values.long(), self.labels.used)


def fit_rows(features: Features, rows: Tensor, setting: Tensor) -> Fit:
    return Fit(Rows(features, rows, rows >= 0, setting[:, :4]), setting[:, 4])


def class_counts(labels: Labels, n_classes: int) -> Tensor:
    counts = labels.rows.new_zeros(len(labels.rows), n_classes)
    return counts.scatter_add_(1, labels.values.long(), labels.used.long())


class _Targets(NamedTuple):
    values: Tensor  # [runs, n, heads]
    centre: Tensor  # [runs, 1]
    scale: Tensor  # [runs, 1]


def _targets(labels: Labels, n_classes: int | None) -> _Targets:
    used = labels.used
    ones = labels.values.new_ones(len(used), 1)
    if n_classes:
        values = one_hot(labels.values.long(), n_classes).double() - 1 / n_classes
        return _Targets(values * used[:, :, None], 0 * ones, ones)
    counts = used.sum(1, keepdim=True).clamp_min(1)
    centre = labels.values.sum(1, keepdim=True) / counts
    deviations = (labels.values - centre) * used
    scale = deviations.abs().sum(1, keepdim=True) / counts
    scale = scale.where(scale > 0, 1)
    return _Targets((deviations / scale)[:, :, None], centre, scale)


def _are_varied(labels: Labels) -> Tensor:
    return ((labels.values != labels.values[:, :1]) & labels.used).any(1)
