"""Turn noisy symmetric estimates into positive definite matrices."""

import math

import torch
from torch import Tensor

# Each step multiplies a small eigenvalue by 9/4, and a few more finish the convergence.
_GAIN_A_STEP = 2.25
_FINAL_STEPS = 6


def with_barrier(estimate: Tensor, barrier: Tensor) -> Tensor:
    """Return the Ψ that minimises ``‖Ψ − estimate‖²/2 − barrier·log det Ψ``, for each of a batch.

    That is ``(S + √(S² + 4·barrier))/2``. CUDA's ``eigh`` takes all but the smallest matrices one
    by one (pytorch#175585), so a card gets the root from matrix products.
    """
    if estimate.is_cpu:
        values, vectors = torch.linalg.eigh(estimate)
        values = (values + (values**2 + 4 * barrier).sqrt()) / 2
        return vectors * values[:, None] @ vectors.mT
    square = estimate @ estimate
    square.diagonal(dim1=1, dim2=2).add_(4 * barrier)
    return (estimate + _square_root(square, 4 * barrier)) / 2


def _square_root(matrix: Tensor, least_eigenvalue: Tensor) -> Tensor:
    """The coupled Newton–Schulz iteration."""
    bound = matrix.abs().sum(2).amax(1, keepdim=True)
    condition = float((bound / least_eigenvalue).max())
    identity = torch.eye(matrix.shape[1], dtype=matrix.dtype, device=matrix.device)
    root, inverse_root = matrix / bound[..., None], identity.expand_as(matrix)
    for _ in range(math.ceil(math.log(condition, _GAIN_A_STEP)) + _FINAL_STEPS):
        step = torch.baddbmm(identity, inverse_root, root, beta=1.5, alpha=-0.5)
        root, inverse_root = root @ step, step @ inverse_root
    return root * bound.sqrt()[..., None]
