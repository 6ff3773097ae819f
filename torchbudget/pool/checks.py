"""Check what a caller gives a pool."""

import hashlib
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.classes import MAX_CLASSES, Coding, distinct, plain
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import SettingError
from torchbudget.pool.auto.sparse import Sparse, count_rows

MAX_ROWS = 10_000_000
_LARGEST = 1e150  # its square is finite
_CHUNK_CELLS = 2**20


def whole_number(name: str, value: Any, least: int, most: int = 2**62) -> int:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        span = f"from {least} to {most:,}" if most < 2**62 else f"of {least} or more"
        raise SettingError(name, value, f"must be a whole number {span}.")
    return int(value)


def table(x: Any, may_be_images: bool = False) -> Tensor:
    x = inputs.as_tensor(x, "x")
    if x.dim() != 2 and not (may_be_images and x.dim() > 2):
        raise UsageError(
            f"x must be [rows, features], but it is {list(x.shape)}. "
            "Flatten images with x.flatten(1), or give a network as the model."
        )
    return x


def finite_rows(x: Tensor, device: torch.device) -> Tensor | Sparse:
    """Dense rows stay where they are, to be moved in chunks."""
    x = x.detach()
    if x.layout == torch.strided:
        step = max(1, _CHUNK_CELLS // max(1, x.shape[1:].numel()))
        for first in range(0, len(x) * x.is_floating_point(), step):
            chunk = x[first : first + step].flatten(1)
            if not float(chunk.abs().max()) < _LARGEST:
                row, column = (~(chunk.double().abs() < _LARGEST)).nonzero()[0].tolist()
                raise _not_finite(first + row, column, chunk[row, column])
        return x
    rows = Sparse(*inputs._rows(x.to(device))[1:], x.shape[1])
    for entry in (~(rows.values.abs() < _LARGEST)).nonzero()[:1, 0]:
        raise _not_finite(int(rows.rows[entry]), int(rows.columns[entry]), rows.values[entry])
    return rows


def _not_finite(row: int, column: int, value: Tensor) -> UsageError:
    return UsageError(
        f"row {row}, column {column} of x is {float(value):g}. A pool reads every cell, so each "
        f"must be a number of size below {_LARGEST:g}: fill the gaps first."
    )


def fingerprints(x: Tensor | Sparse) -> list[list[int]]:
    """Return the digest of the rows, and then any other that an older state of them may hold.

    It is at single precision, so that the rows' type does not matter, unless that would make
    neighbouring rows alike, as it does those of a column with a large offset.
    """
    if isinstance(x, Sparse):
        parts = [x.starts, x.columns, x.values]
    else:
        parts = list(x.split(max(1, _CHUNK_CELLS // x.shape[1:].numel())))
    digest, merged = hashlib.sha256(), [0]
    for part in parts:
        digest.update((single := part.float().contiguous()).numpy(force=True).data)
        if part.element_size() >= 4 and part.dtype != torch.float32:
            merged.append(int(((part[1:] != part[:-1]) & (single[1:] == single[:-1])).sum(0).max()))
    found = [list(digest.digest())]
    if 100 * sum(merged) > count_rows(x):
        for part in parts:
            digest.update(part.double().contiguous().numpy(force=True).data)
        found.insert(0, list(digest.digest()))
    return found


def row_numbers(rows: Any, n_rows: int, device: torch.device) -> Tensor:
    numbers = inputs.as_tensor(rows, "rows")
    if numbers.numel() and (numbers.is_floating_point() or numbers.dtype == torch.bool):
        raise UsageError(f"rows must be row numbers, but they are {numbers.dtype}.")
    numbers = numbers.to(device, torch.int64)
    for stranger in numbers[(numbers < -1) | (numbers >= n_rows)][:1].tolist():
        raise UsageError(f"rows holds {stranger}, but the pool's rows are 0 to {n_rows - 1}.")
    return numbers


def coding_for(n_classes: Any, classes: Any) -> Coding | None:
    """Return the coding that a pool starts with. None is that of a quantity."""
    if n_classes is not None:
        n_classes = whole_number("n_classes", n_classes, 2, MAX_CLASSES)
    if classes is None:
        return n_classes and Coding.numbered(n_classes)
    names = () if isinstance(classes, str) or not np.iterable(classes) else list(classes)
    if not 2 <= len(distinct(names)) == len(names) == (n_classes or len(names)):
        raise SettingError(
            "classes", classes, f"must list {n_classes or 'two or more'} classes, once each."
        )
    Coding.of(names, "classes")  # refuses too many, or text beside numbers
    return Coding(tuple(map(plain, names)))


def label_cells(labels: Any, name: str) -> Any:
    """Return labels as a tensor, with None as NaN, or if any is text as an array of objects."""
    if isinstance(labels, Tensor):
        return inputs.as_tensor(labels, name).detach().to_dense()
    if getattr(getattr(labels, "dtype", None), "kind", "O") in "biuf":
        return inputs.as_tensor(labels, name)
    if hasattr(labels, "isna"):
        labels = labels.astype(object).to_numpy(na_value=None)
    cells = np.array(_plain(labels), dtype=object)
    if any(isinstance(label, str) for label in distinct(cells)):
        return cells
    if cells.size and all(isinstance(label, bool) for label in distinct(cells)):
        return cells  # NaN among booleans would make them numbers
    return inputs.as_tensor(cells.tolist(), name)


def _plain(labels: Any) -> Any:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, list | tuple | range):
        return [_plain(label) for label in labels]
    return torch.nan if labels is None else labels


def label_values(
    cells: Any, used: Tensor | None, name: str, coding: Coding | None, is_blank: bool
) -> tuple[Tensor, Coding | None]:
    """Return float64 labels, NaN where not ``used``, and the coding that they make the pool's.

    A pool with no label yet takes text for its classes, if the text names them all.
    """
    if used is not None and isinstance(cells, Tensor):
        used, cells = used.to(cells.device), cells.expand(used.shape)
        found, cells = cells[used], cells.double().where(used, torch.nan)
    elif used is not None:
        found = cells = np.where(used.numpy(force=True), cells, None)
    else:
        found = cells
    if coding is None:
        values = inputs.as_tensor(cells if isinstance(cells, Tensor) else _plain(cells), name)
        for stranger in values[~are_known(values.double(), None)][:1].tolist():
            raise UsageError(
                f"{name} must hold finite numbers, or NaN for a row that could not be labelled, "
                f"but it holds {stranger:g}."
            )
        return values.double(), None
    texts = [] if isinstance(found, Tensor) else [t for t in distinct(found) if isinstance(t, str)]
    if texts and is_blank and coding == Coding.numbered(len(coding.classes)):
        if len(texts) != len(coding.classes):
            raise UsageError(
                f"the pool has {len(coding.classes)} classes, and {name} names {len(texts)}: "
                f"{', '.join(texts):.80}. List them all when you build it, as classes=[...]."
            )
        coding = Coding.of(found, name)
    coding = coding.meeting(found, name)
    return coding.encode(cells, name), coding


def are_known(labels: Tensor, n_classes: int | None) -> Tensor:
    known = (
        labels == labels.round().clamp(0, n_classes - 1) if n_classes else labels.abs() < _LARGEST
    )
    return known | labels.isnan()
