"""Choose the bins, the smoothing, the models and their calibration on held-out training rows.

The held-out rows are led through some reads once. Every candidate is then scored on those same
reads, by its log loss. Prices and limits play no part, so that a run is the same in any batch.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core.prices import price_list
from torchbudget.prediction.acquirer.belief import DEPTHS, Belief, Model, calibrated
from torchbudget.prediction.acquirer.bins import find_edges, to_bins
from torchbudget.prediction.acquirer.gaussian import Gaussian, Moments, moments_of
from torchbudget.prediction.acquirer.walk import Limits, walk
from torchbudget.prediction.acquirer.weighted_rows import (
    Rows,
    Smoothing,
    WeightedRows,
    nearest_in_class,
)

MAX_ROWS = 65_536
MAX_CELLS = 2**26

# Each setting in turn goes on along its list while that helps.
_STEPS: tuple[tuple[str, tuple[Any, ...]], ...] = (
    ("neighbours", (0.8,)),
    ("whole_class", (0.15, 0.35, 0.7)),
    ("neighbours", (0.25,)),
    ("n_bins", (8, 16)),
)
# The mean of both models is the safer guess: one alone must beat its loss by this factor.
_LEAD_OF_ONE_MODEL = 1.015
_FOLDS = 5
_HELD_OUT = 1200
_BYTES_AT_A_TIME = 2**23
_POWERS = [2 ** (n / 6) for n in range(-9, 7)]


class Fit(NamedTuple):
    rows: Rows | None
    smoothing: Smoothing
    moments: Moments | None
    powers: Tensor


class _Setting(NamedTuple):
    neighbours: float = 0.5
    whole_class: float = 0.05
    n_bins: int = 4

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(self.neighbours, self.whole_class)


class _Fold(NamedTuple):
    kept: Tensor  # the numbers of the rows to fit on
    rows: dict[int, Rows]  # those rows, by the number of bins
    columns: Tensor  # [held out, reads], padded with -1
    values: Tensor


def fit(x: Tensor, y: Tensor, n_classes: int) -> Fit:
    # A seeded shuffle within each class: taking every nth row then keeps the classes' shares.
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(len(x), generator=generator, device="cpu").to(x.device)
    order = order[y[order].argsort(stable=True)]
    n_rows = min(len(x), MAX_ROWS, max(MAX_CELLS // x.shape[1], 1000))
    order = order[torch.arange(n_rows, device=x.device) * len(x) // n_rows]
    tuner = _Tuner(x, y, n_classes, order)
    setting, from_rows = tuner.best_rows()
    from_moments = tuner.gaussian()
    candidates = from_rows, (from_rows + from_moments) / 2, from_moments
    losses, powers = zip(*map(tuner.score, candidates), strict=True)
    choice = min(range(3), key=lambda n: losses[n] * (1 if n == 1 else _LEAD_OF_ONE_MODEL))
    return Fit(
        tuner.rows_of(order, setting.n_bins) if choice < 2 else None,
        setting.smoothing,
        moments_of(x, y, order, n_classes) if choice > 0 else None,
        powers[choice],
    )


class _Tuner:
    def __init__(self, x: Tensor, y: Tensor, n_classes: int, order: Tensor) -> None:
        self.x, self.y, self.n_classes, self.order = x, y, n_classes, order
        self._binned: dict[int, tuple[Tensor, Tensor]] = {}
        every = max(_FOLDS, len(order) // _HELD_OUT)
        n_folds = min(_FOLDS, len(order), -(-_HELD_OUT * every // len(order)))
        n_folds = 1 if every > _FOLDS else n_folds
        fold = torch.arange(len(order), device=x.device) % every
        held = [order[fold == n] for n in range(n_folds)]
        self.folds = [self._fold(order[fold != n], held[n]) for n in range(n_folds)]
        self.labels = y[torch.cat(held)]

    def rows_of(self, kept: Tensor, n_bins: int) -> Rows:
        if n_bins not in self._binned:
            edges = find_edges(self.x, self.order, n_bins)
            self._binned[n_bins] = edges, to_bins(self.x, edges)
        edges, bins = self._binned[n_bins]
        bins, counts = bins[kept], self.y[kept].bincount(minlength=self.n_classes)
        return Rows(edges, bins, nearest_in_class(bins, counts), counts)

    def best_rows(self) -> tuple[_Setting, Tensor]:
        setting = _Setting()
        best = self._weighted(setting)
        for name, values in _STEPS:
            for value in values:
                other = setting._replace(**{name: value})
                if other.n_bins * len(self.order) * self.x.shape[1] > 4 * MAX_CELLS:
                    break
                if self.score(tried := self._weighted(other))[0] >= self.score(best)[0]:
                    break
                setting, best = other, tried
        return setting, best

    def gaussian(self) -> Tensor:
        x, n_classes = self.x, self.n_classes
        moments = (moments_of(x, self.y, fold.kept, n_classes) for fold in self.folds)
        models = (Gaussian(each, x.shape[1]) for each in moments)
        return torch.cat([*map(_replay, models, self.folds)])

    def score(self, probabilities: Tensor) -> tuple[float, Tensor]:
        """Return the log loss of probabilities [rows, DEPTHS, classes], and the powers for it."""
        powers = probabilities.new_tensor(_POWERS)
        rows = torch.arange(len(probabilities), device=powers.device)
        right = [calibrated(probabilities, power)[rows, :, self.labels] for power in powers]
        # The second term keeps a handful of rows from settling on an extreme.
        losses = powers.log().square()[:, None] - torch.stack(right).log().sum(1)
        least, best = losses.min(0)
        return float(least.sum()), powers[best]

    def _weighted(self, setting: _Setting) -> Tensor:
        n_bins, smoothing = setting.n_bins, setting.smoothing
        for fold in self.folds:
            if n_bins not in fold.rows:
                fold.rows[n_bins] = self.rows_of(fold.kept, n_bins)
        models = (WeightedRows(f.rows[n_bins], smoothing, with_gains=False) for f in self.folds)
        return torch.cat([*map(_replay, models, self.folds)])

    def _fold(self, kept: Tensor, held: Tensor) -> _Fold:
        first = _Setting()
        x, rows = self.x[held].double(), self.rows_of(kept, first.n_bins)
        belief = Belief([WeightedRows(rows, first.smoothing)], x.new_ones(len(DEPTHS)))
        no_limit = x.new_full((1,), torch.inf)
        limits = Limits(held.new_tensor([DEPTHS[-1]]), no_limit, no_limit)
        listed, given = price_list(x.shape[1]).to(x.device), torch.zeros_like(x, dtype=torch.bool)
        columns = held.new_full((len(x), DEPTHS[-1] + 1), -1)
        for visit in walk(belief, listed, limits, lambda i, j: x[i, j], given):
            columns[visit.rows, visit.n_paid] = visit.column
        columns = columns[:, :-1]
        values = x.gather(1, columns.clamp_min(0)).where(columns >= 0, torch.nan)
        return _Fold(kept, {first.n_bins: rows}, columns.clamp_min(0), values)


def _replay(model: Model, fold: _Fold) -> Tensor:
    """Return the probabilities [held out, DEPTHS, classes] after the fold's reads."""
    at_a_time, found = max(_BYTES_AT_A_TIME // model.node_bytes, 1), []
    for columns, values in zip(
        fold.columns.split(at_a_time), fold.values.split(at_a_time), strict=True
    ):
        root, judged = torch.zeros_like(columns[:, 0]), []
        state = tuple(part[root] for part in model.start())
        for depth, (column, value) in enumerate(zip(columns.T, values.T, strict=True), 1):
            state = model.observe(state, column, value)
            if depth in DEPTHS:
                judged.append(model.judge(state, None)[0])
        found.append(torch.stack(judged, 1))
    return torch.cat(found)
