"""Decide what each column of a table becomes: the target, a feature or nothing."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchbudget.core.classes import MAX_CLASSES
from torchbudget.data.preparing import hints
from torchbudget.data.preparing.terms import is_free_text
from torchbudget.data.reading.cells import FEW_VALUES, Cells, is_like_an_id
from torchbudget.data.reading.columns import Column, Kind, Values, read_column
from torchbudget.data.reading.options import (
    NUMBER,
    MendableError,
    Reading,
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

_KINDS: tuple[Kind, ...] = ("categorical", "units", "dates", "times", "free_text")
_READ_AS = {
    "units": "numbers without their unit",
    "dates": "days since 1970",
    "times": "the share of a day",
    "lists": "one feature for each entry of their lists",
    "free_text": "free text",
}


def chosen_columns(table: Table, keys: ReadingKeys) -> dict[int, Column]:
    """Return what the keys say of each column that they do not drop, by its position."""
    kinds: dict[int, Kind] = {}
    for kind in _KINDS:
        for index in (table.find(column, kind) for column in getattr(keys, kind)):
            if kinds.setdefault(index, kind) != kind:
                name = quoted(table.names[index])
                raise DataError(f"{name} is in both `{kinds[index]}` and `{kind}`. Keep one.")
    kinds = table.declared | kinds
    if table.holds:
        kinds = {0: "images" if table.holds == "images" else "free_text"}
    flagged = {table.find(column, "flag_gaps") for column in keys.flag_gaps}
    marks = [keys.general_marks] * len(table.names)
    for column, mark in (pair for pair in keys.missing_values if isinstance(pair, tuple)):
        marks[table.find(column, "missing_values")] += (mark,)
    dropped = {table.find(column, "drop") for column in keys.drop}
    return {
        index: Column(
            name=name, kind=kinds.get(index), marks=marks[index], has_flag=index in flagged
        )
        for index, name in enumerate(table.names)
        if index not in dropped
    }


def read_target(tables: Sequence[Table], index: int, column: Column, reading: Reading) -> Values:
    keys = reading.keys
    if column.kind == "free_text":
        raise DataError(f"free_text holds the target, {quoted(column.name)}.")
    try:
        target = read_column(tables, index, column, keys)
    except MendableError as fault:
        fault.mend.pop("drop", None)
        raise
    if target.column.kind == "lists":
        raise DataError(f"the target {quoted(column.name)} holds lists, but one value is needed.")
    if keys.general_marks and target.has_gaps:
        target = _despite_marks(tables, index, target, reading)
    # A few texts are the names of classes, even if they could be read as numbers.
    if not 0 < len(target.column.categories or ()) <= FEW_VALUES:
        reading.advise(target.advice)
    reading.advise(hints.about_marks(tables, target))
    reading.advise(hints.about_gap_words(tables, index, target, is_target=True))
    if keys.similar_names is None and (pair := _similar_pair(target)):
        names = target.column.categories or ()
        rarer = min((target.numbers == names.index(name) for name in pair), key=np.sum)
        raise MendableError(
            f"{place(tables, int(rarer.argmax()), column.name)}: the classes {listed(pair)} differ "
            'only in case, spacing or a period. Set similar_names = "merge" to join them, or '
            '"keep" if they are two classes.',
            similar_names="merge",
        )
    return _as_written(tables, index, target) if keys.decimal != "," else target


def read_features(
    tables: Sequence[Table], columns: dict[int, Column], reading: Reading
) -> tuple[list[Values], dict[int, Column]]:
    """Return the columns of numbers and categories, and by position those of texts or images."""
    train, keys, features, left_out = tables[0], reading.keys, [], []
    if train.has_index and 0 in columns:
        del columns[0]
        does = "names" if train.has_row_names else "has no name and numbers"
        reading.notes.append(f"The first column {does} the rows; it was left out.")
    texts = {i: columns.pop(i) for i in list(columns) if columns[i].kind in ("free_text", "images")}
    has_named_texts = bool(texts) and not reading.guesses

    def read(index: int) -> Values | DataError:
        try:
            return read_column(tables, index, columns[index], keys)
        except DataError as fault:
            return fault

    for index, values in zip(columns, in_threads(read, columns, len(train)), strict=True):
        if isinstance(values, DataError):
            reading.meet(values)
            continue
        name, is_text = values.column.name, values.column.kind == "text"
        if (not train.has_header or name == f"unnamed {index}") and np.isnan(values.extent[0]):
            continue  # a column that only makes room
        if is_text and keys.encoder and not has_named_texts and _holds_sentences(values):
            texts[index] = Column(name=name, kind="free_text")
        elif is_text and keys.text == "drop":
            left_out.append(name)
        elif fault := _fault_of(train, values, reading):
            reading.meet(fault)
        else:
            _advise(tables, index, values, reading)
            features.append(values)
    one_hot = [values.column.name for values in features if values.column.kind == "text"]
    for done, names in (("left out", left_out), ("one-hot encoded", one_hot)):
        reading.notes += [f"These columns hold text and were {done}: {listed(names)}."] * bool(
            names
        )
    used = [*(values.column for values in features), *texts.values()]
    for kind, done in _READ_AS.items():
        if not train.holds and (names := [column.name for column in used if column.kind == kind]):
            reading.notes.append(f"These columns were read as {done}: {listed(names)}.")
    return features, dict(sorted(texts.items()))


def _advise(tables: Sequence[Table], index: int, values: Values, reading: Reading) -> None:
    reading.advise(
        values.advice
        or hints.about_compact_dates(tables[0], values)
        or hints.about_ids(tables[0], index, values)
        or hints.about_marks(tables, values)
        or hints.about_gap_words(tables, index, values, is_target=False)
        or (
            hints.about_gaps(tables[0], values)
            if reading.keys.missing not in ("drop", "keep")
            else None
        )
    )
    if reading.keys.similar_names is None and (pair := _similar_pair(values)):
        note = (
            f"In the column {quoted(values.column.name)}, {listed(pair)} differ only in case, "
            'spacing or a period and were kept apart; similar_names = "merge" joins them.'
        )
        # Short codes, such as a and A, may well differ.
        reading.advise(
            MendableError(note, similar_names="merge") if len(plain(pair[0])) > 2 else note
        )


def _despite_marks(tables: Sequence[Table], index: int, target: Values, reading: Reading) -> Values:
    """Say what the marks for every column do to the target, and spare one of its two classes."""
    keys = reading.keys
    name, own_marks = target.column.name, target.column.marks[len(keys.general_marks) :]
    whole = replace(target.column, marks=own_marks, categories=None)
    try:
        unmarked = read_column(tables, index, whole, keys)
    except DataError:  # the marks are words among its numbers
        return target
    if target.extent[0] == target.extent[1] and unmarked.extent[0] < unmarked.extent[1]:
        reading.notes.append(
            f"missing_values was not applied to the target {quoted(name)}, "
            "which it would leave with one class."
        )
        return unmarked
    if n_marked := target.gaps.sum() - unmarked.gaps.sum():
        reading.notes.append(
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


def _similar_pair(values: Values) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for name in values.column.categories or ():
        if seen.setdefault(plain(name), name) != name:
            return seen[plain(name)], name
    return None


def _holds_sentences(values: Values) -> bool:
    texts = values.column.categories or ()
    are_many = len(texts) > min(2 * FEW_VALUES, 0.75 * (~values.gaps).sum())
    return are_many and not values.advice and is_free_text(texts)


def _fault_of(train: Table, values: Values, reading: Reading) -> MendableError | None:
    name, texts = values.column.name, values.column.categories or ()
    start, named = f"{train.path}, column {quoted(name)}", literal([name])
    if values.has_gaps and np.isnan(values.numbers[: len(train)]).all():
        return MendableError(f"{start}: every cell is missing. Set drop = {named}.", drop=(name,))
    if values.column.kind != "text":
        return None
    start = f"{start}: it holds {len(texts):,} different texts, such as {listed(texts[:1])}"
    is_crowded = is_like_an_id(len(texts), len(values.numbers))
    if (is_crowded or reading.guesses) and _holds_sentences(values):
        return MendableError(
            f"{start}. To learn from their words, set free_text = {named}.",
            free_text=(name,),
        )
    if not is_crowded:
        return None
    return values.advice or MendableError(
        f"{start}, like an id. Set drop = {named}, free_text = {named} to learn from their words, "
        f"or categorical = {named} to one-hot encode it all the same.",
        drop=(name,),
    )
