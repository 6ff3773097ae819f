"""RLS over the stored rows, on the CPU. The caller has made room for what a block can store.

A run's margins come from its dual weights and the table in ``gram``, which the runs of a stream
share, and the rows that are likely to need a variance go through the factor together. With the
linear kernel, a run that is alone or stores few of its rows works through w instead: a screened row
then costs only its non-zeros, and a stored one two passes over the stored entries.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel, pasted
from torchbudget.engines.sampler import cpu_run, gram
from torchbudget.engines.sampler.cpu_deciding import may_need_variance
from torchbudget.engines.sampler.cpu_protocol import make_scan
from torchbudget.engines.sampler.window import (
    Window,
    fill,
    inner,
    make_window,
    non_zeros,
    read_labels,
)
from torchbudget.engines.simd import HALF, WIDTH

_WINDOW, _MOST_DENSE_CELLS = 256, 2**21
_FEWEST_SHARING, _MOST_SHARING = 4, 32  # runs
_STEPS_A_STORED_ROW = 32  # past this, w is the cheaper way to the margins
_FEWEST_FORESEEN = 3  # that pay for a wider pass over the factor
FILLED, PLANNED_TO, SOLVED = range(3)  # rows of the window, twice, then of the factor


class Work(NamedTuple):
    window: Window
    block: Parts
    state: Parts
    variant: Parts
    gram: gram.Gram
    counters: Array
    ends: Array  # [runs, capacity + 1]: the entries before each stored row
    lines: Array  # [runs, capacity]: each stored row's line in the table
    kernels: Array  # the table itself or, for RBF, what the run in hand makes of it
    margins: Array  # [heads, padded window]
    margins_at: Array  # [packs of the window]: the rows stored when their margins were found
    guesses: Array  # [heads]: the margins of a row ahead
    slot: Array  # [window]: a foreseen row's column in the next three, or -1
    foreseen: Array  # [capacity, 8]: k
    solved: Array  # [capacity, 8]: −MᵀMk
    sums: Array  # [5, 8]: the last is ‖Mk‖²
    spread_out: Array  # [features]: the row in hand; else zeros
    kernel_row: Array  # [capacity]: the row in hand against the stored ones
    mix: Array  # [capacity]


@inlined
def _margin(work: Work, s: Parts, index: int, head: int) -> float:
    if not s.by_gram:
        _, n_heads, n = work.state.weights.shape
        start = (s.run * n_heads + head) * n
        return inner(work.window, work.block, index, work.state.weights, start)
    if work.margins_at[uint64(index // WIDTH)] != s.stored:
        work.margins_at[uint64(index // WIDTH)], lines = s.stored, work.lines[s.member, : s.stored]
        _combine(work.margins, work.state.dual_weights[s.run], work.kernels, lines, index & -WIDTH)
    return work.margins[uint64(head), uint64(index)]


@helper
def _combine(margins: Array, weights: Array, kernels: Array, lines: Array, start: int) -> None:
    for head in range(len(weights)):
        sums = other = simd.splat(0.0)
        for place, line in enumerate(lines):  # two sums take turns, so neither waits for itself
            pack = simd.load(kernels[uint64(line)], start)
            sums, other = simd.multiply_add(pack, weights[head, uint64(place)], other), sums
        simd.store(margins[head], start, simd.multiply_add(sums, 1.0, other))


@helper
def _gather(out: Array, stride: int, kernels: Array, lines: Array, index: int) -> None:
    for place, line in enumerate(lines):
        simd.poke(out, place * stride, kernels[uint64(line), uint64(index)])


@inlined
def _spread(row: Array, columns: Array, values: Array, length: int, is_wanted: bool) -> None:
    """Write some non-zeros into a row of zeros, or clear them."""
    for entry in range(length):
        row[uint64(columns[entry])] = values[entry] if is_wanted else 0.0


@helper
def _rbf(out: Array, products: Array, norms: Array, stored_norm: float, gamma: float) -> None:
    dense.clear(out)
    for index, norm in enumerate(norms):
        out[index] = math.exp(-gamma * max(norm + stored_norm - 2 * products[index], 0.0))


@pasted
def _find_rbf(work: Work, s: Parts, place: int) -> None:
    line, norms = work.lines[s.member, place], work.window.norm[: work.counters[FILLED]]
    stored_norm = work.state.stored_norm[s.run, place]
    _rbf(work.kernels[line], work.gram.products[line], norms, stored_norm, s.gamma)


@pasted
def _look_ahead(work: Work, s: Parts, first: int) -> None:
    """Solve for this row, and for the next ones that are likely to need a variance."""
    window, index, count, n_rows = work.window, first, 0, s.stored & -4
    while index < work.counters[FILLED] and count < HALF:
        for head in range(len(work.guesses)):
            work.guesses[head] = _margin(work, s, index, head)
        bound = (1.0 if work.variant.rbf else window.norm[index]) * s.spread
        work.slot[index] = -1
        if index == first or may_need_variance(
            s, window, index, index - first, work.guesses, bound, work.variant
        ):
            lines = work.lines[s.member, :n_rows]
            _gather(work.foreseen[0, count:], HALF, work.kernels, lines, index)
            work.slot[index], count = count, count + 1
        index += 1
    n_rows *= count >= _FEWEST_FORESEEN
    work.counters[PLANNED_TO], work.counters[SOLVED] = index, n_rows
    factor = work.state.factor[s.run]
    dense.many_through_triangle(work.solved, factor, n_rows, work.foreseen, work.sums)


@helper
def _variance(work: Work, s: Parts, index: int) -> float:
    """Leave −MᵀMk in ``mix``, from the same pass over M that gives the variance."""
    state, row, first, explained = work.state, work.kernel_row, 0, 0.0
    dense.clear(work.mix[: simd.padded(s.stored + 1)])
    if s.by_gram:
        if index >= work.counters[PLANNED_TO]:
            _look_ahead(work, s, index)
        _gather(row, 1, work.kernels, work.lines[s.member, : s.stored], index)
        slot = work.slot[index]
        if slot >= 0:
            first, explained = work.counters[SOLVED], work.sums[4, slot]
            for place in range(first):
                work.mix[place] = work.solved[place, slot]
    else:
        columns, values = state.stored_columns[s.run], state.stored_values[s.run]
        own_columns, own_values = work.gram.columns, work.gram.values
        length = non_zeros(work.window, work.block, index, own_columns, own_values)
        _spread(work.spread_out, own_columns, own_values, length, True)
        for place in range(s.stored):
            start, end = work.ends[s.member, place], work.ends[s.member, place + 1]
            row[place] = dense.sparse_dot(columns, values, start, end, work.spread_out, 0)
        _spread(work.spread_out, own_columns, own_values, length, False)
    explained += dense.through_triangle(work.mix, state.factor[s.run], first, s.stored, row)
    return ((1.0 if work.variant.rbf else work.window.norm[index]) - explained) / s.reg


@helper
def _add_stored(state: Parts, run: int, head: int, scale: float, shares: Array) -> None:
    """Add a combination of the first stored rows to w."""
    columns, values, end = state.stored_columns[run], state.stored_values[run], 0
    for place, share in enumerate(shares):
        first, end = end, end + state.stored_length[run, place]
        dense.add_sparse(state.weights[run, head], scale * share, columns, values, first, end)


@helper
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    state, table, run, new, ends = work.state, work.gram, s.run, s.stored, work.ends[s.member]
    length = non_zeros(work.window, work.block, index, table.columns, table.values)
    for entry in range(length):
        state.stored_columns[run, ends[new] + entry] = table.columns[entry]
        state.stored_values[run, ends[new] + entry] = table.values[entry]
    ends[new + 1] = ends[new] + length
    state.stored_length[run, new], state.stored_norm[run, new] = length, work.window.norm[index]

    mix = work.mix  # reg·Px, as a combination of the stored rows and this one
    mix[new] = 1.0
    for head, step in enumerate(steps):
        dense.add_scaled(state.dual_weights[run, head], 0, step / s.reg, mix, 0, new + 1)
        if not s.by_gram:
            _add_stored(state, run, head, step / s.reg, mix[: new + 1])
    scale = 1 / math.sqrt(s.reg * (1 + v))
    dense.add_scaled(state.factor[run], new * (new + 1) // 2, scale, mix, 0, new + 1)
    if not s.by_gram:
        return
    if table.line_of[index] < 0:
        line = table.line_of[index] = gram.add_line(table, run, ends[new], ends[new + 1])
        _spread(work.spread_out, table.columns, table.values, length, True)
        count = work.counters[FILLED]
        gram.fill_line(table, line, work.spread_out, work.window, work.block, index + 1, count)
        _spread(work.spread_out, table.columns, table.values, length, False)
    work.lines[s.member, new] = table.line_of[index]
    if work.variant.rbf:
        _find_rbf(work, s, new)


_scan = make_scan(_margin, _variance, _store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n, (_, n_heads, capacity) = block.double.shape[1], state.dual_weights.shape
    is_dense, n_steps = len(block.row_start) == 0, block.order.shape[1]
    size = min(WIDTH if is_dense and n * _WINDOW > _MOST_DENSE_CELLS else _WINDOW, n_steps)
    most, width = min(_MOST_SHARING, len(runs)), simd.padded(size)
    may_share = n_steps >= WIDTH and most >= _FEWEST_SHARING
    rows = capacity if variant.rbf or may_share else 0  # that the table may have to serve
    table = gram.make_gram(most * rows, size, n)
    work = Work(
        make_window(size, n, is_dense),
        block,
        state,
        variant,
        table,
        np.zeros(3, np.int64),
        np.zeros((most, capacity + 1), np.int64),
        np.empty((most, rows), np.int64),
        np.empty((most * rows, width)) if variant.rbf else table.products,
        np.empty((n_heads, width)),
        np.empty(width // WIDTH, np.int64),
        np.empty(n_heads),
        np.empty(size, np.int64),
        simd.aligned_zeros(rows, HALF),
        simd.aligned_zeros(rows, HALF),
        simd.aligned_zeros(5, HALF),
        np.zeros(n),
        simd.aligned_zeros(1, simd.padded(capacity))[0],
        simd.aligned_zeros(1, capacity + 2 * WIDTH)[0],
    )
    scalars, scratch = np.zeros(most, cpu_run.RUN), simd.aligned_zeros(2, n_heads)
    while len(runs):
        group = scalars[: cpu_run.open_stream(scalars, runs, block, settings, state, record)]
        _open(work, group)
        _walk(work, group, scratch, record)
        _close(group, state, variant.rbf)
        runs = runs[len(group) :]


@helper
def _open(work: Work, group: Array) -> None:
    gram.forget(work.gram)
    is_shared = len(group) >= _FEWEST_SHARING and len(work.foreseen) > 0
    for member, s in enumerate(group):
        stores_often = s.queried < s.max_labels and s.seen < _STEPS_A_STORED_ROW * (s.stored + 1)
        s.member, ends = member, work.ends[member]
        s.by_gram = work.variant.rbf != 0 or (stores_often and is_shared)
        for place in range(s.stored):
            ends[place + 1] = ends[place] + work.state.stored_length[s.run, place]
            if s.by_gram:
                line = gram.find_line(work.gram, work.state, s.run, ends[place], ends[place + 1])
                work.lines[member, place] = line


@helper
def _walk(work: Work, group: Array, scratch: Array, record: Parts) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    while position < block.order.shape[1]:
        count, position = fill(window, block, block.stream[group[0].run], position)
        work.counters[FILLED] = count
        gram.fill_products(work.gram, work.state, window, block, count)
        for s in group:
            if not s.live:
                continue
            read_labels(window, count, block.y[block.target[s.run]], scratch.shape[1] == 1)
            work.counters[PLANNED_TO] = 0
            for pack in range(len(work.margins_at)):
                work.margins_at[pack] = -1
            for place in range(s.stored if work.variant.rbf else 0):
                _find_rbf(work, s, place)
            _scan(work, s, count, scratch, work.state, record, work.variant)


@helper
def _close(group: Array, state: Parts, is_rbf: int) -> None:
    for s in group:
        is_stale = s.by_gram and not is_rbf and s.stored > state.examples_stored[s.run]
        for head in range(state.weights.shape[1] if is_stale else 0):
            state.weights[s.run, head] = 0
            _add_stored(state, s.run, head, 1.0, state.dual_weights[s.run, head][: s.stored])
        cpu_run.close_run(s, state)
