"""Choose a file's reader, and line a test file up with the training file."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchbudget.data.disk import COMPRESSED, opened_text
from torchbudget.data.reading.arrays import read_npz, read_parquet
from torchbudget.data.reading.delimited import read_delimited
from torchbudget.data.reading.libsvm import looks_like_libsvm
from torchbudget.data.reading.options import Format, ReadingKeys, listed, plain
from torchbudget.data.reading.sheets import read_sheet
from torchbudget.data.reading.table import TEXT, Table
from torchbudget.data.reading.weka import read_arff
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npz": "npz",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".arff": "arff",
}
_UNREAD = (".xls", ".ods", ".json", ".jsonl", ".npy", ".pkl", ".pt", ".tar")


def format_of(path: Path, keys: ReadingKeys) -> Format:
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    suffix = inner.suffix.lower()
    if found := keys.format or _FORMATS.get(suffix):
        return found
    if suffix in _UNREAD:
        raise DataError(
            f"{path}: {suffix} files are not read. Use CSV, XLSX, Parquet, ARFF, NPZ or LIBSVM."
        )
    with opened_text(path, keys.encoding) as text:
        return "libsvm" if looks_like_libsvm(itertools.islice(text, 50)) else "csv"


def read_tables(paths: Sequence[Path], keys: ReadingKeys, *, typed: bool) -> list[Table]:
    """Return the training table and, if there is one, the test table with the same columns.

    Unless ``typed``, the numbers of a text file stay as they were written.
    """
    typed = typed and not (len(paths) > 1 and (keys.categorical or keys.dates))
    formats = [format_of(path, keys) for path in paths]
    if keys.sheet is not None and "xlsx" not in formats:
        raise DataError(f"`sheet` does not apply to {paths[0]}, which is not a workbook.")
    tables: list[Table] = []
    for path, kind in zip(paths, formats, strict=True):
        follows_text = keys.header is None and bool(tables) and tables[0].locate is not None
        has_header = True if follows_text and tables[0].has_header else keys.header
        if kind == "csv":
            tables.append(read_delimited(path, keys, has_header, typed=typed))
        elif kind == "xlsx":
            tables.append(read_sheet(path, keys, has_header))
        elif kind == "npz":
            tables += read_npz(path, keys)
        elif kind == "libsvm":
            raise DataError(f"{path} is a LIBSVM file, but a table with columns is needed.")
        else:
            tables.append(read_parquet(path) if kind == "parquet" else read_arff(path, keys))
    if len(tables) > 2:
        raise DataError(f"{paths[0]} and test_path both give test rows. Keep one of them.")
    tables[1:] = [_aligned(test, tables[0]) for test in tables[1:]]
    is_text = [[column.type == TEXT for column in table.columns] for table in tables]
    if typed and "csv" in formats and is_text[0] != is_text[-1]:
        return read_tables(paths, keys, typed=False)  # as categories, "01" is not "1"
    return tables


def _aligned(test: Table, train: Table) -> Table:
    """Return the test table with the training table's columns, in their order."""
    if not (train.has_header and test.has_header):
        if len(test.names) != len(train.names):
            raise DataError(
                f"{test.path} has {len(test.names)} columns, but {train.path} has "
                f"{len(train.names)}."
            )
        return test
    found = by_name(test, train.names)
    if absent := [name for name, index in zip(train.names, found, strict=True) if index is None]:
        raise DataError(f"the test rows in {test.path} lack these columns: {listed(absent)}.")
    return replace(test, names=train.names, columns=[test.columns[i or 0] for i in found])


def by_name(table: Table, names: Sequence[str]) -> list[int | None]:
    """Return the position of each of these columns, whatever its case and spacing."""
    index = {plain(unguarded(name)): i for i, name in enumerate(table.names)}
    index |= {name: i for i, name in enumerate(table.names)}
    return [index.get(name, index.get(plain(name))) for name in names]
