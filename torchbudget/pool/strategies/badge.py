"""BADGE (Ash and others, 2020)."""

import torch
from torch import Tensor

from torchbudget.pool.strategy import PoolStrategy


class Badge(PoolStrategy):
    """k-means++ seeding on the last layer's gradients, from the longest.

    A gradient is (p − e_argmax) ⊗ h. Products of two factor, so none is ever formed.
    """

    @staticmethod
    def picks(
        probabilities: Tensor, features: Tensor, labelled: Tensor, uniform: Tensor, n: int
    ) -> Tensor:
        classes = torch.arange(probabilities.shape[1])
        errors = probabilities.double() - (classes == probabilities.argmax(1)[:, None]).double()
        points = features.double()
        norms = errors.square().sum(1) * points.square().sum(1)
        chosen = [norms.masked_fill(labelled, -1).argmax(0, keepdim=True)]
        nearest = torch.full_like(norms, torch.inf).masked_fill(labelled, 0)
        for draw in uniform[: n - 1]:
            row = chosen[-1]
            products = (errors[row] @ errors.T)[0] * (points[row] @ points.T)[0]
            distances = (norms + norms[row] - 2 * products).clamp_min(1e-200)  # of a copy too
            nearest = nearest.minimum(distances).scatter(0, row, 0)
            mass = nearest.cumsum(0)
            chosen.append((mass <= draw * mass[-1]).sum(0, keepdim=True))
        return torch.cat(chosen)
