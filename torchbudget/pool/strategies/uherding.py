"""UHerding (Bae, Oliveira and Sutherland, 2025)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchbudget.pool.strategies.sampling import free_sample
from torchbudget.pool.strategy import PoolStrategy

SAMPLE = 2000


class UHerding(PoolStrategy):
    """Greedily, the row that covers the most doubt not yet covered, by an RBF on unit rows.

    The kernel's width is the least distance between two labelled rows that differ.
    """

    @staticmethod
    def picks(
        probabilities: Tensor, features: Tensor, labelled: Tensor, uniform: Tensor, n: int
    ) -> Tensor:
        sample = free_sample(labelled, uniform, max(SAMPLE, 4 * n))
        points, known = (normalize(features[rows]) for rows in (sample, labelled))
        apart = 2 - 2 * known.double() @ known.double().T
        squared_width = float(apart.masked_fill(apart < 1e-5, 4).min())

        def kernel(cosines: Tensor) -> Tensor:
            return cosines.sub_(1).mul_(2 / squared_width).clamp_(-60, 0).exp_()

        best = probabilities[sample].topk(2).values.double()
        doubt, covered = 1 - best[:, 0] + best[:, 1], kernel((points @ known.T).amax(1))
        return sample[herd(kernel(points @ points.T), doubt, covered, n)]


def herd(
    kernel: Tensor, weights: Tensor, covered: Tensor, n: int, favour: Tensor | float = 1
) -> Tensor:
    """Return n places, each with the most favour·Σᵢ weightᵢ·max(kernelᵢ − coveredᵢ, 0) so far."""

    def gains_over(rows: Tensor, low: Tensor, high: Tensor) -> Tensor:
        gains = torch.zeros_like(weights)
        for part in rows.split(64):  # small enough to stay in the cache
            between = kernel[part].clamp_(low[part, None], high[part, None]).double()
            gains += weights[part] @ between.sub_(low[part, None])
        return gains

    gains = gains_over(torch.arange(len(kernel)), covered, torch.ones_like(covered))
    is_chosen, chosen = torch.zeros_like(gains, dtype=torch.bool), []
    for _ in range(n):
        chosen.append(row := (gains * favour).masked_fill(is_chosen, -torch.inf).argmax())
        before, covered = covered, covered.maximum(kernel[row])
        gains -= gains_over((covered > before).nonzero()[:, 0], before, covered)
        is_chosen[row] = True
    return torch.stack(chosen)
