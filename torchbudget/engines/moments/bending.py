"""Bend long-tailed columns, by scales that come from a run's first paid cells. Plain torch.

Least squares suits raw counts badly: a few large values decide a column's weight. A run keeps its
first cells, and each time their number doubles it fits the bends to them and sums them again. Once
the record is full, the bends stay, and the record is wiped.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments import adding
from torchbudget.engines.moments.formulas import ratio
from torchbudget.engines.moments.parts import ClassSums, State

_CELLS_A_COLUMN, _MOST_CELLS, _N_FITS = 64, 2**16, 4
_FEWEST_READS = 8
# A tail is long where the deviation is this many times the mean, both measured from the short end.
# An exponential has 1. Few reads must show more.
_LONG, _IF_FEW = 1.1, 2.0
# It is half bent at this share of the mean of the values that are off that end.
_KNEE = 0.25


class Bends(NamedTuple):
    bend_centre: Tensor  # [runs, features]
    bend_curve: Tensor  # [runs, features]: 1 / the scale, or 0 for a straight column
    first_count: Tensor  # [runs], int64: the cells recorded, up to the record's length
    first_places: Tensor  # [runs, length, 2], int32: the first cell of its example, and its column
    first_values: Tensor  # [runs, length, 2]: x and y


def record_length(n_features: int) -> int:
    return min(_CELLS_A_COLUMN * n_features, _MOST_CELLS)


def bent(x: Tensor, centre: Tensor, curve: Tensor) -> Tensor:
    """Return u / (1 + curve·|u|) for u = x − centre. A straight column has centre 0."""
    apart = x - centre
    return apart / (1 + curve * apart.abs())


def applied(bends: Bends, examples: adding.Examples) -> adding.Examples:
    runs = torch.arange(len(examples.y), device=examples.y.device)[:, None, None]
    shape = (part[runs, examples.columns] for part in bends[:2])
    return examples._replace(values=bent(examples.values, *shape))


def is_settled(bends: Bends) -> bool:
    return bool((bends.first_count == bends.first_values.shape[1]).all())


def record(bends: Bends, examples: adding.Examples) -> None:
    """Keep the raw cells for which there is room."""
    _, y, known, columns, values = examples
    length, count = bends.first_values.shape[1], bends.first_count
    place = count[:, None, None] + known.flatten(1).cumsum(1).view(known.shape) - 1
    run, step, _ = cells = (known & (place < length)).nonzero(as_tuple=True)
    first = place[..., -1] - known.sum(2) + 1
    bends.first_places[run, place[cells]] = torch.stack([first[run, step], columns[cells]], 1).int()
    bends.first_values[run, place[cells]] = torch.stack([values[cells], y[run, step]], 1)
    count.copy_((count + known.sum((1, 2))).clamp(max=length))


def refit(bends: Bends, state: State, class_sums: ClassSums | None, n_summed: Tensor) -> None:
    """Fit the bends that are due, and bring up to date the sums of each run's first cells."""
    length = bends.first_values.shape[1]
    steps = length >> torch.arange(_N_FITS, device=n_summed.device)
    before, now = ((steps * (steps <= n[:, None])).amax(1) for n in (n_summed, bends.first_count))
    is_due = now > before
    if not is_due.any():
        return
    place = torch.arange(length, device=now.device)
    centre, curve = _fit(bends, place < (now * is_due)[:, None], must_gain=class_sums is None)
    is_changed = is_due & ((centre != bends.bend_centre) | (curve != bends.bend_curve)).any(1)
    bends.bend_centre.copy_(centre.where(is_changed[:, None], bends.bend_centre))
    bends.bend_curve.copy_(curve.where(is_changed[:, None], bends.bend_curve))
    _sum_again(bends, state, class_sums, is_changed, place < (n_summed * is_changed)[:, None])
    for part in (bends.first_places, bends.first_values):
        part.masked_fill_((now == length)[:, None, None], 0)


def _fit(bends: Bends, is_used: Tensor, must_gain: bool) -> tuple[Tensor, Tensor]:
    run, _ = cells = is_used.nonzero(as_tuple=True)
    column, (x, y) = bends.first_places[cells][:, 1].long(), bends.first_values[cells].unbind(1)
    zeros, cell = torch.zeros_like(bends.bend_curve), (run, column)

    def total(terms: Tensor) -> Tensor:
        return zeros.index_put(cell, terms.double(), True)

    def extreme(how: str) -> Tensor:
        flat = run * zeros.shape[1] + column
        return zeros.flatten().scatter_reduce(0, flat, x, how, include_self=False).view_as(zeros)

    n, least, greatest = total(torch.ones_like(x)), extreme("amin"), extreme("amax")
    # A tail may point either way.
    centre = least.where(2 * total(x - least[cell]) <= 1.001 * n * (greatest - least), greatest)
    apart = (x - centre[cell]).abs()
    first, second, n_off = total(apart), total(apart**2), total(apart > 0)
    is_long = ratio(n * second, first**2) > 1 + (_LONG + _IF_FEW / n.sqrt()) ** 2
    is_flag = (n_off > 1) & (first > 0.999 * n_off * (greatest - least))
    curve = ratio(n_off, _KNEE * first) * (is_long & ~is_flag & (n >= _FEWEST_READS))
    if must_gain:  # a quantity may well be linear in a long tail

        def fit_of(values: Tensor) -> Tensor:
            u, v = (z - (total(z) / n)[cell] for z in (values, y))
            return (n * ratio(total(u * v) ** 2, total(u * u) * total(v * v))).sum(1, keepdim=True)

        curve *= fit_of(apart / (1 + curve[cell] * apart)) > fit_of(apart)
    return centre.where(curve > 0, 0), curve


def _sum_again(
    bends: Bends, state: State, class_sums: ClassSums | None, runs: Tensor, is_summed: Tensor
) -> None:
    for sums in (state.landmarks, state.column_sums, state.pair_sums, *(class_sums or ())[1:]):
        sums.masked_fill_(runs.view(-1, *[1] * (sums.dim() - 1)), 0)
    run, _ = cells = is_summed.nonzero(as_tuple=True)
    (example, column), (x, y) = bends.first_places[cells].long().T, bends.first_values[cells].T
    x = bent(x, bends.bend_centre[run, column], bends.bend_curve[run, column])
    x = adding.add_cells(state, class_sums, run, column, x, y)
    is_tracked = state.slot[run, column] >= 0
    run, example, column, x, y = (part[is_tracked] for part in (run, example, column, x, y))
    slot = state.slot[run, column]
    # The cells of an example lie side by side, so its pairs are those 1, 2, ... places apart.
    for gap in range(1, len(run)):
        (i,) = ((run[gap:] == run[:-gap]) & (example[gap:] == example[:-gap])).nonzero(
            as_tuple=True
        )
        if not len(i):
            break
        high = torch.where(slot[i] > slot[i + gap], i, i + gap)
        low = 2 * i + gap - high
        adding.add_products(
            state, class_sums, run[i], (slot[high], slot[low]), (x[high], x[low]), y[i]
        )
