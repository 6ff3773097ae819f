"""From a user's files to their features and one target column, before any split."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from torchbudget.data.disk import FileStamp, check_room
from torchbudget.data.preparing.features import chosen_columns, read_features, read_target
from torchbudget.data.preparing.fitting import unfitted
from torchbudget.data.preparing.parts import Parts
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.columns import Column, Values
from torchbudget.data.reading.formats import format_of, read_tables
from torchbudget.data.reading.libsvm import read_libsvm
from torchbudget.data.reading.options import (
    MendableError,
    Reading,
    ReadingKeys,
    is_position,
    listed,
    quoted,
)
from torchbudget.data.reading.table import Table, place
from torchbudget.data.source import DataError

WIDEST_DENSE = 2_000


@dataclass(frozen=True)
class Encoded:
    preparation: Preparation  # with nothing fitted yet
    parts: Parts  # of all the file's rows
    usable: np.ndarray  # the positions of those that are learnt from or tested on
    target: Values  # of the usable rows
    is_test: np.ndarray  # [usable], bool
    notes: tuple[str, ...] = ()
    has_flag_target: bool = False  # stored as true and false, and read as 1 and 0


@functools.lru_cache(maxsize=2)
def encode(keys: ReadingKeys, *files: FileStamp) -> Encoded:
    """Read the training file and, if one follows it, the test file."""
    return encode_files([file.path for file in files], Reading(keys))


def encode_files(paths: Sequence[Path], reading: Reading) -> Encoded:
    formats = [format_of(path, reading.keys) for path in paths]
    if "libsvm" in formats:
        return _from_libsvm(paths, reading.keys)
    tables = read_tables(paths, reading)
    target = reading.keys.target
    if formats[0] == "npz" and not isinstance(target, int):
        target = (target or "y").removesuffix("_train")
    reading.notes += tables[0].notes
    about_layout = reading.advice[:1]
    try:
        return _from_tables(tables, target, reading)
    except DataError as fault:
        for advice in about_layout:  # a footer or quotes may well be the cause
            raise DataError(f"{fault} Also: {advice}") from None
        raise


def _from_libsvm(paths: Sequence[Path], keys: ReadingKeys) -> Encoded:
    by_column = ("drop", "categorical", "missing_values", "units", "dates", "times", "free_text")
    for key in (
        *by_column,
        "skip_rows",
        "skip_footer",
        "sheet",
        "row_names",
        "units_row",
        "encoder",
    ):
        if getattr(keys, key):
            raise DataError(f"`{key}` does not apply to {paths[0]}, which is a LIBSVM file.")
    x, labels, sizes, first_column = read_libsvm(paths, encoding=keys.encoding)
    if not (is_sparse := x.shape[1] > WIDEST_DENSE if keys.sparse is None else keys.sparse):
        check_room(24 * x.shape[0] * x.shape[1], paths[0], "Set sparse = true.")
        x = x.toarray()
    preparation = Preparation(x.shape[1], first_column=first_column, is_sparse=is_sparse)
    target, rows = (
        Values(Column(name="label", kind="numbers"), np.array(labels)),
        np.arange(len(labels)),
    )
    return Encoded(preparation, Parts((), matrix=x), rows, target, rows >= sizes[0])


def _from_tables(tables: Sequence[Table], named: int | str | None, reading: Reading) -> Encoded:
    train = tables[0]
    if len(train.names) == 1:
        raise DataError(f"{train.path}: there is only one column. Set `separator`.")
    if named is None:
        raise DataError(
            f"{train.path}: set `target` to the column to predict, by position (-1 is the last) "
            f"or by name: {listed(train.names)}."
        )
    if reading.keys.sparse:
        raise DataError(f"sparse = true applies to LIBSVM files only, and {train.path} is not one.")
    index = train.find(named, "target")
    if is_position(named):
        name = f", {quoted(train.names[index])}" if train.has_header else ""
        reading.notes.append(f"The target is column {index}, counted from 0{name}.")

    def read_columns() -> tuple[list[Values], list[Values], dict[int, Column]]:
        columns, target = chosen_columns(train, reading.keys), []
        if index not in columns:
            raise DataError(f"drop holds the target, {quoted(train.names[index])}.")
        try:
            target.append(read_target(tables, index, columns.pop(index), reading))
        except DataError as fault:
            reading.meet(fault)
        return target, *read_features(tables, columns, reading)

    [target], features, texts = reading.settled(read_columns)
    if not features and not texts:
        raise DataError(f"{train.path}: no column is left to predict the target from.")
    usable = _usable_rows(tables, target, features, reading)
    if len(usable) < len(target.numbers):
        target = replace(target, numbers=target.numbers[usable])
    with_terms = not reading.keys.encoder if reading.keys.terms is None else reading.keys.terms
    preparation, parts, _ = unfitted(
        tables, features, texts, reading.keys, train.names[index], with_terms
    )
    # With its name alone, a note stays the same when the file moves.
    notes = list(dict.fromkeys([*reading.advice, *reading.notes]))
    for table in tables:
        notes = [note.replace(str(table.path), Path(table.path).name) for note in notes]
    has_flags = train.columns[index].type == pa.bool_()
    return Encoded(
        preparation, parts, usable, target, usable >= len(train), tuple(notes), has_flags
    )


def _usable_rows(
    tables: Sequence[Table], target: Values, features: list[Values], reading: Reading
) -> np.ndarray:
    if not (with_gaps := [values for values in (*features, target) if values.has_gaps]):
        return np.arange(len(target.numbers))
    gaps = np.array([values.gaps for values in with_gaps])
    if target.has_gaps and target.gaps[: len(tables[0])].all():
        name = quoted(target.column.name)
        raise DataError(f"{tables[0].path}, column {name}: no row has a target to learn from.")
    if reading.keys.missing == "error":
        row = int(gaps.any(0).argmax())
        name = with_gaps[gaps[:, row].argmax()].column.name
        words = [note for note in (*reading.advice, *reading.notes) if "counts as a gap" in note]
        message = (
            f"{place(tables, row, name)}: the value is missing "
            f'({gaps.sum():,} in all). Set missing = "drop" to leave such rows out, or "mean" or '
            '"median" to fill the cells from the training rows.'
        )
        reading.require(MendableError(" ".join([message, *words[:1]]), missing="mean"))
    policy = reading.keys.missing
    lost = np.asarray(gaps.any(0) if policy == "drop" else target.gaps)
    if lost[: len(tables[0])].all():
        raise DataError(f"{tables[0].path}: every row has a gap, so none is left to learn from.")
    if lost.any():
        what = "a gap" if policy == "drop" else "no target"
        reading.notes.append(f"{lost.sum():,} of {len(lost):,} rows have {what} and were left out.")
    if n_filled := gaps[:, ~lost].sum():
        filler = (
            "mean, but not in the rows that attribute learners buy" if policy == "keep" else policy
        )
        reading.notes.append(f"Gaps ({n_filled:,}) were filled with the training rows' {filler}.")
    return np.flatnonzero(~lost)
