"""Uniform subsets of the columns, and the sums of products over them."""

import torch
from torch import Tensor

from torchbudget.core import philox


def draw(seed: Tensor, step: Tensor, size: Tensor, n_features: int, most: int) -> Tensor:
    """Return ``size`` [runs] distinct columns for each ``step`` [runs, steps], padded with -1."""
    words = philox.words(seed[:, None], step, most)
    columns = torch.empty_like(words)
    for n in range(most):
        # Floyd's method: a draw that was already taken stands for the newly allowed column.
        newest = (n_features - size + n)[:, None]
        drawn = philox.below(words[..., n], newest + 1)
        is_taken = (columns[..., :n] == drawn[..., None]).any(2)
        columns[..., n] = newest.where(is_taken, drawn).where(newest < n_features, -1)
    return columns


def cells(columns: Tensor, n_features: int) -> Tensor:
    """Return the flat places [..., k, k + 1] of these columns' products with each other and y."""
    with_target = torch.nn.functional.pad(columns, (0, 1), value=n_features)
    return columns[..., None] * (n_features + 1) + with_target[..., None, :]


def add_products(products: Tensor, columns: Tensor, values: Tensor, y: Tensor) -> None:
    """Add to ``products`` [groups, d, d + 1]. Values [groups, steps, k] not read must be 0."""
    terms = values[..., None] * torch.cat([values, y[..., None]], 2)[..., None, :]
    places = cells(columns.clamp_min(0), products.shape[1])
    places += products[0].numel() * torch.arange(len(y), device=y.device).view(-1, 1, 1, 1)
    # Unlike scatter_add_, this sums in a fixed order on CUDA too.
    products.view(-1).index_put_((places.flatten(),), terms.flatten(), accumulate=True)
