"""A file's cells by column, with the place that each row came from."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.options import (
    ReadingKeys,
    is_position,
    listed,
    literal,
    plain,
    quoted,
)
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

if TYPE_CHECKING:
    import pandas as pd

TEXT = pa.large_string()
LISTS = pa.large_list(pa.float64())


@dataclass(frozen=True)
class Table:
    path: Path | str
    names: list[str]
    columns: list[pa.ChunkedArray]  # as `typed` gives them; a null is a gap
    locate: Callable[[int], str] | None = None  # a row's line, where the file has lines
    has_header: bool = True
    notes: tuple[str, ...] = ()
    declared: dict[int, Any] = field(default_factory=dict)  # kinds of column that the file states
    faults: dict[str, str] = field(default_factory=dict)  # by column, for whoever reads that
    has_row_names: bool = False
    keys: ReadingKeys = field(default_factory=ReadingKeys)  # those that it was opened with
    holds: Literal["images", "texts"] | None = None  # of a folder, whose one column is the paths
    contents: list[str] | None = None  # of its texts, with "" for one that cannot be read

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise DataError(f"{self.path} holds no rows of data.")
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(f"{self.path}: two columns are called {quoted(twice[0])}. Rename one.")

    def __len__(self) -> int:
        return len(self.columns[0])

    @functools.cached_property
    def has_index(self) -> bool:
        """Whether the first column only names the rows, or numbers them as pandas and R do."""
        if self.has_row_names or self.names[0] != "unnamed 0" or self.keys.row_names is False:
            return self.has_row_names
        cells = as_text(self.columns[0])
        cells = cells.filter(pc.not_equal(cells, ""))
        are_whole = pc.all(pc.match_substring_regex(cells, r"^-?[0-9]+(\.0)?$")).as_py()
        return bool(are_whole) and len(pc.unique(cells)) == len(cells)

    @functools.cached_property
    def is_empty(self) -> np.ndarray:
        """Whether each row has only empty cells."""
        is_empty = np.ones(len(self), bool)
        for column in self.columns:
            if not is_empty.any():
                break
            is_blank = pc.equal(column, "") if column.type == TEXT else column.is_null()
            is_empty &= is_blank.fill_null(True).to_numpy()
        return is_empty

    @property
    def files(self) -> list[Path]:
        return self.files_in(0)

    def files_in(self, index: int) -> list[Path]:
        """Return a column's paths, which start from the folder, or from where the table lies."""
        folder = (
            self.path if self.holds else self.path.parent if isinstance(self.path, Path) else "."
        )
        return [Path(folder, name) for name in as_text(self.columns[index]).to_pylist()]

    def without_empty_rows(self) -> "Table":
        if not self.is_empty.any():
            return self
        rows, locate = np.flatnonzero(~self.is_empty), self.locate or _row_number
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: locate(int(rows[row])))

    def place(self, row: int) -> str:
        return f"{self.path}, {(self.locate or _row_number)(row)}"

    def find(self, column: int | str, key: str) -> int:
        """Return the position of the column that a key gives by name or by position."""
        if (index := position(self.names, column)) is not None:
            return index
        close = get_close_matches(str(column), self.names, 1) if not is_position(column) else []
        raise DataError(
            f"{key} = {literal(column)}: {self.path} has no such column. "
            + (f"Did you mean {quoted(close[0])}? " if close else "")
            + (f"Its columns are {listed(self.names)}" if self.has_header else "It has no header")
            + f"; positions run from 0 to {len(self.names) - 1}, and -1 is the last."
            + "".join(f" {note}" for note in self.notes)
        )

    def text(self, index: int) -> list[str]:
        """Return a column's cells as they were written, with "" for an empty one."""
        column = self.columns[index]
        if column.type != TEXT and not is_numeric(column.type):
            return ["" if cell is None else str(cell) for cell in column.to_pylist()]
        cells = column.cast(TEXT).fill_null("") if column.type == pa.bool_() else as_text(column)
        return list(map(unguarded, cells.to_pylist()))

    def documents(self, index: int) -> list[str]:
        """Return a column's texts, or those of a folder's files."""
        return self.contents or self.text(index)

    def positions(self, names: Sequence[str]) -> list[int | None]:
        """Return the position of each of these columns, whatever its case and spacing."""
        index = {plain(unguarded(name)): i for i, name in enumerate(self.names)}
        index |= {name: i for i, name in enumerate(self.names)}
        return [index.get(name, index.get(plain(name))) for name in names]


def _row_number(row: int) -> str:
    return f"row {row + 1}"


def position(names: list[str], column: int | str) -> int | None:
    if isinstance(column, str):
        if (name := column if column in names else unguarded(column)) in names:
            return names.index(name)
        wanted = plain(name)
        if len(alike := [i for i, name in enumerate(names) if plain(name) == wanted]) == 1:
            return alike[0]
    if is_position(column) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    return None


def place(tables: Sequence[Table], row: int, name: str) -> str:
    """Return where a cell is, for a row counted through all the tables."""
    for table in tables:
        if row < len(table):
            break
        row -= len(table)
    return f"{table.place(row)}, column {quoted(name)}"


def from_frame(frame: "pd.DataFrame", path: Path | str) -> Table:
    if any(name and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(typed(pa.array(series)))
        except (pa.ArrowException, OverflowError, TypeError):  # cells of several types
            columns.append(typed(pa.array(series.astype(object).map(str, na_action="ignore"))))
    return Table(path, [str(name).strip() for name in frame.columns], columns)


def typed(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Return numbers, lists of numbers or trimmed text. Other types stay, to be refused later."""
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    kind = column.type
    if pa.types.is_dictionary(kind):
        return typed(column.cast(kind.value_type))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64(), safe=False)
    if is_numeric(kind):
        return column
    try:
        if pa.types.is_nested(kind):
            holds_numbers = is_numeric(getattr(kind, "value_type", kind))
            return column.cast(LISTS, safe=False) if holds_numbers else column
        return pc.utf8_trim_whitespace(column.cast(TEXT))
    except pa.ArrowException:
        return column


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.float64():
        column = pc.if_else(pc.is_nan(column), None, column)
    elif column.type == pa.bool_():
        column = column.cast(pa.int8())
    return column.cast(TEXT).fill_null("")
