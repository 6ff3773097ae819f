"""Cut columns into bins of like counts, so that neither units nor tails matter."""

import numpy as np
import torch
from torch import Tensor

GAP = 255  # the bin of an empty cell

_ROWS_FOR_EDGES = 8192
_CELLS_AT_A_TIME = 2**19


def find_edges(x: Tensor, rows: Tensor, n_bins: int) -> Tensor:
    """Return the edges [features, n_bins − 1], with infinity for those that a column lacks."""
    some = x[rows[:: -(-len(rows) // _ROWS_FOR_EDGES)]].T.cpu()
    edges = np.full((len(some), n_bins - 1), np.inf)
    for row, column in zip(edges, some, strict=True):
        values, counts = np.unique(column[~column.isnan()].double().numpy(), return_counts=True)
        last = _last_of_each_bin(counts, n_bins)
        row[: len(last)] = values[last] / 2 + values[last + 1] / 2
    return torch.from_numpy(edges).to(x.device)


def to_bins(x: Tensor, edges: Tensor) -> Tensor:
    """Return the bin of each cell of x [rows, features], as uint8."""
    bins, n = x.new_empty(x.shape, dtype=torch.uint8), max(_CELLS_AT_A_TIME // edges.numel(), 1)
    for part, place in zip(x.split(n), bins.split(n), strict=True):
        place.copy_(bin_of(part, edges))
    return bins


def bin_of(values: Tensor, edges: Tensor) -> Tensor:
    return (values.double()[..., None] > edges).sum(-1).masked_fill_(values.isnan(), GAP)


def _last_of_each_bin(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the distinct values that an edge follows, given how often each occurs."""
    if len(counts) <= n_bins:
        return np.arange(len(counts) - 1)
    # A value that fills more than a bin, as blank pixels do, counts as just one bin's worth.
    largest = np.sort(counts)[::-1][:n_bins]
    shares = (counts.sum() - largest.cumsum() + largest) / np.arange(n_bins, 0, -1)
    mass = np.minimum(counts, shares[np.argmax(largest <= shares)])
    return np.flatnonzero(np.diff((n_bins * (mass.cumsum() - mass / 2) / mass.sum()).astype(int)))
