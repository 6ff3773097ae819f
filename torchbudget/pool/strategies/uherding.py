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


def herd(kernel: Tensor, weights: Tensor, covered: Tensor, n: int) -> Tensor:
    """Return n places, each with the largest Σᵢ weightᵢ·max(kernelᵢ − coveredᵢ, 0) so far."""

    def gains_over(rows: Tensor) -> Tensor:
        parts = rows.split(64)  # small enough to stay in the cache
        return sum(weights[p] @ (kernel[p] - covered[p, None]).relu_().double() for p in parts)

    gains, chosen = gains_over(torch.arange(len(kernel))), []
    for _ in range(n):
        chosen.append(row := gains.argmax())
        changed = (kernel[row] > covered).nonzero()[:, 0]
        gains -= gains_over(changed)
        covered = covered.maximum(kernel[row])
        gains += gains_over(changed)
        gains[row] = -torch.inf
    return torch.stack(chosen)
