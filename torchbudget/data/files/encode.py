"""From a user's files to one matrix and one target column, before any split."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from torchbudget.data.disk import COMPRESSED, FileStamp, check_room, opened_text
from torchbudget.data.files.arrays import read_npz, read_parquet
from torchbudget.data.files.cells import Values, place, read_column
from torchbudget.data.files.delimited import read_delimited
from torchbudget.data.files.libsvm import looks_like_libsvm, read_libsvm
from torchbudget.data.files.reading import (
    Format,
    MendableError,
    ReadingKeys,
    listed,
    literal,
    plain,
    quoted,
)
from torchbudget.data.files.table import Table, is_position
from torchbudget.data.source import DataError

MAX_CATEGORIES = 1_000
WIDEST_DENSE = 2_000

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npz": "npz",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
}
_UNREAD = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npy", ".pkl", ".pt", ".arff", ".tar")
_ROWS_TO_TELL_AN_ID = 20


@dataclass(frozen=True)
class Encoded:
    x: Any  # [rows, features] in float64: an array with NaN for gaps, or SciPy CSR
    target: Values
    is_test: np.ndarray  # [rows], bool
    feature_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@functools.lru_cache(maxsize=2)
def encode(keys: ReadingKeys, *files: FileStamp) -> Encoded:
    """Read the training file and, if one follows it, the test file."""
    paths = [file.path for file in files]
    formats = [keys.format or _format(path, keys) for path in paths]
    if "libsvm" in formats:
        return _from_libsvm(paths, keys)
    tables: list[Table] = []
    for path, kind in zip(paths, formats, strict=True):
        if kind == "csv":
            follows_text = keys.header is None and bool(tables) and tables[0].lines is not None
            named = follows_text and tables[0].has_header
            tables.append(read_delimited(path, keys, True if named else keys.header))
        else:
            tables += [read_parquet(path)] if kind == "parquet" else read_npz(path, keys)
    if len(tables) > 2:
        raise DataError(f"{paths[0]} and test_path both give test rows. Keep one of them.")
    if formats[0] == "npz":
        target = "y" if keys.target is None else keys.target
        target = target.removesuffix("_train") if isinstance(target, str) else target
        keys = keys.model_copy(update={"target": target})
    return _from_tables([tables[0], *(_aligned(t, tables[0]) for t in tables[1:])], keys)


def _format(path: Path, keys: ReadingKeys) -> Format:
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    suffix = inner.suffix.lower()
    if suffix in _UNREAD:
        raise DataError(f"{path}: {suffix} files are not read. Use CSV, Parquet, NPZ or LIBSVM.")
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    with opened_text(path, keys.encoding) as text:
        return "libsvm" if looks_like_libsvm(itertools.islice(text, 50)) else "csv"


def _from_libsvm(paths: Sequence[Path], keys: ReadingKeys) -> Encoded:
    for key in ("drop", "categorical", "missing_values", "skip_rows"):
        if getattr(keys, key):
            raise DataError(f"`{key}` does not apply to {paths[0]}, which is a LIBSVM file.")
    x, labels, sizes = read_libsvm(paths, encoding=keys.encoding)
    if not (x.shape[1] > WIDEST_DENSE if keys.sparse is None else keys.sparse):
        check_room(24 * x.shape[0] * x.shape[1], paths[0], "Set sparse = true.")
        x = x.toarray()
    return Encoded(x, Values("label", np.array(labels)), np.arange(len(labels)) >= sizes[0])


def _aligned(test: Table, train: Table) -> Table:
    """Return the test table with the training table's columns, in their order."""
    if not (train.has_header and test.has_header):
        if len(test.names) != len(train.names):
            raise DataError(
                f"{test.path} has {len(test.names)} columns, but {train.path} has "
                f"{len(train.names)}."
            )
        return test
    index = {plain(name): i for i, name in enumerate(test.names)}
    index |= {name: i for i, name in enumerate(test.names)}
    if absent := [name for name in train.names if name not in index and plain(name) not in index]:
        raise DataError(f"the test rows in {test.path} lack these columns: {listed(absent)}.")
    columns = [test.columns[index[name if name in index else plain(name)]] for name in train.names]
    return replace(test, names=train.names, columns=columns)


def _from_tables(tables: Sequence[Table], keys: ReadingKeys) -> Encoded:
    train, notes = tables[0], list(tables[0].notes)
    if keys.target is None:
        raise DataError(
            f"{train.path}: set `target` to the column to predict, by position (-1 is the last) "
            f"or by name: {listed(train.names)}."
        )
    target_index = train.find(keys.target, "target")
    if is_position(keys.target):
        name = f", {quoted(train.names[target_index])}" if train.has_header else ""
        notes.append(f"The target is column {target_index}, counted from 0{name}.")
    categorical = {train.find(column, "categorical") for column in keys.categorical}
    dropped = {train.find(column, "drop") for column in keys.drop}
    if target_index in dropped:
        raise DataError(f"drop holds the target, {quoted(train.names[target_index])}.")

    target = read_column(tables, target_index, keys, categorical=target_index in categorical)
    _check_classes(tables, target, keys)
    features, text_names = [], []
    for index in sorted(set(range(len(train.names))) - dropped - {target_index}):
        column = read_column(tables, index, keys, categorical=index in categorical)
        if _is_spacer(train, index, column):
            continue
        if index == 0 and _is_row_number(column, len(train)):
            notes.append("The first column has no name and numbers the rows; it was left out.")
            continue
        if column.categories is not None and index not in categorical:
            text_names.append(column.name)
            if keys.text == "drop":
                continue
        _check_feature(train, column, by_choice=index in categorical)
        if keys.similar_names is None and (pair := _similar_pair(column)):
            notes.append(
                f"In the column {quoted(column.name)}, {listed(pair)} differ only in case, "
                'spacing or a period and were kept apart; similar_names = "merge" joins them.'
            )
        features.append(column)
    if text_names:
        done = "left out" if keys.text == "drop" else "one-hot encoded"
        notes.append(f"These columns hold text and were {done}: {listed(text_names)}.")
    if not features:
        raise DataError(f"{train.path}: no column is left to predict the target from.")

    rows = _usable_rows(tables, target, features, keys, notes)
    x, names = _matrix(features, rows, train.path)
    if keys.sparse:
        raise DataError(f"sparse = true applies to LIBSVM files only, and {train.path} is not one.")
    target = replace(target, numbers=target.numbers[rows])
    return Encoded(x, target, rows >= len(train), names, tuple(notes))


def _is_spacer(train: Table, index: int, column: Values) -> bool:
    nameless = not train.has_header or column.name == f"unnamed {index}"
    return nameless and bool(np.isnan(column.numbers).all())


def _is_row_number(column: Values, n_rows: int) -> bool:
    """pandas and R write their index this way. In a sorted file it would give the target away."""
    numbers = column.numbers[:n_rows]
    return column.name == "unnamed 0" and len(np.unique(numbers[numbers % 1 == 0])) == n_rows


def _similar_pair(column: Values) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for name in column.categories or ():
        if seen.setdefault(plain(name), name) != name:
            return seen[plain(name)], name
    return None


def _check_classes(tables: Sequence[Table], target: Values, keys: ReadingKeys) -> None:
    if keys.similar_names is None and target.categories and (pair := _similar_pair(target)):
        rows = [target.numbers == target.categories.index(name) for name in pair]
        rarer = int(min(rows, key=np.sum).argmax())
        raise MendableError(
            f"{place(tables, rarer, target.name)}: the classes {quoted(pair[0])} and "
            f"{quoted(pair[1])} differ only in case, spacing or a period. Set similar_names = "
            '"merge" to join them, or "keep" if they are two classes.',
            similar_names="merge",
        )


def _check_feature(train: Table, column: Values, *, by_choice: bool) -> None:
    start = f"{train.path}, column {quoted(column.name)}"
    drop = f"Set drop = {literal([column.name])}"
    if np.isnan(column.numbers[: len(train)]).all():
        raise MendableError(f"{start}: every cell is missing. {drop}.", drop=(column.name,))
    n_values = len(column.categories or ())
    is_id = n_values >= _ROWS_TO_TELL_AN_ID and 2 * n_values > len(column.numbers)
    if not by_choice and (is_id or n_values > MAX_CATEGORIES):
        raise MendableError(
            f"{start}: it holds {n_values:,} different texts, such as "
            f"{listed((column.categories or ())[:2])}, like an id, a date or free text. {drop}, "
            f"or categorical = {literal([column.name])} to one-hot encode it all the same.",
            drop=(column.name,),
        )


def _usable_rows(
    tables: Sequence[Table],
    target: Values,
    features: list[Values],
    keys: ReadingKeys,
    notes: list[str],
) -> np.ndarray:
    columns = [*features, target]
    gaps = np.array([np.isnan(column.numbers) for column in columns])
    if keys.missing == "error" and gaps.any():
        row = int(gaps.any(0).argmax())
        raise MendableError(
            f"{place(tables, row, columns[gaps[:, row].argmax()].name)}: the value is missing "
            f'({gaps.sum():,} in all). Set missing = "drop" to leave such rows out, or "mean" or '
            '"median" to fill the cells from the training rows.',
            missing="mean",
        )
    lost = np.asarray(gaps.any(0) if keys.missing == "drop" else gaps[-1])
    if lost[: len(tables[0])].all():
        raise DataError(f"{tables[0].path}: every row has a gap, so none is left to learn from.")
    if lost.any():
        what = "a gap" if keys.missing == "drop" else "no target"
        notes.append(f"{lost.sum():,} of {len(lost):,} rows have {what} and were left out.")
    if n_filled := gaps[:, ~lost].sum():
        notes.append(f"Gaps ({n_filled:,}) were filled with the training rows' {keys.missing}.")
    return np.flatnonzero(~lost)


def _matrix(
    features: list[Values], rows: np.ndarray, path: Path
) -> tuple[np.ndarray, tuple[str, ...]]:
    names = [
        [f"{column.name}={name}" for name in column.categories or ()] or [column.name]
        for column in features
    ]
    ends = list(itertools.accumulate(map(len, names)))
    check_room(24 * len(rows) * ends[-1], path, "Leave columns out with `drop`.")
    x = np.empty((ends[-1], len(rows)))
    for column, start, end in zip(features, [0, *ends], ends, strict=False):
        numbers = column.numbers[rows]
        if column.categories is not None:
            numbers = np.where(
                np.isnan(numbers), np.nan, numbers == np.arange(end - start)[:, None]
            )
        x[start:end] = numbers
    return np.ascontiguousarray(x.T), tuple(itertools.chain.from_iterable(names))
