"""RLS with a d × d inverse, on the CPU.

While P is small, the runs of a stream walk each window together and update P in place. For a large
P, see ``deferred``.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel, pasted
from torchbudget.engines.sampler import cpu_run, deferred
from torchbudget.engines.sampler.cpu_deciding import may_need_variance
from torchbudget.engines.sampler.cpu_protocol import make_scan
from torchbudget.engines.sampler.deferred import PLANNED_TO, WAITING
from torchbudget.engines.sampler.window import Window, fill, make_window, read_labels

_WIDEST_IN_PLACE = 128
_CELLS_IN_CACHE = 2**16  # of the matrices that walk a window together
_WINDOW, _DEFERRED_WINDOW = 64, 256


class Work(NamedTuple):
    window: Window
    block: Parts
    variant: Parts
    weights: Array
    inverse: Array
    gain: Array  # Px
    defers: bool
    deferred: deferred.Deferred
    filled: Array  # [1]: the rows in the window
    guesses: Array  # [heads]: the margins of a row ahead


@inlined
def _margin(work: Work, s: Parts, index: int, head: int) -> float:
    _, n_heads, n = work.weights.shape
    x = work.window.x
    return dense.dot(x, index * x.shape[1], work.weights, (s.run * n_heads + head) * n, n)


@inlined
def _slack(work: Work, index: int) -> float:
    return deferred.slack(work.deferred, work.window.x, index) if work.defers else 0.0


@inlined
def _variance(work: Work, s: Parts, index: int) -> float:
    x, inverse = work.window.x[uint64(index)], work.inverse[uint64(s.run)]
    n = len(inverse)
    if work.defers:
        if deferred.needs_plan(work.deferred, index):
            _look_ahead(work, s, index)
        deferred.find_gain(work.deferred, work.gain, inverse, work.window, work.block, index)
    else:
        for start in range(0, n, simd.WIDTH):
            sums = simd.splat(0.0)
            for row in range(n):
                entries = simd.load_up_to(inverse, row * n + start, n - start)
                sums = simd.multiply_add(entries, x[row], sums)
            simd.store(work.gain, start, sums)
    return dense.dot(x, 0, work.gain, 0, len(x))


@helper
def _look_ahead(work: Work, s: Parts, first: int) -> None:
    """Prepare Px for this row, and for the next ones that are likely to need it."""
    foreseen, count, index = work.deferred.foreseen, 1, first + 1
    foreseen[0] = first
    while index < work.filled[0] and count < len(foreseen):
        for head in range(len(work.guesses)):
            work.guesses[head] = _margin(work, s, index, head)
        foreseen[count] = index
        bound = work.window.norm[index] * s.spread - _slack(work, index)
        count += may_need_variance(
            s, work.window, index, index - first, work.guesses, bound, work.variant
        )
        index += 1
    work.deferred.counters[PLANNED_TO] = index
    deferred.prepare(work.deferred, work.inverse[s.run], work.window.x, count, s.spread)


@inlined
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    _, n_heads, n = work.weights.shape
    gain, scale = work.gain, 1 / math.sqrt(1 + v)
    for head in range(n_heads):
        dense.add_scaled(work.weights, (s.run * n_heads + head) * n, steps[head], gain, 0, n)
    root = work.deferred.updates[work.deferred.counters[WAITING]] if work.defers else gain
    for start in range(0, n, simd.WIDTH):
        simd.store(root, start, simd.multiply_add(simd.load(gain, start), scale, 0.0))
    if work.defers:
        work.deferred.counters[WAITING] += 1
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
    s.spread = min(s.spread, abs(trace) * cpu_run.SPREAD_MARGIN)


_scan = make_scan(_margin, _variance, _store, _slack)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    (_, n_heads, n), n_steps = state.weights.shape, block.order.shape[1]
    defers = n > _WIDEST_IN_PLACE and n_steps > 1
    size, width = min(_DEFERRED_WINDOW if defers else _WINDOW, n_steps), simd.padded(n)
    work = Work(
        make_window(size, n, True),
        block,
        variant,
        state.weights,
        state.inverse,
        simd.aligned_zeros(1, width)[0],
        defers,
        deferred.make_deferred(size, n if defers else 0),
        np.zeros(1, np.int64),
        np.empty(n_heads),
    )
    most = 1 if n > _WIDEST_IN_PLACE else _CELLS_IN_CACHE // (n * width)
    scalars, scratch = np.zeros(min(most, len(runs)), cpu_run.RUN), np.empty((2, n_heads))
    _walk(runs, work, scalars, scratch, settings, state, record)


@helper
def _walk(
    runs: Array,
    work: Work,
    scalars: Array,
    scratch: Array,
    settings: Parts,
    state: Parts,
    record: Parts,
) -> None:
    while len(runs):
        group = scalars[: cpu_run.open_stream(scalars, runs, work.block, settings, state, record)]
        for s in group:
            _tighten_spread(s, state.inverse[s.run])
        dense.clear(work.deferred.learnt)
        _walk_stream(work, group, scratch, state, record)
        for s in group:
            cpu_run.close_run(s, state)
        if work.deferred.counters[WAITING]:
            deferred.apply_updates(work.deferred, state.inverse[group[0].run])
        runs = runs[len(group) :]


@pasted
def _walk_stream(work: Work, group: Array, scratch: Array, state: Parts, record: Parts) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    while position < block.order.shape[1]:
        count, position = fill(window, block, block.stream[group[0].run], position)
        work.filled[0], work.deferred.counters[PLANNED_TO], target = count, 0, -1
        for s in group:
            if not s.live:
                continue
            if block.target[s.run] != target:
                target = block.target[s.run]
                read_labels(window, count, block.y[target], scratch.shape[1] == 1)
            _scan(work, s, count, scratch, state, record, work.variant)
