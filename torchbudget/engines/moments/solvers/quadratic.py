"""Ridge, Lasso and Baseline: minimise wᵀAw − 2bᵀw, with one A and b for each group of runs.

Ridge factors many systems at once, on the learner's device. A path through L1 balls is hundreds of
small dependent steps, which a card could only wait for, so each group's sums go to the host for it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchbudget.engines.moments.solvers import cells_a_batch


def ridge(
    count: Tensor, group: Tensor, mean: Tensor, scatter: Tensor, reg: Tensor, intercept: int
) -> Tensor:
    size = count.new_zeros(len(mean)).scatter_(0, group, count)
    penalties, rank = reg.unique(return_inverse=True)
    systems, source = (group * len(penalties) + rank).unique(return_inverse=True)
    weights = []
    for some in systems.split(max(4 * cells_a_batch(reg.device) // scatter[0].numel(), 1)):
        groups = some // len(penalties)
        sums = _sums(size[groups], mean[groups], scatter.index_select(0, groups), intercept)
        weights.append(
            _penalised(sums[:, :-1, :-1], sums[:, :-1, -1], penalties[some % len(penalties)])
        )
    return _with_bias(torch.cat(weights)[source], mean[group], intercept)


def lasso(
    count: Tensor, group: Tensor, mean: Tensor, scatter: Tensor, radius: Tensor, intercept: int
) -> Tensor:
    count, radius, centres = count.cpu(), radius.cpu(), mean.cpu()
    weight = centres.new_zeros(len(group), mean.shape[1] - 1)
    for centre, own, runs in zip(centres, scatter, _members(group.cpu()), strict=True):
        sums = _sums(count[runs[0]], centre, own.cpu(), intercept)
        weight[runs] = _on_live_columns(_in_l1_ball, sums[:-1, :-1], sums[:-1, -1], radius[runs])
    return _with_bias(weight.to(mean.device), mean[group], intercept)


def baseline(count: Tensor, group: Tensor, products: Tensor, k: Tensor, radius: Tensor) -> Tensor:
    count, k, radius = count.cpu(), k.cpu(), radius.cpu()
    solution = radius.new_zeros(len(group), products.shape[2])
    for sums, runs in zip(products, _members(group.cpu()), strict=True):
        a, b = unbiased_moments(sums.cpu(), int(k[runs[0]]), int(count[runs[0]]))
        solution[runs, :-1] = _on_live_columns(_clipped_in_l1_ball, a, b, radius[runs])
    return solution.to(products.device)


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


def _sums(size: Tensor, mean: Tensor, scatter: Tensor, intercept: int) -> Tensor:
    """Return the sums of products about the mean, or about 0 if there is no intercept."""
    if intercept:
        return scatter
    return scatter.addcmul((mean * size[..., None])[..., None], mean[..., None, :])


def _with_bias(weight: Tensor, mean: Tensor, intercept: int) -> Tensor:
    bias = mean[:, -1:] - (weight * mean[:, :-1]).sum(1, keepdim=True)
    return torch.cat([weight, bias if intercept else torch.zeros_like(bias)], 1)


def _penalised(a: Tensor, b: Tensor, reg: Tensor) -> Tensor:
    """Solve a batch, without the columns that are all zero in the whole of it."""
    live = a.diagonal(dim1=1, dim2=2).any(0).nonzero().flatten()
    system = a.index_select(1, live).gather(2, live.expand(len(a), len(live), -1))
    diagonal = system.diagonal(dim1=1, dim2=2)
    is_live = diagonal != 0
    # A penalty below A's own rounding could not keep a singular A positive.
    least = diagonal * is_live.sum(1, keepdim=True) * torch.finfo(a.dtype).eps
    diagonal.add_(torch.maximum(reg[:, None], least).where(is_live, 1))
    # A symmetric matrix's transpose is the same one in LAPACK's order, which spares copies.
    factor, failed = system.mT, reg.new_empty(len(reg), dtype=torch.int32)
    torch.linalg.cholesky_ex(factor, out=(factor, failed))
    half = torch.linalg.solve_triangular(factor, (b[:, live] * is_live)[..., None], upper=False)
    weight = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    return torch.zeros_like(b).index_copy_(
        1, live, weight.masked_fill(failed[:, None] != 0, torch.nan)
    )


def _on_live_columns(
    minimise: Callable[[Tensor, Tensor, Tensor], Tensor], a: Tensor, b: Tensor, radius: Tensor
) -> Tensor:
    """Solve each distinct radius once, and without the columns that are all zero."""
    live = a.diagonal().nonzero().flatten()
    distinct, source = radius.unique(return_inverse=True)
    weight = a.new_zeros(len(distinct), len(b))
    if len(live):
        weight[:, live] = minimise(a[live].gather(1, live.expand(len(live), -1)), b[live], distinct)
    return weight[source]


def _in_l1_ball(a: Tensor, b: Tensor, radii: Tensor) -> Tensor:
    from torchbudget.engines.moments.solvers import path

    weights = np.zeros((len(radii), len(b)))
    path.follow(*(part.contiguous().numpy(force=True) for part in (a, b, radii)), weights)
    return torch.from_numpy(weights)


def _clipped_in_l1_ball(a: Tensor, b: Tensor, radii: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(a)
    root = vectors[:, values > 0] * values[values > 0].sqrt()
    clipped = root @ root.T
    # Clipping can only raise the diagonal, whatever rounding says of a tiny column.
    clipped.diagonal().clamp_(min=a.diagonal())
    return _in_l1_ball(clipped, b, radii)
