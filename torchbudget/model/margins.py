"""What a stream's run has learnt, as plain arrays that need neither its class nor its state."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

_CELLS_AT_A_TIME = 2**22
_WIDEST_DENSE = 2048


class Margins:
    """A map from prepared rows to [rows, heads]. Its fields are the arrays of a saved model."""

    kind: ClassVar[str]  # its name in a file
    holds_rows: ClassVar[bool] = False

    def __call__(self, x: Any) -> np.ndarray:
        raise NotImplementedError

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))


@dataclass(frozen=True)
class Linear(Margins):
    kind = "linear"

    weight: np.ndarray  # [heads, features]
    bias: np.ndarray  # [heads]

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> Self:
        return cls(_array(weight.flatten(0, -2)), _array(bias.flatten()))

    def __call__(self, x: Any) -> np.ndarray:
        return x @ self.weight.T + self.bias


@dataclass(frozen=True)
class Bent(Margins):
    """Linear in columns whose long tails are bent."""

    kind = "bent"

    weight: np.ndarray  # [heads, features]
    bias: np.ndarray  # [heads]
    centre: np.ndarray  # [features]
    curve: np.ndarray  # [features]; 0 for a straight column

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, centre: Tensor, curve: Tensor) -> Self:
        return cls(*map(_array, (weight.flatten(0, -2), bias.flatten(), centre[0], curve[0])))

    def __call__(self, x: Any) -> np.ndarray:
        apart = x - self.centre
        return apart / (1 + self.curve * np.abs(apart)) @ self.weight.T + self.bias


@dataclass(frozen=True)
class Radial(Margins):
    """A sum of RBF kernels around stored rows, which are measured from ``origin``."""

    kind, holds_rows = "rbf", True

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
        from scipy import sparse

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
