"""The files of picked rows: what they hold, how they are read back, and what may be replaced."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from torchbudget.data.preparing.mending import open_table
from torchbudget.data.reading.options import ReadingKeys, plain, quoted
from torchbudget.data.reading.table import Table, position
from torchbudget.data.source import DataError

ROW = "row"
PREDICTION_COLUMNS = [ROW, "prediction", "probability"]
_NOT_CSV = {".xlsx", ".xls", ".ods", ".parquet", ".arff", ".npz", ".tsv", ".gz", ".zip"}


class Answer(NamedTuple):
    row: int
    text: str  # as it was typed; "" if nothing was
    source: Table
    line: int

    @property
    def place(self) -> str:
        return self.source.place(self.line)


def carried_columns(table: Table, target: str) -> dict[str, int]:
    """Return the positions of the table's columns but the target, by their names in a sheet."""
    return {
        f"{name} (in the table)" if plain(name) == ROW else name: index
        for index, name in enumerate(table.names)
        if name != target
    }


def sheet(table: Table, target: str, rows: list[int]) -> pd.DataFrame:
    columns: dict[str, Any] = {ROW: rows}
    for name, index in carried_columns(table, target).items():
        cells = table.text(index)
        columns[name] = [cells[row] for row in rows]
    return pd.DataFrame(columns | {target: [""] * len(rows)}, dtype=object)


def read_sheet(path: Path, table: Table, target: str, keys: ReadingKeys) -> list[Answer]:
    filled = _open(path, target, keys)
    if (row_column := position(filled.names, ROW)) is None:
        raise DataError(f"{path} has no column {quoted(ROW)}, which ties a label to the table.")
    labels = filled.text(filled.find(target, "--target"))
    answers = []
    for line, (cell, label) in enumerate(zip(filled.text(row_column), labels, strict=True)):
        if not cell and not label:
            continue
        row = as_number(cell)
        if row is None or not row.is_integer() or not 0 <= row < len(table):
            raise DataError(
                f"{filled.place(line)}: {ROW} is {quoted(cell)}, but the rows of {table.path} are "
                f"0 to {len(table) - 1}."
            )
        answers.append(Answer(int(row), label, filled, line))
    _require_same_rows(answers, filled, table, target)
    return answers


def as_number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def require_replaceable(
    out: Path, predictions: Path | None, inputs: Sequence[Path], table: Table, target: str
) -> None:
    """Refuse to write where labels or the user's data could be lost."""
    taken = list(inputs)
    for flag, path in (("--out", out), ("--predictions", predictions)):
        if path is None:
            continue
        if any(_is_same(path, other) for other in taken):
            raise DataError(f"{flag} names {path}, which this call uses already. Name another.")
        if path.suffix.lower() in _NOT_CSV or path.is_dir():
            raise DataError(f"{flag} names {path}, but it is written as CSV. Name a .csv file.")
        taken.append(path)
        if path.is_file() and path.stat().st_size and _is_precious(path, flag, table, target):
            raise DataError(
                f"{path} holds labels or other data, and is left as it is. Name another file with "
                f"{flag}" + ("; if it is filled in, give it as --labels." if path is out else ".")
            )


def _is_precious(path: Path, flag: str, table: Table, target: str) -> bool:
    try:
        old = open_table(path, ReadingKeys(header=True, skip_rows=0, skip_footer=0))[0]
    except DataError:  # a single line holds no label
        with path.open("rb") as file:
            return flag == "--out" or len(file.read(2**16).strip().splitlines()) > 1
    if flag == "--predictions":
        is_table = len(old.names) > 1 or position(old.names, target) is not None
        return is_table and old.names != PREDICTION_COLUMNS
    is_ours = old.names == [ROW, *carried_columns(table, target), target]
    return not is_ours or any(old.text(len(old.names) - 1))


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _open(path: Path, target: str, keys: ReadingKeys) -> Table:
    """A sheet was written as UTF-8, but may have been saved as the table was."""
    own = ReadingKeys(target=target, header=True)
    try:
        return open_table(path, own)[0]
    except DataError:
        if not keys.encoding:
            raise
        return open_table(path, own.updated(encoding=keys.encoding))[0]


def _require_same_rows(answers: list[Answer], filled: Table, table: Table, target: str) -> None:
    """Refuse a sheet whose rows are elsewhere in the table, as they are once it has been sorted.

    A spreadsheet rewrites dates and long numbers, so a cell that differs proves nothing alone.
    """
    shared = {n: i for n, i in carried_columns(table, target).items() if n in filled.names}
    if not shared or not answers:
        return
    theirs = list(zip(*(filled.text(filled.names.index(name)) for name in shared), strict=True))
    ours = list(zip(*map(table.text, shared.values()), strict=True))
    changed = [a for a in answers if _gist(theirs[a.line]) != _gist(ours[a.row])]
    if not changed:
        return
    mend = "Keep the table's rows in their order between calls, and add new ones at the end."
    whereabouts = {_gist(cells): row for row, cells in enumerate(ours)}
    n_strangers = 0
    for answer in changed:
        cells = _gist(theirs[answer.line])
        if (row := whereabouts.get(cells)) is not None:
            raise DataError(
                f"{answer.place} says row {answer.row}, but holds what is now row {row} of "
                f"{table.path}. {mend}"
            )
        n_same = sum(a == b for a, b in zip(cells, _gist(ours[answer.row]), strict=True))
        n_strangers += any(cells) and 2 * n_same < len(cells)
    if 2 * n_strangers > len(answers):
        raise DataError(
            f"most rows of {filled.path} differ from those of {table.path} with the same number, "
            f"first at {changed[0].place}. Was it picked from another table? {mend}"
        )


def _gist(cells: tuple[str, ...]) -> tuple[str, ...]:
    """Return what is left of a row whatever a spreadsheet does to its spacing and decimals."""
    numbers = map(as_number, cells)
    return tuple(
        "".join(cell.split())[:1000].casefold() if number is None else f"{number:.12g}"
        for cell, number in zip(cells, numbers, strict=True)
    )
