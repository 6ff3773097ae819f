"""Fill and scale a table's rows. Whatever is fitted sees the training rows only."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.inputs import as_tensor


def prepare(
    train: Any, test: Any, *, median: bool, standardize: bool, constant: bool, normalize: bool
) -> list[Tensor]:
    """Standardise, append a constant and scale rows to unit length, in that order.

    The parts are float64 arrays or SciPy CSR matrices, and are overwritten.
    """
    if isinstance(train, np.ndarray):
        parts = _prepare_dense([train, test], median, standardize, constant, normalize)
        return [torch.from_numpy(x) for x in parts]
    parts = _prepare_sparse([train, test], standardize, constant, normalize)
    return [as_tensor(x, "x") for x in parts]


def _prepare_dense(
    parts: list[np.ndarray], median: bool, standardize: bool, constant: bool, normalize: bool
) -> list[np.ndarray]:
    train = parts[0]
    for j in np.flatnonzero(np.isnan(train).any(0) | np.isnan(parts[1]).any(0)):
        known = train[~np.isnan(train[:, j]), j]
        # Where no training row has a value the column is constant, and any filler does.
        filler = (np.median if median else np.mean)(known) if len(known) else 0.0
        for x in parts:
            x[np.isnan(x[:, j]), j] = filler
    if standardize:
        # Measured from a value of its own, a constant column has a spread of exactly 0.
        origin = train[0].copy()
        for x in parts:
            x -= origin
        mean, spread = train.mean(0), _nonzero(train.std(0))
        for x in parts:
            x -= mean
            x /= spread
    if constant:
        parts = [np.column_stack([x, np.ones(len(x))]) for x in parts]
    if normalize:
        for x in parts:
            x /= _nonzero(np.sqrt(np.einsum("ij,ij->i", x, x)))[:, None]
    return parts


def _prepare_sparse(
    parts: list[Any], standardize: bool, constant: bool, normalize: bool
) -> list[Any]:
    from scipy import sparse

    if standardize:
        # Centring would fill the matrix, so columns are only scaled to a mean square of 1.
        n_rows, width = parts[0].shape
        squares = np.bincount(parts[0].indices, parts[0].data ** 2, width)
        size = _nonzero(np.sqrt(squares / n_rows))
        for x in parts:
            x.data /= size[x.indices]
    if constant:
        ones = [sparse.csr_array(np.ones((x.shape[0], 1))) for x in parts]
        parts = [sparse.hstack(pair, format="csr") for pair in zip(parts, ones, strict=True)]
    if normalize:
        for x in parts:
            rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
            x.data /= _nonzero(np.sqrt(np.bincount(rows, x.data**2)))[rows]
    return parts


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1)
