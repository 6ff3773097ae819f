"""The device, threads and memory that one worker has."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple

import torch

from torchbudget.core import cgroups
from torchbudget.core.memory import free_bytes
from torchbudget.engines.engine import BACKENDS
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.running import workers
from torchbudget.sweep.units import LEAST_MEMORY, parse_size

MOST_THREADS = 1024
_CUDA_LANES = 256  # about how many threads of a CPU a card is worth
_UNSTATED = (None, "auto")


class Machine(NamedTuple):
    device: torch.device
    backend: str
    may_choose: bool  # there is a card, but nothing said to use it, so a learner may stay off it
    threads: int
    memory: int  # on the device
    host_memory: int
    # The worker's shares of what is free, if `memory` was not given.
    free: int | None
    host_free: int | None
    n_workers: int  # of the whole sweep
    n_local: int  # on this host

    @classmethod
    def of(
        cls,
        device: torch.device | str | None = None,
        backend: str = "auto",
        threads: int | None = None,
        memory: int | str | None = None,
        n_shards: int = 1,
    ) -> "Machine":
        chosen = choose_device("cpu" if backend == "cpu" and device in _UNSTATED else device)
        _check_backend(backend, chosen)
        may_choose = device in _UNSTATED and chosen.type == "cuda" and backend != "triton"
        if threads is not None and not (type(threads) is int and 1 <= threads <= MOST_THREADS):
            raise SweepError(f"threads = {threads!r}: must be from 1 to {MOST_THREADS:,}.")
        threads = threads or math.ceil(min(torch.get_num_threads(), cgroups.cores()))
        free = host_free = _share(torch.device("cpu"), n_local := workers.n_local())
        if chosen.type == "cuda":
            free = _share(chosen, math.ceil(n_local / torch.cuda.device_count()))
        sizes = _usable(free), _usable(host_free)
        counts = workers.n_launched() * n_shards, n_local
        if memory is None:
            return cls(chosen, backend, may_choose, threads, *sizes, free, host_free, *counts)
        bound = parse_size(memory)
        sizes = bound, min(bound, sizes[1]) if chosen.type == "cuda" else bound
        return cls(chosen, backend, may_choose, threads, *sizes, None, None, *counts)

    @property
    def lanes(self) -> int:
        return _CUDA_LANES if self.device.type == "cuda" else self.threads

    def on(self, place: str | None) -> "Machine":
        """Return the machine of a learner that a trial has placed."""
        if place != "cpu" or not self.may_choose:
            return self
        host = torch.device("cpu")
        return self._replace(device=host, memory=self.host_memory, free=self.host_free)

    def resuming(self, memory: int, host_memory: int) -> "Machine":
        """Keep the memory that a plan was made for, unless it was chosen or is no longer free."""
        fits = memory <= (self.free or 0) and host_memory <= (self.host_free or 0)
        return self._replace(memory=memory, host_memory=host_memory) if fits else self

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
    """Return the device, by default CUDA where there is one. Of several, the worker's own."""
    if device in _UNSTATED:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))):
        raise SweepError(f"device = {str(device)!r}: must be cpu, cuda or cuda:N.")
    if match[0] == "cpu":
        return torch.device("cpu")
    n_cards = torch.cuda.device_count()
    index = int(match[1] or workers.local_rank() % max(n_cards, 1))
    if index >= n_cards:
        raise SweepError(f"device = {match[0]!r}: torch sees {n_cards} CUDA devices. Use cpu.")
    return torch.device("cuda", index)


def _check_backend(backend: str, device: torch.device) -> None:
    fault = None
    if backend not in BACKENDS:
        fault = f"must be one of {', '.join(BACKENDS)}."
    elif backend == "cpu" and device.type != "cpu":
        fault = f"cannot run on {device}. Use auto, or the device cpu."
    elif backend == "triton" and not find_spec("triton"):
        fault = "Triton is not installed."
    elif backend == "triton" and device.type == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        fault = "needs a CUDA device. Use auto."
    if fault:
        raise SweepError(f"backend = {backend!r}: {fault}")


def _share(device: torch.device, n_sharing: int) -> int:
    return max(free_bytes(device) // n_sharing, LEAST_MEMORY)


def _usable(free: int) -> int:
    """A power of two, so that small changes in what is free leave the batches as they were."""
    return 2 ** ((free * 3 // 4).bit_length() - 1)
