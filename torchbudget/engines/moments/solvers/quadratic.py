"""Ridge, Lasso and Baseline: minimise wᵀAw − 2bᵀw, with one A and b for each group of runs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Minimiser = Callable[[Tensor, Tensor, Tensor], Tensor]  # A, b, a setting a run -> [runs, d]

_CELLS_A_BATCH = 2**19


def ridge(
    count: Tensor, group: Tensor, mean: Tensor, scatter: Tensor, reg: Tensor, intercept: int
) -> Tensor:
    return _least_squares(_penalised, count, group, mean, scatter, reg, intercept)


def lasso(
    count: Tensor, group: Tensor, mean: Tensor, scatter: Tensor, radius: Tensor, intercept: int
) -> Tensor:
    return _least_squares(_in_l1_ball, count, group, mean, scatter, radius, intercept)


def baseline(count: Tensor, group: Tensor, products: Tensor, k: Tensor, radius: Tensor) -> Tensor:
    solution = products.new_zeros(len(group), products.shape[2])
    for sums, runs in zip(products, _members(group), strict=True):
        a, b = unbiased_moments(sums, int(k[runs[0]]), int(count[runs[0]]))
        solution[runs, :-1] = _on_live_columns(_clipped_in_l1_ball, a, b, radius[runs])
    return solution


def unbiased_moments(products: Tensor, k: int, count: int) -> tuple[Tensor, Tensor]:
    """Estimate E[xxᵀ] and E[yx] from sums [d, d + 1] over ``count`` uniform k-subsets."""
    d = len(products)
    k = min(k, d)
    single = d / (k * max(count, 1))
    a = products[:, :-1] * (single * max(d - 1, 1) / max(k - 1, 1))
    a.diagonal().copy_(products.diagonal() * single)
    return a, products[:, -1] * single


def _members(group: Tensor) -> tuple[Tensor, ...]:
    return group.argsort(stable=True).split(group.bincount().tolist())


def _least_squares(
    minimise: Minimiser,
    count: Tensor,
    group: Tensor,
    mean: Tensor,
    scatter: Tensor,
    setting: Tensor,
    intercept: int,
) -> Tensor:
    solution = mean.new_zeros(len(group), mean.shape[1])
    for centre, sums, runs in zip(mean, scatter, _members(group), strict=True):
        if not intercept:
            sums = sums.addr(centre * count[runs[0]], centre)
        weight = _on_live_columns(minimise, sums[:-1, :-1], sums[:-1, -1], setting[runs])
        solution[runs, :-1] = weight
        if intercept:
            solution[runs, -1] = centre[-1] - weight @ centre[:-1]
    return solution


def _on_live_columns(minimise: Minimiser, a: Tensor, b: Tensor, setting: Tensor) -> Tensor:
    """Solve each distinct setting once, and without the columns that are all zero."""
    live = a.diagonal().nonzero().flatten()
    distinct, source = setting.unique(return_inverse=True)
    weight = a.new_zeros(len(distinct), len(b))
    if len(live):
        weight[:, live] = minimise(a[live].gather(1, live.expand(len(live), -1)), b[live], distinct)
    return weight[source]


def _penalised(a: Tensor, b: Tensor, reg: Tensor) -> Tensor:
    # A penalty below A's own rounding could not keep a singular A positive.
    least = a.diagonal() * (len(b) * torch.finfo(a.dtype).eps)
    weights = []
    for penalties in reg.split(max(_CELLS_A_BATCH // a.numel(), 1)):
        system = a.repeat(len(penalties), 1, 1)
        system.diagonal(dim1=1, dim2=2).add_(torch.maximum(penalties[:, None], least))
        # A symmetric matrix's transpose is the same one in LAPACK's order, which spares copies.
        factor, failed = system.mT, reg.new_empty(len(penalties), dtype=torch.int32)
        torch.linalg.cholesky_ex(factor, out=(factor, failed))
        half = torch.linalg.solve_triangular(factor, b[:, None], upper=False)
        weight = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
        weights.append(weight.masked_fill(failed[:, None] != 0, torch.nan))
    return torch.cat(weights)


def _in_l1_ball(a: Tensor, b: Tensor, radii: Tensor) -> Tensor:
    from torchbudget.engines.moments.solvers import path

    weights = np.zeros((len(radii), len(b)))
    path.follow(*(part.contiguous().numpy(force=True) for part in (a, b, radii)), weights)
    return torch.from_numpy(weights).to(a.device)


def _clipped_in_l1_ball(a: Tensor, b: Tensor, radii: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(a)
    root = vectors[:, values > 0] * values[values > 0].sqrt()
    clipped = root @ root.T
    # Clipping can only raise the diagonal, whatever rounding says of a tiny column.
    clipped.diagonal().clamp_(min=a.diagonal())
    return _in_l1_ball(clipped, b, radii)
