"""The Acquirer's time and memory on ten-class MNIST: ``python -m benchmarks.acquirer``."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import torchbudget as tb
from benchmarks import measure
from benchmarks.workloads import generated

_READS = 30
_ROWS_TOGETHER, _FETCHED_ROWS = 2000, 200


def lines(quick: bool) -> Iterator[tuple[str, str]]:
    """Yield a measure and its result. Memory is beyond the data."""
    data: Any = generated(20, 4) if quick else tb.data.load("mnist")
    fit = measure.cost(lambda: tb.Acquirer(data.x, data.y, k=_READS))
    acquirer, x = fit.result, data.x_test[:_ROWS_TOGETHER]
    yield (
        f"Acquirer: fitting {len(data.x):,} images; its peak memory",
        f"{fit.seconds:.0f} s; {fit.peak_bytes / 1e6:,.0f} MB",
    )
    together = measure.seconds(partial(acquirer, x)) / len(x)
    rows = range(min(_FETCHED_ROWS, len(x)))

    def fetch_each() -> None:
        acquirer.set_budget(k=_READS)  # which forgets the early choices of the last repeat
        acquirer.predict_by_fetching(lambda i, j: x[i, j], rows)

    def weigh_only() -> None:
        """The floor: add a read's surprise to each group, and weigh the groups."""
        for _ in range(_READS * len(rows)):
            (surprise + surprise).softmax(0)

    surprise = torch.ones(max(len(acquirer.sizes), 1))
    alone, floor = (1e3 * measure.seconds(work) / len(rows) for work in (fetch_each, weigh_only))
    yield (
        f"Acquirer: an image at {_READS} pixels, among {len(x):,}; fetched alone; the floor of "
        "weighing its groups at each read",
        f"{1e3 * together:.1f} ms; {alone:.1f} ms; {floor:.1f} ms",
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in lines(quick=False):
        print(*line, sep=": ")
