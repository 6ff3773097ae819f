"""RLS with a d × d inverse that is too large for the cache, on the CPU. See ``deferred``."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
from torchbudget.engines.sampler import cpu_run, deferred
from torchbudget.engines.sampler.cpu_deciding import may_need_variance
from torchbudget.engines.sampler.cpu_protocol import make_scan
from torchbudget.engines.sampler.deferred import PLANNED_TO, WAITING
from torchbudget.engines.sampler.window import Window, dense_margin, fill, make_window, read_labels

_WINDOW = 256


class Work(NamedTuple):
    window: Window
    block: Parts
    variant: Parts
    weights: Array
    inverse: Array
    gain: Array  # Px
    deferred: deferred.Deferred
    filled: Array  # [1]: the rows in the window
    guesses: Array  # [heads]: the margins of a row ahead


@inlined
def _slack(work: Work, index: int) -> float:
    return deferred.slack(work.deferred, work.window.x, index)


@inlined
def _variance(work: Work, s: Parts, index: int) -> float:
    x, inverse = work.window.x[uint64(index)], work.inverse[uint64(s.run)]
    if deferred.needs_plan(work.deferred, index):
        _look_ahead(work, s, index)
    deferred.find_gain(work.deferred, work.gain, inverse, work.window, work.block, index)
    return dense.dot(x, 0, work.gain, 0, len(x))


@helper
def _look_ahead(work: Work, s: Parts, first: int) -> None:
    """Prepare Px for this row, and for the next ones that are likely to need it."""
    foreseen, count, index = work.deferred.foreseen, 1, first + 1
    foreseen[0] = first
    while index < work.filled[0] and count < len(foreseen):
        for head in range(len(work.guesses)):
            work.guesses[head] = dense_margin(work, s, index, head)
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
    root = work.deferred.updates[work.deferred.counters[WAITING]]
    for start in range(0, n, simd.WIDTH):
        simd.store(root, start, simd.multiply_add(simd.load(gain, start), scale, 0.0))
    work.deferred.counters[WAITING] += 1


_scan = make_scan(dense_margin, _variance, _store, _slack)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    (_, n_heads, n), size = state.weights.shape, min(_WINDOW, block.order.shape[1])
    work = Work(
        make_window(size, n, True),
        block,
        variant,
        state.weights,
        state.inverse,
        simd.aligned_zeros(1, simd.padded(n))[0],
        deferred.make_deferred(size, n),
        np.zeros(1, np.int64),
        np.empty(n_heads),
    )
    s, scratch = np.zeros(1, cpu_run.RUN), simd.aligned_zeros(2, n_heads)
    for run in runs:
        cpu_run.open_run(s[0], run, settings, state, record)
        _walk(work, s[0], scratch, state, record)
        cpu_run.close_run(s[0], state)


@helper
def _walk(work: Work, s: Parts, scratch: Array, state: Parts, record: Parts) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    cpu_run.tighten_spread(s, state.inverse[s.run])
    dense.clear(work.deferred.learnt)
    while position < block.order.shape[1] and s.live:
        count, position = fill(window, block, block.stream[s.run], position)
        work.filled[0], work.deferred.counters[PLANNED_TO] = count, 0
        read_labels(window, count, block.y[block.target[s.run]], scratch.shape[1] == 1)
        _scan(work, s, count, scratch, state, record, work.variant)
    if work.deferred.counters[WAITING]:
        deferred.apply_updates(work.deferred, state.inverse[s.run])
