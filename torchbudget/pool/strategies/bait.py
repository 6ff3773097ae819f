"""BAIT (Ash and others, 2021), in the binary form of Huseljic and others (2024)."""

import torch
from torch import Tensor

from torchbudget.pool.strategies.sampling import free_sample
from torchbudget.pool.strategy import PoolStrategy

SAMPLE = 1000


class Bait(PoolStrategy):
    """The batch with the least tr[(lam·I + F_chosen)⁻¹ F_pool]: add 2n rows, then drop n.

    A row's Fisher matrix is p(1 − p)·hhᵀ, with p the probability of its likeliest class. We raise
    p to ½, or among many classes the rows that are least in doubt would seem to tell the most.
    """

    defaults = {"lam": 1.0}

    @staticmethod
    def picks(
        probabilities: Tensor,
        features: Tensor,
        labelled: Tensor,
        uniform: Tensor,
        n: int,
        lam: Tensor,
    ) -> Tensor:
        sample = free_sample(labelled, uniform, max(SAMPLE, 4 * n))
        rows = torch.cat([sample, labelled.nonzero()[:, 0]])
        best = probabilities[rows].amax(1, keepdim=True).double().clamp_min(0.5)
        roots = features[rows] * (best * (1 - best)).sqrt()
        known = roots[len(sample) :]
        factor = torch.linalg.cholesky(known.T @ known + lam * torch.eye(roots.shape[1]))
        solved = torch.linalg.solve_triangular(factor, roots.T, upper=False)
        # hᵀ(lam·I + F_chosen)⁻¹h' between each candidate and each row of the pool.
        products = solved[:, : len(sample)].T @ solved

        is_chosen = torch.zeros_like(sample, dtype=torch.bool)
        n_added = min(2 * n, len(sample))
        for sign in [1] * n_added + [-1] * (n_added - n):
            spread = 1 + sign * products.diagonal()
            gains = sign * torch.linalg.vector_norm(products, dim=1).square() / spread
            row = gains.masked_fill(is_chosen == (sign > 0), -torch.inf).argmax()
            products.addr_(products[:, row] / spread[row], products[row].clone(), alpha=-sign)
            is_chosen[row] = sign > 0
        return sample[is_chosen]
