"""Check what a caller gives a pool."""

import hashlib
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import SettingError
from torchbudget.pool.auto.sparse import Sparse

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


def table(x: Any) -> Tensor:
    x = inputs.as_tensor(x, "x")
    if x.dim() != 2:
        raise UsageError(
            f"x must be [rows, features], but it is {list(x.shape)}. "
            "Flatten images with x.flatten(1)."
        )
    return x


def finite_rows(x: Tensor, device: torch.device) -> Tensor | Sparse:
    """Dense rows stay where they are, to be moved in chunks."""
    x = x.detach()
    if x.layout == torch.strided:
        step = max(1, _CHUNK_CELLS // max(1, x.shape[1]))
        for first in range(0, len(x) * x.is_floating_point(), step):
            chunk = x[first : first + step]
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


def fingerprint(x: Tensor | Sparse) -> Tensor:
    """Return a digest of the rows, at single precision so that their type does not matter."""
    if isinstance(x, Sparse):
        parts = [x.starts, x.columns, x.values]
    else:
        parts = list(x.split(max(1, _CHUNK_CELLS // x.shape[1])))
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.float().contiguous().numpy(force=True).data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8, device="cpu")


def row_numbers(rows: Any, n_rows: int, device: torch.device) -> Tensor:
    numbers = inputs.as_tensor(rows, "rows")
    if numbers.numel() and (numbers.is_floating_point() or numbers.dtype == torch.bool):
        raise UsageError(f"rows must be row numbers, but they are {numbers.dtype}.")
    numbers = numbers.to(device, torch.int64)
    for stranger in numbers[(numbers < -1) | (numbers >= n_rows)][:1].tolist():
        raise UsageError(f"rows holds {stranger}, but the pool's rows are 0 to {n_rows - 1}.")
    return numbers


def label_values(labels: Any, name: str, device: torch.device) -> Tensor:
    """Return float64 labels, with None as NaN."""
    if isinstance(labels, list | tuple | None) or getattr(labels, "dtype", None) == np.dtype("O"):
        labels = _plain(labels)
    return inputs.as_tensor(labels, name).detach().to_dense().to(device, torch.float64)


def _plain(labels: Any) -> Any:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, list | tuple):
        return [_plain(label) for label in labels]
    return torch.nan if labels is None else labels


def are_known(labels: Tensor, n_classes: int | None) -> Tensor:
    known = (
        labels == labels.round().clamp(0, n_classes - 1) if n_classes else labels.abs() < _LARGEST
    )
    return known | labels.isnan()


def require_known(labels: Tensor, name: str, n_classes: int | None) -> None:
    if strangers := labels[~are_known(labels, n_classes)].unique()[:5].tolist():
        expected = f"class numbers from 0 to {n_classes - 1}" if n_classes else "finite numbers"
        raise UsageError(
            f"{name} must hold {expected}, or NaN for a row that could not be labelled, but it "
            f"holds {', '.join(f'{label:g}' for label in strangers)}."
        )
