"""The device, threads and memory that one worker has."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from torchbudget.memory import free_bytes
from torchbudget.sweep.errors import SweepError

MOST_THREADS = 1024
LEAST_MEMORY = 10**6
_CUDA_LANES = 256  # about how many threads of a CPU a card is worth
_UNITS = {"": 1} | {unit: 1000**power for power, unit in enumerate("KMGT", 1)}
_UNITS |= {f"{unit}I": 1024**power for power, unit in enumerate("KMGT", 1)}


class Machine(NamedTuple):
    device: torch.device
    threads: int
    memory: int
    free: int | None  # the worker's share of free memory, if `memory` was not given

    @classmethod
    def of(
        cls,
        device: torch.device | str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
    ) -> "Machine":
        chosen = choose_device(device)
        if threads is not None and not (type(threads) is int and 1 <= threads <= MOST_THREADS):
            raise SweepError(f"threads = {threads!r}: must be from 1 to {MOST_THREADS:,}.")
        threads = threads or torch.get_num_threads()
        if memory is not None:
            return cls(chosen, threads, parse_size(memory), None)
        sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if chosen.type == "cuda":
            sharing = -(-sharing // torch.cuda.device_count())
        free = max(free_bytes(chosen) // sharing, LEAST_MEMORY)
        # A power of two, so that small changes in what is free leave the batches as they were.
        return cls(chosen, threads, 2 ** ((free * 3 // 4).bit_length() - 1), free)

    @property
    def lanes(self) -> int:
        return _CUDA_LANES if self.device.type == "cuda" else self.threads

    def resuming(self, planned_memory: int) -> "Machine":
        """Keep the memory that a plan was made for, unless it was chosen or is no longer free."""
        fits = self.free is not None and planned_memory <= self.free
        return self._replace(memory=planned_memory) if fits else self

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
                yield
        finally:
            torch.set_num_threads(before)


def choose_device(device: torch.device | str | None) -> torch.device:
    """Return the device, by default CUDA where there is one. Under torchrun, the worker's own."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))):
        raise SweepError(f"device = {str(device)!r}: must be cpu, cuda or cuda:N.")
    if match[0] == "cpu":
        return torch.device("cpu")
    n_cards = torch.cuda.device_count()
    index = int(match[1] or int(os.environ.get("LOCAL_RANK", 0)) % max(n_cards, 1))
    if index >= n_cards:
        raise SweepError(f"device = {match[0]!r}: torch sees {n_cards} CUDA devices. Use cpu.")
    return torch.device("cuda", index)


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *([KMGT]I?|)B?", str(size).strip().upper())
    if not match or (n_bytes := int(float(match[1]) * _UNITS[match[2]])) < LEAST_MEMORY:
        raise SweepError(f"memory = {size!r}: must be 1MB or more, written like 512MB or 2GB.")
    return n_bytes


def size_text(n_bytes: float) -> str:
    unit = next((unit for unit in "TGM" if n_bytes >= _UNITS[unit]), "K")
    return f"{n_bytes / _UNITS[unit]:,.1f} {unit}B"


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
