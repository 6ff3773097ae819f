"""Turn one column's cells into numbers or categories, or say which cell stands in the way."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading import dates
from torchbudget.data.reading.cells import Cells, matches
from torchbudget.data.reading.numerals import has_units, holds_numbers, read_amounts, read_numbers
from torchbudget.data.reading.options import (
    NUMBER,
    MendableError,
    ReadingKeys,
    literal,
    plain,
    quoted,
)
from torchbudget.data.reading.table import LISTS, TEXT, Table, is_numeric, place
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

LARGEST = 1e100  # squares and their sums stay finite
_FIRST_TRIED = 100

# Five of these are also the keys that name such columns. "text" is categories that were
# not asked for, among which a word such as NA is a gap.
Kind = Literal[
    "numbers", "text", "categorical", "units", "dates", "times", "lists", "free_text", "images"
]


@dataclass(frozen=True, kw_only=True)
class Column:
    """How a column is read. A model keeps this for its raw rows."""

    name: str
    kind: Kind | None = None  # None until the cells have been seen
    marks: tuple[str, ...] = ()  # for a gap, beyond the usual ones
    categories: tuple[str, ...] | None = None
    unit: str = ""
    day_first: bool | None = None
    length: int = 1  # of each list
    had_gaps: bool = False  # in training
    first_year: int | None = None  # of the hundred that two digits stand for
    has_flag: bool = False  # a last feature, which says that the cell is empty

    @property
    def feature_names(self) -> list[str]:
        names = [f"{self.name}={name}" for name in self.categories or ()] or [self.name]
        if self.kind == "lists":
            names = [f"{self.name}[{i}]" for i in range(self.length)]
        return names + [f"{self.name} (empty)"] * self.has_flag

    @property
    def width(self) -> int:
        return (len(self.categories or ()) or self.length) + self.has_flag


@dataclass
class Values:
    """A column as numbers, with NaN for a gap. For text they are positions in its categories."""

    column: Column
    numbers: np.ndarray  # [rows], or [rows, length] for lists
    advice: MendableError | None = None  # a better reading

    def __post_init__(self) -> None:
        low, high = self.numbers.min(), self.numbers.max()
        self.has_gaps = bool(np.isnan(low))
        if self.has_gaps:
            low, high = np.fmin.reduce(self.numbers, None), np.fmax.reduce(self.numbers, None)
        self.extent = float(low), float(high)  # NaN where all are gaps

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.numbers).reshape(len(self.numbers), -1).any(1)


def read_column(tables: Sequence[Table], index: int, column: Column, keys: ReadingKeys) -> Values:
    """Read a column through all the tables. It holds numbers if half of its cells look like one."""
    parts, kind = [table.columns[index] for table in tables], column.kind
    if kind in (None, "lists") and all(part.type == LISTS for part in parts):
        return _checked(tables, _lists(tables, parts, column))
    if odd := [
        p.type for p in parts if kind == "lists" or not (p.type == TEXT or is_numeric(p.type))
    ]:
        wanted = "not lists of numbers" if kind == "lists" else "neither numbers nor text"
        raise MendableError(
            f"{tables[0].path}, column {quoted(column.name)}: its cells are {odd[0]}, {wanted}. "
            f"Set drop = {literal([column.name])}.",
            drop=(column.name,),
        )
    if kind in (None, "numbers", "units") and (numbers := plain_numbers(parts, keys)) is not None:
        return _checked(tables, Values(replace(column, kind=kind or "numbers"), numbers))
    cells = Cells(tables, index, column.marks, words=kind != "categorical")
    if kind is None and holds_numbers(cells, keys):
        try:
            values = _read(cells, replace(column, kind="numbers"), keys)
        except DataError as fault:
            raise _advice(cells, column, keys) or fault from None
        return _checked(tables, values)
    if kind is None:
        values = _read(cells, replace(column, kind="text"), keys)
        return replace(values, advice=_advice(cells, column, keys))
    values = _read(cells, column, keys)
    return _checked(tables, values) if kind in ("numbers", "units") else values


def _read(cells: Cells, column: Column, keys: ReadingKeys) -> Values:
    if column.kind == "numbers":
        numbers = read_numbers(cells, keys)
    elif column.kind == "units":
        numbers, unit = read_amounts(cells, keys, column.unit)
        column = replace(column, unit=unit)
    elif column.kind == "dates":
        order = column.day_first if keys.day_first is None else keys.day_first
        first_year = keys.first_year or column.first_year or dates.first_year_of(cells)
        numbers, order = dates.read_dates(cells, order, first_year or dates.POSIX_FIRST_YEAR)
        if first_year is None and not cells.is_gap.all():  # for two digits in later rows
            first_year = min(max(1920 + int(np.nanmedian(numbers) // 365.25), 1700), 2100)
        column = replace(column, day_first=order, first_year=first_year)
    elif column.kind == "times":
        numbers = dates.read_times(cells)
    else:
        categories, numbers = _categories(cells, keys)
        column = replace(column, categories=categories)
    return Values(column, numbers[cells.which])


def _advice(cells: Cells, column: Column, keys: ReadingKeys) -> MendableError | None:
    """Return the key that reads a column of dates, times or amounts as numbers."""
    if not cells.are_most(matches(cells.distinct, ".*[0-9].*")):
        return None
    kinds: list[Any] = dates.temporal_keys(cells) or ["units"] * has_units(cells)
    if not kinds:
        return None
    is_odd = matches(cells.distinct, ".*[0-9].*") & ~matches(cells.distinct, NUMBER) & ~cells.is_gap
    name, start = literal([column.name]), cells.shown(is_odd if is_odd.any() else ~cells.is_gap)
    if len(kinds) > 1:
        return MendableError(
            f"{start} may be a date or a time. Set dates = {name} or times = {name}."
        )
    about = {
        "dates": "is a date. To read the column as days since 1970",
        "times": "is a time of day. To read the column as the share of a day",
        "units": "is a number with a unit or a currency. To read the column's numbers",
    }[kinds[0]]
    message = f"{start} {about}, set {kinds[0]} = {name}."
    try:
        _read(cells, replace(column, kind=kinds[0]), keys)
    except MendableError:
        pass  # met in its turn
    except DataError as fault:
        message = f"{fault} To read the column as numbers, it also needs {kinds[0]} = {name}."
    return MendableError(message, **{kinds[0]: (column.name,)})


def plain_numbers(parts: list[pa.ChunkedArray], keys: ReadingKeys) -> np.ndarray | None:
    """Return a column that needs no closer look: typed as numbers, or all plain decimals."""
    is_typed = all(part.type != TEXT for part in parts)
    if not is_typed and keys.decimal == ",":
        return None
    try:
        for part in parts:
            part[:_FIRST_TRIED].cast(pa.float64(), safe=False)  # a failure costs by the cell
        pieces = [part.cast(pa.float64(), safe=False).to_numpy() for part in parts]
    except pa.ArrowInvalid:
        return None
    numbers = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return numbers if is_typed or np.isfinite(numbers).all() else None


def _lists(tables: Sequence[Table], parts: list[pa.ChunkedArray], column: Column) -> Values:
    lists = pa.chunked_array([chunk for part in parts for chunk in part.chunks], LISTS)
    lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
    present = lengths >= 0
    length = column.length if column.kind else max(int(lengths[present.argmax()]), 1)
    if (odd := present & (lengths != length)).any():
        raise MendableError(
            f"{place(tables, int(odd.argmax()), column.name)}: this list has length "
            f"{lengths[odd][0]}, and not {length}. Set drop = {literal([column.name])}.",
            drop=(column.name,),
        )
    numbers = np.full((len(lengths), length), np.nan)
    numbers[present] = pc.list_flatten(lists).to_numpy().reshape(-1, length)
    return Values(replace(column, kind="lists", length=length), numbers)


def _checked(tables: Sequence[Table], values: Values) -> Values:
    marked = (m for m in values.column.marks if re.fullmatch(f"{NUMBER}|[-+]?(?i:inf(inity)?)", m))
    if marks := list(map(float, marked)):
        values = replace(
            values, numbers=np.where(np.isin(values.numbers, marks), np.nan, values.numbers)
        )
    if max(map(abs, values.extent)) > LARGEST:
        at = tuple(np.argwhere(np.abs(values.numbers) > LARGEST)[0])
        huge = str(values.numbers[at])
        message = (
            f"{place(tables, int(at[0]), values.column.name)}: {huge} is past the limit of "
            f'{LARGEST:g}. If it stands for a gap, set missing_values = ["{huge}"].'
        )
        raise (
            MendableError(message, missing_values=(huge,)) if "inf" in huge else DataError(message)
        )
    return values


def _categories(cells: Cells, keys: ReadingKeys) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names in sorted order, and each distinct cell's position among them."""
    texts = [unicodedata.normalize("NFC", text) for text in cells.distinct.to_pylist()]
    if keys.similar_names == "merge":
        by_frequency = np.argsort(-cells.counts, kind="stable")
        commonest = {plain(texts[i]): texts[i] for i in by_frequency[::-1]}
        texts = [commonest[plain(text)] for text in texts]
    names = sorted({text for text, gap in zip(texts, cells.is_gap, strict=True) if not gap})
    if all(re.fullmatch(NUMBER, name) for name in names):
        names.sort(key=float)
    position = {name: code for code, name in enumerate(names)}
    codes = np.array([position.get(text, np.nan) for text in texts], np.float64)
    return tuple(name if unguarded(name) in position else unguarded(name) for name in names), codes
