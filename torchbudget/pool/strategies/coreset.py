"""CoreSet (Sener and Savarese, 2018)."""

import torch
from torch import Tensor

from torchbudget.pool.nearest import exact
from torchbudget.pool.strategy import PoolStrategy


class CoreSet(PoolStrategy):
    """Again and again, the row farthest from all that are labelled or picked."""

    @staticmethod
    def picks(
        features: Tensor, nearest: Tensor, labelled: Tensor, uniform: Tensor, n: int
    ) -> Tensor:
        points = features - features[0].double()
        norms = points.square().sum(1)
        # With no label every row is infinitely far, and the first pick is a random one.
        far = nearest.where(labelled.any(), uniform).masked_fill(labelled, -1)
        nearest, chosen = nearest.masked_fill(labelled, -1), []
        for _ in range(n):
            chosen.append(row := far.argmax(0, keepdim=True))
            distances = norms + norms[row] - 2 * (points[row] @ points.T)[0]
            far = nearest = nearest.minimum(exact(distances, norms)).scatter(0, row, -1)
        return torch.cat(chosen)
