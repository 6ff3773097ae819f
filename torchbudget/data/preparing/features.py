"""Decide what each column of a table becomes: the target, a feature or nothing."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchbudget.core.classes import MAX_CLASSES
from torchbudget.data.preparing import hints
from torchbudget.data.reading.cells import FEW_VALUES, NUMBER, Cells, is_like_an_id
from torchbudget.data.reading.columns import Column, Kind, Values, read_column
from torchbudget.data.reading.options import (
    Findings,
    MendableError,
    ReadingKeys,
    listed,
    literal,
    plain,
    quoted,
)
from torchbudget.data.reading.table import Table, place
from torchbudget.data.reading.threads import in_threads
from torchbudget.data.source import DataError
from torchbudget.data.targets import label_text

_KINDS: tuple[Kind, ...] = ("categorical", "units", "dates", "times")
_READ_AS = {
    "units": "numbers without their unit",
    "dates": "days since 1970",
    "times": "the share of a day",
    "lists": "one feature for each entry of their lists",
}


def chosen_columns(table: Table, keys: ReadingKeys) -> dict[int, Column]:
    """Return what the keys say of each column that they do not drop, by its position."""
    kinds: dict[int, Kind] = {}
    for kind in _KINDS:
        for index in (table.find(column, kind) for column in getattr(keys, kind)):
            if kinds.setdefault(index, kind) != kind:
                name = quoted(table.names[index])
                raise DataError(f"{name} is in both `{kinds[index]}` and `{kind}`. Keep one.")
    kinds = dict.fromkeys(table.nominal, _KINDS[0]) | kinds
    marks = [keys.general_marks] * len(table.names)
    for column, mark in (pair for pair in keys.missing_values if isinstance(pair, tuple)):
        marks[table.find(column, "missing_values")] += (mark,)
    dropped = {table.find(column, "drop") for column in keys.drop}
    return {
        index: Column(name=name, kind=kinds.get(index), marks=marks[index])
        for index, name in enumerate(table.names)
        if index not in dropped
    }


def read_target(
    tables: Sequence[Table], index: int, column: Column, keys: ReadingKeys, findings: Findings
) -> Values:
    try:
        target = read_column(tables, index, column, keys)
    except MendableError as fault:
        fault.mend.pop("drop", None)
        raise
    if target.column.kind == "lists":
        raise DataError(f"the target {quoted(column.name)} holds lists, but one value is needed.")
    if keys.general_marks and target.has_gaps:
        target = _despite_marks(tables, index, target, keys, findings)
    # A few texts are the names of classes, even if they could be read as numbers.
    if target.advice and not 0 < len(target.column.categories or ()) <= FEW_VALUES:
        findings.advice.append(target.advice)
    _keep(findings, hints.about_marks(tables, target))
    _keep(findings, hints.about_gap_words(tables, index, target, is_target=True))
    if keys.similar_names is None and (pair := _similar_pair(target)):
        names = target.column.categories or ()
        rarer = min((target.numbers == names.index(name) for name in pair), key=np.sum)
        raise _similar_classes(place(tables, int(rarer.argmax()), column.name), pair)
    return _as_written(tables, index, target) if keys.decimal != "," else target


def read_features(
    tables: Sequence[Table], columns: dict[int, Column], keys: ReadingKeys, findings: Findings
) -> list[Values]:
    """Return the columns that are learnt from, or raise the first fault that has been found."""
    train, features, text_names = tables[0], [], []
    if train.has_row_names and 0 in columns:
        findings.notes.append("The first column names the rows; it was left out.")
    indices = [index for index in columns if index or not train.has_row_names]

    def read(index: int) -> Values | DataError:
        try:
            return read_column(tables, index, columns[index], keys)
        except DataError as fault:
            return fault

    for index, values in zip(indices, in_threads(read, indices, len(train)), strict=True):
        with findings.going_on():
            if isinstance(values, DataError):
                raise values
            if _is_spacer(train, index, values):
                continue
            if index == 0 and keys.row_names is None and _is_row_number(values, len(train)):
                note = "The first column has no name and numbers the rows; it was left out."
                findings.notes.append(note)
                continue
            if values.column.kind == "text":
                text_names.append(values.column.name)
                if keys.text == "drop":
                    continue
            _check_feature(train, values)
            _advise(tables, index, values, keys, findings)
            features.append(values)
    if findings.faults:
        raise findings.faults[0]
    if text_names:
        done = "left out" if keys.text == "drop" else "one-hot encoded"
        findings.notes.append(f"These columns hold text and were {done}: {listed(text_names)}.")
    for kind, done in _READ_AS.items():
        if names := [values.column.name for values in features if values.column.kind == kind]:
            findings.notes.append(f"These columns were read as {done}: {listed(names)}.")
    return features


def _advise(
    tables: Sequence[Table], index: int, values: Values, keys: ReadingKeys, findings: Findings
) -> None:
    _keep(
        findings,
        values.advice
        or hints.about_compact_dates(tables[0], values)
        or hints.about_ids(tables[0], index, values)
        or hints.about_marks(tables, values)
        or hints.about_gap_words(tables, index, values, is_target=False),
    )
    if keys.similar_names is None and (pair := _similar_pair(values)):
        note = (
            f"In the column {quoted(values.column.name)}, {listed(pair)} differ only in case, "
            'spacing or a period and were kept apart; similar_names = "merge" joins them.'
        )
        findings.notes.append(note)
        if len(plain(pair[0])) > 2:  # short codes, such as a and A, may well differ
            findings.advice.append(MendableError(note, similar_names="merge"))


def _keep(findings: Findings, found: MendableError | str | None) -> None:
    if isinstance(found, str):
        findings.notes.append(found)
    elif found:
        findings.advice.append(found)


def _despite_marks(
    tables: Sequence[Table], index: int, target: Values, keys: ReadingKeys, findings: Findings
) -> Values:
    """Say what the marks for every column do to the target, and spare one of its two classes."""
    name, own_marks = target.column.name, target.column.marks[len(keys.general_marks) :]
    whole = replace(target.column, marks=own_marks, categories=None)
    try:
        unmarked = read_column(tables, index, whole, keys)
    except DataError:  # the marks are words among its numbers
        return target
    if target.extent[0] == target.extent[1] and unmarked.extent[0] < unmarked.extent[1]:
        findings.notes.append(
            f"missing_values was not applied to the target {quoted(name)}, "
            "which it would leave with one class."
        )
        return unmarked
    if n_marked := target.gaps.sum() - unmarked.gaps.sum():
        findings.notes.append(
            f"missing_values made gaps of {n_marked:,} cells of the target {quoted(name)}. To mark "
            f"one column alone, write missing_values = {literal({'NAME': keys.general_marks})}."
        )
    return target


def _as_written(tables: Sequence[Table], index: int, target: Values) -> Values:
    """Return numbers as their texts, if floats would respell or merge them: 1.10, or long ids."""
    if target.column.kind != "numbers" or len(np.unique(target.numbers[:10_000])) > MAX_CLASSES:
        return target
    cells = Cells(tables, index, ())
    is_used = np.bincount(cells.which, ~target.gaps) > 0
    texts = cells.texts(is_used) if is_used.sum() <= MAX_CLASSES else []
    are_plain = all(re.fullmatch(NUMBER, text) for text in texts)
    if not are_plain or all(label_text(text) == label_text(float(text)) for text in texts):
        return target
    codes = np.where(is_used, is_used.cumsum() - 1, np.nan)[cells.which]
    return Values(replace(target.column, categories=tuple(texts)), codes)


def _is_spacer(train: Table, index: int, values: Values) -> bool:
    nameless = not train.has_header or values.column.name == f"unnamed {index}"
    return nameless and bool(np.isnan(values.extent[0]))


def _is_row_number(values: Values, n_rows: int) -> bool:
    """pandas and R write their index this way. In a sorted file it would give the target away."""
    if values.column.name != "unnamed 0":
        return False
    numbers = values.numbers[:n_rows]
    return len(np.unique(numbers[numbers % 1 == 0])) == n_rows


def _similar_pair(values: Values) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for name in values.column.categories or ():
        if seen.setdefault(plain(name), name) != name:
            return seen[plain(name)], name
    return None


def _similar_classes(where: str, pair: tuple[str, str]) -> MendableError:
    return MendableError(
        f"{where}: the classes {quoted(pair[0])} and {quoted(pair[1])} differ only in case, "
        'spacing or a period. Set similar_names = "merge" to join them, or "keep" if they are two '
        "classes.",
        similar_names="merge",
    )


def _check_feature(train: Table, values: Values) -> None:
    column = values.column
    start, drop = (
        f"{train.path}, column {quoted(column.name)}",
        f"Set drop = {literal([column.name])}",
    )
    if values.has_gaps and np.isnan(values.numbers[: len(train)]).all():
        raise MendableError(f"{start}: every cell is missing. {drop}.", drop=(column.name,))
    n_values = len(column.categories or ())
    if column.kind == "text" and is_like_an_id(n_values, len(values.numbers)):
        raise values.advice or MendableError(
            f"{start}: it holds {n_values:,} different texts, such as "
            f"{listed((column.categories or ())[:2])}, like an id or free text. {drop}, "
            f"or categorical = {literal([column.name])} to one-hot encode it all the same.",
            drop=(column.name,),
        )
