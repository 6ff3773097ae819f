"""The inner products of a window's rows with the rows that some runs have stored.

The runs of one stream store much the same rows, so each distinct row has one line of the table.
A product is summed in the same order whichever runs share it.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.host import Array, Parts, allocating, helper, inlined
from torchbudget.engines.sampler.window import Window, inner, non_zeros
from torchbudget.engines.simd import WIDTH

_HASHED = 8  # entries of a row


class Gram(NamedTuple):
    products: Array  # [lines, padded window]
    sources: Array  # [lines, 3]: a run that stores the row, and its first and end entries there
    n_lines: Array  # [1]
    by_hash: Array  # lines, or -1
    line_of: Array  # [window]: the line of a row that some run has stored, or -1
    pack_of: Array  # [features]: each column's place in `packs`; zeros between uses
    packs: Array  # [features + 1, 16]: columns of sixteen rows, after a pack of zeros
    columns: Array  # the non-zeros of the row in hand
    values: Array


@allocating
def make_gram(n_lines: int, window_size: int, n_features: int) -> Gram:
    return Gram(
        np.empty((n_lines, simd.padded(window_size))),
        np.empty((n_lines, 3), np.int64),
        np.zeros(1, np.int64),
        np.empty(2 * n_lines + 1, np.int64),
        np.empty(window_size, np.int64),
        np.zeros(n_features if n_lines else 0, np.int32),
        np.empty((n_features + 1 if n_lines else 0, WIDTH)),
        np.empty(n_features, np.int64),
        np.empty(n_features),
    )


@inlined
def forget(gram: Gram) -> None:
    gram.n_lines[0] = 0
    for place in range(len(gram.by_hash)):
        gram.by_hash[place] = -1


@inlined
def _entries(state: Parts, run: int, first: int, end: int) -> tuple[Array, Array]:
    return state.stored_columns[run][first:end], state.stored_values[run][first:end]


@inlined
def add_line(gram: Gram, run: int, first: int, end: int) -> int:
    line = gram.n_lines[0]
    gram.sources[line, 0], gram.sources[line, 1], gram.sources[line, 2] = run, first, end
    gram.n_lines[0] += 1
    return line


@helper
def find_line(gram: Gram, state: Parts, run: int, first: int, end: int) -> int:
    """Return the line of a row that was stored before this call, which is known by its cells."""
    (columns, values), key = _entries(state, run, first, end), 0.0
    for entry in range(0, len(columns), len(columns) // _HASHED + 1):
        key += values[entry] * (columns[entry] + np.pi)
    place = np.int64(np.float64(key).view(np.uint64) % uint64(len(gram.by_hash)))
    while gram.by_hash[place] >= 0:
        source = gram.sources[gram.by_hash[place]]
        known_columns, known_values = _entries(state, source[0], source[1], source[2])
        differs = len(known_columns) != len(columns)
        for entry in range(0 if differs else len(columns)):
            differs |= known_columns[entry] != columns[entry]
            differs |= known_values[entry] != values[entry]
        if not differs:
            return gram.by_hash[place]
        place = (place + 1) % len(gram.by_hash)
    gram.by_hash[place] = add_line(gram, run, first, end)
    return gram.by_hash[place]


@helper
def fill_products(gram: Gram, state: Parts, window: Window, block: Parts, count: int) -> None:
    """Meet a new window. One pass over the stored entries serves sixteen of its rows."""
    pack_of, packs = gram.pack_of, gram.packs
    for index in range(count):
        gram.line_of[index] = -1
    for start in range(0, count if gram.n_lines[0] else 0, WIDTH):
        rows, n_packs = range(start, min(start + WIDTH, count)), 1
        simd.store(packs, 0, simd.splat(0.0))
        for index in rows:
            for entry in range(non_zeros(window, block, index, gram.columns, gram.values)):
                column = gram.columns[entry]
                if not pack_of[column]:
                    simd.store(packs, n_packs * WIDTH, simd.splat(0.0))
                    pack_of[column], n_packs = n_packs, n_packs + 1
                packs[pack_of[column], index - start] = gram.values[entry]
        for line in range(gram.n_lines[0]):
            source, sums, other = gram.sources[line], simd.splat(0.0), simd.splat(0.0)
            columns, values = _entries(state, source[0], source[1], source[2])
            for entry in range(len(columns)):  # two sums take turns, so neither waits for itself
                pack = simd.load(packs, np.int64(pack_of[uint64(columns[entry])]) * WIDTH)
                sums, other = simd.multiply_add(pack, values[entry], other), sums
            simd.store(gram.products[line], start, simd.multiply_add(sums, 1.0, other))
        for index in rows:
            for entry in range(non_zeros(window, block, index, gram.columns, gram.values)):
                pack_of[gram.columns[entry]] = 0


@inlined
def fill_line(
    gram: Gram, line: int, row: Array, window: Window, block: Parts, first: int, count: int
) -> None:
    """Meet a row that has just been stored. Only the window's rows from ``first`` on need it."""
    for index in range(gram.products.shape[1]):
        is_needed = first <= index < count
        gram.products[line, index] = inner(window, block, index, row, 0) if is_needed else 0.0
