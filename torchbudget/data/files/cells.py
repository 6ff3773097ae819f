"""Turn one column's cells into numbers or categories, or say which cell stands in the way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.files.reading import MendableError, ReadingKeys, literal, plain, quoted
from torchbudget.data.files.table import Table
from torchbudget.data.source import DataError

LARGEST = 1e100  # squares and their sums stay finite

_ALWAYS_GAPS = ("", "?")
_GAP_WORDS = ("na", "n/a", "#n/a", "nan", "null", "<na>")
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# A number in any dress: with other marks, a currency, a percent sign, brackets or a unit.
NUMBER_LIKE = (
    "['(]?[-+−]?[$€£¥]? ?[-+−]?[.,]?[0-9０-９][0-9０-９.,．'’ \u00a0\u202f]*([eE][-+]?[0-9]+)?"
    "([%$€£¥)-]|[ \u00a0][A-Za-z°µ/]{1,5})?"
)
_FEW_VALUES = 10


@dataclass(frozen=True)
class Values:
    """A column as numbers, with NaN for a gap. For text they are positions in ``categories``."""

    name: str
    numbers: np.ndarray
    categories: tuple[str, ...] | None = None


def gap_marks(keys: ReadingKeys, *, words: bool = True) -> set[str]:
    marks = (*_ALWAYS_GAPS, *(_GAP_WORDS if words else ()), *keys.missing_values)
    return {mark.lower() for mark in marks}


def place(tables: Sequence[Table], row: int, name: str) -> str:
    """Return where a cell is, for a row counted through all the tables."""
    for table in tables:
        if row < len(table):
            break
        row -= len(table)
    return f"{table.place(row)}, column {quoted(name)}"


def read_column(
    tables: Sequence[Table], index: int, keys: ReadingKeys, *, categorical: bool
) -> Values:
    """Read a column through all the tables. It holds numbers if half of its cells look like one."""
    name, parts = tables[0].names[index], [table.columns[index] for table in tables]
    if odd := [p.type for p in parts if p.type not in (pa.float64(), pa.large_string())]:
        raise MendableError(
            f"{tables[0].path}, column {quoted(name)}: its cells are {odd[0]}, neither numbers "
            f"nor text. Set drop = {literal([name])}.",
            drop=(name,),
        )
    if not categorical and (numbers := _plain_numbers(parts, keys)) is not None:
        return _checked(tables, name, numbers, keys)
    cells = pa.chunked_array([c for p in parts for c in _as_text(p).chunks], pa.large_string())
    # Each distinct cell is looked at once.
    distinct = pc.unique(cells)
    which = pc.index_in(cells, distinct).to_numpy()
    marks = pa.array(gap_marks(keys, words=not categorical), pa.large_string())
    is_gap = _mask(pc.is_in(pc.utf8_lower(distinct), marks))
    if not categorical:
        spelled = _with_decimal_point(distinct, keys)
        is_number = _matches(spelled, _NUMBER) & ~is_gap
        is_stray = ~is_number & ~is_gap
        number_like = (is_number | _matches(distinct, NUMBER_LIKE)) & ~is_gap
        if 2 * number_like[which].sum() >= (~is_gap[which]).sum():
            if is_stray.any():
                row = int(is_stray[which].argmax())
                repeats = is_stray[which].sum() > is_stray.sum()
                labels_only = len(distinct) <= _FEW_VALUES and bool(repeats)
                strays = distinct.filter(is_stray).to_pylist()
                raise _stray(place(tables, row, name), name, strays, labels_only, keys)
            numbers = np.full(len(distinct), np.nan)
            numbers[is_number] = spelled.filter(is_number).cast(pa.float64()).to_numpy()
            return _checked(tables, name, numbers[which], keys)
    categories, codes = _categories(distinct.to_pylist(), is_gap, which, keys)
    return Values(name, codes[which], categories)


def _plain_numbers(parts: list[pa.ChunkedArray], keys: ReadingKeys) -> np.ndarray | None:
    """Return a column that needs no closer look: typed as numbers, or all plain decimals."""
    try:
        numbers = np.concatenate([part.cast(pa.float64()).to_numpy() for part in parts])
    except pa.ArrowInvalid:
        return None
    is_typed = all(part.type == pa.float64() for part in parts)
    return numbers if is_typed or (keys.decimal != "," and np.isfinite(numbers).all()) else None


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.float64():
        column = pc.if_else(pc.is_nan(column), None, column).cast(pa.large_string())
    return column.fill_null("")


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return _mask(pc.match_substring_regex(cells, f"^({pattern})$"))


def _with_decimal_point(cells: pa.Array, keys: ReadingKeys) -> pa.Array:
    cells = pc.replace_substring(cells, "−", "-")
    if keys.thousands:
        mark = "[ \u00a0\u202f]" if keys.thousands == " " else f"[{keys.thousands}]"
        grouped = _matches(cells, f"[-+]?[1-9][0-9]?[0-9]?({mark}[0-9]{{3}})+([.,][0-9]*)?")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if keys.decimal == ",":
        # A point that is left must not pass for the decimal mark.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    return cells


def _checked(tables: Sequence[Table], name: str, numbers: np.ndarray, keys: ReadingKeys) -> Values:
    marks = [float(m) for m in keys.missing_values if re.fullmatch(f"{_NUMBER}|-?inf", m)]
    numbers = np.where(np.isin(numbers, marks), np.nan, numbers)
    if (huge := np.abs(numbers) > LARGEST).any():
        row = int(huge.argmax())
        raise DataError(
            f"{place(tables, row, name)}: {numbers[row]} is past the limit of {LARGEST:g}. If it "
            f'stands for a gap, set missing_values = ["{numbers[row]}"].'
        )
    return Values(name, numbers)


def _stray(
    where: str, name: str, strays: list[str], labels_only: bool, keys: ReadingKeys
) -> DataError:
    start = f"{where}: {quoted(strays[0])} is not a number, though the column holds numbers."
    if (
        not keys.decimal
        and not keys.thousands
        and re.fullmatch("[-+0-9.eE]*,[-+0-9.,eE]+", strays[0])
    ):
        if all(re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", cell) for cell in strays):
            return DataError(f'{start} Set decimal = "," or thousands = ",", whichever it is.')
        if all(re.fullmatch(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", c) for c in strays):
            return MendableError(f'{start} Set thousands = ",".', thousands=",")
        if re.search(r"[0-9]\.[0-9]{3},", strays[0]):
            mend = 'Set decimal = "," and thousands = ".".'
            return MendableError(f"{start} {mend}", decimal=",", thousands=".")
        return MendableError(f'{start} For a decimal comma, set decimal = ",".', decimal=",")
    as_text = f"To read the column as text, set categorical = {literal([name])}."
    if re.fullmatch(NUMBER_LIKE, strays[0]):
        return DataError(
            f"{start} Set `decimal` and `thousands` to the file's marks, and take out units and "
            f"currency signs. {as_text}"
        )
    message = (
        f"{start} If it stands for a gap, set missing_values = [{quoted(strays[0])}]. {as_text}"
    )
    if labels_only or len(strays) > _FEW_VALUES:
        return MendableError(message, categorical=(name,))
    return MendableError(message, missing_values=tuple(strays))


def _categories(
    cells: list[str], is_gap: np.ndarray, which: np.ndarray, keys: ReadingKeys
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names in sorted order, and each distinct cell's position among them."""
    if keys.similar_names == "merge":
        by_frequency = np.argsort(-np.bincount(which), kind="stable")
        commonest = {plain(cells[i]): cells[i] for i in by_frequency[::-1]}
        cells = [commonest[plain(cell)] for cell in cells]
    names = sorted({cell for cell, gap in zip(cells, is_gap, strict=True) if not gap})
    if all(re.fullmatch(_NUMBER, name) for name in names):
        names.sort(key=float)
    position = {name: code for code, name in enumerate(names)}
    return tuple(names), np.array([position.get(cell, np.nan) for cell in cells], np.float64)
