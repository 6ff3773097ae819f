"""RLS with a d × d inverse, on the CPU.

While P is small, the runs of a stream walk each window together and update P in place. A large P
has a kernel of its own, in ``cpu_wide``, so that a call compiles only the one that it takes.
"""

import math
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.block import Block
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
from torchbudget.engines.sampler import cpu_run
from torchbudget.engines.sampler.cpu_deciding import steering
from torchbudget.engines.sampler.cpu_protocol import count_outcomes, make_scan
from torchbudget.engines.sampler.window import Window, dense_margin, fill, make_window, read_labels
from torchbudget.engines.simd import WIDTH, multiply_add

_WIDEST_IN_PLACE = 128
_CELLS_IN_CACHE = 2**16  # of the matrices that walk a window together
_WINDOW = 64
_RUNS_WORTH_TURNING = 4
_ROUNDING = 1e-24  # of a squared margin, over the row's squared norm


class Work(NamedTuple):
    window: Window
    block: Parts
    weights: Array
    inverse: Array
    gain: Array  # Px
    turned: Array  # [features + 1, window]: the rows as columns, then their labels; or no rows


def advance(block: Block) -> Any:
    """Return the kernel for this block."""
    if block.x.shape[1] > _WIDEST_IN_PLACE and block.n_steps > 1:
        return import_module("torchbudget.engines.sampler.cpu_wide").advance
    return _advance_in_place


@inlined
def _variance(work: Work, s: Parts, index: int) -> float:
    x, inverse = work.window.x[uint64(index)], work.inverse[uint64(s.run)]
    n = len(inverse)
    for start in range(0, n, WIDTH):
        a = b = c = d = simd.splat(0.0)
        for row in range(n):  # four sums take turns, so that none waits for itself
            entries = simd.load_up_to(inverse, row * n + start, n - start)
            a, b, c, d = b, c, d, multiply_add(entries, x[row], a)
        sums = multiply_add(multiply_add(a, 1.0, b), 1.0, multiply_add(c, 1.0, d))
        simd.store(work.gain, start, sums)
    return dense.dot(x, 0, work.gain, 0, len(x))


@inlined
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    _, n_heads, n = work.weights.shape
    root, inverse, scale = work.gain, work.inverse[uint64(s.run)], 1 / math.sqrt(1 + v)
    for head in range(n_heads):
        dense.add_scaled(work.weights, (s.run * n_heads + head) * n, steps[head], root, 0, n)
    for start in range(0, n, WIDTH):
        simd.store(root, start, multiply_add(simd.load(root, start), scale, 0.0))
    for start in range(0, n, WIDTH):
        entries = simd.load(root, start)
        for row in range(n):
            at, left = row * n + start, n - start
            old = simd.load_up_to(inverse, at, left)
            simd.store_up_to(inverse, at, left, multiply_add(entries, -root[row], old))
    if not s.stored & 7:  # the bound falls slowly, and an older one still holds
        cpu_run.tighten_spread(s, inverse)


@inlined
def _leap(work: Work, s: Parts, index: int, count: int, confusion: Array) -> int:
    """Screen sixteen rows at a time by `small_margin`; return the first that may meet it."""
    turned, window, n = work.turned, work.window, work.weights.shape[2]
    if not len(turned):
        return -1
    threshold = simd.real_at(s.parameters, 0) * cpu_run.SPREAD_MARGIN
    while index < count:
        start, m, odd = index & -WIDTH, simd.splat(0.0), simd.splat(0.0)
        for column in range(n):  # two sums take turns, so that neither waits for itself
            weight = simd.peek(work.weights, s.run * n + column)
            m, odd = multiply_add(simd.load(turned, column * _WINDOW + start), weight, odd), m
        m = multiply_add(odd, 1.0, m)
        norm, highest = simd.load(window.norm, start), steering(s, s.seen + start + WIDTH - index)
        bar = multiply_add(norm, s.spread, 1.0)
        clock = multiply_add(simd.load(window.clock, start), -threshold * highest, 0.0)
        bar = multiply_add(multiply_add(bar, bar, 0.0), clock, -_ROUNDING)
        squared = multiply_add(m, m, 0.0)
        # The last term is NaN for a margin that is not finite, and such a row is not quiet.
        room = multiply_add(bar, norm, multiply_add(squared, 0.0, 0.0))
        room = multiply_add(squared, np.float64(s.stored), room)
        first = index - start
        n_quiet = min(simd.lowest_bit(~(simd.bits_above(room, 0.0) >> first)), count - index)
        quiet = ((1 << n_quiet) - 1) << first
        predicted = simd.bits_above(m, 0.0) & quiet
        positive = simd.bits_above(simd.load(turned, n * _WINDOW + start), 0.0) & quiet
        both = simd.count_bits(positive & predicted)
        count_outcomes(
            s, confusion, n_quiet, simd.count_bits(positive), simd.count_bits(predicted), both
        )
        index += n_quiet
        if first + n_quiet < WIDTH:
            break
    return index


_scan = make_scan(dense_margin, _variance, _store, leap=_leap)


@kernel
def _advance_in_place(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    (_, n_heads, n), size = state.weights.shape, min(_WINDOW, block.order.shape[1])
    most = min(_CELLS_IN_CACHE // (n * simd.padded(n)) + 1, len(runs))
    turns = variant.small_margin and size == _WINDOW and n_heads == 1
    turns = turns and min(most, len(runs) // len(block.order)) >= _RUNS_WORTH_TURNING
    work = Work(
        make_window(size, n, True),
        block,
        state.weights,
        state.inverse,
        simd.aligned_zeros(1, simd.padded(n))[0],
        simd.aligned_zeros(n + 1 if turns else 0, _WINDOW),
    )
    scalars, scratch = np.zeros(most, cpu_run.RUN), simd.aligned_zeros(2, n_heads)
    while len(runs):
        group = scalars[: cpu_run.open_stream(scalars, runs, block, settings, state, record)]
        _walk(work, group, scratch, state, record, variant)
        runs = runs[len(group) :]


@helper
def _walk(
    work: Work, group: Array, scratch: Array, state: Parts, record: Parts, variant: Parts
) -> None:
    window, block, turned, position = work.window, work.block, work.turned, np.int64(0)
    for s in group:
        cpu_run.tighten_spread(s, state.inverse[s.run])
    while position < block.order.shape[1]:
        (count, position), target = fill(window, block, block.stream[group[0].run], position), -1
        for column in range(len(turned) - 1):
            for index in range(count):
                turned[column, index] = window.x[index, column]
        for s in group:
            if s.live and block.target[s.run] != target:
                target = block.target[s.run]
                read_labels(window, count, block.y[target], scratch.shape[1] == 1)
                for index in range(count if len(turned) else 0):
                    turned[-1, index] = window.label[index]
            if s.live:
                _scan(work, s, count, scratch, state, record, variant)
    for s in group:
        cpu_run.close_run(s, state)
