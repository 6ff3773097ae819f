"""The audit: a uniform sample of the table, which outlasts sorting, deleting and appending.

A seed puts the rows in a random order, by their keys. The sample is the start of that order,
whichever way its rows came to be labelled, and the keys in the sheets say how far it reaches.
"""

from typing import NamedTuple

import numpy as np
import torch

from torchbudget.labelling.keys import Key, audit_mark, scrambled
from torchbudget.pool.draws import random_keys


class Sample(NamedTuple):
    is_in: np.ndarray  # [rows]
    queue: np.ndarray  # the rows that would join it next, in order
    n_newer: int  # the first of those: rows that it would hold, had they been in the table
    newer_share: float  # of the table that came after the audit


def sample(row_keys: np.ndarray, is_taken: np.ndarray, keys: dict[int, Key], seed: int) -> Sample:
    """Return the sample, given the rows that have been picked and the keys that they had then."""
    salt = scrambled(np.array([seed % 2**64], np.uint64) + np.uint64(1))
    rows, then = list(keys), row_keys.copy()
    then[rows] = np.array([key.cells for key in keys.values()], np.uint64)
    rank, marks = scrambled(then ^ salt), np.zeros(len(then), int)
    marks[rows] = [key.audit for key in keys.values()]
    is_drawn = marks == audit_mark(seed)
    is_in = is_taken & ((marks > 0) | (rank < rank[is_drawn].max(initial=0)))
    order = scrambled(row_keys ^ salt).argsort()
    is_in[leading(order, is_taken)] = True
    # A new column gives every row a new place in the order, and that is no sign of new rows.
    is_reached = rank < rank[is_drawn & (then == row_keys)].max(initial=0)
    n_newer = int((is_reached & ~is_taken).sum())
    return Sample(is_in, order[~is_taken[order]], n_newer, n_newer / (is_reached.sum() + 1))


def drawn_by_number(is_taken: np.ndarray, seed: int) -> np.ndarray:
    """Return the audit rows of sheets with no keys, which were drawn by their numbers."""
    order = random_keys(torch.tensor([seed], device="cpu"), len(is_taken))[0].argsort()
    return leading(order.numpy(), is_taken)


def leading(order: np.ndarray, is_taken: np.ndarray) -> np.ndarray:
    return order[np.logical_and.accumulate(is_taken[order])]
