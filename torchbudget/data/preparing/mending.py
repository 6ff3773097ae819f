"""Set the keys that a file calls for, one reading after another, until it reads as it is meant."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from torchbudget.data.disk import check_room, stamp
from torchbudget.data.preparing.encode import matrix
from torchbudget.data.preparing.features import chosen_columns, read_features
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.reading.columns import Values
from torchbudget.data.reading.formats import read_tables
from torchbudget.data.reading.options import Findings, MendableError, ReadingKeys
from torchbudget.data.reading.table import Table, as_text
from torchbudget.data.source import DataError

Result = TypeVar("Result")

# Each changes what the other findings of a reading mean, and so is set before them.
LAYOUT_KEYS = ("single_quotes", "skip_rows", "header", "units_row", "skip_footer")
NUMBER_KEYS = ("decimal", "thousands")

_MOST_READINGS = 100


class Mended(NamedTuple, Generic[Result]):
    result: Result
    keys: ReadingKeys
    reasons: dict[str, list[str]]  # by key, for those that were set here

    @property
    def notes(self) -> list[str]:
        reasons = dict.fromkeys(r for reasons in self.reasons.values() for r in reasons)
        return [f"{reason} This was done." for reason in reasons]


def mended(
    read: Callable[[ReadingKeys, Findings], Result],
    keys: ReadingKeys,
    only: Collection[str] | None = None,
) -> Mended[Result]:
    """Follow each reading's advice. A key that was given stays, though a list may grow."""
    given, reasons = keys.model_fields_set, dict[str, list[str]]()
    for _ in range(_MOST_READINGS):
        findings, fault = Findings(), None
        try:
            result = read(keys, findings)
        except DataError as error:
            fault = error
        found = [
            f for f in (*findings.advice, *findings.faults, fault) if isinstance(f, MendableError)
        ]
        useful = [
            advice
            for advice in dict.fromkeys(found)
            if _changes(keys, advice, given) and (only is None or set(advice.mend) <= set(only))
        ]
        if not useful:
            if fault:
                raise fault
            # Advice that sets no key is a choice between two readings, and that is the user's.
            for advice in (advice for advice in found if not advice.mend):
                raise advice
            return Mended(result, keys, reasons)
        first = [a for key in (*LAYOUT_KEYS, *NUMBER_KEYS) for a in useful if key in a.mend][:1]
        # A gap may turn out to be in a column that is dropped, or to be a class.
        for advice in first or [a for a in useful if "missing" not in a.mend] or useful:
            changes = _changes(keys, advice, given)
            keys = keys.updated(**changes)
            for key in changes:
                reasons.setdefault(key, []).append(str(advice))
    raise DataError(f"the file has over {_MOST_READINGS} faults to mend. Is it a table?")


def open_table(path: Path, keys: ReadingKeys) -> tuple[Table, ReadingKeys]:
    """Return every row of a file as it is written, and the keys that find its table."""
    stamp(path := Path(path).expanduser())

    def read(keys: ReadingKeys, findings: Findings) -> Table:
        table, *test = read_tables([path], keys, typed=False)
        findings.advice += table.advice
        return _joined(table, test[0]) if test else table

    found = mended(read, keys)
    return replace(found.result, notes=(*found.result.notes, *found.notes)), found.keys


def table_features(
    table: Table, keys: ReadingKeys, leave_out: Collection[int] = ()
) -> tuple[np.ndarray, list[str]]:
    """Return all rows as filled and standardised features, and notes on what was done."""

    def read(keys: ReadingKeys, findings: Findings) -> tuple[list[Values], list[str]]:
        columns = {i: c for i, c in chosen_columns(table, keys).items() if i not in leave_out}
        return read_features([table], columns, keys, findings), findings.notes

    found = mended(read, keys)
    features, notes = found.result
    width = sum(values.column.width for values in features)
    check_room(16 * len(table) * width, table.path, "Leave columns out with `drop`.")
    x = matrix(features, np.arange(len(table)))
    if len(to_fill := np.flatnonzero(np.isnan(x).any(0))):
        notes.append(f"Gaps ({sum(v.gaps.sum() for v in features):,}) were filled with the mean.")
    return Scaling().fitted(x, standardize=True, to_fill=to_fill)[1], found.notes + notes


def _changes(keys: ReadingKeys, advice: MendableError, given: set[str]) -> dict[str, Any]:
    changes = {}
    for key, value in advice.mend.items():
        old = getattr(keys, key)
        if isinstance(value, tuple):
            value = tuple(dict.fromkeys(old + value))
        elif key in given and value != old:
            return {}
        if value != old:
            changes[key] = value
    return changes


def _joined(table: Table, below: Table) -> Table:
    columns = []
    for pair in zip(table.columns, below.columns, strict=True):
        parts = pair if pair[0].type == pair[1].type else map(as_text, pair)
        columns.append(pa.chunked_array([chunk for part in parts for chunk in part.chunks]))
    return replace(table, columns=columns, notes=(*table.notes, "The test rows follow the others."))
