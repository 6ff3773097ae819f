"""The data of one call, in the single form that every engine reads."""

from typing import NamedTuple

import torch
from torch import Tensor


class Block(NamedTuple):
    x: Tensor  # [rows, features], float32 or float64; no rows when the data is sparse
    row_start: Tensor  # [rows + 1], int64; these three are CSR, and empty when the data is dense
    columns: Tensor  # [non-zeros], int64
    values: Tensor  # [non-zeros], float64
    y: Tensor  # [targets, rows], float64
    order: Tensor  # [streams, steps], int64: the row of each step, or -1 to skip it
    stream: Tensor  # [runs], int64: the row of `order` that each run follows
    target: Tensor  # [runs], int64: the row of `y` that each run learns

    @property
    def is_sparse(self) -> bool:
        return len(self.row_start) > 0

    @property
    def n_steps(self) -> int:
        return self.order.shape[1]

    def widest_row(self) -> int:
        """Return a bound on the number of non-zeros in a row."""
        if self.is_sparse:
            return int(self.row_start.diff().max()) if len(self.values) else 0
        return self.x.shape[1]

    def dense_rows(self, rows: Tensor, widest: int) -> Tensor:
        """Return the given rows as float64 [*rows.shape, features], with no host round trip."""
        if not self.is_sparse:
            return self.x[rows].double()
        entry = self.row_start[rows][..., None] + torch.arange(widest, device=rows.device)
        present = entry < self.row_start[rows + 1][..., None]
        entry = entry * present
        dense = self.values.new_zeros(*rows.shape, self.x.shape[1])
        return dense.scatter_add_(-1, self.columns[entry], self.values[entry].where(present, 0))
