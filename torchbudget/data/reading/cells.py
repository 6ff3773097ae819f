"""A column's different cells, so that each is looked at once."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.options import quoted
from torchbudget.data.reading.table import TEXT, Table, as_text, place
from torchbudget.data.source import DataError

FEW_VALUES = 10
ROWS_TO_TELL_AN_ID = 20
MAX_CATEGORIES = 1_000

_ALWAYS_GAPS = ("", "?")
_GAP_WORDS = ("na", "n/a", "#n/a", "nan", "null", "<na>")


class Cells:
    """One column, through all the tables. Masks are over ``distinct``."""

    def __init__(
        self, tables: Sequence[Table], index: int, marks: Iterable[str], *, words: bool = True
    ) -> None:
        self.name, self._tables, self._index = tables[0].names[index], tables, index
        for table in (table for table in tables if self.name in table.faults):
            raise DataError(table.faults[self.name])
        chunks = [chunk for table in tables for chunk in as_text(table.columns[index]).chunks]
        coded = pa.chunked_array(chunks, TEXT).dictionary_encode().combine_chunks()
        self.distinct: pa.Array = coded.dictionary  # in the order of their first rows
        self.which: np.ndarray = coded.indices.to_numpy().astype(np.intp)  # [rows]
        self.counts = np.bincount(self.which, minlength=len(self.distinct))
        gaps = pa.array(gap_marks(marks, words=words), TEXT)
        self.is_gap = mask(pc.is_in(pc.utf8_lower(self.distinct), gaps))

    def are_most(self, chosen: np.ndarray) -> bool:
        """Return whether these are half of the cells that are not gaps."""
        return bool(2 * self.counts[chosen & ~self.is_gap].sum() >= self.counts[~self.is_gap].sum())

    def texts(self, chosen: np.ndarray) -> list[str]:
        return self.distinct.filter(chosen).to_pylist()

    def first(self, chosen: np.ndarray) -> str:
        return self.distinct[int(chosen.argmax())].as_py()

    def occur_elsewhere(self, texts: list[str]) -> bool:
        """Return whether another column has one of these cells, in any case."""
        wanted = pa.array([text.lower() for text in texts], TEXT)
        return any(
            pc.any(pc.is_in(pc.utf8_lower(column), wanted)).as_py()
            for index, column in enumerate(self._tables[0].columns)
            if index != self._index and column.type == TEXT
        )

    def shown(self, chosen: np.ndarray) -> str:
        """Return the place and the text of the first of these cells."""
        row = int(chosen[self.which].argmax())
        return f"{place(self._tables, row, self.name)}: {quoted(self.first(chosen))}"


def is_like_an_id(n_texts: int, n_rows: int) -> bool:
    return n_texts > MAX_CATEGORIES or (n_texts >= ROWS_TO_TELL_AN_ID and 2 * n_texts > n_rows)


def gap_marks(marks: Iterable[str], *, words: bool = True) -> set[str]:
    return {mark.lower() for mark in (*_ALWAYS_GAPS, *(_GAP_WORDS if words else ()), *marks)}


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, f"^({pattern})$"))
