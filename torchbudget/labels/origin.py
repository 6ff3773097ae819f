"""The point from which an RBF sampler measures its rows.

Kernels find ‖a − b‖² from norms and inner products, which rounding ruins far from the origin: at a
timestamp's 1.7 × 10⁹ it is off by hundreds. Moving every row alike changes nothing else.
"""

import torch
from torch import Tensor

from torchbudget.engines.block import Block

_FAR = 1e3  # widths of the kernel; nearer, rounding is harmless, and rows keep their zeros
_FIRST_STEPS, _MOST_ROWS = 16, 256


def first_rows(block: Block) -> Tensor:
    rows = block.order[:, :_FIRST_STEPS].T.flatten()
    return block.dense_rows(rows[rows >= 0][:_MOST_ROWS], block.widest_row())


def choose(rows: Tensor, gamma: Tensor) -> Tensor:
    """Return a point that brings every one of these rows nearer."""
    low, high = rows.aminmax(dim=0)
    nearest = torch.zeros_like(low).clamp(low, high).nan_to_num(0, 0, 0)
    return nearest.where(nearest.abs() * gamma.max().sqrt() > _FAR, 0)


def moved(block: Block, origin: Tensor) -> Block:
    """Return the block with ``origin`` taken from each row."""
    if not origin.any():
        return block
    if not block.is_sparse:
        return block._replace(x=block.x - origin)
    n_rows, n_features, (far,) = block.y.shape[1], len(origin), origin.nonzero(as_tuple=True)
    first_cells = n_features * torch.arange(n_rows + 1, device=origin.device)
    own = first_cells[:-1].repeat_interleave(block.row_start.diff()) + block.columns
    added = (first_cells[:-1, None] + far).flatten()
    cells, place = torch.cat([own, added]).unique(return_inverse=True)
    values = torch.cat([block.values, -origin[far].repeat(n_rows)])
    return block._replace(
        row_start=torch.searchsorted(cells, first_cells),
        columns=cells % n_features,
        values=values.new_zeros(len(cells)).index_add_(0, place, values),
    )
