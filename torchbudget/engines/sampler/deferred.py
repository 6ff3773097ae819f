"""Px for a P too large for the cache, which is therefore touched as seldom as possible.

Updates wait as rows of U, with P − UᵀU the true inverse. The rows that are likely to need Px get
it from one matrix product, which skips the columns where all of them are zero. A row that was not
foreseen takes its own non-zeros through P.
"""

from typing import NamedTuple

import numpy as np

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, allocating, helper, inlined
from torchbudget.engines.sampler.window import Window, non_zeros

MOST_FORESEEN = 60
_FEWEST_TO_APPLY = 32  # waiting updates; fewer would leave the product bound by memory
_MOST_WAITING = 96
_PRODUCT_SPEED_UP = 4  # of a matrix product over Px row by row, an operation
WAITING, PLANNED_TO = range(2)


class Deferred(NamedTuple):
    counters: Array
    updates: Array  # [most waiting, padded features]: U
    foreseen: Array  # [most foreseen]: places in the window
    slot: Array  # [window]: a row's place in `products`, or -1
    products: Array  # [most foreseen, padded features]: XP
    packed: Array  # [features, most foreseen]: the columns of X that are not all zero
    columns: Array
    values: Array
    tile: Array


@allocating
def make_deferred(window_size: int, n: int) -> Deferred:
    return Deferred(
        np.zeros(2, np.int64),
        simd.aligned_zeros(_MOST_WAITING + 1, simd.padded(n)),  # a tile may read past a row
        np.empty(MOST_FORESEEN, np.int64),
        np.empty(window_size, np.int64),
        simd.aligned_zeros(MOST_FORESEEN, simd.padded(n)),
        simd.aligned_zeros(n, MOST_FORESEEN),
        np.empty(n, np.int64),
        np.empty(simd.padded(n)),
        simd.aligned_zeros(simd.TILE_ROWS + 1, simd.WIDTH),
    )


@inlined
def needs_plan(deferred: Deferred, index: int) -> bool:
    return index >= deferred.counters[PLANNED_TO] or deferred.counters[WAITING] == _MOST_WAITING


@helper
def apply_updates(deferred: Deferred, inverse: Array) -> None:
    waiting, deferred.counters[WAITING] = deferred.counters[WAITING], 0
    for update in range(waiting):
        deferred.columns[update] = update
    updates, rows = deferred.updates, deferred.columns[:waiting]
    dense.add_product(inverse, len(inverse), -1.0, updates, updates, rows, deferred.tile)


@helper
def prepare(deferred: Deferred, inverse: Array, x: Array, count: int) -> None:
    """Find Px for the first ``count`` foreseen rows, if a product is the cheaper way."""
    if deferred.counters[WAITING] >= _FEWEST_TO_APPLY:
        apply_updates(deferred, inverse)
    n, users, foreseen = len(inverse), deferred.values, deferred.foreseen[:count]
    dense.clear(users)
    for index in foreseen:
        row = x[index]
        for column in range(n):
            users[column] += row[column] != 0
    n_used, n_cells = 0, 0.0
    for column in range(n):
        deferred.columns[n_used] = column
        n_used, n_cells = n_used + (users[column] > 0), n_cells + users[column]
    for index in range(len(deferred.slot)):
        deferred.slot[index] = -1
    if n_cells * _PRODUCT_SPEED_UP <= n_used * max(count, simd.TILE_ROWS):
        return
    used = deferred.columns[:n_used]
    for slot, index in enumerate(foreseen):
        deferred.slot[index], row = slot, x[index]
        dense.clear(deferred.products[slot])
        for place, column in enumerate(used):
            simd.poke(deferred.packed, place * MOST_FORESEEN + slot, simd.peek(row, column))
    dense.add_product(deferred.products, count, 1.0, deferred.packed, inverse, used, deferred.tile)


@helper
def find_gain(
    deferred: Deferred, gain: Array, inverse: Array, window: Window, block: Parts, index: int
) -> None:
    x, columns, values = window.x[index], deferred.columns, deferred.values
    dense.clear(gain)
    if deferred.slot[index] >= 0:
        dense.add_scaled(gain, 0, 1.0, deferred.products, deferred.slot[index] * len(x), len(x))
    else:
        count = non_zeros(window, block, index, columns, values)
        dense.combine_rows(gain, inverse, columns, values, count)
    dense.subtract_projections(gain, deferred.updates, deferred.counters[WAITING], x)
