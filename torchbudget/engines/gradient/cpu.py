"""The sampled-gradient kernel for the CPU.

A few runs advance side by side. All of them finish one part of a step before any begins the next,
so that their cache misses and their chains of dependent operations overlap.
"""

import math

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import AER, LARGEST_STEP, READS_BEFORE_DOUBLING, tree
from torchbudget.engines.gradient.lane import (
    SCALARS,
    Lane,
    Work,
    adopt_moments,
    enter,
    estimate_moments,
    lane_of,
    leave,
    mass_of,
    sign,
    total_mass,
    x_mass_of,
)
from torchbudget.engines.gradient.lazy_steps import aer_move, scaled_step
from torchbudget.engines.gradient.picks import pick_columns, prefetch_pages, renew_words
from torchbudget.engines.gradient.projection import add_to_mean, project
from torchbudget.engines.host import (
    Array,
    Parts,
    cell,
    helper,
    inlined,
    kernel,
    pasted,
)

_LANES = 16
_WORDS_AT_A_TIME = 128
_MOST_DRAWS = 2**12  # in flight; runs that read more than this gain nothing from company


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n_features, n_steps = state.iterate.shape[1], block.order.shape[1]
    most_reads = record.columns.shape[2]
    n_lanes = min(_LANES, len(runs), _MOST_DRAWS // most_reads + 1)
    shape, n_slots = tree.plan(n_features), (most_reads + 3) // 4 * 4
    ahead = max(min(_WORDS_AT_A_TIME // n_slots, n_steps), 1)
    trees = simd.aligned_zeros(n_lanes, shape.size * (1 + variant.two_phase))
    n_scaled = 0 if variant.rule == AER else n_features
    work = Work(
        np.zeros(n_lanes, SCALARS),
        trees,
        shape,
        trees if variant.rule == AER else np.empty((n_lanes, n_features)),
        np.empty((n_lanes, 2, n_scaled)),
        np.empty((n_lanes, n_slots, ahead), np.uint32),
        np.empty((n_lanes, most_reads), np.int64),
        np.empty(n_lanes * most_reads, tree.DRAW),
        np.empty((n_lanes, most_reads)),
        np.empty((n_lanes, most_reads)),
        np.empty(n_lanes, np.int64),
        np.empty((2, n_lanes), np.int64),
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
    rule = variant.rule
    for index, run in enumerate(runs):
        _open(work.scalars[index], run, block, settings, state, record, rule)
        lane = lane_of(work, state, index)
        if variant.two_phase:
            adopt_moments(lane, rule, state.second_moment[run])
        enter(lane, rule)

    n_steps, ahead = block.order.shape[1], work.words.shape[2]
    for start in range(0, n_steps, ahead):
        renew_words(work, len(runs), rule)
        span = start, min(start + ahead, n_steps)
        prefetch_pages(work, len(runs), span, block)
        if rule == AER:  # with a constant rule, LLVM leaves the other rules' branches out
            _take_steps(span, len(runs), work, block, state, record, AER, 0)
        else:
            _take_steps(span, len(runs), work, block, state, record, rule, variant.two_phase)

    for index, run in enumerate(runs):
        leave(lane_of(work, state, index), rule)
        state.examples_seen[run] = work.scalars[index].seen
        state.attributes_read[run] = settings.max_attributes[run] - work.scalars[index].reads_left


@inlined
def _take_steps(
    span: tuple[int, int],
    n_lanes: int,
    work: Work,
    block: Parts,
    state: Parts,
    record: Parts,
    rule: int,
    two_phase: int,
) -> None:
    for position in range(span[0], span[1]):
        pick_columns(work, n_lanes, position, block, state, rule)
        n_moving = 0
        for index in range(n_lanes):
            lane = lane_of(work, state, index)
            if lane.s.row >= 0 and _read(lane, work, index, position, block, state, record, rule):
                work.moving[uint64(n_moving)] = index
                n_moving += 1
        moving = work.moving[:n_moving]
        for index in moving:
            lane, at = lane_of(work, state, index), uint64(index)
            if rule == AER:
                aer_move(lane, work.picks[at], work.moves[at], lane.s.size)
            else:
                scaled_step(lane, rule, work.picks[at], work.moves[at], lane.s.size, work.scratch)
                if two_phase:
                    _count_reads(lane, rule, work.picks[at], work.values[at], state)
        if rule == AER:
            project(work, state, moving)
        for index in moving:
            lane = lane_of(work, state, index)
            if rule == AER:
                add_to_mean(lane.s)
            if lane.s.seen >= lane.s.rebase_at:
                leave(lane, rule)
                enter(lane, rule)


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


@pasted
def _read(
    lane: Lane,
    work: Work,
    index: int,
    position: int,
    block: Parts,
    state: Parts,
    record: Parts,
    rule: int,
) -> bool:
    """Pay for a lane's cells and work out its moves; return whether it can take them."""
    s, columns, values, moves = lane.s, work.picks[index], work.values[index], work.moves[index]
    run, size = uint64(s.run), 0.0
    for slot in range(s.n_reads):
        values[slot] = cell(block, s.row, columns[slot])
        size += values[slot] * 0
    margin = _estimate_margin(lane, rule, columns, values) if s.n_reads == s.k else 0.0
    gain = (block.y[uint64(s.target), uint64(s.row)] - margin) * s.gain
    for slot in range(s.half):
        rarity = np.float64(len(work.scratch))
        if rule != AER and s.x_mass > 0:
            rarity = s.x_mass / x_mass_of(lane, rule, columns[slot])
        moves[slot] = gain * rarity * values[slot]
        size += abs(moves[slot])
    if record.margin.shape[1]:
        for slot in range(s.n_reads):
            record.columns[run, position, slot] = columns[slot]
    if not size < LARGEST_STEP:
        _stop(s, columns, values, record.fault, state.diverged)
        return False
    s.reads_left, s.seen, s.size = s.reads_left - s.k, s.seen + 1, size
    if record.margin.shape[1]:
        record.margin[run, position] = margin
    return True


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
        return terms * (total_mass(s, rule) * s.share / s.half)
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
        enough = s.seen * s.half >= READS_BEFORE_DOUBLING * len(lane.iterate)
        due = enough and s.seen & (s.seen - 1) == 0
    if due:
        estimate_moments(state.square_sum[run], state.read_count[run], state.second_moment[run])
        adopt_moments(lane, rule, state.second_moment[run])
        s.rebase_at = s.seen
