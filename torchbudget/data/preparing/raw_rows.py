"""Find a model's columns among raw rows: in a file, a DataFrame or an array."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from torchbudget.data.disk import starts_with_a_mark
from torchbudget.data.keys import checked
from torchbudget.data.reading.formats import open_table
from torchbudget.data.reading.options import ReadingKeys, listed
from torchbudget.data.reading.table import TEXT, Table, from_frame
from torchbudget.data.source import DataError

_FILE_KEYS = {"format", "encoding", "separator", "sheet", "skip_rows", "skip_footer", "header"}
_FILE_KEYS |= {"units_row", "row_names", "quotes", "single_quotes", "decimal", "thousands"}
_FILE_KEYS |= {"day_first", "first_year", "missing_values"}


@dataclass(frozen=True)
class Schema:
    """The training file's columns."""

    names: tuple[str, ...]  # all of them
    used: tuple[str, ...]
    target: str
    has_header: bool

    def table(self, rows: Any, trained: dict[str, Any], given: dict[str, Any]) -> Table | None:
        """Return raw rows as a table, or None if there are none.

        A file has its own form. The training file's keys settle what it leaves open.
        """
        if unknown := sorted(given.keys() - _FILE_KEYS):
            known = ", ".join(sorted(_FILE_KEYS))
            raise DataError(f"rows have no key {unknown[0]!r}. Their keys are {known}.")
        if isinstance(rows, Table):
            return rows
        if isinstance(rows, str | os.PathLike):
            if trained.get("encoding") and not starts_with_a_mark(Path(rows)):
                given = {"encoding": trained["encoding"]} | given
            like = trained | {"header": self.has_header}
            return open_table(Path(rows), checked(ReadingKeys, given), self.used, like)
        if not isinstance(rows, Mapping) and hasattr(rows, "__len__") and not len(rows):
            return None
        is_flat = isinstance(rows, list | tuple) or np.ndim(rows) == 1
        is_record = self.used[0] in getattr(rows, "keys", list)()  # a Series may be one row
        if len(self.used) == 1 and is_flat and not is_record and all(map(_is_one_cell, rows)):
            rows = {self.used[0]: [os.fspath(c) if isinstance(c, os.PathLike) else c for c in rows]}
        return replace(as_table(rows), keys=checked(ReadingKeys, given))

    def completed(self, table: Table) -> Table:
        """Return a table that has names with an empty column for each that it lacks."""
        found = table.positions(self.used)
        absent = [name for name, index in zip(self.used, found, strict=True) if index is None]
        if not table.has_header or len(absent) == len(self.used):
            return table
        gaps = pa.chunked_array([pa.nulls(len(table), TEXT)])
        return replace(
            table, names=table.names + absent, columns=table.columns + [gaps] * len(absent)
        )

    def positions(self, table: Table) -> list[int]:
        """Return where the table has each column that is used."""
        found, width = table.positions(self.used), len(table.names)
        is_numbered = table.names == list(map(str, range(width)))
        by_position = (
            not table.has_header
            or (not self.has_header and (is_numbered or None in found))
            or ((table.holds or self.names == ("path",)) and width == len(self.used) == 1)
        )
        if by_position:
            others = [name for name in self.names if name != self.target]
            for names in (self.names, others, self.used):
                if len(names) == width:
                    return list(
                        map({name: i for i, name in enumerate(names)}.__getitem__, self.used)
                    )
            raise DataError(
                f"{table.path}: there are {width} columns, and no names to match them by. The "
                f"model takes the training file's {len(self.names)}, those without the target, or "
                f"the {len(self.used)} that it uses."
            )
        if absent := [name for name, index in zip(self.used, found, strict=True) if index is None]:
            raise DataError(
                f"{table.path}: the model needs {listed(absent)}, but the columns are "
                f"{listed(table.names)}."
            )
        return [index for index in found if index is not None]


def as_matrix(rows: Any) -> Any:
    """Return rows that have no names as a float64 array or SciPy CSR matrix of their own."""
    from scipy import sparse

    if getattr(rows, "is_sparse_csr", False) or getattr(rows, "is_sparse", False) is True:
        rows = rows.detach().cpu().to_sparse_csr()
        parts = (rows.values(), rows.col_indices(), rows.crow_indices())
        rows = sparse.csr_array(tuple(part.numpy() for part in parts), shape=rows.shape)
    if sparse.issparse(rows):
        matrix = sparse.csr_array(rows, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        return matrix
    array = _as_array(rows)
    try:
        return np.ma.filled(
            array.astype(np.float64, casting="same_kind" if array.dtype.kind == "c" else "unsafe"),
            np.nan,
        )
    except (ValueError, TypeError) as error:
        raise DataError(f"the rows must hold real numbers: {error}.") from None


def as_table(rows: Any) -> Table:
    """Return a DataFrame, a dict of columns, records or an array. Its categories stay such."""
    import pandas as pd

    if isinstance(rows, pd.Series) or (
        isinstance(rows, Mapping) and any(np.ndim(value) == 0 for value in rows.values())
    ):
        rows = [dict(rows)]
    if hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    has_fields = isinstance(rows, np.ndarray) and bool(rows.dtype.names)
    are_records = isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)
    is_named = isinstance(rows, pd.DataFrame | Mapping) or has_fields or are_records
    frame = pd.DataFrame(rows if is_named else _as_array(rows))
    table = from_frame(frame, "the rows")
    first = len(table.names) - frame.shape[1]  # a named index comes before the columns
    kinds = {"category": "categorical", "datetime": "dates"}
    declared = {
        i: kinds[t.name[:8]] for i, t in enumerate(frame.dtypes, first) if t.name[:8] in kinds
    }
    return replace(table, has_header=is_named, declared=declared)


def _is_one_cell(row: Any) -> bool:
    return row is None or isinstance(row, str | os.PathLike) or (np.isscalar(row) and row != row)


def _as_array(rows: Any) -> np.ndarray:
    if hasattr(rows, "detach"):
        rows = rows.detach().cpu().double().numpy()
    array = np.array(rows, object) if isinstance(rows, list | tuple) else np.asanyarray(rows)
    if array.ndim < 2:
        raise DataError(
            f"the rows have shape {list(array.shape)}, but a table, a file or an array "
            "[rows, columns] is needed. For one row, pass [row]."
        )
    return array.reshape(len(array), int(np.prod(array.shape[1:])))
