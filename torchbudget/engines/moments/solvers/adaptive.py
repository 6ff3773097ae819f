"""AdaptiveMoments' weights: the columns' signals, with the residuals' correlation undone."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments.solvers.columns import Columns, Sums, ratio, regress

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


class Fit(NamedTuple):
    """Each field is [runs, slots]."""

    tracked: Tensor  # the column in each slot
    direction: Tensor  # Ψ⁻¹·signal, or NaN throughout a run whose sums are out of range
    precision: Tensor  # the diagonal of Ψ⁻¹
    company: Tensor  # how often another tracked column was read beside this one


def solve(*buffers: Tensor) -> Tensor:
    """Return each run's weights and intercept."""
    whole, solutions = Sums(*buffers), []
    for runs in whole.batches(torch.arange(len(whole.slot), device=whole.slot.device)):
        sums = whole.of(runs)
        columns = regress(sums)
        tracked, direction, *_ = fit(sums, columns)
        # Cov x = Ψ + signal·signalᵀ, so Sherman and Morrison's formula gives the scale.
        strength = (direction * columns.signal.gather(1, tracked)).sum(1, keepdim=True)
        mean_y, deviation_y = sums.target_moments()
        weight = torch.zeros_like(columns.signal).scatter_(1, tracked, direction / (1 + strength))
        weight = weight * columns.unit * deviation_y / (1 + (_FEW_READS / columns.reads) ** 4)
        mean_x = sums.landmarks[..., 0] + columns.intercept + columns.slope * mean_y
        bias = sums.target_sums[:, :1] + mean_y - (weight * mean_x).sum(1, keepdim=True)
        solutions.append(torch.cat([weight, bias], 1))
    return torch.cat(solutions)


def fit(sums: Sums, columns: Columns) -> Fit:
    """Solve with the Ψ that minimises ``Σ tᵢ²tⱼ²·(Ψᵢⱼ − correlationᵢⱼ)²/2 − ν·log det Ψ``.

    tᵢ²tⱼ² stands for the reads of a pair. In that product form one eigendecomposition is enough.
    """
    tracked = sums.slot.topk(sums.n_slots).indices.flip(1)
    own = Columns(*(field.gather(1, tracked) for field in columns))
    high, low = torch.tril_indices(sums.n_slots, sums.n_slots, -1, device=tracked.device)
    upper, lower = (Columns(*(field.index_select(1, at) for field in own)) for at in (high, low))

    def lower_triangle(entries: Tensor) -> Tensor:
        matrix = entries.new_zeros(len(entries), sums.n_slots**2)
        matrix.index_copy_(1, high * sums.n_slots + low, entries)
        return matrix.unflatten(1, (sums.n_slots, -1))

    together = lower_triangle(sums.pair_sums[..., 0])
    company = together.sum(1) + together.sum(2)
    trust = ((company + 1) / (company + 1).sum(1, keepdim=True).sqrt()).sqrt()
    products, evidence = _residual_products(sums.pair_sums, upper, lower)
    scaled = lower_triangle(_shrunk(products, evidence, upper.signal * lower.signal))
    scaled.diagonal(dim1=1, dim2=2).fill_(1)
    scaled *= trust[:, None] * trust[..., None]

    # One matrix that is not finite would fail the whole batch.
    is_sound = scaled.sum((1, 2)).isfinite()[:, None]
    values, vectors = torch.linalg.eigh(scaled.nan_to_num_(0, 0, 0))
    in_play = ratio(own.reads.sum(1, keepdim=True) ** 2, own.reads.square().sum(1, keepdim=True))
    barrier = _BARRIER * (in_play - 1).clamp_min(1e-3)
    inverse = 2 / (values + (values**2 + 4 * barrier).sqrt())[:, None]
    along = (own.signal * trust)[:, None] @ vectors * inverse
    direction = ((along @ vectors.mT)[:, 0] * trust).where(is_sound, torch.nan)
    return Fit(tracked, direction, (vectors.square() * inverse).sum(2) * trust**2, company)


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
