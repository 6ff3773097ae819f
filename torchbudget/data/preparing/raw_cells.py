"""Read later rows as a model's columns were read, in any spelling that is not ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.cells import Cells
from torchbudget.data.reading.columns import Column, Values, plain_numbers, read_column
from torchbudget.data.reading.numerals import Amounts, fitting_marks, is_money
from torchbudget.data.reading.options import ReadingKeys, listed, plain, quoted
from torchbudget.data.reading.table import TEXT, Table
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

_UNSEEN = -1  # which is none of a column's categories
_FLAGS = ("false", "true")
_GAPS_TO_PANDAS = ("NA", "None", "N/A", "n/a", "null", "NULL", "nan", "NaN")


def read_as_trained(
    table: Table,
    positions: Sequence[int],
    columns: Sequence[Column],
    trained: dict[str, Any],
    warnings: list[str],
) -> list[Values]:
    marks = table.keys.general_marks
    by_position = {
        i: replace(c, marks=c.marks + marks) for i, c in zip(positions, columns, strict=False)
    }
    numeric = [i for i, c in by_position.items() if c.kind in ("numbers", "units")]
    table = replace(
        table,
        columns=[_without_flags(c) if i in numeric else c for i, c in enumerate(table.columns)],
    )
    texts = [i for i in numeric if table.columns[i].type == TEXT]
    dressed = [i for i in texts if plain_numbers([table.columns[i]], table.keys) is None]
    # Plain numbers count too, once any has other marks: 1.200 beside 1,5 is no fraction.
    shown = texts if dressed or trained.get("decimal") == "," else []
    amounts = {i: Amounts.of(Cells([table], i, by_position[i].marks)) for i in shown}
    keys = _with_marks(table.keys, list(amounts.values()), trained)
    for index in dressed:  # money is its number, where training had no unit
        if not by_position[index].unit and all(map(is_money, amounts[index].found)):
            by_position[index] = replace(by_position[index], kind="units")
    return [
        read_column([table], index, column, keys)
        if column.categories is None
        else _read_categories(table, index, column, warnings)
        for index, column in by_position.items()
    ]


def _with_marks(keys: ReadingKeys, columns: list[Amounts], trained: dict[str, Any]) -> ReadingKeys:
    """Take the training file's marks if they fit, and else the only ones that do."""
    if not columns:
        return keys
    fitting = fitting_marks(pa.concat_arrays([c.digits.filter(c.is_amount) for c in columns]), keys)
    usual = trained.get("decimal") or "."
    if (marks := (usual, trained.get("thousands"))) not in fitting:
        if not fitting or ((",", None) in fitting and (".", ",") in fitting):
            is_in_dollars = any(unit in ("$", "£") for c in columns for unit in c.found)
            return keys.updated(thousands=",") if fitting and is_in_dollars else keys
        marks = fitting[0]
    return keys.updated(decimal=marks[0], thousands=marks[1])


def _without_flags(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of true and false as 1 and 0."""
    if cells.type != TEXT or not any(c and c.lower() in _FLAGS for c in cells[:100].to_pylist()):
        return cells
    return pc.coalesce(pc.index_in(pc.utf8_lower(cells), pa.array(_FLAGS, TEXT)).cast(TEXT), cells)


def _read_categories(table: Table, index: int, column: Column, warnings: list[str]) -> Values:
    names = column.categories or ()
    if pa.types.is_nested(table.columns[index].type):
        raise DataError(f"{table.path}, column {quoted(column.name)}: it must hold categories.")
    cells = Cells([table], index, column.marks, words=column.kind == "text")
    exact = {name: code for code, name in enumerate(names) if name}
    alike: dict[Any, int] = {}
    for name, code in exact.items():
        alike[_meaning(name)] = _UNSEEN if _meaning(name) in alike else code

    def code_of(text: str) -> int:
        found = exact.get(text, exact.get(unguarded(text)))
        return alike.get(_meaning(unguarded(text)), _UNSEEN) if found is None else found

    codes = np.where(cells.is_gap, np.nan, list(map(code_of, cells.distinct.to_pylist())))
    if (is_unseen := codes == _UNSEEN).any():
        warnings.append(
            f"{cells.counts[is_unseen].sum():,} cell(s) of {quoted(column.name)} hold an unseen "
            f"category, which counts as none of the known ones: {listed(cells.texts(is_unseen))}."
        )
    numbers = codes[cells.which]
    lost = [name for name in names if name in _GAPS_TO_PANDAS]
    if len(lost) == 1 and not column.had_gaps and (n_null := table.columns[index].null_count):
        numbers[table.columns[index].is_null().to_numpy()] = exact[lost[0]]
        warnings.append(
            f"{n_null:,} missing value(s) of {quoted(column.name)} were taken for the category "
            f"{quoted(lost[0])}, which pandas reads as missing."
        )
    return Values(column, numbers)


def _meaning(text: str) -> Any:
    """Return what is equal for "1", "1.0" and "True", which a DataFrame does not keep apart."""
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        return Decimal(text)
    return Decimal(_FLAGS.index(word)) if (word := plain(text)) in _FLAGS else word
