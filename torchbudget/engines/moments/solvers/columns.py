"""Regress each column on y, from the reads that it has had.

With x = intercept + slope·y + residual, least squares is w ∝ Ψ⁻¹·slope, Ψ being the residuals'
covariance. Measuring y in its deviation and each column in its residual's makes every prior here
free of scales and offsets. Each counts as a fixed number of reads, and so fades.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Added to a residual sum of squares, as a share of the squared range: a few reads may miss a tail.
_RANGE_PRIOR = 0.25
# Up to this much more, where one value outweighs all the rest of many: the tail is then heavy.
_TAIL_PRIOR = 8.0
_READS_TO_SEE_A_TAIL = 30.0
# A slope more than two standard errors from 0 widens its own prior by this share of the excess.
_OWN_PRIOR = 0.5
_CELLS_A_BATCH = 2**17


class Sums(NamedTuple):
    """The part of the engine's state that an estimate reads."""

    examples_seen: Tensor
    slot: Tensor
    target_sums: Tensor
    landmarks: Tensor
    column_sums: Tensor
    pair_sums: Tensor

    @property
    def n_slots(self) -> int:
        return int((1 + (1 + 8 * self.pair_sums.shape[1]) ** 0.5) / 2)

    def of(self, runs: Tensor) -> "Sums":
        return Sums(*(field.index_select(0, runs) for field in self))

    def batches(self, runs: Tensor) -> tuple[Tensor, ...]:
        """Split these runs so that the temporaries of an estimate stay small."""
        return runs.split(max(_CELLS_A_BATCH // (self.n_slots**2 + self.slot.shape[1]), 1))

    def target_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean of y less its origin, and its deviation, as [runs, 1]."""
        mean, square = ratio(self.target_sums[:, 1:], self.examples_seen[:, None]).split(1, 1)
        return mean, (square - mean * mean).clamp_min(0).sqrt()


class Columns(NamedTuple):
    """Each field is [runs, features]."""

    reads: Tensor
    intercept: Tensor  # these two are for x and y less their origins
    slope: Tensor
    unit: Tensor  # 1 / the residual's deviation, or 0 if the column has not varied
    signal: Tensor  # the slope without units
    doubt: Tensor  # its standard error


def regress(sums: Sums) -> Columns:
    reads, y, yy, x, xy, xx = sums.column_sums.unbind(2)
    deviation_y = sums.target_moments()[1]
    mean_x, mean_y = ratio(x, reads), ratio(y, reads)
    spread_y = ratio(yy - y * mean_y, deviation_y**2).clamp_min(0)
    joint = ratio(xy - x * mean_y, deviation_y)
    # The small term keeps rounding from passing for a fit where y has not varied.
    residual = (xx - x * mean_x - joint * joint / (spread_y + 1e-3)).clamp_min(0)
    extent = sums.landmarks[..., 2] - sums.landmarks[..., 1]
    tail = ratio(extent**2, xx - x * mean_x) * reads**2 / (reads**2 + _READS_TO_SEE_A_TAIL**2)
    unseen = (_RANGE_PRIOR + _TAIL_PRIOR * tail**2) * extent**2
    variance = (residual + unseen) / (reads - 1).clamp_min(1)
    unit = variance.rsqrt().where(variance > 0, 0)

    # The slopes' prior variance is their spread beyond noise, or what noise could hide of it.
    score, evidence = joint * unit, spread_y * (unit > 0)
    surprise = score**2 / (spread_y + 1)
    excess = (surprise - evidence / (spread_y + 1)).sum(1, keepdim=True)
    hidden = (2 / (evidence.square().sum(1, keepdim=True) + 1)).sqrt()
    prior = torch.maximum(ratio(excess, evidence.sum(1, keepdim=True)), hidden)
    prior = prior + _OWN_PRIOR * (surprise - 4).clamp_min(0) / (spread_y + 1)

    precision = spread_y + 1 / prior
    slope = ratio(joint / precision, deviation_y)
    intercept = mean_x - slope * mean_y
    return Columns(reads, intercept, slope, unit, score / precision, precision.rsqrt())


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Divide, with 0 where the divisor is 0."""
    return (top / bottom).where(bottom > 0, 0)
