"""A table's rows on their way to features: its columns, its terms and its embedding, apart."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchbudget.data.preparing.scaling import unit_rows
from torchbudget.data.reading.columns import Values
from torchbudget.data.reading.table import Table
from torchbudget.data.reading.threads import by_rows
from torchbudget.data.source import DataError

if TYPE_CHECKING:
    from torchbudget.data.encoders import Encoder

_ROWS_IN_CACHE, _COLUMNS_IN_CACHE = 8192, 32


class Features(NamedTuple):
    columns: Any  # [rows, width] in float64; SciPy CSR for a wide LIBSVM file
    terms: Any = None  # SciPy CSR
    embedding: np.ndarray | None = None  # float32

    def joined(self) -> Any:
        """Return columns, embedding and terms side by side: in CSR if there are terms."""
        dense = self.columns
        if self.embedding is not None:
            is_alone = self.terms is None and not dense.shape[1]
            vectors = self.embedding.astype(np.float64)
            dense = vectors if is_alone else np.column_stack([dense, unit_rows(vectors)])
        if self.terms is None:
            return dense
        from scipy import sparse

        return sparse.hstack([sparse.csr_array(dense), self.terms], format="csr")


class Parts(NamedTuple):
    """All the rows as they were read, with nothing filled or scaled."""

    columns: Sequence[Values]
    counts: Any = None  # of terms
    embedding: np.ndarray | None = None
    matrix: Any = None  # in place of columns, for rows that have no names

    def take(self, rows: np.ndarray) -> Features:
        """Return a copy of these rows, with categories one-hot and NaN for a gap."""
        if self.matrix is not None:
            return Features(self.matrix[rows])
        x = np.empty((len(rows), sum(values.column.width for values in self.columns)))
        by_rows(lambda some: _gather(self.columns, rows[some], x[some]), len(rows))
        return Features(x, *(p if p is None else p[rows] for p in (self.counts, self.embedding)))

    def coded(self) -> np.ndarray:
        """Return one number for each cell: a category's position, and NaN for a gap."""
        return np.column_stack([values.numbers for values in self.columns])


def contents(tables: Sequence[Table], positions: Sequence[int], are_images: bool) -> list[Any]:
    """Return each row's image, or its texts as one."""
    if are_images:
        return [file for table in tables for file in table.files_in(positions[0])]
    rows = (zip(*map(table.documents, positions), strict=True) for table in tables)
    return [" ".join(filter(None, cells)) for cells in itertools.chain(*rows)]


def embedded(
    items: list[Any], encoder: "Encoder", are_images: bool
) -> tuple[np.ndarray, dict[int, str]]:
    """Return the vectors, and a line about each image that cannot be read, by its row."""
    from torchbudget.data.encoders import embed_readable

    if encoder.takes_images != are_images:
        takes, has = ("texts", "images") if are_images else ("images", "texts")
        raise DataError(f"{encoder.name} encodes {takes}, but the rows are {has}.")
    vectors, faults = embed_readable(items, encoder)
    about = {
        row: f"{items[row]} was skipped: {cause.rstrip('.')}." for row, cause in faults.items()
    }
    return vectors.numpy(), about


def _gather(features: Sequence[Values], rows: np.ndarray, x: np.ndarray) -> None:
    """Columns become rows a block at a time, within the cache."""
    starts = [0, *itertools.accumulate(values.column.width for values in features)]
    for first in range(0, len(features), _COLUMNS_IN_CACHE):
        group = features[first : first + _COLUMNS_IN_CACHE]
        left, right = starts[first], starts[first + len(group)]
        step = max(min(_ROWS_IN_CACHE, 2**22 // (right - left), len(rows)), 1)
        block = np.empty((right - left, step))
        for top in range(0, len(rows), step):
            some = rows[top : top + step]
            for values, start in zip(group, starts[first : first + len(group)], strict=True):
                _put(values, some, block[start - left :, : len(some)])
            x[top : top + step, left:right] = block[:, : len(some)].T


def _put(values: Values, rows: np.ndarray, out: np.ndarray) -> None:
    width = values.column.width - values.column.has_flag
    if values.column.categories is not None:
        codes = values.numbers[rows]
        out[:width] = codes == np.arange(width)[:, None]
        if values.has_gaps:
            out[:width, np.isnan(codes)] = np.nan
    elif values.numbers.ndim > 1:
        out[:width] = values.numbers[rows].T
    else:
        values.numbers.take(rows, out=out[0], mode="clip")  # "raise" would copy twice
    if values.column.has_flag:
        out[width] = np.isnan(out[0])
