"""What can be computed again from the ledger, kept while there is room. No result depends on it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from torchbudget.core import memory
from torchbudget.pool.ledger import Labels

TILE_BYTES = {"cpu": 2**27, "cuda": 2**32}
_KEPT_TILES = 4

Parts: TypeAlias = tuple[Tensor, ...]
Recall: TypeAlias = Callable[[Labels, Callable[[Tensor], Parts]], Parts]


def tile_bytes(device: torch.device) -> int:
    """Return the memory for one step's work. Under a ceiling, the steps and the kept share it."""
    usual = TILE_BYTES.get(device.type, TILE_BYTES["cpu"])
    return min(usual, (memory.ceiling() or 2**62) // (_KEPT_TILES + 4))


class Kept:
    """Each run's latest result of each kind, under a key that says what it came from."""

    def __init__(self) -> None:
        self.notes: dict[Any, Any] = {}  # on the pool as a whole
        self._entries: dict[tuple[str, int], tuple[bytes, Parts]] = {}
        self._n_bytes = 0

    def get(self, kind: str, run: int) -> tuple[bytes, Parts]:
        return self._entries.get((kind, run), (b"", ()))

    def put(self, kind: str, run: int, key: bytes, parts: Parts) -> None:
        self._n_bytes -= _size(*self._entries.pop((kind, run), (b"", ())))
        if self._n_bytes + _size(key, parts) <= _KEPT_TILES * tile_bytes(parts[0].device):
            self._entries[kind, run] = key, tuple(part.clone() for part in parts)
            self._n_bytes += _size(key, parts)

    def recall(self, runs: list[int], labels: Labels, compute: Callable[[Tensor], Parts]) -> Parts:
        """Return ``compute`` of all these runs, calling it for those whose labels have changed."""
        pairs = torch.stack([labels.rows.double(), labels.values], 2).numpy(force=True)
        keys = [own[own[:, 0] >= 0].tobytes() for own in pairs]
        entries = [self.get("fit", run) for run in runs]
        found = [parts * (old == key) for (old, parts), key in zip(entries, keys, strict=True)]
        if stale := [place for place, parts in enumerate(found) if not parts]:
            fresh = compute(torch.tensor(stale, device=labels.rows.device))
            for place, parts in zip(stale, zip(*fresh, strict=True), strict=True):
                self.put("fit", runs[place], keys[place], parts)
                found[place] = parts
        return tuple(map(torch.stack, zip(*found, strict=True)))


def afresh(labels: Labels, compute: Callable[[Tensor], Parts]) -> Parts:
    """A ``Recall`` that keeps nothing."""
    return compute(torch.arange(len(labels.rows), device=labels.rows.device))


def _size(key: bytes, parts: Parts) -> int:
    return len(key) + sum(part.nbytes for part in parts)
