"""Each column's regression on y, for every run at once. ``formulas`` has the arithmetic."""

import math
from typing import NamedTuple

from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments import parts as at
from torchbudget.engines.moments.formulas import ratio


class Sums(NamedTuple):
    """The part of the engine's state that an estimate reads."""

    examples_seen: Tensor
    extra_targets: Tensor
    slot: Tensor
    target_sums: Tensor
    landmarks: Tensor
    column_sums: Tensor
    pair_sums: Tensor
    compares_sizes: Tensor  # [runs], bool: whether `tails` may take columns to share a unit


class Columns(NamedTuple):
    """Each field is [runs, features]."""

    reads: Tensor
    intercept: Tensor  # these two are for x and y less their origins
    slope: Tensor
    unit: Tensor  # 1 / the residual's deviation, or 0 if the column has not varied
    signal: Tensor  # the slope without units
    precision: Tensor  # 1 / its variance
    significance: Tensor  # its χ², brought to mean 0 and variance 1


def target_moments(sums: Sums | at.State) -> tuple[Tensor, Tensor]:
    """Return the mean of y less its origin, and its deviation, as [runs, 1]."""
    count = (sums.examples_seen + sums.extra_targets)[:, None]
    _, y, yy = sums.target_sums.split(1, 1)
    return ratio(y, count), formulas.deviation(count, y, yy)


def regress(sums: Sums | at.State, most_excess: float = math.inf) -> Columns:
    """``most_excess`` bounds each column's say in the slopes' prior, as a χ² beyond noise."""
    reads, y, yy, x, xy, xx = sums.column_sums.unbind(2)
    deviation_y = target_moments(sums)[1]
    extent = sums.landmarks[..., at.GREATEST] - sums.landmarks[..., at.LEAST]
    unit, score, spread = formulas.regress(reads, y, yy, x, xy, xx, extent, deviation_y)
    excess, *evidence = formulas.testimony(unit, score, spread)
    totals = (term.sum(1, keepdim=True) for term in (excess.clamp(max=most_excess), *evidence))
    precision = formulas.precision(score, spread, formulas.slope_prior(*totals))
    intercept, slope = formulas.line(reads, y, x, unit, score / precision, deviation_y)
    significance = (ratio(score**2, spread) - 1) / 2**0.5
    return Columns(reads, intercept, slope, unit, score / precision, precision, significance)
