"""A window of each run's rows on the device, and its products with dense or sparse matrices."""

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from torchbudget.engines import gpu
from torchbudget.engines.block import Block
from torchbudget.engines.sampler import State, gpu_rows
from torchbudget.engines.sampler.gpu_rows import PRODUCT_TILE, Sizes, SparseRows
from torchbudget.engines.sampler.stored import starts

_WARPS = 4


class Window:
    """The rows of ``size`` steps from ``first`` on. A skipped step is a row of zeros.

    With ``keep_sparse``, products walk the block's CSR entries; runs that share a stream can then
    share its dense copy too, which ``by_stream`` asks for.
    """

    def __init__(
        self, block: Block, sizes: Sizes, first: int, size: int, keep_sparse: bool, by_stream: bool
    ) -> None:
        self._block = block
        order = block.order[:, first : first + size]
        if order.shape[1] < size:
            order = pad(order, (0, size - order.shape[1]), value=-1)
        self.rows = order[block.stream]  # [runs, size]
        copied = order.contiguous() if by_stream else self.rows
        self._runs = torch.arange(len(self.rows), device=order.device)
        self._copy_of_run = block.stream if by_stream else self._runs
        # Column by column, so that a sparse row's entry meets the whole window in one read.
        self.x = block.y.new_zeros(len(copied), sizes.n_features, size).mT
        norm = block.y.new_empty(copied.shape)
        gpu.launch(
            gpu_rows.gather_rows, copied.shape, block, sizes, copied, self.x, norm, warps=_WARPS
        )
        self.norm = norm[block.stream] if by_stream else norm  # [runs, size], squared
        self._sparse = None
        if keep_sparse:
            start = block.row_start[self.rows.clamp_min(0)]
            length = block.row_start[self.rows + 1] - start
            self._sparse = SparseRows(block.columns, block.values, start, length)

    def lengths(self) -> Tensor:
        """Return each row's number of non-zeros, [runs, size]."""
        return self.x.count_nonzero(2)[self._copy_of_run]

    def gram(self) -> Tensor:
        """Return XXᵀ, [runs, size, size]."""
        return self.times(self._sparse) if self._sparse else self.x @ self.x.mT

    def times(self, rows: SparseRows) -> Tensor:
        """Return the inner products with other rows, [runs, size, rows]."""
        return _products(self._block, self.x, self._copy_of_run, rows)

    def margins(self, weights: Tensor) -> Tensor:
        """Return WXᵀ, [runs, heads, size]."""
        if self._sparse:
            return _products(self._block, weights, self._runs, self._sparse)
        return weights @ self.x.mT

    def add_to(self, weights: Tensor, steps: Tensor, stored: Tensor) -> None:
        """Add steps·X to the weights. A row that is not ``stored`` may hold anything."""
        if self._sparse:
            add_rows(self._block, weights, steps, self._sparse)
        else:
            weights.baddbmm_(steps, self.x.masked_fill_(~stored[:, :, None], 0))


def stored_rows(state: State) -> SparseRows:
    (n_runs, n_entries), length = state.stored_values.shape, state.stored_length
    first = torch.arange(n_runs, device=length.device)[:, None] * n_entries
    return SparseRows(state.stored_columns, state.stored_values, first + starts(length), length)


def add_rows(block: Block, weights: Tensor, amounts: Tensor, rows: SparseRows) -> None:
    """Add the rows, times amounts [runs, heads, rows], to weights [runs, heads, features]."""
    arguments = rows, amounts, weights, amounts.shape[2], weights.shape[2]
    gpu.launch(gpu_rows.add_rows, weights.shape[:2], block, *arguments, warps=_WARPS)


def _products(block: Block, dense: Tensor, matrix_of_run: Tensor, rows: SparseRows) -> Tensor:
    (n_runs, n_sparse), n_dense = rows.start.shape, dense.shape[1]
    products = dense.new_empty(n_runs, n_dense, n_sparse)
    grid = n_runs, triton.cdiv(n_sparse, PRODUCT_TILE.value)
    counts = n_sparse, n_dense, *dense.stride(), triton.next_power_of_2(n_dense)
    arguments = rows, dense, matrix_of_run, products, *counts
    gpu.launch(gpu_rows.sparse_products, grid, block, *arguments, warps=_WARPS)
    return products
