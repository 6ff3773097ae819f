"""Find the row of the table that each line of a sheet is about, or find that there is doubt.

A key settles it. Where the row's cells have changed since, or the sheet has no keys, the cells must
all agree; or all but one, if the others are enough to tell the table's rows apart.
"""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchbudget.data.reading.table import Table
from torchbudget.labelling.keys import Key, cell_hashes
from torchbudget.labelling.rows import KEY, ROW, Rows, rows_with

NOWHERE = -1
_MOST_ALIKE = 0.01  # the share of rows that columns may confuse, and still tell rows apart
_NEAR_SPELLING = 0.8


class Placed(NamedTuple):
    """Each is [lines]."""

    rows: np.ndarray  # or NOWHERE
    keys: list[Key | None]
    stated: np.ndarray  # the sheet's own row numbers, or NOWHERE
    by_number: np.ndarray  # where a line has nothing else to go by


def placed(sheet: Table, rows: Rows) -> Placed:
    return _Search(sheet, rows).result()


class _Search:
    def __init__(self, sheet: Table, rows: Rows) -> None:
        self.rows = rows
        self.keys = list(map(Key.read, _column(sheet, KEY)))
        self.is_keyed = np.array([key is not None for key in self.keys])
        numbers = [re.fullmatch(r"([0-9]{1,12})([.,]0*)?", cell) for cell in _column(sheet, ROW)]
        self.stated = np.array([int(number[1]) if number else NOWHERE for number in numbers])
        places = sheet.positions(list(rows.hashes))
        shared = [name for name, at in zip(rows.hashes, places, strict=True) if at is not None]
        self.cells = {name: _column(sheet, name) for name in shared}
        self.ours, self.theirs = {}, {}
        for name in shared:
            self.ours[name], self.theirs[name] = self._comparable(name)
        self.found = np.full(len(sheet), NOWHERE)

    def result(self) -> Placed:
        agreeing = self._agreeing(list(self.cells))
        self._by_key()
        is_bare = ~self.is_keyed & (self._summed(list(self.cells))[1] == 0)
        is_open = (self.found == NOWHERE) & ~is_bare
        is_open &= [not (key and key.has_twin) for key in self.keys]
        # The cells of these lines belong to another row than their keys do.
        pairs = zip(self.found, agreeing, strict=True)
        is_torn = np.array(
            [row >= 0 and len(same) and row not in same for row, same in pairs], bool
        )
        if self.rows.table.holds:  # files have been renamed, so a path proves nothing
            is_open &= not is_torn.any()
        elif self.cells:
            self.found[is_torn] = NOWHERE

        for line in np.flatnonzero(is_open).tolist() if self.cells else ():
            self.found[line] = self._one_of(agreeing[line], line)
            is_open[line] = not len(agreeing[line])
        if is_open.any() and len(self.cells) > 1:
            self._but_for_one_cell(is_open)
        by_number = is_bare & (self.stated < len(self.rows))
        return Placed(
            np.where(by_number, self.stated, self.found), self.keys, self.stated, by_number
        )

    def _by_key(self) -> None:
        wanted = np.array([key.cells if key else 0 for key in self.keys], np.uint64)
        # The sheet's columns are those of the table before any were added.
        for keys in (self.rows.keys, self.rows.summed(self.cells)):
            lines = np.flatnonzero(self.is_keyed & (self.found == NOWHERE))
            for line, copies in zip(lines, rows_with(keys, wanted[lines]), strict=True):
                if len(copies):
                    is_stated = self.stated[line] in copies
                    self.found[line] = self.stated[line] if is_stated else copies[0]

    def _one_of(self, candidates: np.ndarray, line: int) -> int:
        """Any copy will do. Among other rows, the number decides if none has moved."""
        are_copies = len(candidates) and not np.ptp(self.rows.original[candidates])
        if self.stated[line] in candidates and (are_copies or self._is_unmoved()):
            return self.stated[line]
        return candidates[0] if are_copies else NOWHERE

    def _is_unmoved(self) -> bool:
        ours, theirs = self._summed(list(self.cells))
        return self.stated.max() < len(ours) and bool((ours[self.stated] == theirs).all())

    def _but_for_one_cell(self, is_open: np.ndarray) -> None:
        # An id that counts the rows may have been filled in anew, and then says nothing.
        counters = [name for name in self.cells if _counts_up(self.rows.cells(name))]
        furthest = self.stated[self.found >= 0].max(initial=NOWHERE)
        candidates: list[set[int]] = [set() for _ in is_open]
        is_renumbered = False
        for changed in [*counters, *(name for name in self.cells if name not in counters)]:
            others = [name for name in self.cells if name != changed]
            agreeing = self._agreeing(others)
            lines = [line for line in np.flatnonzero(is_open).tolist() if len(agreeing[line])]
            if not lines:
                continue
            is_counter = changed in counters
            is_renumbered |= is_counter
            is_telling = self._tell_apart([name for name in others if name not in counters])
            by_counter = not is_renumbered and set(others) & set(counters)
            is_rewritten = (
                len(is_open) > 2 and _share_in(self.theirs[changed], self.ours[changed]) < 0.5
            )
            now = self.rows.cells(changed)
            for line in lines:
                row, stated = self._one_of(agreeing[line], line), self.stated[line]
                # A later row with its id of old shows that none before it was renumbered.
                is_kept = stated < furthest or _is_near(now[row], self.cells[changed][line])
                is_sure = is_telling or (by_counter and is_kept)
                # With no key to say that it had no twin, this may be the twin of a deleted row.
                is_itself = self.is_keyed[line] or row == stated or is_counter or is_rewritten
                if is_sure and is_itself:
                    candidates[line].add(row)
        for line, rows in enumerate(candidates):
            if len(rows) == 1:
                self.found[line] = rows.pop()

    def _tell_apart(self, names: list[str]) -> bool:
        distinct = self._summed(names)[0][np.unique(self.rows.original)]
        return bool(names) and pd.Series(distinct).duplicated().mean() <= _MOST_ALIKE

    def _agreeing(self, names: list[str]) -> list[np.ndarray]:
        return rows_with(*self._summed(names))

    def _summed(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        ours = sum((self.ours[name] for name in names), np.zeros(len(self.rows), np.uint64))
        return ours, sum((self.theirs[name] for name in names), np.zeros(len(self.keys), np.uint64))

    def _comparable(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's hashes in the table and in the sheet: rough ones, if it was respelt."""
        ours, theirs = self.rows.hashes[name], cell_hashes(self.cells[name], name)
        if _share_in(theirs, ours) < 0.5:
            both = self.rows.cells(name), self.cells[name]
            rough = [cell_hashes(list(map(_roughly, cells)), name) for cells in both]
            if _share_in(rough[1], rough[0]) > 0.5:
                return rough[0], rough[1]
        return ours, theirs


def _column(sheet: Table, name: str) -> list[str]:
    (index,) = sheet.positions([name])
    return [""] * len(sheet) if index is None else sheet.text(index)


def _share_in(values: np.ndarray, others: np.ndarray) -> float:
    return float(pd.Series(values).isin(others).mean())


def _roughly(cell: str) -> str:
    """Return what a spreadsheet leaves of a long number, or of a date in any order."""
    if date := re.match(r"([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})", cell):
        return "/".join(sorted(str(int(part) % 100) for part in date.groups()))
    try:
        return f"{float(cell.replace(',', '.')):.6g}"
    except ValueError:
        return cell


def _counts_up(cells: list[str]) -> bool:
    first = cells[0]
    return first in ("0", "1") and all(cell == str(n) for n, cell in enumerate(cells, int(first)))


def _is_near(cell: str, other: str) -> bool:
    return SequenceMatcher(None, cell[:1000], other[:1000]).ratio() >= _NEAR_SPELLING
