"""A table's rows as a sheet knows them: their keys, their copies, and the columns to show."""

import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from torchbudget.data.reading.columns import Column
from torchbudget.data.reading.options import plain
from torchbudget.data.reading.table import Table
from torchbudget.labelling.keys import Key, cell_hashes

ROW, KEY = "row", "row_key"
_MOST_SHOWN, _SHOWN_OF_MORE = 60, 20
_LONGEST_CELL = 30_000  # Excel breaks a row at a cell of 32,768 characters


class Rows:
    """Columns go by their names in a sheet.

    Args:
        read: The columns that the model reads. An id is not among them.
        is_usable: Whether each row holds anything to learn from.
    """

    def __init__(
        self, table: Table, target: str, read: Collection[Column], is_usable: np.ndarray
    ) -> None:
        self.table, self.target, self.is_usable = table, target, is_usable
        self.columns = {
            _in_a_sheet(name): index for index, name in enumerate(table.names) if name != target
        }
        self._free_text = {
            _in_a_sheet(column.name) for column in read if column.kind == "free_text"
        }
        # The column in which a sheet shows what a folder's file holds.
        self.view = {"texts": "text", "images": "image", None: KEY}[table.holds]
        self.view += " (in the file)" * (plain(target) == self.view)
        self._unused = self.columns.keys() - {_in_a_sheet(column.name) for column in read}
        self.hashes = {
            name: cell_hashes(self.cells(name), name)
            for name in self.columns
            if not self._is_index(name)
        }
        self.keys = self.summed(self.hashes)
        if table.holds:  # a file is known by its content, so that it may be renamed
            self.keys = cell_hashes(list(map(_content_digest, table.files)), "")

    def __len__(self) -> int:
        return len(self.table)

    def cells(self, name: str) -> list[str]:
        return self.table.text(self.columns[name])

    def summed(self, names: Iterable[str]) -> np.ndarray:
        hashes = (self.hashes[name] for name in names if name in self.hashes)
        return sum(hashes, np.zeros(len(self), np.uint64))

    @cached_property
    def original(self) -> np.ndarray:
        """For each row, the one that stands for all its copies, whatever their order. A text under
        two ids is a copy, but two patients with the same few numbers are not."""
        same = self.keys
        if self._free_text and not self.table.holds:
            same = same - self.summed(self._unused)
        order = np.lexsort((self.keys, ~self.is_usable))
        distinct, first = np.unique(same[order], return_index=True)
        return order[first][distinct.searchsorted(same)]

    @cached_property
    def shown(self) -> list[str]:
        """The columns of a sheet. Of very many, it has texts and ids, and then the most varied."""
        kinds = {name: self.table.columns[index].type for name, index in self.columns.items()}
        names = [name for name, kind in kinds.items() if not pa.types.is_nested(kind)]
        if len(names) <= _MOST_SHOWN:
            return names

        def worth(name: str) -> tuple[bool, bool, int]:
            n_values = len(pd.unique(self.summed([name])))
            return name in self._free_text, name in self._unused and n_values > 1, n_values

        best = sorted(names, key=worth, reverse=True)[:_SHOWN_OF_MORE]
        return [name for name in names if name in best]

    def have_twins(self, rows: list[int]) -> np.ndarray:
        """Return whether another row differs from each of these in one shown cell at most."""
        found, whole = np.zeros(len(rows), bool), self.summed(self.shown)
        for name in () if self.table.holds else self.shown:
            rest = whole - self.summed([name])
            alike = rows_with(rest, rest[rows])
            found |= [np.ptp(self.keys[others]) > 0 for others in alike]
        return found

    def _is_index(self, name: str) -> bool:
        """pandas calls an index "Unnamed: 0" when it reads a table and writes it again."""
        if self.table.has_index and self.columns[name] == 0:
            return True
        return bool(re.match("(?i)unnamed:? ?[0-9]", name)) and "".join(self.cells(name)).isdigit()


class Batch(NamedTuple):
    """The rows to label next."""

    rows: Rows
    keys: dict[int, Key]  # by row
    classes: list[str] | None  # those known so far; None for a quantity
    is_closed: bool  # no other class is allowed
    guesses: dict[int, tuple[str, float]]  # by row: the prediction and its probability

    def columns(self) -> dict[str, list[Any]]:
        rows, picked = self.rows, list(self.keys)
        shown = {name: rows.cells(name) for name in rows.shown}
        columns = {name: [cells[row] for row in picked] for name, cells in shown.items()}
        if rows.table.holds == "texts":
            documents = rows.table.documents(0)
            columns[rows.view] = [documents[row] for row in picked]
        return {
            ROW: picked,
            KEY: list(map(str, self.keys.values())),
            **{name: list(map(_fitted, cells)) for name, cells in columns.items()},
            rows.target: [""] * len(picked),
        }

    def pictures(self, side: int) -> list[bytes]:
        """Return each row's image as a JPEG that fits a square, if the rows are images."""
        if self.rows.table.holds != "images":
            return []
        from torchbudget.data.encoders.images import read_image

        files = [io.BytesIO() for _ in self.keys]
        paths = self.rows.table.files
        for row, file in zip(self.keys, files, strict=True):
            image = read_image(paths[row], side)
            size = [max(1, length * side // max(image.size)) for length in image.size]
            image.resize(size).save(file, "JPEG", quality=85)
        return [file.getvalue() for file in files]


def _fitted(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} … [cut to fit a cell]"


def _in_a_sheet(name: str) -> str:
    return f"{name} (in the table)" if plain(name) in (ROW, KEY) else name


def rows_with(values: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """Return, for each wanted value, the rows that have it."""
    rows = np.flatnonzero(pd.Series(values).isin(wanted))
    found = defaultdict(lambda: rows[:0], pd.Series(rows).groupby(values[rows]).indices)
    groups = {value: rows[found[value]] for value in np.unique(wanted)}
    return [groups[value] for value in wanted]


def _content_digest(path: Path) -> str:
    if path.is_file():  # a pipe would never end
        with suppress(OSError), path.open("rb") as file:
            return f"#{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return str(path)  # it has been named, and is skipped
