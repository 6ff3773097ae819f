"""The time and the peak memory of a piece of work."""

import ctypes
import gc
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import psutil
import torch

_SAMPLE_SECONDS = 0.005


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # above what was held before
    result: Any


def seconds(work: Callable[[], Any], device: str = "cpu") -> float:
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    finish()
    start = time.perf_counter()
    work()
    finish()
    return time.perf_counter() - start


def least_seconds(work: Callable[[], Any], device: str = "cpu", tries: int = 3) -> float:
    return min(seconds(work, device) for _ in range(tries))


def cost(work: Callable[[], Any], device: str = "cpu") -> Cost:
    """Run the work once. What it returns is kept alive, and so counts as memory."""
    gc.collect()
    kept: list[Any] = []
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        elapsed = seconds(lambda: kept.append(work()), device)
        return Cost(elapsed, torch.cuda.max_memory_allocated() - before, kept[0])

    # Pages that glibc kept from earlier work would be reused, and hide this work's memory.
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        elapsed = seconds(lambda: kept.append(work()))
    finally:
        done.set()
        watcher.join()
    return Cost(elapsed, max(*sizes, process.memory_info().rss) - sizes[0], kept[0])


class Rates(NamedTuple):
    """What the machine does at best, in a second."""

    operations: float  # float64, in a matrix product
    bytes: float  # read from main memory


def machine_rates(device: str, quick: bool) -> Rates:
    side = 8192 if device == "cuda" else 256 if quick else 1568
    matrix = torch.ones(side, side, dtype=torch.float64, device=device)
    long = torch.ones(2**22 if quick and device == "cpu" else 2**27, device=device).double()
    # torch and NumPy bring different BLAS libraries, and either may suit the processor better.
    forms: list[Any] = [matrix] if device == "cuda" else [matrix, matrix.numpy()]
    product = min(least_seconds(lambda m=m: m @ m, device, 5) for m in forms)  # type: ignore[misc]
    return Rates(2 * side**3 / product, long.nbytes / least_seconds(long.sum, device, 5))
