"""What a run has learnt, as plain arrays that need neither its class nor its state."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from torch import Tensor

_CELLS_AT_A_TIME = 2**22
_WIDEST_DENSE = 2048


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray  # [heads, features]
    bias: np.ndarray  # [heads]

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> Self:
        return cls(_array(weight.flatten(0, -2)), _array(bias.flatten()))

    def __call__(self, x: Any) -> np.ndarray:
        """Return [rows, heads]."""
        return x @ self.weight.T + self.bias


@dataclass(frozen=True)
class Radial:
    """A sum of RBF kernels around stored rows, which are measured from ``origin``."""

    columns: np.ndarray  # [stored, width]; a row is padded with zero values
    values: np.ndarray  # [stored, width]
    weight: np.ndarray  # [heads, stored]
    origin: np.ndarray  # [features]
    gamma: np.ndarray  # []

    @classmethod
    def of(cls, sampler: Any) -> Self:
        n_stored = int(sampler.examples_stored[0])
        lengths = sampler.stored_length[0, :n_stored].cpu().numpy()
        is_entry = np.arange(lengths.max(initial=0)) < lengths[:, None]
        columns, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
        columns[is_entry] = sampler.stored_columns[0, : lengths.sum()].cpu().numpy()
        values[is_entry] = _array(sampler.stored_values[0, : lengths.sum()])
        return cls(
            columns,
            values,
            _array(sampler.dual_weights[0, :, :n_stored]),
            _array(sampler.origin),
            _array(sampler.gamma[0]),
        )

    def __call__(self, x: Any) -> np.ndarray:
        (n_stored, width), n_features = self.values.shape, len(self.origin)
        stored = sparse.csr_array(
            (self.values.ravel(), self.columns.ravel(), np.arange(n_stored + 1) * width),
            shape=(n_stored, n_features),
        )
        stored = stored.toarray() if n_features <= _WIDEST_DENSE else stored
        norms, step = (self.values**2).sum(1), max(_CELLS_AT_A_TIME // max(n_stored, n_features), 1)
        margins = []
        for start in range(0, x.shape[0], step):
            rows = x[start : start + step]
            rows = (rows.toarray() if sparse.issparse(rows) else rows) - self.origin
            distance = (rows**2).sum(1)[:, None] + norms - 2 * (stored @ rows.T).T
            margins.append(np.exp(-self.gamma * distance.clip(0)) @ self.weight.T)
        return np.concatenate(margins)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.double().cpu().numpy()
