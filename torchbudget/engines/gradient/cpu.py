"""The sampled-gradient kernel for the CPU.

A few runs advance side by side. All of them draw, and prefetch the cells drawn, before any reads
one: the cache misses on the data then overlap.
"""

import math

import numba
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
from torchbudget.engines.gradient.lazy_steps import aer_step, scaled_step
from torchbudget.engines.host import (
    Array,
    Parts,
    below,
    cell,
    helper,
    inlined,
    kernel,
    philox,
    uniform,
)

_LANES = 8
_WORDS_AT_A_TIME = 256


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n_features, n_steps = state.iterate.shape[1], block.order.shape[1]
    n_lanes, most_reads, rule = min(_LANES, len(runs)), record.columns.shape[2], variant.rule
    levels = tree.plan_levels(n_features)
    scalars = np.zeros(n_lanes, SCALARS)
    trees = simd.aligned_zeros(n_lanes, levels[-1] * tree.NODE)
    entries = np.empty((n_lanes, 3, n_features))
    n_slots = (most_reads + 3) // 4 * 4
    ahead = max(min(_WORDS_AT_A_TIME // n_slots, n_steps), 1)
    words = np.empty((n_lanes, n_slots, ahead), np.uint32)
    picks, values = np.empty((n_lanes, most_reads), np.int64), np.empty(most_reads)
    moves, pending = np.empty(most_reads), np.zeros(n_features)
    memory = scalars, trees, levels, entries

    for first in range(0, len(runs), n_lanes):
        group = runs[first : first + n_lanes]
        for index, run in enumerate(group):
            _open(scalars[index], run, settings, state, record)
            lane = _lane(memory, state, index)
            if variant.two_phase:
                adopt_moments(lane, rule, state.second_moment[run])
            enter(lane, rule)
        _walk(len(group), memory, words, picks, values, moves, pending, block, state, record, variant)
        for index, run in enumerate(group):
            leave(_lane(memory, state, index), rule)
            state.examples_seen[run] = scalars[index].seen
            state.attributes_read[run] = settings.max_attributes[run] - scalars[index].reads_left


@inlined
def _open(s: Parts, run: int, settings: Parts, state: Parts, record: Parts) -> None:
    s.run, s.seed, s.seen = run, settings.seed[run], state.examples_seen[run]
    s.k, s.half = settings.k[run], (settings.k[run] + 1) // 2
    s.radius, s.pace = settings.radius[run], settings.pace[run]
    s.n_examples = settings.n_examples[run]
    s.reads_left = settings.max_attributes[run] - state.attributes_read[run]
    s.live = not state.diverged[run] and record.fault[run, 0] < 0
    s.words_to = 0


@numba.njit(inline="always")  # a compiled function cannot return a record
def _lane(memory: Parts, state: Parts, index: int) -> Lane:
    scalars, trees, levels, entries = memory
    at = uint64(index)
    run = uint64(scalars[at].run)
    value, norm, boost = entries[at, 0], entries[at, 1], entries[at, 2]
    iterate, settled = state.iterate[run], state.weight_sum[run]
    return Lane(scalars[at], trees[at], levels, value, norm, boost, iterate, settled)


@helper
def _walk(
    n_lanes: int,
    memory: Parts,
    words: Array,
    picks: Array,
    values: Array,
    moves: Array,
    pending: Array,
    block: Parts,
    state: Parts,
    record: Parts,
    variant: Parts,
) -> None:
    rule, n_features = variant.rule, len(pending)
    for position in range(block.order.shape[1]):
        for index in range(n_lanes):
            lane = _lane(memory, state, index)
            s = lane.s
            s.row = -1
            if s.live and s.k <= s.reads_left:
                s.row = block.order[uint64(block.stream[uint64(s.run)]), position]
            if s.row >= 0:
                for slot in range(_draw(lane, rule, words[index], picks[index], pending)):
                    place = s.row * n_features + picks[index, slot]
                    if len(block.single):
                        simd.prefetch(block.single, place)
                    else:
                        simd.prefetch(block.double, place)

        for index in range(n_lanes):
            lane = _lane(memory, state, index)
            s, columns = lane.s, picks[index]
            if s.row < 0:
                continue
            run, n_reads = uint64(s.run), s.k if _total_mass(lane, rule) > 0 else s.half
            check = 0.0
            for slot in range(n_reads):
                values[slot] = cell(block, s.row, columns[slot])
                check += values[slot] * 0
            if record.margin.shape[1]:
                for slot in range(n_reads):
                    record.columns[run, position, slot] = columns[slot]
            if check != 0:
                _stop_at_fault(s, columns, values, record.fault)
                continue
            s.reads_left -= s.k

            margin = _estimate_margin(lane, rule, columns, values) if n_reads == s.k else 0.0
            residual = margin - block.y[uint64(block.target[run]), uint64(s.row)]
            gain = -residual * (2 / s.pace if rule == AER else s.pace) / s.half
            size = 0.0
            for slot in range(s.half):
                rarity = np.float64(n_features)
                if s.x_mass > 0:
                    rarity = s.x_mass / x_mass_of(lane, rule, columns[slot])
                moves[slot] = gain * rarity * values[slot]
                size += abs(moves[slot])
            if not size < LARGEST_STEP:
                state.diverged[run], s.live = True, False
                continue

            s.seen += 1
            if rule == AER:
                aer_step(lane, columns, moves, size)
            else:
                scaled_step(lane, rule, columns, moves, size, pending)
            if record.margin.shape[1]:
                record.margin[run, position] = margin
            if variant.two_phase:
                _count_reads(lane, rule, columns, values, state)
            if s.seen >= s.rebase_at:
                leave(lane, rule)
                enter(lane, rule)


@inlined
def _total_mass(lane: Lane, rule: int) -> float:
    s = lane.s
    return 0.0 if rule == AER and s.count == 0 else s.mass - s.offset * s.count


@inlined
def _draw(lane: Lane, rule: int, words: Array, picks: Array, taken: Array) -> int:
    """Put the next step's columns in ``picks``, and return how many there are."""
    s, last = lane.s, len(taken) - 1
    if s.seen >= s.words_to:
        s.words_from, s.words_to = s.seen, s.seen + words.shape[1]
        _make_words(words, s.seed, s.seen + 1, s.k)
    now = uint64(s.seen - s.words_from)
    if rule == AER:  # Floyd's algorithm makes them distinct
        for slot in range(s.half):
            top = last + 1 - s.half + slot
            column = below(words[slot, now], top + 1)
            picks[slot] = top if taken[uint64(column)] else column
            taken[uint64(picks[slot])] = 1
        for slot in range(s.half):
            taken[uint64(picks[slot])] = 0
    elif s.x_mass > 0:
        for slot in range(s.half):
            point = uniform(words[slot, now]) * s.x_mass
            picks[slot] = tree.draw(lane.tree, lane.levels, tree.COUNT, 0.0, point, last)
    else:
        for slot in range(s.half):
            picks[slot] = below(words[slot, now], last + 1)
    total = _total_mass(lane, rule)
    if not total > 0:
        return s.half
    for slot in range(uint64(s.half), uint64(s.k)):
        point = uniform(words[slot, now]) * total
        picks[slot] = tree.draw(lane.tree, lane.levels, tree.MASS, s.offset, point, last)
    return s.k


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
        return terms * _total_mass(lane, rule) / (s.seen * s.half)
    return terms * s.mass * s.scale / (s.k - s.half)


@helper
def _stop_at_fault(s: Parts, columns: Array, values: Array, fault: Array) -> None:
    slot = 0
    while math.isfinite(values[slot]):
        slot += 1
    fault[s.run, 0], fault[s.run, 1], s.live = s.row, columns[slot], False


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
