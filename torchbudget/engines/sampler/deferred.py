"""Px for a P too large for the cache, which is therefore touched as seldom as possible.

Updates wait as rows of U, with P − UᵀU the true inverse. The rows that are likely to need Px get
it from one matrix product, which skips the columns where all of them are zero, or if they are
sparse every zero. A row that was not
foreseen takes its own non-zeros through P.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, allocating, helper, inlined
from torchbudget.engines.sampler.window import Window, non_zeros

MOST_FORESEEN = 60
_FEWEST_TO_APPLY = 48  # waiting updates; fewer would leave the product bound by memory
_MOST_WAITING = 96
_DEPTH_IN_CACHE = 32  # rows of P that a product reads together
_SPARSE_DEPTH = 48  # and of a sparse one, whose slice and the next share the first-level cache
_DENSE_SPEED_UP = 2  # of a dense product over a sparse one, an operation
_LEAST_LEARNT, _SAFETY = 0.1, 0.99
WAITING, PLANNED_TO = range(2)


class Deferred(NamedTuple):
    counters: Array
    updates: Array  # [most waiting, padded features]: U
    foreseen: Array  # [most foreseen]: places in the window
    slot: Array  # [window]: a row's place in `products`, or -1
    products: Array  # [most foreseen, padded features]: XP
    packed: Array  # the left factor of a product: X or −Uᵀ, less its columns of zeros
    learnt: Array  # [padded features]: a q with P ≤ spread·I − qqᵀ, which sharpens screening
    counting: Array  # 0, 1, 2, ...
    columns: Array
    values: Array
    tile: Array
    starts: Array  # these two, with `packed`, hold a sparse X as `dense.sparse_product` takes it
    cuts: Array


@allocating
def make_deferred(window_size: int, n: int) -> Deferred:
    return Deferred(
        np.zeros(2, np.int64),
        simd.aligned_zeros(_MOST_WAITING, simd.padded(n)),
        np.empty(MOST_FORESEEN, np.int64),
        np.empty(window_size, np.int64),
        simd.aligned_zeros(MOST_FORESEEN, simd.padded(n)),
        simd.aligned_zeros(1, (n + simd.TILE_ROWS) * _MOST_WAITING)[0],
        simd.aligned_zeros(1, simd.padded(n))[0],
        np.arange(max(_MOST_WAITING, MOST_FORESEEN)),
        np.empty(n, np.int64),
        np.empty(simd.padded(n)),
        simd.aligned_zeros(simd.TILE_ROWS + 1, simd.WIDTH),
        np.empty(MOST_FORESEEN * n + 1, np.int64),
        np.empty(MOST_FORESEEN * (n // _SPARSE_DEPTH + 1), np.int64),
    )


@inlined
def needs_plan(deferred: Deferred, index: int) -> bool:
    return index >= deferred.counters[PLANNED_TO] or deferred.counters[WAITING] == _MOST_WAITING


@helper
def apply_updates(deferred: Deferred, inverse: Array) -> None:
    """Subtract UᵀU from P, except in the rows and the outer columns where it is zero.

    The product makes the lower triangle, and the upper one is a copy.
    """
    waiting = deferred.counting[: deferred.counters[WAITING]]
    updates, packed, deferred.counters[WAITING] = deferred.updates, deferred.packed, 0
    used = _used_columns(deferred, updates, waiting)[0]
    for update in waiting:
        for place, column in enumerate(used):
            at = dense.tiled(place, update, len(waiting))
            simd.poke(packed, at, -updates[update, uint64(column)])
    for top in range(0, len(used), simd.TILE_ROWS):  # so that P is walked once, along its rows
        rows, factor = used[top : top + simd.TILE_ROWS], packed[top * len(waiting) :]
        span = used[0], rows[-1] + 1
        dense.add_product(
            inverse, rows, span, factor, updates, waiting, len(waiting), deferred.tile
        )
    if len(used):
        _mirror(inverse, used[0], used[-1] + 1)


@helper
def _mirror(matrix: Array, start: int, stop: int) -> None:
    """Copy the lower triangle of a diagonal block to the upper, a narrow strip at a time."""
    n, strip = len(matrix), 2 * simd.LINE_WIDTH
    for left in range(start, stop, strip):
        for row in range(start, min(left + strip, stop)):
            simd.prefetch(matrix, (row + strip) * n + left)
            simd.prefetch(matrix, (row + strip) * n + left + strip - 1)
            if row < left and left + strip <= stop:  # a constant count, which LLVM unrolls
                for column in range(strip):
                    cell = simd.peek(matrix, (left + column) * n + row)
                    simd.poke(matrix, row * n + left + column, cell)
            else:
                for column in range(max(left, row + 1), min(left + strip, stop)):
                    matrix[row, column] = matrix[column, row]


@helper
def _used_columns(deferred: Deferred, matrix: Array, rows: Array) -> tuple[Array, float]:
    """Return the columns in which these rows are not all zero, and their non-zero cells' number."""
    n, users = len(deferred.columns), deferred.values
    dense.clear(users)
    for index in rows:
        row = matrix[index]
        for column in range(n):
            users[column] += row[column] != 0
    n_used, n_cells = 0, 0.0
    for column in range(n):
        deferred.columns[n_used] = column
        n_used, n_cells = n_used + (users[column] > 0), n_cells + users[column]
    return deferred.columns[:n_used], n_cells


@helper
def prepare(deferred: Deferred, inverse: Array, x: Array, count: int, spread: float) -> None:
    """Find Px for the first ``count`` foreseen rows."""
    if deferred.counters[WAITING] >= _FEWEST_TO_APPLY:
        apply_updates(deferred, inverse)
    foreseen, products = deferred.foreseen[:count], deferred.products[:count]
    used, n_cells = _used_columns(deferred, x, foreseen)
    for index in range(len(deferred.slot)):
        deferred.slot[index] = -1
    for slot, index in enumerate(foreseen):
        deferred.slot[index] = slot
        dense.clear(products[slot])
    if n_cells * _DENSE_SPEED_UP <= len(used) * max(count, simd.TILE_ROWS):
        cuts = deferred.cuts[: _list_entries(deferred, x, foreseen, used)]
        dense.sparse_product(
            products, inverse, used, _SPARSE_DEPTH, cuts, deferred.starts, deferred.packed
        )
    else:
        packed, span = deferred.packed, (np.int64(0), len(inverse))
        for slot, index in enumerate(foreseen):
            for place, column in enumerate(used):
                simd.poke(packed, dense.tiled(slot, place, len(used)), x[index, uint64(column)])
        slots, tile = deferred.counting[:count], deferred.tile
        dense.add_product(products, slots, span, packed, inverse, used, _DEPTH_IN_CACHE, tile)
    _set_learnt(deferred, x, count, spread)


@inlined
def _list_entries(deferred: Deferred, x: Array, rows: Array, used: Array) -> int:
    """Write out the non-zeros of these rows; return the number of cuts."""
    n_entries, n_cuts = uint64(0), 0
    for first in range(0, len(used), _SPARSE_DEPTH):
        for index in rows:
            for column in used[first : first + _SPARSE_DEPTH]:
                value = deferred.packed[n_entries] = x[uint64(index), uint64(column)]
                deferred.starts[n_entries] = column * len(deferred.columns)
                n_entries += uint64(value != 0)
            deferred.cuts[n_cuts], n_cuts = n_entries, n_cuts + 1
    return n_cuts


@helper
def _set_learnt(deferred: Deferred, x: Array, count: int, spread: float) -> None:
    """Take q from the sum z of the foreseen rows, whose Pz is already paid for.

    M = spread·I − P is positive semi-definite, so xᵀMx ≥ (xᵀMz)² / zᵀMz. P only falls, so the
    bound holds for the rest of the run.
    """
    z, q, n = deferred.values, deferred.learnt, x.shape[1]
    dense.clear(z)
    dense.clear(q)
    for slot in range(count):
        dense.add_scaled(z, 0, 1.0, x, deferred.foreseen[slot] * n, n)
        dense.add_scaled(q, 0, -1.0, deferred.products, slot * n, n)
    dense.add_scaled(q, 0, spread, z, 0, n)
    size = dense.dot(q, 0, z, 0, n)
    # Where Mz is a small difference of large terms, rounding could make q too long.
    is_sound = _LEAST_LEARNT * spread * dense.dot(z, 0, z, 0, n) < size < np.inf
    for column in range(n):
        q[column] = q[column] * _SAFETY / math.sqrt(size) if is_sound else 0.0


@inlined
def slack(deferred: Deferred, x: Array, index: int) -> float:
    return dense.dot(x, index * x.shape[1], deferred.learnt, 0, x.shape[1]) ** 2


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
