"""Choose the bins, the smoothing, the blend of models and its calibration on held-out rows.

The held-out rows are led through some reads once. Every candidate is then scored on those same
reads, by its log loss or squared error. Prices, losses and limits play no part, so that a run is
the same in any batch.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbudget.core.prices import price_list
from torchbudget.prediction.acquirer import moments
from torchbudget.prediction.acquirer.belief import DEPTHS, Belief, ScoredValues, calibrated
from torchbudget.prediction.acquirer.bins import GROUP, Bins, Outcomes, to_bins
from torchbudget.prediction.acquirer.gaussian import Gaussian, Moments, Regression
from torchbudget.prediction.acquirer.grouping import FIRST_BINS, LARGE, Grouping, Rows
from torchbudget.prediction.acquirer.groups import Groups, Smoothing, Sums
from torchbudget.prediction.acquirer.reader import Reader, Rule
from torchbudget.prediction.acquirer.walk import Limits, walk

MAX_ROWS = 65_536
MAX_CELLS = 2**26

# Each setting in turn goes on along a list while that helps. One that has moved skips its others.
_STEPS: tuple[tuple[str, tuple[Any, ...]], ...] = (
    ("pull", (0.3, 0.1)),
    ("pull", (3.0, 10.0)),
    ("n_bins", (8, 16)),
    ("blur", (0.1, 0.2)),
    ("blur", (0.0,)),
    ("overlap", (0.012, 0.04, 0.12)),
)
# An even blend is the safer guess: another must beat its loss by this factor.
_BLENDS = {0.5: 1.0, 0.25: 1.003, 0.75: 1.003, 0.0: 1.008, 1.0: 1.008}
_NEGLIGIBLE = 0.02  # of the loss with no read
_FOLDS = 5
_HELD_OUT, _HELD_OUT_IF_LARGE = 2400, 1200  # rows; 2,400 show an accuracy to within a point
_WALKED = 32  # reads; deeper calibration takes the same columns of every row
_ROWS_AT_A_TIME = 256
_POWERS = [2 ** (n / 8) for n in range(-24, 9)]


class Fit(NamedTuple):
    bins: Bins
    scores: Tensor
    openers: Tensor
    sums: Sums | None
    smoothing: Smoothing
    moments: list[Moments]  # one for each run of a learner; else one, or none
    blend: float
    powers: Tensor


class _Setting(NamedTuple):
    pull: float = Smoothing().pull
    blur: float = Smoothing().blur
    overlap: float = Smoothing().overlap
    n_bins: int = FIRST_BINS
    is_final: bool = False  # only then is a large table worth its overlapping groups

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(self.pull, self.blur, self.overlap)


def fit(rows: Rows) -> Fit:
    # A seeded shuffle within each class: taking every nth row then keeps the classes' shares.
    n, d = rows.x.shape
    order = torch.randperm(n, generator=torch.Generator().manual_seed(0))
    order = order[rows.classes[order].argsort(stable=True)]
    n_kept = min(n, MAX_ROWS, max(MAX_CELLS // d, 1000))
    rows = rows.take(order[torch.arange(n_kept) * n // n_kept])
    if n_kept >= GROUP:  # the sums over a class of one or two rows would give those away
        is_bare = rows.classes.bincount()[rows.classes] <= 2
        rows = (
            rows._replace(x=rows.x.double().masked_fill_(is_bare[:, None], math.nan))
            if is_bare.any()
            else rows
        )
    tuner = _Tuner(rows)
    setting, by_groups = tuner.best_setting()
    clips, by_normal = tuner.best_gaussian()
    losses = {w: tuner.score(by_normal.lerp(by_groups, w))[0] * lead for w, lead in _BLENDS.items()}
    # In a large table the groups alone are much the quicker, which is worth a little.
    losses[1.0] *= 0.97 if rows.x.numel() > LARGE else 1
    # Where a line is nearly as good, the groups would mostly add chance to the choice of reads.
    losses[0.0] *= 1 if rows.quantity is None else 0.965
    blend = min(losses, key=losses.__getitem__)
    powers = tuner.powers(by_normal.lerp(by_groups, blend), setting, clips, blend)
    del tuner
    whole = Grouping(rows)
    bins, sums = (whole.overlapping_sums if blend else whole.sums)(setting.n_bins)
    normal = [_moments(whole, clips)] if blend < 1 else []
    kept = sums if blend > 0 else None
    return Fit(bins, whole.scores, whole.openers, kept, setting.smoothing, normal, blend, powers)


def _numbers(grouping: Grouping, x: Tensor) -> Tensor:
    """Return rows as the Gaussian sees them, with scores for categories."""
    bins = grouping.sums(FIRST_BINS)[0]
    if not len(grouping.scores):
        return x
    outcomes = Outcomes(bins).of_bins(to_bins(x, bins.edges))
    return ScoredValues(bins, grouping.scores)(torch.arange(x.shape[1]), x.double(), outcomes)


def _moments(grouping: Grouping, clips: bool) -> Moments:
    x, classes, n_classes, quantity, _ = grouping.rows
    if quantity is None:
        return moments.of_classes(_numbers(grouping, x), classes, n_classes)
    return moments.of_quantity(_numbers(grouping, x), quantity, clips)


class _Fold:
    """Models of some rows, and the reads that they make of the others."""

    def __init__(self, kept: Rows, held: Rows, depths: list[int]) -> None:
        self.grouping, self.x, self.depths = Grouping(kept), held.x.double(), depths
        self.numbers, self._normals = _numbers(self.grouping, self.x), dict[bool, Gaussian]()
        self._final: Groups | None = None
        (n, d), is_large = self.x.shape, kept.x.numel() > LARGE
        bins, groups = self.grouping.sums(FIRST_BINS)[0], self.groups(_Setting())
        normal = None if is_large else self.normal(True)
        belief = Belief(
            bins, self.grouping.scores, groups, normal, 0.75, self.x.new_ones(len(DEPTHS))
        )
        reader = Reader(belief, price_list(d), Rule(depths[-1], math.inf), self.grouping.openers)
        no_limit = self.x.new_full((1,), math.inf)
        limits = Limits(torch.tensor(depths[-1:]), no_limit, no_limit)
        columns = torch.full((n, depths[-1] + 1), -1)
        for visit in walk(reader, limits, lambda i, j: self.x[i, j], torch.zeros(n, d).bool()):
            columns[visit.rows, visit.n_paid] = visit.column
        self.columns, self.is_read = columns[:, :-1].clamp_min(0), columns[:, :-1] >= 0

    def groups(self, setting: _Setting) -> Groups:
        if setting.is_final and self._final:
            return self._final
        summed = self.grouping.overlapping_sums if setting.is_final else self.grouping.sums
        bins, sums = summed(setting.n_bins)
        groups = Groups(sums, bins, setting.smoothing)
        self._final = groups if setting.is_final else None
        return groups

    def normal(self, clips: bool) -> Gaussian:
        if clips not in self._normals:
            kind = Gaussian if self.grouping.rows.quantity is None else Regression
            self._normals[clips] = kind(_moments(self.grouping, clips), self.x.shape[1])
        return self._normals[clips]

    def by_groups(
        self, setting: _Setting, columns: Tensor | None = None, depths: Any = None
    ) -> Tensor:
        """Return the probabilities [held out, depths, classes] after the reads, or after these."""
        groups, found = self.groups(setting), []
        table = groups.outcomes.of_bins(
            to_bins(self.x, self.grouping.sums(setting.n_bins)[0].edges)
        )
        read = table.gather(1, self.columns).where(self.is_read, groups.outcomes.none)
        read, depths = (read, self.depths) if columns is None else (table[:, columns], depths)
        surprises, n_seen = groups.surprise.float(), (read != groups.outcomes.none).cumsum(1)
        for part, seen in zip(
            read.split(_ROWS_AT_A_TIME), n_seen.split(_ROWS_AT_A_TIME), strict=True
        ):
            surprise, judged = groups.start(), []
            for start, stop in itertools.pairwise([0, *depths]):
                surprise = surprise + embedding_bag(part[:, start:stop], surprises, mode="sum")
                judged.append(groups.weigh(surprise, seen[:, stop - 1])[0])
            found.append(torch.stack(judged, 1))
        return torch.cat(found)

    def by_normal(self, clips: bool) -> Tensor:
        model, found = self.normal(clips), []
        read = self.numbers.gather(1, self.columns).where(self.is_read, torch.nan)
        for columns, values in zip(self.columns.split(64), read.split(64), strict=True):
            state, judged = tuple(part[0 * columns[:, 0]] for part in model.start()), []
            for depth, (column, value) in enumerate(zip(columns.T, values.T, strict=True), 1):
                state = model.observe(state, column, value)
                if depth in self.depths:
                    judged.append(model.probabilities(state))
            found.append(torch.stack(judged, 1))
        return torch.cat(found)

    def deep(self, setting: _Setting, clips: bool, blend: float, depths: list[int]) -> Tensor:
        """Return the probabilities after so many of the columns that tell most."""
        columns = self.grouping.weights.argsort(descending=True, stable=True)
        found = self.by_groups(setting, columns, depths) * blend if blend else 0
        if blend < 1:
            model = self.normal(clips)
            each = [model.at_once(columns[:n], self.numbers[:, columns[:n]]) for n in depths]
            found = found + torch.stack(each, 1) * (1 - blend)
        return torch.as_tensor(found)


class _Tuner:
    def __init__(self, rows: Rows) -> None:
        (n, d), self.rows = rows.x.shape, rows
        n_held = _HELD_OUT_IF_LARGE if n * d > LARGE else _HELD_OUT
        every = max(_FOLDS, n // n_held)
        n_folds = 1 if every > _FOLDS else min(_FOLDS, n, -(-n_held * every // n))
        fold, depths = torch.arange(n) % every, sorted({min(depth, d) for depth in DEPTHS})
        shallow, self.deep = [n for n in depths if n <= _WALKED], [n for n in depths if n > _WALKED]
        held = [(fold == number).nonzero()[:, 0] for number in range(n_folds)]
        self.folds = [
            _Fold(rows.take(fold != f), rows.take(own), shallow) for f, own in enumerate(held)
        ]
        self.truth = (rows.classes if rows.quantity is None else rows.quantity)[torch.cat(held)]
        shares = rows.classes.bincount(minlength=rows.n_classes).double() / n
        self.prior = shares if rows.quantity is None else shares.new_full((2,), 0.5)
        guessing = (
            torch.special.entr(shares).sum() if rows.quantity is None else rows.quantity.var()
        )
        self.least_loss = _NEGLIGIBLE * len(self.truth) * float(guessing) + 1e-30

    def best_setting(self) -> tuple[_Setting, Tensor]:
        first = setting = _Setting()
        best = self._over_folds(lambda fold: fold.by_groups(first))
        least = self.score(best)[0]
        for name, values in _STEPS:
            for value in values if getattr(setting, name) == getattr(first, name) else ():
                other = setting._replace(**{name: value})
                if other.n_bins > FIRST_BINS and other.n_bins * self.rows.x.numel() > MAX_CELLS:
                    break
                tried = torch.cat([fold.by_groups(other) for fold in self.folds])
                if (loss := self.score(tried)[0]) >= least:
                    break
                setting, best, least = other, tried, loss
        final = setting._replace(is_final=True)
        if self.rows.x.numel() > LARGE:
            best = self._over_folds(lambda fold: fold.by_groups(final))
        return final, best

    def best_gaussian(self) -> tuple[bool, Tensor]:
        """Return whether to clip, which a quantity may do better without."""
        choices = [True] if self.rows.quantity is None else [False, True]
        found = {
            clips: torch.cat([fold.by_normal(clips) for fold in self.folds]) for clips in choices
        }
        clips = min(found, key=lambda choice: self.score(found[choice])[0])
        return clips, found[clips]

    def powers(self, walked: Tensor, setting: _Setting, clips: bool, blend: float) -> Tensor:
        if self.deep:
            deep = self._over_folds(lambda fold: fold.deep(setting, clips, blend, self.deep))
            walked = torch.cat([walked, deep], 1)
        powers = self.score(walked)[1]
        return torch.cat([powers, powers[-1:].expand(len(DEPTHS) - len(powers))])

    def score(self, raw: Tensor) -> tuple[float, Tensor]:
        """Return the loss of probabilities [rows, depths, classes], and the powers for it."""
        powers, is_quantity, losses = raw.new_tensor(_POWERS), self.rows.quantity is not None, []
        for some in powers.split(max(2**20 // raw.numel(), 1)):
            tried = calibrated(raw, self.prior, some[:, None, None, None], is_quantity)
            if is_quantity:
                losses.append((tried[..., 1] - self.truth[:, None]).square().sum(1))
            else:
                right = tried.take_along_dim(self.truth[None, :, None, None], 3)
                losses.append(-(right[..., 0] + 1e-9).log().sum(1))
        loss = torch.cat(losses)
        # The second term keeps a handful of rows from settling on an extreme.
        unit = 40 * loss.amin(0) / len(raw) if is_quantity else 2
        least, best = (loss + unit * powers.log().square()[:, None]).min(0)
        # A like share counts alike at each depth, though the losses fall.
        return float((least + self.least_loss).log().mean().exp()), powers[best]

    def _over_folds(self, work: Callable[[_Fold], Tensor]) -> Tensor:
        return torch.cat([*map(work, self.folds)])
