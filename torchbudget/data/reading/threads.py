"""Share the work on a large table among the threads that Arrow reads it with."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_ROWS = 100_000


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], n_rows: int) -> list[Result]:
    """Return ``work`` of each item. It gains only where NumPy or Arrow release the GIL."""
    if (n_threads := _n_threads(n_rows)) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(work, items))


def by_rows(work: Callable[[slice], object], n_rows: int) -> None:
    step = max(-(-n_rows // _n_threads(n_rows)), 1)
    in_threads(work, (slice(start, start + step) for start in range(0, n_rows, step)), n_rows)


def _n_threads(n_rows: int) -> int:
    if n_rows < _LEAST_ROWS:
        return 1
    import pyarrow as pa

    return pa.cpu_count()
