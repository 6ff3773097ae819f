"""The Acquirer's time and memory on ten-class MNIST: ``python -m benchmarks.acquirer``."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import torchbudget as tb
from benchmarks import measure
from benchmarks.workloads import generated

_READS = 30
_FETCHED_ROWS = 50


def lines(quick: bool) -> Iterator[tuple[str, str]]:
    """Yield a measure and its result. Memory is beyond the data."""
    data: Any = generated(20, 4) if quick else tb.data.load("mnist")
    fit = measure.cost(lambda: tb.Acquirer(data.x, data.y, k=_READS))
    acquirer, x = fit.result, data.x_test
    yield (
        f"Acquirer: fitting {len(data.x):,} images; its peak memory",
        f"{fit.seconds:.0f} s; {fit.peak_bytes / 1e6:,.0f} MB",
    )
    together = measure.seconds(partial(acquirer, x)) / len(x)
    rows = range(min(_FETCHED_ROWS, len(x)))
    alone = measure.seconds(partial(acquirer.predict_by_fetching, lambda i, j: x[i, j], rows))
    yield (
        f"Acquirer: an image at {_READS} pixels, among {len(x):,}; fetched alone",
        f"{1e3 * together:.1f} ms; {1e3 * alone / len(rows):.1f} ms",
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in lines(quick=False):
        print(*line, sep=": ")
