"""The files of picked rows: how they are written and read back, and which may be replaced."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchbudget.core.files import replacing
from torchbudget.data.reading.formats import open_sheet
from torchbudget.data.reading.options import plain, quoted
from torchbudget.data.reading.table import Table
from torchbudget.data.reading.writing import write_csv
from torchbudget.data.source import DataError
from torchbudget.labelling import label_studio, workbook
from torchbudget.labelling.answers import Answer, few, labels_in
from torchbudget.labelling.keys import Key
from torchbudget.labelling.placing import NOWHERE, placed
from torchbudget.labelling.rows import KEY, ROW, Batch, Rows

_NOT_CSV = {".xls", ".xlsm", ".ods", ".parquet", ".arff", ".npz", ".tsv", ".gz", ".zip", ".jsonl"}


class Filled(NamedTuple):
    """What some sheets say."""

    answers: list[list[Answer]]  # by sheet
    keys: dict[int, Key]  # by row
    remarks: list[str]


def write_sheet(path: Path, batch: Batch) -> None:
    write = {".xlsx": workbook.write, ".json": label_studio.write}.get(path.suffix.lower(), _write)
    with replacing(path) as draft:
        write(draft, batch)
        require_blank(path, batch.rows)  # it may have been filled in while the model was fitted


def _write(path: Path, batch: Batch) -> None:
    write_csv(path, pd.DataFrame(batch.columns(), dtype=object))


def read_sheets(paths: Sequence[Path], rows: Rows) -> Filled:
    filled, moved, numbered = Filled([], {}, []), None, None
    for path in paths:
        sheet = _open(path, rows)
        labels, found = _labels(sheet, rows), placed(sheet, rows)
        lines = np.flatnonzero(~sheet.is_empty).tolist()
        lost = [line for line in lines if found.rows[line] == NOWHERE]
        if 2 * len(lost) > len(lines):
            raise DataError(
                f"{len(lost):,} of the {len(lines):,} rows of {path} are not in {rows.table.path}, "
                f"or cannot be told from others, first at {sheet.place(lost[0])}. Was it picked "
                f"from another table? A sheet needs {quoted(KEY)}, the table's cells, or "
                f"{quoted(ROW)} from 0 to {len(rows) - 1}."
            )
        filled.remarks.extend(
            few(
                f"The label {quoted(labels[line])} at {sheet.place(line)} is left out: its row is "
                f"gone from {rows.table.path}, or has changed too much to be sure of."
                for line in lost
                if labels[line]
            )
        )
        filled.answers.append([])
        for line in (line for line in lines if found.rows[line] != NOWHERE):
            row, key = int(found.rows[line]), found.keys[line]
            filled.answers[-1].append(answer := Answer(row, labels[line], sheet, line))
            if key and (key.audit or row not in filled.keys):
                filled.keys[row] = key
            numbered = numbered or (answer if found.by_number[line] and answer.text else None)
            moved = moved or (answer if key and found.stated[line] not in (row, NOWHERE) else None)
    if moved and numbered:
        raise DataError(
            f"{numbered.place} names its row by a number alone, but rows of {rows.table.path} have "
            f"moved, as {moved.place} shows. Add the row's cells, or its id, to that line."
        )
    return filled


def require_apart(outputs: dict[str, Path | None], inputs: Sequence[Path]) -> None:
    """Refuse outputs, by their flags, that name an input or each other."""
    taken = list(inputs)
    for flag, path in outputs.items():
        if path is None:
            continue
        if any(_is_same(path, other) for other in taken):
            raise DataError(f"{flag} names {path}, which this call uses already. Name another.")
        if path.is_dir():
            raise DataError(f"{flag} names {path}, which is a folder. Name a file.")
        if flag == "--out" and path.suffix.lower() in _NOT_CSV:
            raise DataError(f"{flag} names {path}. Name a .csv, .xlsx or .json file.")
        taken.append(path)


def require_blank(path: Path, rows: Rows) -> None:
    """Refuse to replace anything but a sheet of this table to which nothing has been added."""
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        old = _open(path, rows)
        *others, last = map(plain, old.names)
        ours = set(map(plain, [ROW, KEY, *rows.columns, rows.view]))
        is_ours = others[:1] == [ROW] and set(others) <= ours and last == plain(rows.target)
        is_whole = KEY in others or len(others) > len(rows.columns)
        if is_ours and is_whole and not any(old.text(len(others))):
            return
    except DataError:
        pass
    raise DataError(
        f"{path} holds labels or other data, and is left as it is. Name another file with --out; "
        "if it is filled in, give it as --labels."
    )


def _open(path: Path, rows: Rows) -> Table:
    if path.suffix.lower() == ".json":
        return label_studio.read(path, rows.target)
    return open_sheet(path, [KEY, rows.target, ROW], rows.table.keys.encoding)


def _labels(sheet: Table, rows: Rows) -> list[str]:
    (index,) = sheet.positions([rows.target])
    if index is None and "\ufffd" in sheet.names[-1]:  # the target's name could not be decoded
        index = len(sheet.names) - 1
    if sheet.positions([ROW, KEY, *rows.hashes]).count(None) == 2 + len(rows.hashes):
        raise DataError(
            f"{sheet.path} has no column {quoted(ROW)}, and none of the table's, so nothing ties "
            "a label to its row."
        )
    return labels_in(sheet, sheet.find(rows.target, "--target") if index is None else index)


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)
