"""LIBSVM files, through scikit-learn."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchbudget.data.disk import opened_text
from torchbudget.data.source import DataError

MAX_COLUMNS = 100_000_000
_FIRST_CELLS = re.compile(r"\s*[-+\d.,eE]+(\s+qid:\d+)?\s+\d+:[-+\d.eE]+(\s|$)")


def looks_like_libsvm(lines: Iterable[str]) -> bool:
    return any(map(_FIRST_CELLS.match, lines))


def read_libsvm(
    paths: Sequence[Path],
    *,
    multilabel: bool = False,
    encoding: str | None = None,
    first: int | None = None,
) -> tuple[Any, list[Any], list[int], int]:
    """Return the files' rows as one CSR matrix, their labels, each file's length and a column.

    The files share one numbering. By default it starts at 0 if any of them uses 0, and else at 1.
    """
    from scipy import sparse

    parts = [_read(path, multilabel, encoding) for path in paths]
    width = max(x.shape[1] for x, _ in parts)
    for x, _ in parts:
        x.resize(x.shape[0], width)
    x = sparse.vstack([x for x, _ in parts], format="csr")
    first = int(x.nnz and x.indices.min() > 0) if first is None else first
    labels = [label for _, labels in parts for label in labels]
    return x[:, 1:] if first else x, labels, [len(y) for _, y in parts], first


def _read(path: Path, multilabel: bool, encoding: str | None) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    with opened_text(path, encoding) as file:
        text = file.read()
    try:
        x, y = load_svmlight_file(io.BytesIO(text.encode()), multilabel=multilabel, zero_based=True)
        finite = np.isfinite(x.data).all() and (multilabel or np.isfinite(y).all())
        if not finite or x.shape[1] > MAX_COLUMNS:
            raise ValueError("a value is out of range")
    except (ValueError, OverflowError) as error:
        # scikit-learn does not say where the fault is.
        for number, line in enumerate(io.StringIO(text), 1):
            if fault := _fault(line, multilabel):
                raise DataError(f"{path}, line {number}: {fault}") from error
        raise DataError(f"{path} is not a LIBSVM file: {error}") from error
    if not len(y):
        raise DataError(f"{path} holds no rows.")
    return x, y


def _fault(line: str, multilabel: bool) -> str | None:
    cells = line.partition("#")[0].split()
    if cells and not (multilabel and ":" in cells[0]):
        label = cells.pop(0)
        if not all(map(_is_finite, label.split(","))):
            return f"the label {label[:40]!r} is not a finite number."
        if "," in label and not multilabel:
            return f'{label[:40]!r} is several labels. Read such a file with source = "rcv1".'
    last = -1
    for cell in cells:
        column, _, value = cell.partition(":")
        if column == "qid":
            continue
        if not column.isdecimal() or len(column) > 20 or not _is_finite(value):
            return f"{cell[:40]!r} is not column:value, with a finite number for the value."
        if int(column) >= MAX_COLUMNS:
            return f"column {column} is past the limit of {MAX_COLUMNS:,} columns."
        if int(column) <= last:
            return f"column {column} follows column {last}, but a row's columns must rise."
        last = int(column)
    return None


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
