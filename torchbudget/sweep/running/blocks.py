"""Scores on fixed blocks of the test rows, from which a verdict learns the luck of those rows.

A block's score is the jackknife's pseudo-value. For a mean over rows that is the block's own mean,
and it also serves for F1, AUC and users' metrics, which a few rows alone may leave undefined.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchbudget.sweep.measures import N_BLOCKS

_SALT = 0x626C6F636B73


class Scores(NamedTuple):
    whole: np.ndarray  # [measures, runs], float64
    blocks: np.ndarray  # [measures, runs, blocks], float32; NaN where they were not wanted

    @classmethod
    def of(cls, whole: Tensor, without: Tensor | None = None) -> Self:
        """Take one measure [runs], and its value without each block's rows [runs, blocks]."""
        value = whole.cpu().double().numpy()[None]
        if without is None:
            return cls(value, np.full((*value.shape, N_BLOCKS), np.nan, np.float32))
        rest = without.cpu().double().numpy()
        with np.errstate(invalid="ignore", over="ignore"):  # of runs that diverged
            blocks = value[..., None] + (N_BLOCKS - 1) * (rest.mean(1, keepdims=True) - rest)
            return cls(value, blocks.astype(np.float32))

    @classmethod
    def joined(cls, parts: Iterable["Scores"], axis: int = 0) -> Self:
        """Join measures, or with ``axis=1`` runs."""
        whole, blocks = zip(*parts, strict=True)
        return cls(np.concatenate(whole, axis), np.concatenate(blocks, axis))


class Blocks:
    """Some rows, dealt at random: a file's order, by class or by turns, must not shape them.

    Where seeds split one table, the rows' ``numbers`` in it keep each in its block for every seed.
    """

    def __init__(self, n_rows: int, device: torch.device, numbers: Tensor | None = None) -> None:
        if numbers is None:
            self.of_row = torch.from_numpy(_dealt(n_rows)).to(device)
        else:
            self.of_row = torch.from_numpy(_drawn(numbers.cpu().numpy())).to(device)

    def sums(self, values: Tensor) -> Tensor:
        """Return [runs, blocks] for [runs, rows]. A product adds in a fixed order on a card too."""
        return (values @ self._members.to(values.dtype)).double()

    def means_without(self, values: Tensor) -> Tensor:
        sums = self.sums(values)
        return (sums.sum(1, keepdim=True) - sums) / self._rows_without

    @functools.cached_property
    def _members(self) -> Tensor:
        return torch.eye(N_BLOCKS, device=self.of_row.device)[self.of_row]

    @functools.cached_property
    def _rows_without(self) -> Tensor:
        return len(self.of_row) - self._members.sum(0)


def mean_scores(values: Tensor, blocks: Blocks | None) -> Scores:
    """Return the means of values [runs, rows], as one measure."""
    whole = values.sum(1).double() / values.shape[1]
    return Scores.of(whole, blocks.means_without(values) if blocks else None)


def row_means(values: Tensor, numbers: Tensor | None = None) -> Scores:
    """Return the means of a driver's own values [runs, rows], with their blocks."""
    return mean_scores(values.double(), Blocks(values.shape[1], values.device, numbers))


def _drawn(numbers: np.ndarray) -> np.ndarray:
    """Return a block for each number, by SplitMix64's mixing. Stored scores rely on this."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(32)) % np.uint64(N_BLOCKS)).astype(np.int64)


@functools.lru_cache(4)
def _dealt(n_rows: int) -> np.ndarray:
    # Stored scores rely on this. NumPy promises stable raw bits, but not stable shuffles.
    return np.argsort(np.random.PCG64(_SALT).random_raw(n_rows)) % N_BLOCKS
