"""Sums over repeated indices that round alike in every process."""

import torch
from torch import Tensor


def add_at(target: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Do ``target.scatter_add_(-1, index, values)``, adding each cell's terms in a fixed order.

    On a card ``scatter_add_`` and ``index_add_`` add as their threads arrive, and ``index_put_``
    sorts first. On a CPU it is ``index_put_`` whose threads race.
    """
    if target.device.type == "cpu":
        return target.scatter_add_(-1, index, values)
    leading = [
        torch.arange(size, device=index.device).view(-1, *[1] * (index.dim() - 1 - dim))
        for dim, size in enumerate(index.shape[:-1])
    ]
    return target.index_put_((*leading, index), values, accumulate=True)
