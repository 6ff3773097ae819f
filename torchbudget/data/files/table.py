"""A file's cells by column, with the place that each row came from."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pyarrow as pa

from torchbudget.data.files.reading import listed, literal, plain, quoted
from torchbudget.data.source import DataError


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    columns: list[pa.ChunkedArray]  # strings or float64; a null is a gap
    lines: np.ndarray | None = None  # [rows], where the file has lines
    has_header: bool = True
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise DataError(f"{self.path} holds no rows of data.")
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(f"{self.path}: two columns are called {quoted(twice[0])}. Rename one.")

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {where}"

    def find(self, column: int | str, key: str) -> int:
        """Return the position of the column that a key gives by name or by position."""
        if isinstance(column, str):
            if column in self.names:
                return self.names.index(column)
            alike = [i for i, name in enumerate(self.names) if plain(name) == plain(column)]
            if len(alike) == 1:
                return alike[0]
        width = len(self.names)
        if is_position(column) and -width <= int(column) < width:
            return int(column) % width
        close = get_close_matches(str(column), self.names, 1) if not is_position(column) else []
        raise DataError(
            f"{key} = {literal(column)}: {self.path} has no such column. "
            + (f"Did you mean {quoted(close[0])}? " if close else "")
            + (f"Its columns are {listed(self.names)}" if self.has_header else "It has no header")
            + f"; positions run from 0 to {width - 1}, and -1 is the last."
        )


def is_position(column: int | str) -> bool:
    return isinstance(column, int) or bool(re.fullmatch("-?[0-9]{1,18}", column))
