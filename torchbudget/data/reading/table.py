"""A file's cells by column, with the place that each row came from."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.options import MendableError, listed, literal, plain, quoted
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
    advice: tuple[MendableError, ...] = ()
    nominal: frozenset[int] = frozenset()  # columns that the file declares to hold categories
    has_row_names: bool = False

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise DataError(f"{self.path} holds no rows of data.")
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(f"{self.path}: two columns are called {quoted(twice[0])}. Rename one.")

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        return f"{self.path}, {self.locate(row) if self.locate else f'row {row + 1}'}"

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

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({n: self.text(i) for i, n in enumerate(self.names)}, dtype=object)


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


def is_position(column: int | str) -> bool:
    return isinstance(column, int) or bool(re.fullmatch("-?[0-9]{1,18}", column))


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
