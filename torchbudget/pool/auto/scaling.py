"""Put columns of any unit on a like footing, from the pool alone."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchbudget.pool.auto.sparse import Sparse, dense_rows

_FLOOR_SHARE = 0.25  # of a column at its least value, which marks counts and intensities
_FAR = 12.0  # typical deviations from the median; a normal column stays within about 7
_LEAST_COMPONENTS = 16
_LOUDEST_TERM = 4.0  # times the typical column of a sparse matrix
_BLUR = 0.25  # of a bent column's typical deviation
_ROWS_TO_TELL = 2000
_FULL_SHARE = 0.8
_LEAST_EMBEDDING = 64  # columns
_LOUDEST_SHARE = 0.125  # of an embedding's variance, for one column of amounts beside it


class Columns(NamedTuple):
    """A map of each dense column that is the same whatever its unit and offset.

    A count or an intensity is replaced by its root, and a column with far outliers by its asinh.
    Each is then divided by twice its deviation, or by its typical step from the median if that is
    more: standardising would blow up a pixel or a category that is rarely on.
    """

    least: Tensor  # each is [columns]
    is_rooted: Tensor
    median: Tensor
    knee: Tensor  # where asinh starts to bend; 0 for a column that stays straight
    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, x: Tensor, bend: bool = True) -> Self:
        pieces = [_fit_columns(part.T.double().contiguous(), bend) for part in x.split(64, 1)]
        fitted = cls(*map(torch.cat, zip(*pieces, strict=True)))
        return fitted._with_one_scale() if _are_components(x) else fitted

    def __call__(self, x: Tensor) -> Tensor:
        x = x.double() - self.least
        x = _rooted(x, self.is_rooted).sub_(self.median)
        return _bent(x, self.knee).sub_(self.mean).div_(self.scale)

    def of(self, x: Tensor | Sparse, rows: Tensor) -> Tensor:
        return self(dense_rows(x, rows))

    def blurred(self) -> Self:
        """Return nearly the same map, with no figure that is the cell of one row.

        A rooted column keeps its least value, which a quarter of the rows share.
        """
        is_bent = self.knee > 0
        step = (self.knee.where(is_bent, 1) * _BLUR).log2().floor().exp2()
        median = self.median + self.least * ~self.is_rooted
        median = ((median / step).round() * step).where(is_bent, median + self.mean)
        return self._replace(
            least=median.where(~self.is_rooted, self.least),
            median=median.where(self.is_rooted, 0),
            knee=(self.knee / step).round() * step,
            mean=self.mean.where(is_bent, 0),
        )

    def _with_one_scale(self) -> Self:
        straight = (self.knee == 0) & ~self.is_rooted
        return self._replace(scale=self.scale.where(~straight, self.scale.median()))


def _fit_columns(x: Tensor, bend: bool) -> tuple[Tensor, ...]:
    """Fit x [columns, rows]."""
    least = x.amin(1)
    x = x - least[:, None]
    is_rooted = ((x == 0).double().mean(1) >= _FLOOR_SHARE) & bend
    x = _rooted(x.T, is_rooted).T
    median = x.median(1).values
    x = x - median[:, None]
    moved = x != 0
    typical = x.abs().where(moved, torch.nan).nanmedian(1).values.nan_to_num()
    is_far = (x.abs().amax(1) > _FAR * typical) & bend
    knee = typical.where(is_far, 0)
    x = _bent(x.T, knee).T
    peak = x.abs().amax(1).clamp_min(torch.finfo(x.dtype).tiny)  # squares must not overflow
    unit = x / peak[:, None]
    step = (unit.square().sum(1) / moved.sum(1).clamp_min(1)).sqrt()
    scale = peak * torch.maximum(2 * unit.std(1, correction=0), step)
    return least, is_rooted, median, knee, x.mean(1), scale.where(moved.any(1), torch.inf)


def _rooted(x: Tensor, is_rooted: Tensor) -> Tensor:
    return x.abs().sqrt_().copysign_(x).where(is_rooted, x) if is_rooted.any() else x


def _bent(x: Tensor, knee: Tensor) -> Tensor:
    bent = knee.nonzero()[:, 0]
    x[:, bent] = (x[:, bent] / knee[bent]).asinh()
    return x


def _are_components(x: Tensor) -> bool:
    """Whether the columns look like those of PCA or LSA, whose falling scales mean something."""
    if x.shape[1] < _LEAST_COMPONENTS or len(x) < 2:
        return False
    spread = x[:4096, 1:].double().std(0)  # LSA's first column is mostly the mean
    falls = (spread[1:] <= 1.2 * spread[:-1]).double().mean() > 0.95
    return bool(falls and 1.5 * spread[-1] < spread[0] < 100 * spread[-1])


class Vectors(NamedTuple):
    """The columns of sparse rows that are nearly always full: an embedding, and any amounts.

    They are centred, and keep their proportions.
    """

    columns: Tensor  # in rising order
    mean: Tensor
    scale: Tensor

    @classmethod
    def among(cls, x: Sparse, sample: Tensor) -> Self | None:
        """Return None unless the rows have an embedding, and sparse columns beside it."""
        some = x.take(sample[:_ROWS_TO_TELL])
        used, counts = some.columns[some.values != 0].unique(return_counts=True)
        columns = used[counts >= _FULL_SHARE * some.n_rows]
        if len(columns) < _LEAST_EMBEDDING or not x.without(columns).values.any():
            return None
        full = some.within(columns).dense()
        spread = full.std(0, correction=0)
        loudest = spread.median() * (_LOUDEST_SHARE * len(columns)) ** 0.5
        scale = (spread / loudest).nan_to_num(1).clamp_min(1) * spread.median().clamp_min(1e-100)
        return cls(columns, full.mean(0), scale)

    def of(self, x: Tensor | Sparse, rows: Tensor) -> Tensor:
        assert isinstance(x, Sparse)
        return x.take(rows).within(self.columns).dense().sub_(self.mean).div_(self.scale)


class TermWeights(NamedTuple):
    """Sparse rows at unit length. Whole numbers are taken for counts, and become log TF-IDF."""

    used: Tensor  # the columns that the pool uses, in rising order
    weight: Tensor  # [used]
    are_counts: bool

    @classmethod
    def fit(cls, x: Sparse) -> Self:
        used = x.columns[x.values != 0].unique()
        by_column = x.within(used).transposed()
        are_counts = bool((x.values == x.values.round()).all())
        values = _damped(by_column.values, are_counts)
        n_rows = by_column.row_sums((values != 0).double())
        size = (by_column.row_sums(values.square()) / n_rows).sqrt()
        # A column of amounts beside the terms would drown them.
        weight = (_LOUDEST_TERM * size.median() / size).clamp_max(1)
        if are_counts:
            weight *= 1 + ((1 + x.n_rows) / (1 + n_rows)).log()
        return cls(used, weight, are_counts)

    def __call__(self, x: Sparse) -> Sparse:
        x = x.within(self.used)
        values = _damped(x.values, self.are_counts) * self.weight[x.columns]
        length = x.row_sums(values.square()).sqrt()
        return x._replace(values=values / length.where(length > 0, 1)[x.rows])

    def of(self, x: Tensor | Sparse, rows: Tensor) -> Sparse:
        assert isinstance(x, Sparse)
        return self(x.take(rows))


def _damped(values: Tensor, are_counts: bool) -> Tensor:
    return values.abs().log1p().copysign(values) if are_counts else values
