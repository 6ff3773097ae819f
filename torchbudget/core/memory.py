"""Refuse an allocation that cannot fit, before making it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import psutil
import torch

from torchbudget.core import cgroups

_TOO_SMALL_TO_ASK = 2**26
_CEILING: ContextVar[int | None] = ContextVar("ceiling", default=None)


def free_bytes(device: torch.device) -> int:
    """Return the memory that new tensors on this device can still take."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(min(psutil.virtual_memory().available, cgroups.free_bytes()))


def ceiling() -> int | None:
    """Return the limit that ``at_most`` has set, if any."""
    return _CEILING.get()


def require(n_bytes: int, device: torch.device, what: str) -> None:
    """Raise MemoryError, with the size, if ``what`` exceeds the ceiling or the free memory."""
    limit = _CEILING.get()
    if limit is None:
        if n_bytes < _TOO_SMALL_TO_ASK:
            return
        limit = free_bytes(device)
    if n_bytes > limit:
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.2f} GB, and {limit / 1e9:,.2f} GB is available "
            f"on {device}. Use fewer runs at a time; a sweep does that by itself."
        )


@contextmanager
def at_most(n_bytes: int | None) -> Iterator[None]:
    """Have ``require`` refuse anything larger, however much is free. None lifts that."""
    token = _CEILING.set(n_bytes)
    try:
        yield
    finally:
        _CEILING.reset(token)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the host, NumPy asks for huge pages and leaves the clearing to the system."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))
