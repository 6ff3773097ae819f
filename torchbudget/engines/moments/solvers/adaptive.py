"""AdaptiveMoments' estimate: regress each column on y, then undo the residuals' correlation.

With x = a + b·y + r and Ψ = Cov r, least squares is w ∝ Ψ⁻¹b. Here y has unit variance and each
column is measured in its own residual's deviation, so no column's scale or offset matters.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_CELLS_A_BATCH = 2**17

RANGE_PRIOR = 0.25
PAIR_PRIOR = 8.0
BARRIER = 8.0


class Sums(NamedTuple):
    examples_seen: Tensor
    slot: Tensor
    target_sums: Tensor
    landmarks: Tensor
    column_sums: Tensor
    pair_sums: Tensor


class Columns(NamedTuple):
    """Each column's regression on y, as [runs, features]."""

    count: Tensor
    intercept: Tensor  # these two are for x and y less their origins
    slope: Tensor
    unit: Tensor  # 1 / the residual's deviation, or 0 if the column has not varied
    signal: Tensor  # the slope in those units, shrunk
    doubt: Tensor  # its standard error


def solve(*buffers: Tensor) -> Tensor:
    """Return each run's weights and intercept."""
    whole = Sums(*buffers)
    solutions = []
    for runs in batches(torch.arange(len(whole.slot), device=whole.slot.device), whole):
        sums = Sums(*(field[runs] for field in whole))
        columns = regress_columns(sums)
        mean_y, deviation_y = target_moments(sums)
        weight = standard_weights(sums, columns) * columns.unit * deviation_y
        mean_x = sums.landmarks[..., 0] + columns.intercept + columns.slope * mean_y
        bias = sums.target_sums[:, :1] + mean_y - (weight * mean_x).sum(1, keepdim=True)
        solutions.append(torch.cat([weight, bias], 1))
    return torch.cat(solutions)


def batches(runs: Tensor, sums: Sums) -> tuple[Tensor, ...]:
    """Split runs so that the temporaries of an estimate stay in cache."""
    return runs.split(max(_CELLS_A_BATCH // (2 * sums.pair_sums.shape[1] + sums.slot.shape[1]), 1))


def target_moments(sums: Sums) -> tuple[Tensor, Tensor]:
    """Return the mean of y less its origin, and its deviation, as [runs, 1]."""
    mean, square = (sums.target_sums[:, 1:] / sums.examples_seen.clamp_min(1)[:, None]).split(1, 1)
    return mean, (square - mean * mean).clamp_min(0).sqrt()


def regress_columns(sums: Sums) -> Columns:
    count, y, yy, x, xy, xx = sums.column_sums.unbind(2)
    deviation_y = target_moments(sums)[1]
    per_y = ratio(torch.ones_like(deviation_y), deviation_y)
    mean_x, mean_y = ratio(x, count), ratio(y, count)
    spread_y = ((yy - y * mean_y) * per_y * per_y).clamp_min(0)
    joint = (xy - x * mean_y) * per_y
    extent = sums.landmarks[..., 2] - sums.landmarks[..., 1]
    residual = (xx - x * mean_x - joint * joint / (spread_y + 1e-3)).clamp_min(0)
    variance = (residual + RANGE_PRIOR * extent * extent) / (count - 1).clamp_min(1)
    unit = ratio(torch.ones_like(variance), variance.sqrt())
    score = joint * unit
    prior = ratio((score * score / (spread_y + 1)).sum(1), (spread_y * (unit > 0)).sum(1))
    precision = spread_y + 1 / prior[:, None].clamp_min(1e-6)
    slope = joint / precision * per_y
    intercept = mean_x - slope * mean_y
    return Columns(count, intercept, slope, unit, score / precision, precision.rsqrt())


def standard_weights(sums: Sums, columns: Columns) -> Tensor:
    """Return the weights [runs, features] of the columns in their own units, for y in its own."""
    n_slots = count_slots(sums.pair_sums.shape[1])
    tracked = sums.slot.topk(n_slots).indices.flip(1)
    own = Columns(*(field.gather(1, tracked) for field in columns))
    high, low = torch.tril_indices(n_slots, n_slots, -1, device=tracked.device)
    n, y, yy, u, uy, uu, v, vy, vv, uv = sums.pair_sums.unbind(2)
    a, b, c, d = (
        own.intercept[:, high],
        own.slope[:, high],
        own.intercept[:, low],
        own.slope[:, low],
    )
    s, t = own.unit[:, high], own.unit[:, low]
    uu = (uu - 2 * (a * u + b * uy) + a * a * n + 2 * a * b * y + b * b * yy) * s * s
    vv = (vv - 2 * (c * v + d * vy) + c * c * n + 2 * c * d * y + d * d * yy) * t * t
    uv = uv - a * v - b * vy - c * u - d * uy + a * c * n + (a * d + b * c) * y + b * d * yy
    entries = uv * s * t / ((uu.clamp_min(0) + PAIR_PRIOR) * (vv.clamp_min(0) + PAIR_PRIOR)).sqrt()
    matrix = torch.diag_embed(torch.ones_like(own.signal))
    matrix[:, high, low] = matrix[:, low, high] = entries
    counts = torch.zeros_like(matrix)
    counts[:, high, low] = counts[:, low, high] = n
    reach = counts.sum(2) + 1
    trust = (reach / reach.sum(1, keepdim=True).sqrt()).sqrt()
    values, vectors = torch.linalg.eigh(matrix * trust[:, None] * trust[..., None])
    values = (values + (values * values + 4 * BARRIER).sqrt()) / 2
    along = ((own.signal * trust)[:, None] @ vectors) / values[:, None]
    direction = (along @ vectors.mT)[:, 0] * trust
    strength = (direction * own.signal).sum(1, keepdim=True)
    return torch.zeros_like(columns.signal).scatter(1, tracked, direction / (1 + strength))


def count_slots(n_pairs: int) -> int:
    return int((1 + (1 + 8 * n_pairs) ** 0.5) / 2)


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Divide, with 0 where the divisor is 0."""
    return (top / bottom).where(bottom > 0, 0)
