"""Find a model's columns among raw rows: in a file, a DataFrame or an array."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbudget.data.keys import checked
from torchbudget.data.preparing.mending import open_table
from torchbudget.data.reading.formats import by_name
from torchbudget.data.reading.options import ReadingKeys, listed
from torchbudget.data.reading.table import Table, from_frame, is_position
from torchbudget.data.source import DataError

# What a later file shares with the training file if the same program wrote it.
INHERITED = {"encoding", "separator", "sheet", "skip_rows", "single_quotes", "row_names"}


@dataclass(frozen=True)
class Schema:
    """The training file's columns."""

    names: tuple[str, ...]  # all of them
    used: tuple[str, ...]
    target: str
    has_header: bool

    def table(self, rows: Any, inherited: dict[str, Any], given: dict[str, Any]) -> Table | None:
        """Return raw rows as a table, or None if there are none."""
        if isinstance(rows, str | os.PathLike):
            return self._read(Path(rows), inherited, given)
        frame, is_named = _as_frame(rows)
        if not len(frame):
            return None
        table = from_frame(frame, "the rows")
        return table if is_named else replace(table, has_header=False)

    def positions(self, table: Table) -> list[int]:
        """Return where the table has each column that is used."""
        found, width = by_name(table, self.used), len(table.names)
        is_numbered = table.names == list(map(str, range(width)))
        by_position = not table.has_header or (
            not self.has_header and (is_numbered or None in found)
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

    def _read(self, path: Path, inherited: dict[str, Any], given: dict[str, Any]) -> Table:
        """Read a file on its own terms or, if that fails, as the training file was read."""
        # The header is then found as the row that names this column.
        known = next((name for name in self.used if not is_position(name)), None)
        own = {"header": self.has_header, "target": known}
        attempts, faults = [own, own | inherited][: 1 + bool(inherited)], []
        if "sheet" in inherited and path.suffix.lower() == ".xlsx":
            attempts.reverse()  # its first sheet may have the same columns
        for keys in attempts:
            try:
                table = open_table(path, checked(ReadingKeys, keys | given))[0]
                self.positions(table)
            except DataError as fault:
                faults.append(fault)
            else:
                return table
        raise faults[-1] if isinstance(faults[0].__cause__, UnicodeError) else faults[0]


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


def _as_frame(rows: Any) -> tuple[pd.DataFrame, bool]:
    """Return a frame, and whether its columns have names."""
    if isinstance(rows, pd.Series) or (
        isinstance(rows, Mapping) and any(map(np.isscalar, rows.values()))
    ):
        rows = [dict(rows)]
    if hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    has_fields = isinstance(rows, np.ndarray) and bool(rows.dtype.names)
    are_records = isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)
    if isinstance(rows, pd.DataFrame | Mapping) or has_fields or are_records:
        return pd.DataFrame(rows), True
    return pd.DataFrame(_as_array(rows)), False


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
