"""RLS over the stored rows, on the CPU. The caller has made room for what a block can store.

With the linear kernel w is kept too, so a screened row costs only its non-zeros. The RBF kernel
needs every stored row for every margin: a pack holds one column of sixteen rows, so that one pass
over the stored rows serves them all.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
from torchbudget.engines.sampler import cpu_run
from torchbudget.engines.sampler.cpu_protocol import make_scan
from torchbudget.engines.sampler.window import (
    Window,
    fill,
    inner,
    make_window,
    non_zeros,
    read_labels,
)
from torchbudget.engines.simd import WIDTH


class Work(NamedTuple):
    window: Window
    block: Parts
    state: Parts
    rbf: bool
    spread_out: Array  # [features, 16] for RBF, else [features, 1]: the rows in hand; else zeros
    kernels: Array  # [16 or 1, capacity]: each row in hand against the stored ones
    solved: Array  # [capacity]: M·kernel
    columns: Array  # the non-zeros of the row in hand
    values: Array


@inlined
def _margin(work: Work, s: Parts, index: int, head: int) -> float:
    state = work.state
    _, n_heads, n = state.weights.shape
    if work.rbf:
        return dense.dot(state.dual_weights[s.run, head], 0, work.kernels[index], 0, s.stored)
    return inner(work.window, work.block, index, state.weights, (s.run * n_heads + head) * n)


@helper
def _spread(work: Work, index: int, lane: int, scale: float) -> None:
    """Write a row into a lane of ``spread_out``, or with a scale of 0 clear it."""
    for entry in range(non_zeros(work.window, work.block, index, work.columns, work.values)):
        work.spread_out[work.columns[entry], lane] = work.values[entry] if scale else 0.0


@helper
def _rbf_kernels(work: Work, s: Parts, start: int, stop: int) -> None:
    """Fill ``kernels`` for the window's rows against these stored ones."""
    state, inners = work.state, work.solved
    for place in range(start, stop):
        columns, values = state.stored_columns[s.run, place], state.stored_values[s.run, place]
        even, odd, length = simd.splat(0.0), simd.splat(0.0), state.stored_length[s.run, place]
        for entry in range(uint64(0), uint64(length & -2), uint64(2)):
            after = entry + uint64(1)
            pack = simd.load(work.spread_out, columns[entry] * WIDTH)
            even = simd.multiply_add(pack, values[entry], even)
            pack = simd.load(work.spread_out, columns[after] * WIDTH)
            odd = simd.multiply_add(pack, values[after], odd)
        if length & 1:
            pack = simd.load(work.spread_out, columns[length - 1] * WIDTH)
            even = simd.multiply_add(pack, values[length - 1], even)
        simd.store(inners, 0, simd.multiply_add(even, 1.0, odd))
        for lane, norm in enumerate(work.window.norm):
            distance = norm + state.stored_norm[s.run, place] - 2 * inners[lane]
            work.kernels[lane, place] = math.exp(-s.gamma * max(distance, 0.0))


@helper
def _linear_kernel(work: Work, s: Parts, index: int) -> None:
    state = work.state
    _spread(work, index, 0, 1.0)
    for place in range(s.stored):
        columns, values = state.stored_columns[s.run, place], state.stored_values[s.run, place]
        total = 0.0
        for entry in range(state.stored_length[s.run, place]):
            total += values[entry] * simd.peek(work.spread_out, columns[entry])
        work.kernels[0, place] = total
    _spread(work, index, 0, 0.0)


@helper
def _variance(work: Work, s: Parts, index: int) -> float:
    if not work.rbf:
        _linear_kernel(work, s, index)
    kernel_row, factor = work.kernels[index if work.rbf else 0], work.state.factor[s.run]
    for place in range(s.stored):
        work.solved[place] = dense.dot(factor[place], 0, kernel_row, 0, place + 1)
    norm = 1.0 if work.rbf else work.window.norm[index]
    return (norm - dense.dot(work.solved, 0, work.solved, 0, s.stored)) / s.reg


@helper
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    state, run, new = work.state, s.run, s.stored
    length = non_zeros(work.window, work.block, index, work.columns, work.values)
    for entry in range(length):
        state.stored_columns[run, new, entry] = work.columns[entry]
        state.stored_values[run, new, entry] = work.values[entry]
    state.stored_length[run, new], state.stored_norm[run, new] = length, work.window.norm[index]

    mix = state.factor[run, new]  # reg·Px, as a combination of the stored rows and this one
    for place in range(new):
        dense.add_scaled(mix, 0, -work.solved[place], state.factor[run, place], 0, place + 1)
    mix[new] = 1.0
    for head, step in enumerate(steps):
        dense.add_scaled(state.dual_weights[run, head], 0, step / s.reg, mix, 0, new + 1)
        if not work.rbf:
            _add_stored_rows(state.weights[run, head], step / s.reg, mix[: new + 1], state, run)
    scale = 1 / math.sqrt(s.reg * (1 + v))
    for place in range(new + 1):
        mix[place] *= scale
    if work.rbf:
        _rbf_kernels(work, s, new, new + 1)


@inlined
def _add_stored_rows(weights: Array, step: float, mix: Array, state: Parts, run: int) -> None:
    for place, share in enumerate(mix):
        columns, values = state.stored_columns[run, place], state.stored_values[run, place]
        for entry in range(state.stored_length[run, place]):
            weights[uint64(columns[entry])] += step * share * values[entry]


_scan = make_scan(_margin, _variance, _store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n, (_, n_heads, capacity) = block.double.shape[1], state.dual_weights.shape
    lanes = WIDTH if variant.rbf else 1
    work = Work(
        make_window(min(WIDTH, block.order.shape[1]), n, len(block.row_start) == 0),
        block,
        state,
        variant.rbf != 0,
        simd.aligned_zeros(n, lanes),
        np.empty((lanes, capacity)),
        np.empty(max(capacity, WIDTH)),
        np.empty(n, np.int64),
        np.empty(n),
    )
    s, scratch = np.zeros(1, cpu_run.RUN), np.empty((2, n_heads))
    for run in runs:
        cpu_run.open_run(s[0], run, settings, state, record)
        _walk(work, s[0], scratch, record, variant)
        cpu_run.close_run(s[0], state)


@helper
def _walk(work: Work, s: Parts, scratch: Array, record: Parts, variant: Parts) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    while position < block.order.shape[1] and s.live:
        count, position = fill(window, block, block.stream[s.run], position)
        read_labels(window, count, block.y[block.target[s.run]], scratch.shape[1] == 1)
        if work.rbf:
            for index in range(count):
                _spread(work, index, index, 1.0)
            _rbf_kernels(work, s, 0, s.stored)
        _scan(work, s, count, scratch, work.state, record, variant)
        if work.rbf:
            for index in range(count):
                _spread(work, index, index, 0.0)
