"""The dual form's buffers in torch. They hold no padding: each row follows the one before."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from torchbudget.engines.sampler import State


def triangle(n_rows: int) -> int:
    return n_rows * (n_rows + 1) // 2


def starts(length: Tensor) -> Tensor:
    """Return where each stored row's entries begin."""
    return length.cumsum(-1) - length


def owners(length: Tensor, n_entries: int) -> Tensor:
    """Return the stored row of each entry, [runs, entries]. A free one, being 0, has the last."""
    entries = torch.arange(n_entries, device=length.device).repeat(len(length), 1)
    return torch.searchsorted(length.cumsum(1), entries, right=True).clamp_max(length.shape[1] - 1)


def packed(square: Tensor) -> Tensor:
    """Return the rows of lower triangles end to end."""
    rows, columns = torch.tril_indices(*square.shape[1:], device=square.device)
    return square[:, rows, columns]


@contextmanager
def with_square_factor(state: State) -> Iterator[State]:
    """Lend out a state whose factor is a matrix, for matrix products."""
    n_runs, capacity = state.stored_norm.shape
    rows, columns = torch.tril_indices(capacity, capacity, device=state.factor.device)
    square = state.factor.new_zeros(n_runs, capacity, capacity)
    square[:, rows, columns] = state.factor
    yield state._replace(factor=square)
    state.factor.copy_(square[:, rows, columns])


def without_padding(padded: Tensor, length: Tensor) -> Tensor:
    """Return [runs, capacity, width] rows as [runs, entries]."""
    is_padding = torch.arange(padded.shape[2], device=padded.device) >= length[:, :, None]
    order = is_padding.flatten(1).byte().argsort(dim=1, stable=True)
    return padded.flatten(1).gather(1, order[:, : int((~is_padding).sum((1, 2)).max())])
