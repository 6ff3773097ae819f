"""Check what a caller passes to ``learn`` and ``forward``, and put it in the engines' form."""

import warnings
from collections import Counter
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.errors import UsageError
from torchbudget.engines.block import Block

_REALS = (torch.float32, torch.float64)


def as_tensor(data: Any, name: str) -> Tensor:
    """Return a dense or CSR tensor for a tensor, an array, a list, a frame or a SciPy matrix."""
    if isinstance(data, Tensor):
        if data.is_complex():
            raise ValueError(f"{name} must hold real numbers, but is {data.dtype}.")
        if data.layout in (torch.strided, torch.sparse_csr):
            return data
        return data.to_sparse_csr()
    if hasattr(data, "tocsr"):
        csr = data.tocsr(copy=True)
        csr.sum_duplicates()
        row_start, columns = map(torch.from_numpy, (csr.indptr, csr.indices))
        return csr_tensor(row_start, columns, as_tensor(csr.data, name), csr.shape)
    return torch.from_numpy(np.require(as_array(data, name), requirements=["C", "W"]))


def as_array(data: Any, name: str) -> np.ndarray:
    """Return dense real numbers on the host. A masked or a missing cell becomes NaN."""
    if type(data) is np.ndarray and data.dtype.kind == "f":  # the usual row of ask and tell
        return data
    if type(data) is Tensor and data.is_cpu and data.dtype in _REALS and not data.requires_grad:
        with suppress(TypeError):  # it is sparse
            return data.numpy().astype(np.float64, copy=False)
    if isinstance(data, Tensor):
        data = as_tensor(data, name).detach().to_dense().to("cpu", torch.float64).numpy()
    elif isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data):
        data = [as_array(item, name) for item in data]  # NumPy cannot read a tensor on a card
    elif hasattr(data, "iloc"):
        data = _frame_values(data, name)
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, but holds {array.ravel()[:3].tolist()}.")
    return np.where(data.mask, np.nan, array) if np.ma.is_masked(data) else array


def _frame_values(data: Any, name: str) -> np.ndarray:
    if data.ndim == 1 and data.dtype.kind == "O":  # a row of a frame whose columns differ in type
        data = data.astype(object).convert_dtypes()
        if all(isinstance(cell, Real | np.bool_) for cell in data.dropna()):
            data = data.astype("Float64")
    kinds = data.dtypes.items() if data.ndim == 2 else [(data.name, data.dtype)]
    for column, dtype in kinds:
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold real numbers, but column {column!r} is {dtype}.")
    array = data.to_numpy()
    return array if array.dtype.kind != "O" else data.to_numpy(np.float64, na_value=np.nan)


def column_names(x: Any) -> list[str] | None:
    """Return the names in a DataFrame or in one of its rows, if all are text."""
    if isinstance(x, Tensor) or not hasattr(x, "iloc"):
        return None
    names = list(x.axes[-1])
    return names if all(isinstance(name, str) for name in names) else None


def in_order(x: Any, known: list[str] | None) -> Any:
    """Return x with its columns matched by name, where it has names and some are known."""
    if known is None or (names := column_names(x)) is None or names == known:
        return x
    missing, unknown = (list(Counter(a) - Counter(b)) for a, b in ((known, names), (names, known)))
    if missing or unknown or len(set(names)) < len(names):
        faults = [f"lacks {missing[:5]}"] * bool(missing) + [f"has {unknown[:5]}"] * bool(unknown)
        raise UsageError(
            "x must have the columns that were learnt from, but "
            f"{' and '.join(faults) or 'its repeated names are in another order'}."
        )
    return x[known]


def csr_tensor(row_start: Tensor, columns: Tensor, values: Tensor, shape: Any) -> Tensor:
    with warnings.catch_warnings():
        # A caller who passed a SciPy matrix or a file name can do nothing about this.
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            row_start.long(), columns.long(), values, shape, check_invariants=True
        )


def quick_view(tensor: Tensor) -> Any:
    """Return a view for work on one row. On the CPU, NumPy's calls cost a fifth of torch's."""
    return tensor.numpy() if tensor.is_cpu else tensor


def write_row(view: Any, row: np.ndarray) -> None:
    """Fill a ``quick_view``."""
    view[:] = row if isinstance(view, np.ndarray) else torch.from_numpy(row)


def write_cells(view: Any, columns: list[int], values: list[float]) -> None:
    """Fill some cells of a ``quick_view``. The columns are distinct and in rising order."""
    if isinstance(view, Tensor):
        view[columns] = view.new_tensor(values)
    elif len(columns) == len(view):
        view[:] = values
    else:
        for column, value in zip(columns, values, strict=True):
            view[column] = value


def check_width(x: Tensor, n_features: int) -> None:
    if x.dim() == 0 or x.shape[-1] != n_features:
        raise ValueError(
            f"x has shape {list(x.shape)}, but this learner takes rows of {n_features} features."
        )


def make_block(
    x: Any, y: Any, order: Any, stream: Any, n_features: int, n_runs: int, device: torch.device
) -> tuple[Block, int]:
    """Return the block, and the rows in each of its data sets (``x`` may hold several)."""
    x = as_tensor(x, "x").detach().to(device)
    y = as_tensor(y, "y").detach().to(device, torch.float64)
    sparse = x.layout == torch.sparse_csr
    if x.dim() not in ((2,) if sparse else (2, 3)):
        raise ValueError(
            "x must be real, and [rows, features] or (if dense) [streams, rows, features], "
            f"but it is {x.dtype} {list(x.shape)}."
        )
    check_width(x, n_features)
    n_rows = x.shape[-2]
    y_shapes = [x.shape[:-1]] if x.dim() == 3 else [(n_rows,), (n_runs, n_rows)]
    if y.shape not in y_shapes:
        expected = " or ".join(str(list(shape)) for shape in y_shapes)
        raise ValueError(f"y has shape {list(y.shape)}, but x {list(x.shape)} needs {expected}.")

    if order is None:
        order = torch.arange(n_rows, device=device)[None]
    else:
        order = torch.atleast_2d(_indices(order, "order", -1, n_rows, device))
        if order.dim() != 2:
            raise ValueError(f"order must be [streams, steps], but is {list(order.shape)}.")
    if x.dim() == 3:
        if len(order) not in (1, len(x)):
            raise ValueError(f"order has {len(order)} rows, but x holds {len(x)} data sets.")
        first_row = n_rows * torch.arange(len(x), device=device)[:, None]
        order = torch.where(order < 0, -1, order + first_row)
        x, y = x.flatten(0, 1), y.flatten()

    runs = torch.arange(n_runs, device=device)
    stream = _stream(stream, len(order), runs)
    target = runs if y.dim() == 2 else torch.zeros_like(runs)
    parts = (*_rows(x), torch.atleast_2d(y), order, stream, target)
    return Block(*(part.contiguous() for part in parts)), n_rows


def _rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    nothing = torch.empty(0, dtype=torch.int64, device=x.device)
    if x.layout == torch.strided:
        exact_in_single = x.is_floating_point() and x.dtype != torch.float64
        return x.float() if exact_in_single else x.double(), nothing, nothing, nothing.double()
    n_rows, n_features = x.shape
    values = x.values().double()
    # torch builds CSR tensors unchecked, and the kernels index by them.
    row_start = _indices(x.crow_indices(), "x's row pointers", 0, len(values) + 1, x.device)
    columns = _indices(x.col_indices(), "x's columns", 0, n_features, x.device)
    lengths = row_start.diff()
    fits = len(lengths) == n_rows and int(lengths.sum()) == len(columns) == len(values)
    if not fits or (lengths < 0).any():
        raise ValueError("x is not a valid CSR tensor: its row pointers do not match its values.")
    cells = torch.repeat_interleave(lengths).mul_(n_features).add_(columns)
    if (cells.diff() <= 0).any():  # the kernels expect a column once in a row
        cells, place = cells.unique(return_inverse=True)
        values = values.new_zeros(len(cells)).index_add_(0, place, values)
        first_cells = n_features * torch.arange(n_rows + 1, device=x.device)
        row_start, columns = torch.searchsorted(cells, first_cells), cells % n_features
    return values.new_empty(0, n_features), row_start, columns, values


def _stream(stream: Any, n_streams: int, runs: Tensor) -> Tensor:
    if stream is None:
        if n_streams not in (1, len(runs)):
            raise ValueError(
                f"there are {n_streams} streams for {len(runs)} runs; "
                "pass stream= to say which one each run follows."
            )
        return runs % n_streams
    stream = _indices(stream, "stream", 0, n_streams, runs.device)
    if stream.shape != runs.shape:
        raise ValueError(f"stream has shape {list(stream.shape)}, but there are {len(runs)} runs.")
    return stream


def _indices(given: Any, name: str, least: int, stop: int, device: torch.device) -> Tensor:
    indices = as_tensor(given, name)
    if indices.numel() == 0:
        return indices.to(device, torch.int64)
    if indices.is_floating_point() or indices.dtype == torch.bool:
        raise ValueError(f"{name} must hold integers, but is {indices.dtype}.")
    indices = indices.to(device, torch.int64)
    low, high = torch.stack(indices.aminmax()).tolist()
    if low < least or high >= stop:
        found = low if low < least else high
        raise ValueError(f"{name} holds {found}, but must lie between {least} and {stop - 1}.")
    return indices
