"""The sampled-gradient kernel for the CPU.

A few runs advance side by side. All of them draw, and prefetch the cells drawn, before any reads
one: the cache misses on the data then overlap.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import AER, LARGEST_STEP, READS_BEFORE_DOUBLING, tree
from torchbudget.engines.gradient.lane import (
    SCALARS,
    Lane,
    adopt_moments,
    enter,
    estimate_moments,
    leave,
    mass_of,
    sign,
    x_mass_of,
)
from torchbudget.engines.gradient.lazy_steps import aer_move, aer_project, prefetch_drop, scaled_step
from torchbudget.engines.host import (
    Array,
    Parts,
    below,
    cell,
    helper,
    inlined,
    kernel,
    pasted,
    philox,
    uniform,
)

_LANES = 16
_WORDS_AT_A_TIME = 128
_MOST_CACHED_FEATURES = 2048  # beyond this the lanes' own state misses the cache, as the data does
_MOST_DRAWS = 2**12  # in flight; runs that read more than this gain nothing from company


class Work(NamedTuple):
    scalars: Array  # [lanes]
    trees: Array  # [lanes, nodes]
    levels: Array
    entries: Array  # [lanes, 3, features]
    words: Array  # [lanes, slots, steps ahead]
    picks: Array  # [lanes, reads]
    draws: Array  # [lanes · reads]
    values: Array  # [reads]
    moves: Array  # [reads]
    scratch: Array  # [features], zero between uses


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n_features, n_steps = state.iterate.shape[1], block.order.shape[1]
    most_reads = record.columns.shape[2]
    n_lanes = min(_LANES, len(runs), _MOST_DRAWS // most_reads + 1)
    levels, n_slots = tree.plan_levels(n_features), (most_reads + 3) // 4 * 4
    ahead = max(min(_WORDS_AT_A_TIME // n_slots, n_steps), 1)
    work = Work(
        np.zeros(n_lanes, SCALARS),
        simd.aligned_zeros(n_lanes, levels[-1] * tree.NODE),
        levels,
        np.empty((n_lanes, 3, n_features)),
        np.empty((n_lanes, n_slots, ahead), np.uint32),
        np.empty((n_lanes, most_reads), np.int64),
        np.empty(n_lanes * most_reads, tree.DRAW),
        np.empty(most_reads),
        np.empty(most_reads),
        np.zeros(n_features),
    )
    for first in range(0, len(runs), n_lanes):
        _walk(runs[first : first + n_lanes], work, block, settings, state, record, variant)


@helper
def _walk(
    runs: Array,
    work: Work,
    block: Parts,
    settings: Parts,
    state: Parts,
    record: Parts,
    variant: Parts,
) -> None:
    rule, last = variant.rule, len(work.scratch) - 1
    is_wide = last >= _MOST_CACHED_FEATURES
    for index, run in enumerate(runs):
        _open(work.scalars[index], run, block, settings, state, record, rule)
        lane = _lane(work, state, index)
        if variant.two_phase:
            adopt_moments(lane, rule, state.second_moment[run])
        enter(lane, rule)

    for position in range(block.order.shape[1]):
        n_draws = 0
        for index in range(len(runs)):
            s = work.scalars[index]
            can_pay = s.live and s.k <= s.reads_left
            s.row = block.order[uint64(s.stream), position] if can_pay else -1
            if s.row >= 0:
                simd.prefetch(block.y, s.target * block.y.shape[1] + s.row)
                n_draws = _draw(work, s, index, n_draws, block, state, rule)
        draws = work.draws[:n_draws]
        tree.descend(work.trees, work.levels, draws, last, rule == AER)
        for draw in draws:
            work.picks[uint64(draw.lane), uint64(draw.slot)] = draw.column
            _prefetch_cell(block, work.scalars[uint64(draw.lane)].row, draw.column)
        if is_wide:
            _prefetch_lanes(work, len(runs))

        for index in range(len(runs)):
            lane = _lane(work, state, index)
            if lane.s.row >= 0:
                _step(lane, work, work.picks[index], position, block, state, record, variant)
                if is_wide and rule == AER:
                    prefetch_drop(lane)
        for index in range(len(runs)):
            lane = _lane(work, state, index)
            if lane.s.row >= 0 and lane.s.live:
                if rule == AER:
                    aer_project(lane)
                if lane.s.seen >= lane.s.rebase_at:
                    leave(lane, rule)
                    enter(lane, rule)

    for index, run in enumerate(runs):
        leave(_lane(work, state, index), rule)
        state.examples_seen[run] = work.scalars[index].seen
        state.attributes_read[run] = settings.max_attributes[run] - work.scalars[index].reads_left


@pasted
def _open(
    s: Parts, run: int, block: Parts, settings: Parts, state: Parts, record: Parts, rule: int
) -> None:
    s.run, s.stream, s.target = run, block.stream[run], block.target[run]
    s.seed, s.seen = settings.seed[run], state.examples_seen[run]
    s.k, s.half = settings.k[run], (settings.k[run] + 1) // 2
    s.radius, s.n_examples = settings.radius[run], settings.n_examples[run]
    s.gain = (2 / settings.pace[run] if rule == AER else settings.pace[run]) / s.half
    s.reads_left = settings.max_attributes[run] - state.attributes_read[run]
    s.live = not state.diverged[run] and record.fault[run, 0] < 0
    s.words_to = 0


@pasted  # a compiled function cannot return a record
def _lane(work: Work, state: Parts, index: int) -> Lane:
    at = uint64(index)
    s = work.scalars[at]
    value, norm, boost = work.entries[at, 0], work.entries[at, 1], work.entries[at, 2]
    iterate, settled = state.iterate[uint64(s.run)], state.weight_sum[uint64(s.run)]
    return Lane(s, work.trees[at], work.levels, value, norm, boost, iterate, settled)


@inlined
def _total_mass(s: Parts, rule: int) -> float:
    return 0.0 if rule == AER and s.count == 0 else s.mass - s.offset * s.count


@inlined
def _prefetch_cell(block: Parts, row: int, column: int) -> None:
    if len(block.single):
        simd.prefetch(block.single, row * block.single.shape[1] + column)
    else:
        simd.prefetch(block.double, row * block.double.shape[1] + column)


@helper
def _prefetch_lanes(work: Work, n_lanes: int) -> None:
    for index in range(n_lanes):
        s, picks = work.scalars[index], work.picks[index]
        for slot in range(s.n_reads if s.row >= 0 else 0):
            simd.prefetch(work.entries[index, 0], picks[slot])
            if slot < s.half:
                tree.prefetch_path(work.trees[index], work.levels, picks[slot])


@pasted
def _draw(
    work: Work, s: Parts, index: int, n_draws: int, block: Parts, state: Parts, rule: int
) -> int:
    """Pick a lane's uniform columns, and queue its weighted draws; return the queue's length."""
    words, picks, taken = work.words[index], work.picks[index], work.scratch
    n_features, total = len(taken), _total_mass(s, rule)
    if s.seen >= s.words_to:
        s.words_from, s.words_to = s.seen, s.seen + words.shape[1]
        _make_words(words, s.seed, s.seen + 1, s.k)
    now, n_uniform = uint64(s.seen - s.words_from), 0 if s.x_mass > 0 else s.half
    for slot in range(n_uniform):
        if rule == AER:  # Floyd's algorithm makes them distinct
            top = n_features - s.half + slot
            column = below(words[slot, now], top + 1)
            column = top if taken[uint64(column)] else column
            taken[uint64(column)] = 1
        else:
            column = below(words[slot, now], n_features)
        picks[slot] = column
        _prefetch_cell(block, s.row, column)
        simd.prefetch(state.weight_sum, s.run * n_features + column)
        simd.prefetch(work.entries, index * 3 * n_features + column)
    if rule == AER:
        for slot in range(n_uniform):
            taken[uint64(picks[slot])] = 0
    s.n_reads = s.k if total > 0 else s.half
    for slot in range(uint64(n_uniform), uint64(s.n_reads)):
        draw, for_x = work.draws[uint64(n_draws)], slot < uint64(s.half)
        draw.point = uniform(words[slot, now]) * (s.x_mass if for_x else total)
        draw.start = index * work.trees.shape[1] + (tree.COUNT if for_x else tree.MASS)
        draw.offset, draw.column, draw.lane, draw.slot = s.offset, 0, index, slot
        n_draws += 1
    return n_draws


@pasted
def _step(
    lane: Lane,
    work: Work,
    columns: Array,
    position: int,
    block: Parts,
    state: Parts,
    record: Parts,
    variant: Parts,
) -> None:
    """Read a lane's cells and move its iterate. AER's projection is left to the caller."""
    s, rule, values, moves = lane.s, variant.rule, work.values, work.moves
    run, size = uint64(s.run), 0.0
    for slot in range(s.n_reads):
        values[slot] = cell(block, s.row, columns[slot])
        size += values[slot] * 0
    margin = _estimate_margin(lane, rule, columns, values) if s.n_reads == s.k else 0.0
    gain = (block.y[uint64(s.target), uint64(s.row)] - margin) * s.gain
    for slot in range(s.half):
        rarity = np.float64(len(work.scratch))
        if s.x_mass > 0:
            rarity = s.x_mass / x_mass_of(lane, rule, columns[slot])
        moves[slot] = gain * rarity * values[slot]
        size += abs(moves[slot])
    if record.margin.shape[1]:
        for slot in range(s.n_reads):
            record.columns[run, position, slot] = columns[slot]
    if not size < LARGEST_STEP:
        _stop(s, columns, values, record.fault, state.diverged)
        return
    s.reads_left -= s.k
    s.seen += 1
    if record.margin.shape[1]:
        record.margin[run, position] = margin
    if rule == AER:
        aer_move(lane, columns, moves, size)
    else:
        scaled_step(lane, rule, columns, moves, size, work.scratch)
        if variant.two_phase:
            _count_reads(lane, rule, columns, values, state)


@helper
def _make_words(words: Array, seed: int, first_step: int, k: int) -> None:
    for group in range((k + 3) // 4):
        a, b = words[4 * group], words[4 * group + 1]
        c, d = words[4 * group + 2], words[4 * group + 3]
        for step in range(words.shape[1]):
            a[step], b[step], c[step], d[step] = philox(seed, first_step + step, group)


@inlined
def _estimate_margin(lane: Lane, rule: int, columns: Array, values: Array) -> float:
    s, terms = lane.s, 0.0
    for slot in range(uint64(s.half), uint64(s.k)):
        value = lane.value[uint64(columns[slot])]
        if rule == AER:
            terms += sign(value) * values[slot]
        else:
            mass = mass_of(lane, rule, columns[slot], value)
            terms += value / mass * values[slot] if mass > 0 else 0.0
    if rule == AER:
        return terms * _total_mass(s, rule) * s.share / s.half
    return terms * s.mass * s.scale / (s.k - s.half)


@helper
def _stop(s: Parts, columns: Array, values: Array, fault: Array, diverged: Array) -> None:
    """Stop a run whose step is not finite: a value that it read is at fault, or it diverged."""
    s.live = False
    for slot in range(s.n_reads):
        if not math.isfinite(values[slot]):
            fault[s.run, 0], fault[s.run, 1] = s.row, columns[slot]
            return
    diverged[s.run] = True
    s.reads_left -= s.k


@inlined
def _count_reads(lane: Lane, rule: int, columns: Array, values: Array, state: Parts) -> None:
    s, run = lane.s, uint64(lane.s.run)
    for slot in range(s.half):
        state.square_sum[run, uint64(columns[slot])] += values[slot] * values[slot]
        state.read_count[run, uint64(columns[slot])] += 1
    if s.n_examples:
        due = s.seen == max(s.n_examples // 10, 1)
    else:
        enough = s.seen * s.half >= READS_BEFORE_DOUBLING * len(lane.value)
        due = enough and s.seen & (s.seen - 1) == 0
    if due:
        estimate_moments(state.square_sum[run], state.read_count[run], state.second_moment[run])
        adopt_moments(lane, rule, state.second_moment[run])
        s.rebase_at = s.seen
