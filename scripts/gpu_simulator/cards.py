"""Which card holds what. Values stay in the host's memory; a card is a mark on a storage."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._C import _functorch

from scripts.gpu_simulator.counts import Counts

_PARTS = {
    torch.sparse_coo: (Tensor._values, Tensor._indices),
    torch.sparse_csr: (Tensor.values, Tensor.crow_indices, Tensor.col_indices),
    torch.sparse_csc: (Tensor.values, Tensor.ccol_indices, Tensor.row_indices),
}


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return []


def dense_parts(tensor: Tensor) -> list[Tensor]:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return [part(tensor) for part in _PARTS.get(tensor.layout, ())] or [tensor]


class Cards:
    def __init__(self, number: int, memory: int, counts: Counts) -> None:
        self.number, self.memory, self.counts = number, memory, counts
        self.current, self.allocated = 0, [0] * number
        self._homes: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()

    def index(self, device: Any) -> int:
        """Return the number of the card that ``device`` names."""
        named = device if device is None or isinstance(device, int) else torch.device(device).index
        if named is not None and named >= self.number:
            raise RuntimeError(f"CUDA error: invalid device ordinal {named}")
        return self.current if named is None else named

    @contextmanager
    def selected(self, device: Any) -> Iterator[None]:
        before = self.current
        self.current = before if device == -1 else self.index(device)
        try:
            yield
        finally:
            self.current = before

    def holding(self, tensor: Tensor) -> int | None:
        """Return the card that holds a tensor, or None for the host."""
        with torch._C.DisableTorchFunction():
            return self._homes.get(dense_parts(tensor)[0].untyped_storage())

    def place(self, tensor: Tensor, card: int) -> None:
        for part in dense_parts(tensor):
            storage = part.untyped_storage()
            if storage in self._homes or part.is_meta:
                continue
            n_bytes = storage.nbytes()
            if self.allocated[card] + n_bytes > self.memory:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {n_bytes} B.")
            self._homes[storage] = card
            self.allocated[card] += n_bytes
            self.counts.peak_bytes = max(self.counts.peak_bytes, self.allocated[card])
            weakref.finalize(storage, self._release, card, n_bytes)

    def _release(self, card: int, n_bytes: int) -> None:
        self.allocated[card] -= n_bytes
