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
    mix: Array  # [capacity]
    ends: Array  # [capacity + 1]: the entries before each stored row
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
def _rbf_kernels(work: Work, s: Parts, first: int, stop: int) -> None:
    """Fill ``kernels`` for the window's rows against these stored ones."""
    state, inners, ends = work.state, work.mix, work.ends
    columns, values = state.stored_columns[s.run], state.stored_values[s.run]
    for place in range(first, stop):
        even, odd, start, end = simd.splat(0.0), simd.splat(0.0), ends[place], ends[place + 1]
        for entry in range(start, end - 1, 2):
            pack = simd.load(work.spread_out, columns[uint64(entry)] * WIDTH)
            even = simd.multiply_add(pack, simd.peek(values, entry), even)
            pack = simd.load(work.spread_out, columns[uint64(entry + 1)] * WIDTH)
            odd = simd.multiply_add(pack, simd.peek(values, entry + 1), odd)
        if (end - start) & 1:
            pack = simd.load(work.spread_out, columns[end - 1] * WIDTH)
            even = simd.multiply_add(pack, values[end - 1], even)
        simd.store(inners, 0, simd.multiply_add(even, 1.0, odd))
        for lane, norm in enumerate(work.window.norm):
            distance = norm + state.stored_norm[s.run, place] - 2 * inners[lane]
            work.kernels[lane, place] = math.exp(-s.gamma * max(distance, 0.0))


@helper
def _linear_kernel(work: Work, s: Parts, index: int) -> None:
    columns, values = work.state.stored_columns[s.run], work.state.stored_values[s.run]
    _spread(work, index, 0, 1.0)
    for place in range(s.stored):
        start, end = work.ends[place], work.ends[place + 1]
        work.kernels[0, place] = dense.sparse_dot(columns, values, start, end, work.spread_out, 0)
    _spread(work, index, 0, 0.0)


@helper
def _variance(work: Work, s: Parts, index: int) -> float:
    """Leave −MᵀMk in ``mix``, from the same pass over M that gives the variance."""
    if not work.rbf:
        _linear_kernel(work, s, index)
    kernel_row, factor = work.kernels[index if work.rbf else 0], work.state.factor[s.run]
    dense.clear(work.mix[: simd.padded(s.stored + 1)])
    explained = dense.through_triangle(work.mix, factor, s.stored, kernel_row)
    return ((1.0 if work.rbf else work.window.norm[index]) - explained) / s.reg


@helper
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    state, run, new, ends = work.state, s.run, s.stored, work.ends
    columns, values = state.stored_columns[run], state.stored_values[run]
    length = non_zeros(work.window, work.block, index, work.columns, work.values)
    for entry in range(length):
        columns[ends[new] + entry] = work.columns[entry]
        values[ends[new] + entry] = work.values[entry]
    ends[new + 1] = ends[new] + length
    state.stored_length[run, new], state.stored_norm[run, new] = length, work.window.norm[index]

    mix = work.mix  # reg·Px, as a combination of the stored rows and this one
    mix[new] = 1.0
    for head, step in enumerate(steps):
        dense.add_scaled(state.dual_weights[run, head], 0, step / s.reg, mix, 0, new + 1)
        weights = state.weights[run, head]
        for place in range(0 if work.rbf else new + 1):
            share = step / s.reg * mix[place]
            dense.add_sparse(weights, share, columns, values, ends[place], ends[place + 1])
    scale = 1 / math.sqrt(s.reg * (1 + v))
    dense.add_scaled(state.factor[run], new * (new + 1) // 2, scale, mix, 0, new + 1)
    if work.rbf:
        _rbf_kernels(work, s, new, new + 1)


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
        simd.aligned_zeros(lanes, simd.padded(capacity)),
        simd.aligned_zeros(1, capacity + 2 * WIDTH)[0],
        np.zeros(capacity + 1, np.int64),
        np.empty(n, np.int64),
        np.empty(n),
    )
    s, scratch = np.zeros(1, cpu_run.RUN), simd.aligned_zeros(2, n_heads)
    for run in runs:
        cpu_run.open_run(s[0], run, settings, state, record)
        _walk(work, s[0], scratch, record, variant)
        cpu_run.close_run(s[0], state)


@helper
def _walk(work: Work, s: Parts, scratch: Array, record: Parts, variant: Parts) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    for place in range(s.stored):
        work.ends[place + 1] = work.ends[place] + work.state.stored_length[s.run, place]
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
