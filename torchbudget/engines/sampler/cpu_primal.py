"""RLS with a d × d inverse, on the CPU.

While P is small, the runs of a stream walk each window together and update P in place. A large P
does not stay in cache, so it is touched as seldom as possible: updates wait as rows of U, with
P − UᵀU the true inverse, Px skips the zeros of x, and where most rows need Px a matrix product
finds it for the whole window.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
from torchbudget.engines.sampler import protocol
from torchbudget.engines.sampler.window import Window, fill, make_window, non_zeros, read_labels

_WIDEST_IN_PLACE = 128
_CELLS_IN_CACHE = 2**16  # of the matrices that walk a window together
_WINDOW = 64
_FEWEST_TO_APPLY = 32  # waiting updates; fewer would leave the product bound by memory
_PRODUCT_SPEED_UP = 3  # of a matrix product over Px row by row
_WAITING, _HAS_PRODUCTS, _CELLS_NEEDED = range(3)


class Work(NamedTuple):
    window: Window
    block: Parts
    weights: Array
    inverse: Array
    gain: Array  # Px
    products: Array  # [window, padded features]: XP
    updates: Array  # [most waiting, padded features]: U
    counters: Array
    columns: Array
    values: Array


@inlined
def _margin(work: Work, s: Parts, index: int, head: int) -> float:
    _, n_heads, n = work.weights.shape
    x = work.window.x
    return dense.dot(x, index * x.shape[1], work.weights, (s.run * n_heads + head) * n, n)


@inlined
def _variance(work: Work, s: Parts, index: int) -> float:
    x, inverse = work.window.x[uint64(index)], work.inverse[uint64(s.run)]
    n = len(inverse)
    if len(work.updates):
        _deferred_gain(work, inverse, index)
    else:
        for start in range(0, n, simd.WIDTH):
            sums = simd.splat(0.0)
            for row in range(n):
                entries = simd.load_up_to(inverse, row * n + start, n - start)
                sums = simd.multiply_add(entries, x[row], sums)
            simd.store(work.gain, start, sums)
    return dense.dot(x, 0, work.gain, 0, len(x))


@helper
def _deferred_gain(work: Work, inverse: Array, index: int) -> None:
    x, gain, counters = work.window.x[index], work.gain, work.counters
    count = non_zeros(work.window, work.block, index, work.columns, work.values)
    counters[_CELLS_NEEDED] += count
    gain[:] = 0
    if counters[_HAS_PRODUCTS]:
        dense.add_scaled(gain, 0, 1.0, work.products, index * len(x), len(x))
    else:
        dense.combine_rows(gain, inverse, work.columns, work.values, count)
    for update in range(counters[_WAITING]):
        along = dense.dot(work.updates, update * len(x), x, 0, len(x))
        dense.add_scaled(gain, 0, -along, work.updates, update * len(x), len(x))


@inlined
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    _, n_heads, n = work.weights.shape
    gain, scale = work.gain, 1 / math.sqrt(1 + v)
    for head in range(n_heads):
        dense.add_scaled(work.weights, (s.run * n_heads + head) * n, steps[head], gain, 0, n)
    root = work.updates[work.counters[_WAITING]] if len(work.updates) else gain
    for start in range(0, n, simd.WIDTH):
        simd.store(root, start, simd.multiply_add(simd.load(gain, start), scale, 0.0))
    if len(work.updates):
        work.counters[_WAITING] += 1
        return
    inverse = work.inverse[uint64(s.run)]
    for start in range(0, n, simd.WIDTH):
        entries = simd.load(root, start)
        for row in range(n):
            at, left = row * n + start, n - start
            old = simd.load_up_to(inverse, at, left)
            simd.store_up_to(inverse, at, left, simd.multiply_add(entries, -root[row], old))
    _tighten_spread(s, inverse)


@inlined
def _tighten_spread(s: Parts, inverse: Array) -> None:
    """The trace bounds P's largest eigenvalue, and soon does so better than 1 / reg."""
    trace = 0.0
    for row in range(len(inverse)):
        trace += inverse[row, row]
    s.spread = min(s.spread, abs(trace) * protocol.SPREAD_MARGIN)


_scan = protocol.make_scan(_margin, _variance, _store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    _, n_heads, n = state.weights.shape
    size, width = min(_WINDOW, block.order.shape[1]), simd.padded(n)
    defers = n > _WIDEST_IN_PLACE and size > 1
    work = Work(
        make_window(size, n, True),
        block,
        state.weights,
        state.inverse,
        simd.aligned_zeros(1, width)[0],
        simd.aligned_zeros(size if defers else 0, width),
        simd.aligned_zeros(size + _FEWEST_TO_APPLY if defers else 0, width),
        np.zeros(3, np.int64),
        np.empty(n, np.int64),
        np.empty(n),
    )
    most = 1 if n > _WIDEST_IN_PLACE else _CELLS_IN_CACHE // (n * width)
    scalars, scratch = np.zeros(min(most, len(runs)), protocol.RUN), np.empty((2, n_heads))
    first = 0
    while first < len(runs):
        count = protocol.open_stream(scalars, runs[first:], block, settings, state, record)
        for s in scalars[:count]:
            _tighten_spread(s, state.inverse[s.run])
        _walk(work, scalars[:count], scratch, state, record, variant)
        for s in scalars[:count]:
            protocol.close_run(s, state)
        first += count


@helper
def _walk(
    work: Work,
    scalars: Array,
    scratch: Array,
    state: Parts,
    record: Parts,
    variant: Parts,
) -> None:
    window, block, counters = work.window, work.block, work.counters
    n, position = work.weights.shape[2], 0
    counters[_CELLS_NEEDED] = 0
    while position < block.order.shape[1]:
        count, position = fill(window, block, block.stream[scalars[0].run], position)
        target = -1
        for s in scalars:
            if not s.live:
                continue
            if block.target[s.run] != target:
                target = block.target[s.run]
                read_labels(window, count, block.y[target], scratch.shape[1] == 1)
            inverse = work.inverse[s.run]
            counters[_HAS_PRODUCTS] = counters[_CELLS_NEEDED] * _PRODUCT_SPEED_UP > count * n
            counters[_CELLS_NEEDED] = 0
            if counters[_HAS_PRODUCTS]:
                work.products[:] = 0
                dense.add_product(work.products, count, 1.0, window.x, False, inverse, n, n)
            _scan(work, s, window, count, scratch, block, state, record, variant)
            ends = position == block.order.shape[1] or not s.live
            if counters[_WAITING] >= (1 if ends else _FEWEST_TO_APPLY):
                waiting, counters[_WAITING] = counters[_WAITING], 0
                dense.add_product(inverse, n, -1.0, work.updates, True, work.updates, waiting, n)
