"""From a user's files to columns of numbers and one target column, before any split."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from torchbudget.data.disk import FileStamp, check_room
from torchbudget.data.preparing.features import chosen_columns, read_features, read_target
from torchbudget.data.reading.columns import Column, Values
from torchbudget.data.reading.formats import format_of, read_tables
from torchbudget.data.reading.libsvm import read_libsvm
from torchbudget.data.reading.options import Findings, MendableError, ReadingKeys, listed, quoted
from torchbudget.data.reading.table import Table, is_position, place
from torchbudget.data.reading.threads import by_rows
from torchbudget.data.source import DataError

WIDEST_DENSE = 2_000

_ROWS_IN_CACHE, _COLUMNS_IN_CACHE = 8192, 32


@dataclass(frozen=True)
class Encoded:
    features: list[Values]  # of all the file's rows; none for LIBSVM
    target: Values  # of the usable rows, as is the rest
    is_test: np.ndarray  # [rows], bool
    notes: tuple[str, ...] = ()
    usable: np.ndarray | None = None  # the rows' positions in the file, if any were left out
    names: list[str] = field(default_factory=list)  # of all the file's columns
    has_header: bool = False
    has_flag_target: bool = False  # stored as true and false, and read as 1 and 0
    libsvm: Any = None  # [rows, features], an array or SciPy CSR
    first_column: int = 0  # of a LIBSVM file's numbering

    @functools.cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for values in self.features for name in values.column.feature_names)

    @functools.cached_property
    def features_by_column(self) -> dict[str, range]:
        columns = [values.column for values in self.features]
        ends = itertools.accumulate(column.width for column in columns)
        return {c.name: range(end - c.width, end) for c, end in zip(columns, ends, strict=True)}

    def x(self, rows: np.ndarray) -> Any:
        """Return these rows in float64: an array with NaN for gaps, or SciPy CSR."""
        if self.libsvm is not None:
            return self.libsvm[rows]
        return matrix(self.features, rows if self.usable is None else self.usable[rows])


@functools.lru_cache(maxsize=2)
def encode(keys: ReadingKeys, *files: FileStamp) -> Encoded:
    """Read the training file and, if one follows it, the test file."""
    return encode_files([file.path for file in files], keys, Findings())


def encode_files(paths: Sequence[Path], keys: ReadingKeys, findings: Findings) -> Encoded:
    formats = [format_of(path, keys) for path in paths]
    if "libsvm" in formats:
        return _from_libsvm(paths, keys)
    tables = read_tables(paths, keys, typed=True)
    if formats[0] == "npz":
        target = "y" if keys.target is None else keys.target
        keys = keys.updated(
            target=target.removesuffix("_train") if isinstance(target, str) else target
        )
    findings.notes += tables[0].notes
    findings.advice += (advice for table in tables for advice in table.advice)
    try:
        return _from_tables(tables, keys, findings)
    except DataError as fault:
        # A footer or quotes may well be the cause.
        for advice in (advice for table in tables for advice in table.advice):
            raise DataError(f"{fault} Also: {advice}") from None
        raise


def matrix(features: Sequence[Values], rows: np.ndarray) -> np.ndarray:
    """Return these rows, with categories one-hot."""
    x = np.empty((len(rows), sum(values.column.width for values in features)))
    by_rows(lambda some: _gather(features, rows[some], x[some]), len(rows))
    return x


def _gather(features: Sequence[Values], rows: np.ndarray, x: np.ndarray) -> None:
    """Columns become rows a block at a time, within the cache."""
    starts = [0, *itertools.accumulate(values.column.width for values in features)]
    for first in range(0, len(features), _COLUMNS_IN_CACHE):
        group = features[first : first + _COLUMNS_IN_CACHE]
        left, right = starts[first], starts[first + len(group)]
        step = max(min(_ROWS_IN_CACHE, 2**22 // (right - left), len(rows)), 1)
        block = np.empty((right - left, step))
        for top in range(0, len(rows), step):
            some = rows[top : top + step]
            for values, start in zip(group, starts[first : first + len(group)], strict=True):
                _put(values, some, block[start - left :, : len(some)])
            x[top : top + step, left:right] = block[:, : len(some)].T


def _put(values: Values, rows: np.ndarray, out: np.ndarray) -> None:
    width = values.column.width
    if values.column.categories is not None:
        codes = values.numbers[rows]
        out[:width] = codes == np.arange(width)[:, None]
        if values.has_gaps:
            out[:width, np.isnan(codes)] = np.nan
    elif values.numbers.ndim > 1:
        out[:width] = values.numbers[rows].T
    else:
        values.numbers.take(rows, out=out[0], mode="clip")  # "raise" would copy twice


def _from_libsvm(paths: Sequence[Path], keys: ReadingKeys) -> Encoded:
    by_column = ("drop", "categorical", "missing_values", "units", "dates", "times")
    for key in (*by_column, "skip_rows", "skip_footer", "sheet", "row_names", "units_row"):
        if getattr(keys, key):
            raise DataError(f"`{key}` does not apply to {paths[0]}, which is a LIBSVM file.")
    x, labels, sizes, first_column = read_libsvm(paths, encoding=keys.encoding)
    if not (x.shape[1] > WIDEST_DENSE if keys.sparse is None else keys.sparse):
        check_room(24 * x.shape[0] * x.shape[1], paths[0], "Set sparse = true.")
        x = x.toarray()
    target = Values(Column(name="label", kind="numbers"), np.array(labels))
    is_test = np.arange(len(labels)) >= sizes[0]
    return Encoded([], target, is_test, libsvm=x, first_column=first_column)


def _from_tables(tables: Sequence[Table], keys: ReadingKeys, findings: Findings) -> Encoded:
    train = tables[0]
    if len(train.names) == 1:
        raise DataError(f"{train.path}: there is only one column. Set `separator`.")
    if keys.target is None:
        raise DataError(
            f"{train.path}: set `target` to the column to predict, by position (-1 is the last) "
            f"or by name: {listed(train.names)}."
        )
    index = train.find(keys.target, "target")
    if is_position(keys.target):
        name = f", {quoted(train.names[index])}" if train.has_header else ""
        findings.notes.append(f"The target is column {index}, counted from 0{name}.")
    columns = chosen_columns(train, keys)
    if index not in columns:
        raise DataError(f"drop holds the target, {quoted(train.names[index])}.")
    with findings.going_on():
        target = read_target(tables, index, columns.pop(index), keys, findings)
    features = read_features(tables, columns, keys, findings)
    if not features:
        raise DataError(f"{train.path}: no column is left to predict the target from.")
    if keys.sparse:
        raise DataError(f"sparse = true applies to LIBSVM files only, and {train.path} is not one.")

    is_test = np.arange(len(target.numbers)) >= len(train)
    if (usable := _usable_rows(tables, target, features, keys, findings)) is not None:
        target, is_test = replace(target, numbers=target.numbers[usable]), is_test[usable]
    width = sum(values.column.width for values in features)
    check_room(16 * len(is_test) * width, train.path, "Leave columns out with `drop`.")
    # With its name alone, a note stays the same when the file moves.
    notes = list(dict.fromkeys([*findings.notes, *map(str, findings.advice)]))
    for table in tables:
        notes = [note.replace(str(table.path), Path(table.path).name) for note in notes]
    has_flags = train.columns[index].type == pa.bool_()
    about = (train.names, train.has_header, has_flags)
    return Encoded(features, target, is_test, tuple(notes), usable, *about)


def _usable_rows(
    tables: Sequence[Table],
    target: Values,
    features: list[Values],
    keys: ReadingKeys,
    findings: Findings,
) -> np.ndarray | None:
    """Return the rows to keep, or None for all of them."""
    if not (with_gaps := [values for values in (*features, target) if values.has_gaps]):
        return None
    gaps = np.array([values.gaps for values in with_gaps])
    if target.has_gaps and target.gaps[: len(tables[0])].all():
        name = quoted(target.column.name)
        raise DataError(f"{tables[0].path}, column {name}: no row has a target to learn from.")
    if keys.missing == "error":
        row = int(gaps.any(0).argmax())
        name = with_gaps[gaps[:, row].argmax()].column.name
        words = [str(advice) for advice in findings.advice if "counts as a gap" in str(advice)]
        words += [note for note in findings.notes if "counts as a gap" in note]
        raise MendableError(
            f"{place(tables, row, name)}: the value is missing "
            f'({gaps.sum():,} in all). Set missing = "drop" to leave such rows out, or "mean" or '
            '"median" to fill the cells from the training rows.'
            + "".join(f" {w}" for w in words[:1]),
            missing="mean",
        )
    lost = np.asarray(gaps.any(0) if keys.missing == "drop" else target.gaps)
    if lost[: len(tables[0])].all():
        raise DataError(f"{tables[0].path}: every row has a gap, so none is left to learn from.")
    if lost.any():
        what = "a gap" if keys.missing == "drop" else "no target"
        findings.notes.append(
            f"{lost.sum():,} of {len(lost):,} rows have {what} and were left out."
        )
    if n_filled := gaps[:, ~lost].sum():
        filler = f"the training rows' {keys.missing}"
        if keys.missing == "keep":
            filler = "the training rows' mean, but not in the rows that attribute learners buy"
        findings.notes.append(f"Gaps ({n_filled:,}) were filled with {filler}.")
    return np.flatnonzero(~lost) if lost.any() else None
