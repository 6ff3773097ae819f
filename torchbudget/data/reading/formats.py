"""Open a file or a folder as a table, by the one reader that its suffix calls for."""

import itertools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from torchbudget.data.disk import COMPRESSED, opened_text, read_text, stamp
from torchbudget.data.reading.arrays import read_npz, read_parquet
from torchbudget.data.reading.delimited import read_delimited, read_written
from torchbudget.data.reading.libsvm import looks_like_libsvm
from torchbudget.data.reading.options import Format, Reading, ReadingKeys, listed
from torchbudget.data.reading.sheets import read_sheet
from torchbudget.data.reading.table import TEXT, Table, as_text
from torchbudget.data.reading.weka import read_arff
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
_LARGEST_TEXT = 2**25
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


def open_table(
    path: Path, keys: ReadingKeys, known: Sequence[str] = (), like: dict[str, Any] | None = None
) -> Table:
    """Return every row of a file as it is written, or the files of a folder.

    The table's keys are those given, and those that were found to be needed.
    """
    path, reading = Path(path).expanduser(), Reading(keys, guesses=True, known=known, like=like)
    if path.is_dir():
        return _folder(path, keys)
    stamp(path)
    table, *test = _read(path, reading, None)
    if test:
        table = _joined(table, _aligned(test[0], table))
    return replace(table, notes=(*table.notes, *reading.guessed), keys=reading.keys)


def open_sheet(path: Path, known: Sequence[str], encoding: str | None = None) -> Table:
    """Return a sheet that we wrote, whose header holds one of these names, with no other guess."""
    keys = ReadingKeys(header=True, skip_footer=0, units_row=False, encoding=encoding)
    stamp(path := Path(path).expanduser())
    reading = Reading(keys, guesses=True, known=known)
    is_text = path.suffix.lower() == ".txt" or format_of(path, keys) == "csv"
    return read_written(path, reading) if is_text else _read(path, reading, None)[0]


def read_tables(paths: Sequence[Path], reading: Reading) -> list[Table]:
    """Return the training table and, if there is one, the test table with the same columns."""
    keys = reading.keys
    if keys.sheet is not None and "xlsx" not in (format_of(path, keys) for path in paths):
        raise DataError(f"`sheet` does not apply to {paths[0]}, which is not a workbook.")
    named = (keys.target, *keys.categorical, *keys.dates, *keys.times, *keys.free_text)
    # A guess may yet make categories of numbers, and then "01" is not "1".
    spelt = None if reading.guesses else [column for column in named if column is not None]
    tables = _read(paths[0], reading, spelt)
    train = tables[0]
    for path in paths[1:]:
        reading.like = {"header": True} if train.has_header and train.locate else {}
        texts = [n for n, c in zip(train.names, train.columns, strict=True) if c.type == TEXT]
        tables += _read(path, reading, texts)
    if len(tables) > 2:
        raise DataError(f"{paths[0]} and test_path both give test rows. Keep one of them.")
    tables = [replace(train, keys=reading.keys), *(_aligned(test, train) for test in tables[1:])]
    return [table.without_empty_rows() for table in tables]


def _read(path: Path, reading: Reading, spelt: Collection[int | str] | None) -> list[Table]:
    match format_of(path, reading.keys):
        case "csv":
            return [read_delimited(path, reading, spelt)]
        case "xlsx":
            return [read_sheet(path, reading)]
        case "parquet":
            return [read_parquet(path)]
        case "arff":
            return [read_arff(path, reading)]
        case "npz":
            return read_npz(path, reading.keys)
    raise DataError(f"{path} is a LIBSVM file, but a table with columns is needed.")


def _folder(path: Path, keys: ReadingKeys) -> Table:
    """Return its images or its texts, whichever are more, at any depth. Hidden files are left."""
    from torchbudget.data.encoders import IMAGE_SUFFIXES

    names = []
    for folder, inner, files in os.walk(path):
        inner[:] = [name for name in inner if not name.startswith((".", "__MACOSX"))]
        shown = (Path(folder, name) for name in files if not name.startswith("."))
        names += [file.relative_to(path).as_posix() for file in shown]
    usable = sorted(name for name in names if not re.search("[\ud800-\udfff]", name))
    images = [name for name in usable if name.lower().endswith(IMAGE_SUFFIXES)]
    texts = [name for name in usable if name.lower().endswith(".txt") and (path / name).is_file()]
    if not (rows := max(images, texts, key=len)):
        raise DataError(f"{path} is a folder that holds no images and no .txt files.")
    holds: Any = "images" if rows is images else "texts"
    skipped = sorted(set(names) - set(rows))
    note = (
        f"In {path}, these are not {holds} under a UTF-8 name, and were skipped: {listed(skipped)}."
    )
    column, notes = pa.chunked_array([rows], TEXT), [note] * bool(skipped)
    contents = [_document(path / name, keys, notes) for name in rows] if rows is texts else None
    table = Table(path, ["path"], [column], rows.__getitem__, notes=tuple(notes), keys=keys)
    return replace(table, holds=holds, contents=contents)


def _document(path: Path, keys: ReadingKeys, notes: list[str]) -> str:
    try:
        if stamp(path).size > _LARGEST_TEXT:
            raise DataError(f"{path} is over {_LARGEST_TEXT >> 20} MB.")
        return read_text(path, keys.encoding).strip()
    except DataError as fault:
        notes.append(f"{fault} It was skipped.")
        return ""


def _aligned(test: Table, train: Table) -> Table:
    """Return the test table with the training table's columns, in their order."""
    if not (train.has_header and test.has_header):
        if len(test.names) != len(train.names):
            raise DataError(
                f"{test.path} has {len(test.names)} columns, but {train.path} has "
                f"{len(train.names)}."
            )
        return test
    found = test.positions(train.names)
    if absent := [name for name, index in zip(train.names, found, strict=True) if index is None]:
        raise DataError(f"the test rows in {test.path} lack these columns: {listed(absent)}.")
    return replace(test, names=train.names, columns=[test.columns[i or 0] for i in found])


def _joined(table: Table, below: Table) -> Table:
    columns = []
    for pair in zip(table.columns, below.columns, strict=True):
        parts = pair if pair[0].type == pair[1].type else map(as_text, pair)
        columns.append(pa.chunked_array([chunk for part in parts for chunk in part.chunks]))
    return replace(table, columns=columns, notes=(*table.notes, "The test rows follow the others."))
