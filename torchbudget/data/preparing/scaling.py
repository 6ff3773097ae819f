"""Fill and scale a table's rows. Whatever is fitted sees the training rows only."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from torchbudget.data.reading.threads import by_rows

_CELLS_A_LOOP = 1024


@dataclass(frozen=True)
class Scaling:
    """Fill gaps, standardise, append a constant and scale rows to unit length, in that order.

    Rows are float64 arrays or SciPy CSR matrices, and are overwritten.
    """

    constant: bool = False
    normalize: bool = False
    # [features] each, or None where there is no such step.
    fill: np.ndarray | None = None
    mean: np.ndarray | None = None
    spread: np.ndarray | None = None

    def fitted(
        self, train: Any, *, standardize: bool, median: bool = False, to_fill: Any = ()
    ) -> tuple[Self, Any]:
        """Return this with the figures of the training rows, and those rows standardised.

        ``to_fill`` lists the features that may have a gap, here or in later rows.
        """
        fitted = self
        if not isinstance(train, np.ndarray):
            if standardize:
                # Centring would fill the matrix, so columns are only scaled to a mean square of 1.
                squares = np.bincount(train.indices, train.data**2, train.shape[1])
                fitted = replace(self, spread=_nonzero(np.sqrt(squares / train.shape[0])))
            return fitted, fitted.standardised(train)
        if len(to_fill):
            fill = np.full(train.shape[1], np.nan)
            for j in to_fill:
                known = train[~np.isnan(train[:, j]), j]
                # Where no training row has a value the column is constant, and any filler does.
                fill[j] = (np.median if median else np.mean)(known) if len(known) else 0.0
            fitted = replace(self, fill=fill)
            fitted._fill(train)
        if standardize:
            # Measured from a value of its own, a constant column has a spread of exactly 0.
            origin = train[0].copy()
            _each_row(np.subtract, train, origin)
            mean = np.einsum("ij->j", train) / len(train)
            _each_row(np.subtract, train, mean)
            spread = _nonzero(np.sqrt(np.einsum("ij,ij->j", train, train) / len(train)))
            _each_row(np.divide, train, spread)
            fitted = replace(fitted, mean=origin + mean, spread=spread)
        return fitted, train

    def standardised(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            if self.spread is not None:
                x.data /= self.spread[x.indices]
            return x
        self._fill(x)
        for operation, row in ((np.subtract, self.mean), (np.divide, self.spread)):
            if row is not None:
                _each_row(operation, x, row)
        return x

    def finished(self, x: Any) -> Any:
        """Return standardised rows after the last two steps."""
        if isinstance(x, np.ndarray):
            x = np.column_stack([x, np.ones(len(x))]) if self.constant else x
            return unit_rows(x) if self.normalize else x
        from scipy import sparse

        if self.constant:
            x = sparse.hstack([x, sparse.csr_array(np.ones((x.shape[0], 1)))], format="csr")
        return unit_rows(x) if self.normalize else x

    def _fill(self, x: np.ndarray) -> None:
        if self.fill is not None:
            np.copyto(x, self.fill, where=np.isnan(x))


def unit_rows(x: Any) -> Any:
    """Scale the rows of an array or a CSR matrix to unit length, in place."""
    if isinstance(x, np.ndarray):
        x /= _nonzero(np.sqrt(np.einsum("ij,ij->i", x, x)))[:, None]
    else:
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        x.data /= _nonzero(np.sqrt(np.bincount(rows, x.data**2)))[rows]
    return x


def _each_row(operation: np.ufunc, x: np.ndarray, row: np.ndarray) -> None:
    """NumPy starts a loop for each row, so narrow ones are joined into longer ones."""
    n_joined = max(_CELLS_A_LOOP // max(len(row), 1), 1)

    def work(some: slice) -> None:
        part = x[some]
        whole = len(part) - len(part) % n_joined if x.flags.c_contiguous and x.size else 0
        if whole:
            joined = part[:whole].reshape(-1, n_joined * len(row))
            operation(joined, np.tile(row, n_joined), out=joined)
        operation(part[whole:], row, out=part[whole:])

    by_rows(work, len(x))


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1)
