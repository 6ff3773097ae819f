"""AdaptiveMoments' weights: the columns' signals, with the residuals' correlation undone."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments.formulas import ratio
from torchbudget.engines.moments.parts import ORIGIN, READS, count_slots
from torchbudget.engines.moments.solvers import cells_a_batch, definite
from torchbudget.engines.moments.solvers.columns import Columns, Sums, regress, target_moments

# A pair's own variances count against this many reads of the columns' overall ones.
_VARIANCE_PRIOR = 4.0
# In fitting the correlations' prior, a pair counts in full from about this many reads.
_WELL_READ = 15.0
# The barrier below shrinks as well, so that prior is used at part of its fitted strength.
_PRIOR_STRENGTH = 0.35
_SHARED_FACTOR = 0.4
# The weight of the log-determinant barrier, for each column in play.
_BARRIER = 0.3
# Two or three close reads understate a column's spread. At this many it gets half its weight.
_FEW_READS = 5.0
_IMPLAUSIBLE = 1e30  # for a sum of correlations


class Gaussian(NamedTuple):
    """``x[columns] = mean + (target − target_mean) @ loading + noise``, in raw units."""

    columns: Tensor  # [runs, slots], int64: the tracked ones
    mean: Tensor  # [runs, slots]
    loading: Tensor  # [runs, targets, slots]
    residual: Tensor  # [runs, slots, slots]: the noise's covariance, positive definite
    target_mean: Tensor  # [runs, targets]
    target_covariance: Tensor  # [runs, targets, targets]


def solve(*buffers: Tensor) -> Tensor:
    """Return each run's weights and intercept."""
    return torch.cat([_weights(sums) for sums in _batches(Sums(*buffers))])


def gaussian(sums: Sums) -> Gaussian:
    return Gaussian(*map(torch.cat, zip(*map(_gaussian, _batches(sums)), strict=True)))


def _batches(sums: Sums) -> list[Sums]:
    cells = count_slots(sums.pair_sums) ** 2 + sums.slot.shape[1]
    n_runs = max(cells_a_batch(sums.slot.device) // cells, 1)
    return [Sums(*some) for some in zip(*(field.split(n_runs) for field in sums), strict=True)]


def _weights(sums: Sums) -> Tensor:
    """Least squares is w ∝ Ψ⁻¹·signal, Ψ being the residuals' covariance."""
    tracked, own, mean, covariance = _fit(sums)
    factor, failed = torch.linalg.cholesky_ex(covariance)
    half = torch.linalg.solve_triangular(factor, own.signal[..., None], upper=False)
    direction = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    # Cov x = Ψ + signal·signalᵀ, so Sherman and Morrison's formula gives the scale.
    strength = half.square().sum(1).masked_fill(failed[:, None] != 0, torch.nan)
    mean_y, deviation_y = target_moments(sums)
    weight = direction / (1 + strength) * own.unit * deviation_y
    weight /= 1 + (_FEW_READS / own.reads) ** 4
    bias = sums.target_sums[:, ORIGIN, None] + mean_y - (weight * mean).sum(1, keepdim=True)
    return torch.cat([weight.new_zeros(sums.slot.shape).scatter_(1, tracked, weight), bias], 1)


def _gaussian(sums: Sums) -> Gaussian:
    tracked, own, mean, covariance = _fit(sums)
    mean_y, deviation_y = target_moments(sums)
    scale = (1 / own.unit).where(own.unit > 0, 1)
    residual = covariance * scale[:, None] * scale[..., None]
    mean_y = mean_y + sums.target_sums[:, ORIGIN, None]
    return Gaussian(
        tracked, mean, own.slope[:, None], residual, mean_y, deviation_y[..., None] ** 2
    )


def _fit(sums: Sums) -> tuple[Tensor, Columns, Tensor, Tensor]:
    """Return the column in each slot, its regression and mean, and Ψ without units.

    Ψ minimises ``Σ tᵢ²tⱼ²·(Ψᵢⱼ − correlationᵢⱼ)²/2 − ν·log det Ψ``, where tᵢ²tⱼ² stands for the
    reads of a pair. In that product form the minimum is a function of one matrix.
    """
    n_slots = count_slots(sums.pair_sums)
    tracked = sums.slot.topk(n_slots).indices.flip(1)
    own = Columns(*(field.gather(1, tracked) for field in regress(sums)))
    high, low = torch.tril_indices(n_slots, n_slots, -1, device=tracked.device)
    upper, lower = (Columns(*(field.index_select(1, at) for field in own)) for at in (high, low))

    def symmetric(entries: Tensor) -> Tensor:
        matrix = entries.new_zeros(len(entries), n_slots**2)
        matrix = matrix.index_copy_(1, high * n_slots + low, entries).unflatten(1, (n_slots, -1))
        return matrix + matrix.mT

    company = symmetric(sums.pair_sums[..., READS]).sum(2) + 1
    trust = (company / company.sum(1, keepdim=True).sqrt()).sqrt()
    trust = trust[:, None] * trust[..., None]
    products, evidence = _residual_products(sums.pair_sums, upper, lower)
    estimate = symmetric(_shrunk(products, evidence, upper.signal * lower.signal))
    estimate.diagonal(dim1=1, dim2=2).fill_(1)
    in_play = ratio(own.reads.sum(1, keepdim=True) ** 2, own.reads.square().sum(1, keepdim=True))
    barrier = _BARRIER * (in_play - 1).clamp_min(1e-3)
    # One matrix that is not finite would fail the whole batch.
    is_sound = estimate.abs().sum((1, 2), keepdim=True) < _IMPLAUSIBLE
    covariance = definite.with_barrier((estimate * trust).where(is_sound, 0), barrier) / trust
    origin = sums.landmarks[..., ORIGIN].gather(1, tracked)
    mean = origin + own.intercept + own.slope * target_moments(sums)[0]
    return tracked, own, mean, covariance.where(is_sound, torch.nan)


def _residual_products(pair_sums: Tensor, upper: Columns, lower: Columns) -> tuple[Tensor, Tensor]:
    """Return each pair's sum of residual products, and the reads' worth to divide it by.

    Dividing by the pair's own variances, not by its count, makes a strong correlation precise.
    """
    n, y, yy, u, uy, uu, v, vy, vv, uv = pair_sums.permute(2, 0, 1).contiguous()

    def residual_sums(column: Columns, x: Tensor, xy: Tensor, xx: Tensor) -> tuple[Tensor, ...]:
        """Return Σr, Σr·y and Σr² for r = x − intercept − slope·y."""
        a, b = column.intercept, column.slope
        r, ry = x - a * n - b * y, xy - a * y - b * yy
        return r, ry, (xx - a * (x + r) - b * (xy + ry)).clamp_min(0) * column.unit * column.unit

    r, ry, rr = residual_sums(upper, u, uy, uu)
    ss = residual_sums(lower, v, vy, vv)[2]
    rs = uv - upper.intercept * v - upper.slope * vy - lower.intercept * r - lower.slope * ry
    evidence = ((rr + _VARIANCE_PRIOR) * (ss + _VARIANCE_PRIOR)).sqrt() - _VARIANCE_PRIOR
    return rs * upper.unit * lower.unit, evidence


def _shrunk(products: Tensor, evidence: Tensor, shared: Tensor) -> Tensor:
    """Return the correlations, shrunk toward a multiple of ``shared`` = signalᵢ·signalⱼ.

    The multiple is −1 for independent columns, and positive for those that vary along the signal.
    It and the spread about it are fitted to the pairs themselves.
    """

    def weighted_sum(terms: Tensor) -> Tensor:
        return (terms / (evidence + _WELL_READ)).sum(1, keepdim=True)

    multiple = weighted_sum(products * shared) / (weighted_sum(evidence * shared**2) + 0.01)
    expected = shared * multiple.clamp_min(-1).where(multiple < 0, multiple * _SHARED_FACTOR)
    unexpected = products - evidence * expected
    spread = weighted_sum(unexpected**2 - evidence) / (weighted_sum(evidence**2) + 1)
    hidden = (2 / (evidence.square().sum(1, keepdim=True) + 1)).sqrt()
    return expected + unexpected / (evidence + _PRIOR_STRENGTH / torch.maximum(spread, hidden))
