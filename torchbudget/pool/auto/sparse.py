"""Sparse rows as three plain tensors, with the few products that a pool needs on any device."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_DENSE_ROWS = 256  # rows spread out at a time, to multiply by
_ENTRIES = 2**20  # looked up at a time


class Sparse(NamedTuple):
    starts: Tensor  # [rows + 1]
    columns: Tensor  # [entries]
    values: Tensor  # [entries], float64
    width: int

    @classmethod
    def of(cls, x: "Tensor | Sparse", device: torch.device) -> "Sparse":
        if isinstance(x, Sparse):
            return x
        x = x.to(device)
        rows, columns = x.nonzero().T
        return cls.of_entries(rows, columns, x[rows, columns].double(), *x.shape)

    @classmethod
    def of_entries(cls, rows: Tensor, columns: Tensor, values: Tensor, *shape: int) -> Self:
        """Entries at one place count as their sum in every product."""
        rows, order = rows.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device))
        return cls(starts, columns[order], values[order], shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.starts.diff())

    def take(self, rows: Tensor) -> "Sparse":
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shift = (self.starts[rows] - starts[:-1]).repeat_interleave(lengths)
        entries = torch.arange(len(shift), device=rows.device) + shift
        return Sparse(starts, self.columns[entries], self.values[entries], self.width)

    def within(self, kept: Tensor) -> "Sparse":
        """Return these columns, which are given in rising order."""
        found = self._entries(self._are_among(kept))
        return found._replace(columns=torch.searchsorted(kept, found.columns), width=len(kept))

    def without(self, dropped: Tensor) -> "Sparse":
        """Return the rows with zeros in these columns, which are given in rising order."""
        return self._entries(~self._are_among(dropped))

    def transposed(self) -> "Sparse":
        return Sparse.of_entries(self.columns, self.rows, self.values, self.width, self.n_rows)

    def dense(self) -> Tensor:
        cells = self.values.new_zeros(self.n_rows, self.width)
        return cells.index_put_((self.rows, self.columns), self.values, accumulate=True)

    def times(self, matrix: Tensor) -> Tensor:
        """Return the product with a dense [width, k] matrix."""
        if matrix.is_cpu:
            return torch.from_numpy(self._scipy() @ matrix.contiguous().numpy())
        if not matrix.numel():
            return matrix.new_zeros(self.n_rows, matrix.shape[1])
        bags = self.columns, matrix.contiguous(), self.starts[:-1]
        return embedding_bag(*bags, mode="sum", per_sample_weights=self.values)

    def inner(self, other: "Sparse") -> Tensor:
        """Return each row's product with each row of ``other``."""
        if self.values.is_cpu:
            return torch.from_numpy((self._scipy() @ other._scipy().T).toarray())
        products = []
        for rows in torch.arange(other.n_rows, device=self.starts.device).split(_DENSE_ROWS):
            part = other.take(rows)
            used = part.columns.unique()
            products.append(self.within(used).times(part.within(used).transposed().dense()))
        return torch.cat(products, 1)

    def row_sums(self, values: Tensor) -> Tensor:
        return self._replace(values=values).times(values.new_ones(self.width, 1))[:, 0]

    def _are_among(self, columns: Tensor) -> Tensor:
        padded = torch.cat([columns, columns.new_full((1,), -1)])
        parts = self.columns.split(_ENTRIES)
        return torch.cat([padded[torch.searchsorted(columns, part)] == part for part in parts])

    def _entries(self, is_kept: Tensor) -> "Sparse":
        kept = is_kept.nonzero()[:, 0]
        starts = torch.searchsorted(kept, self.starts)
        return Sparse(starts, self.columns[kept], self.values[kept], self.width)

    def _scipy(self) -> Any:
        """On the CPU, SciPy's products in float64 take a fifth of the time of torch's."""
        from scipy.sparse import csr_array

        parts = self.values.numpy(), self.columns.numpy(), self.starts.numpy()
        return csr_array(parts, (self.n_rows, self.width))


def count_rows(x: Tensor | Sparse) -> int:
    return x.n_rows if isinstance(x, Sparse) else len(x)


def dense_rows(x: Tensor | Sparse, rows: Tensor) -> Tensor:
    """Return these rows on the device of their numbers."""
    return x.take(rows).dense() if isinstance(x, Sparse) else x[rows.to(x.device)].to(rows.device)
