"""Cut columns into bins, so that neither units nor tails matter.

The bins of all columns are numbered in one run, as *outcomes*. One more stands for an empty result.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

GAP = 255  # the bin of an empty cell, in a table of bytes
GROUP = 10  # whatever is kept of the rows is a sum over at least so many

_CELLS_AT_A_TIME = 2**20
_FEW_LEVELS = 8


class Bins(NamedTuple):
    edges: Tensor  # [features, most bins − 1], padded with infinity
    is_unordered: Tensor  # [features]: neighbouring bins are no more alike than any others
    filled: Tensor  # [features]: the chance that a read gives a result

    @property
    def widths(self) -> Tensor:
        """Each column's number of bins, which is 0 if it never varied."""
        n_edges = self.edges.isfinite().sum(1)
        return n_edges + (n_edges > 0)


class Outcomes:
    """The numbering of the bins."""

    def __init__(self, bins: Bins) -> None:
        self.widths, self.filled = bins.widths, bins.filled
        self.starts = pad(self.widths.cumsum(0), (1, 0))
        self.none = int(self.starts[-1])  # the outcome of an empty result, and the number of others
        self.column = torch.repeat_interleave(self.widths)  # [outcomes]
        # No value is past the last infinity, but NaN sorts there.
        self.edges = pad(bins.edges, (0, 1), value=torch.inf)
        places = torch.arange(self.edges.shape[1] + 1, device=self.starts.device)
        self.table = (self.starts[:-1, None] + places).where(
            places < self.widths[:, None], self.none
        )

    def of(self, column: Tensor, value: Tensor) -> Tensor:
        """Return the outcomes [n] of these columns and float64 values."""
        place = torch.searchsorted(self.edges.index_select(0, column), value.unsqueeze(1))
        return self.table[column, place.squeeze(1)]

    def of_bins(self, bins: Tensor) -> Tensor:
        """Return the outcomes of a table [rows, features] from ``to_bins``."""
        return (self.starts[:-1] + bins).where(bins < self.widths, self.none)

    def by_column(self, terms: Tensor) -> Tensor:
        """Sum [..., outcomes] into [..., features]."""
        running = pad(terms.cumsum(-1, dtype=torch.float64), (1, 0))
        return running.index_select(-1, self.starts).diff()


def to_bins(x: Tensor, edges: Tensor) -> Tensor:
    """Return the bin of each cell of x [rows, features], as uint8."""
    bins, n = x.new_empty(x.shape, dtype=torch.uint8), max(_CELLS_AT_A_TIME // x.shape[1], 1)
    for part, place in zip(x.split(n), bins.split(n), strict=True):
        found = torch.searchsorted(edges, part.T.double().contiguous()).T
        place.copy_(found.masked_fill_(part.isnan(), GAP))
    return bins


def as_edges(found: list[np.ndarray]) -> Tensor:
    edges = np.full((len(found), max(1, *map(len, found))), np.inf)
    for row, own in zip(edges, found, strict=True):
        row[: len(own)] = own
    return torch.from_numpy(edges)


def even_cuts(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the places in sorted values that part them into bins of like counts."""
    steps = np.flatnonzero(np.diff(ordered)) + 1
    if len(steps) < n_bins:
        return steps
    counts = np.diff(steps, prepend=0, append=len(ordered))
    # A value that fills more than a bin, as blank pixels do, counts as just one bin's worth.
    largest = np.sort(counts)[::-1][:n_bins]
    shares = (counts.sum() - largest.cumsum() + largest) / np.arange(n_bins, 0, -1)
    mass = np.minimum(counts, shares[np.argmax(largest <= shares)])
    return steps[np.diff((n_bins * (mass.cumsum() - mass / 2) / mass.sum()).astype(int)) > 0]


def edges_at(ordered: np.ndarray, cuts: np.ndarray, least: int) -> np.ndarray:
    """Return edges near these places in sorted values, with ``least`` or more between any two.

    Earlier cuts come first. An edge is the mean of the ten values around it, and so no row's.
    """
    kept = [0, len(ordered)]
    for cut in cuts.tolist():
        if len(kept) <= GAP and all(abs(cut - other) >= least for other in kept):
            kept.append(cut)
    reach = min(least, GROUP // 2)
    around = np.array(kept[2:], int)[:, None] + np.arange(-reach, reach)
    return np.unique(ordered[around].mean(1))


def are_codes(ordered: np.ndarray, target: np.ndarray) -> bool:
    """Whether whole numbers tell far more, taken as names, than they do by their order.

    Args:
        target: [rows, outputs], in the order of the values.
    """
    levels, code = np.unique(ordered, return_inverse=True)
    if not 2 < len(levels) <= min(GAP, len(ordered) // (GROUP // 2)) or (levels % 1).any():
        return False
    centred = target - target.mean(0)
    by_level = _explained(code, centred)
    if len(levels) <= _FEW_LEVELS:
        line = ordered - ordered.mean()
        by_order, n_used = np.square(line @ centred).sum() / (line @ line), 2
    else:
        coarse = even_cuts(ordered, _FEW_LEVELS).searchsorted(np.arange(len(code)), "right")
        by_order, n_used = _explained(coarse, centred), _FEW_LEVELS
    total, n_free = np.square(centred).sum(), len(levels) - n_used
    noise = (total - by_level) / (len(code) - len(levels))
    return bool(by_level - by_order > max(noise * (n_free + 4 * (2 * n_free) ** 0.5), by_level / 5))


def _explained(code: np.ndarray, centred: np.ndarray) -> float:
    """Return the sum of squares between the runs of sorted codes."""
    firsts = np.flatnonzero(np.diff(code, prepend=-1))
    sums = np.add.reduceat(centred, firsts)
    return float((np.square(sums).sum(1) / np.diff(firsts, append=len(code))).sum())
