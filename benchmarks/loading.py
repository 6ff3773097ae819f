"""Loading a million rows, beside Arrow's parsing alone: ``python -m benchmarks.loading``."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import torchbudget as tb
from benchmarks import measure


def lines(quick: bool) -> Iterator[tuple[str, str]]:
    """Yield a measure and its result."""
    n_rows = 1_000 if quick else 1_000_000
    x = np.random.default_rng(0).normal(size=(10, n_rows)).round(6)
    table = pa.table({f"c{i}": column for i, column in enumerate(x)} | {"y": (x[0] > 0) * 1})
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(table, path := Path(folder, "table.csv"))

        def load() -> object:
            path.touch()  # or the table would come from the cache
            return tb.data.load("file", path=path, target="y")

        ours, floor = measure.seconds(load), measure.seconds(lambda: pyarrow.csv.read_csv(path))
    yield (
        f"Loading {n_rows:,} rows of ten numbers, split, scaled and shuffled; over Arrow's parsing",
        f"{ours:.2f} s; {ours / floor:.1f} times",
    )


if __name__ == "__main__":
    pa.set_cpu_count(1)
    for line in lines(quick=False):
        print(*line, sep=": ")
