"""AdaptiveMoments' weights: the columns' signals, with the residuals' correlation undone."""

import torch
from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments.parts import ORIGIN, State
from torchbudget.engines.moments.solvers import covariance
from torchbudget.engines.moments.solvers.columns import Columns, Sums, regress, target_moments
from torchbudget.engines.moments.solvers.covariance import Gaussian, Table

# One strong column widens its own prior. It must not leave all the weak ones unshrunk too.
MOST_EXCESS = 100.0


def solve(*buffers: Tensor) -> Tensor:
    """Return each run's weights and intercept, from the buffers that ``Sums`` names."""
    return torch.cat(covariance.in_batches(_weights, buffers))


def gaussian(*buffers: Tensor) -> Gaussian:
    return Gaussian(*map(torch.cat, zip(*covariance.in_batches(_gaussian, buffers), strict=True)))


def grades(state: State) -> Tensor:
    columns, table = regress(state), Table.of(state)
    own = Columns(*map(table.own, columns))
    n, y, yy, u, uy, _, v, vy, _, uv = state.pair_sums.unbind(2)
    (a, c), (b, e) = table.sides(own.intercept), table.sides(own.slope)
    products = formulas.residual_product(n, y, yy, u, uy, v, vy, uv, a, b, c, e)
    gains = covariance.gains(state, table, own.unit, own.signal[..., None], products)
    return formulas.grade(columns.unit, columns.signal.abs() + gains, columns.precision)


def _weights(*buffers: Tensor) -> Tensor:
    """Least squares is w ∝ Ψ⁻¹·signal, Ψ being the residuals' covariance."""
    sums = Sums(*buffers)
    tracked, own, mean, noise = _fit(sums)
    direction = covariance.solved(noise, own.signal[..., None])[..., 0]
    # Cov x = Ψ + signal·signalᵀ, so Sherman and Morrison's formula gives the scale.
    strength = (direction * own.signal).sum(1, keepdim=True)
    mean_y, deviation_y = target_moments(sums)
    weight = direction / (1 + strength) * own.unit * deviation_y * covariance.caution(own.reads)
    bias = sums.target_sums[:, ORIGIN, None] + mean_y - (weight * mean).sum(1, keepdim=True)
    return torch.cat([weight.new_zeros(sums.slot.shape).scatter_(1, tracked, weight), bias], 1)


def _gaussian(*buffers: Tensor) -> Gaussian:
    sums = Sums(*buffers)
    tracked, own, mean, noise = _fit(sums)
    mean_y, deviation_y = target_moments(sums)
    target = mean_y + sums.target_sums[:, ORIGIN, None], deviation_y[..., None] ** 2
    residual = covariance.in_raw_units(noise, own.unit)
    widening = noise.diagonal(dim1=1, dim2=2)
    return Gaussian(tracked, mean, own.slope[:, None], residual, *target, widening)


def _fit(sums: Sums) -> tuple[Tensor, Columns, Tensor, Tensor]:
    """Return the column in each slot, its regression and mean, and Ψ."""
    table = Table.of(sums)
    own = Columns(*map(table.own, regress(sums, MOST_EXCESS)))
    residuals = _residual_sums(sums.pair_sums, table, own)
    signal = own.signal[..., None]
    noise = covariance.estimate(sums, table, own.unit, signal, own.significance, residuals)
    origin = table.own(sums.landmarks[..., ORIGIN])
    return table.tracked, own, origin + own.intercept + own.slope * target_moments(sums)[0], noise


def _residual_sums(pair_sums: Tensor, table: Table, own: Columns) -> tuple[Tensor, Tensor, Tensor]:
    """Return Σrs, Σr² and Σs² for each pair's residuals r = u − a − b·y and s = v − c − e·y."""
    n, y, yy, u, uy, uu, v, vy, vv, uv = pair_sums.permute(2, 0, 1).contiguous()
    (a, c), (b, e) = table.sides(own.intercept), table.sides(own.slope)
    r, ry = u - a * n - b * y, uy - a * y - b * yy
    s, sy = v - c * n - e * y, vy - c * y - e * yy
    rs = formulas.residual_product(n, y, yy, u, uy, v, vy, uv, a, b, c, e)
    return rs, uu - a * (u + r) - b * (uy + ry), vv - c * (v + s) - e * (vy + sy)
