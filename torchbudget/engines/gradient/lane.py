"""A run while a kernel holds it: its lazy form, and the ways into and out of that form.

The iterate is ``scale·(value − sign(value)·offset)``; AER uses the offset, AERR and AELR the scale.
The sum of the iterates is ``settled + value·scale_sum − sign(value)·offset_sum``, so a step touches
only the columns that it changes. These differences cancel unless they are re-based now and then.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines.gradient import AELR, AER, AERR, MOMENT_FLOOR, tree
from torchbudget.engines.host import Array, Parts, helper, inlined, pasted

_WHOLE = ["run", "seed", "k", "half", "seen", "reads_left", "rebase_at", "words_from", "words_of"]
_WHOLE += ["stream", "target", "row", "n_reads", "live", "n_examples"]
_REAL = ["radius", "offset", "offset_sum", "scale", "scale_sum", "first_scale"]
_REAL += ["mass", "peak_mass", "count", "norm", "peak_norm", "shift", "x_mass"]
_REAL += ["low", "gain", "share", "size"]
SCALARS = np.dtype([(name, np.int64) for name in _WHOLE] + [(name, np.float64) for name in _REAL])
_STEPS_BETWEEN_REBASES = 4096
_MOST_CACHED_FEATURES = 2048


class Lane(NamedTuple):
    s: Any  # a record of SCALARS
    tree: Array  # for the two-phase forms, the tree of the reads for x follows
    shape: tree.Shape
    value: Array  # [features or more]; for AER, the tree's own leaves
    norm: Array  # [features]: each column's share of AELR's normaliser
    boost: Array  # [features]: √s, in the second phase
    iterate: Array  # the run's rows of the state
    settled: Array


class Work(NamedTuple):
    scalars: Array  # [lanes]
    trees: Array  # [lanes, cells]
    shape: tree.Shape
    lazy: Array  # [lanes, features or more]: each lane's `value`
    entries: Array  # [lanes, 2, features]
    words: Array  # [lanes, slots, steps ahead]; those of one seed and step share the first's
    picks: Array  # [lanes, reads]
    draws: Array  # [lanes · reads]
    values: Array  # [lanes, reads]
    moves: Array  # [lanes, reads]
    moving: Array  # [lanes]: those that take this step
    dropping: Array  # [2, lanes]: those in mid-projection, and their columns
    scratch: Array  # [features], zero between uses


@pasted  # a compiled function cannot return a record
def lane_of(work: Work, state: Parts, index: int) -> Lane:
    at = uint64(index)
    s = work.scalars[at]
    value, norm, boost = work.lazy[at], work.entries[at, 0], work.entries[at, 1]
    iterate, settled = state.iterate[uint64(s.run)], state.weight_sum[uint64(s.run)]
    return Lane(s, work.trees[at], work.shape, value, norm, boost, iterate, settled)


@inlined
def is_wide(work: Work) -> bool:
    """Return whether the lanes' own state misses the cache, as the data does."""
    return len(work.scratch) > _MOST_CACHED_FEATURES


@inlined
def total_mass(s: Parts, rule: int) -> float:
    return 0.0 if rule == AER and s.count == 0 else s.mass - s.offset * s.count


@inlined
def sign(value: float) -> float:
    return math.copysign(np.float64(value != 0), value)


@inlined
def hyperbolic(theta: float, shift: float) -> tuple[float, float]:
    """Return sinh θ and cosh θ, both times 2·exp(−shift)."""
    large, gap = math.exp(abs(theta) - shift), -math.expm1(-2 * abs(theta))
    return math.copysign(large * gap, theta), large * (2 - gap)


@inlined
def mass_of(lane: Lane, rule: int, column: int, value: float) -> float:
    if lane.s.x_mass > 0:
        return abs(value) * lane.boost[np.uint64(column)]
    return value * value if rule == AERR else abs(value)


@helper
def enter(lane: Lane, rule: int) -> None:
    """Build the lazy form from the state."""
    s, n_features = lane.s, len(lane.iterate)
    s.offset = s.offset_sum = s.scale_sum = s.shift = 0.0
    s.rebase_at = s.seen + max(_STEPS_BETWEEN_REBASES, 4 * n_features)
    if rule == AELR:
        for theta in lane.iterate:
            s.shift = max(s.shift, abs(theta))
    norm = 0.0
    for column in range(n_features):
        value = lane.iterate[column]
        if rule == AERR:
            norm += value * value
        elif rule == AELR:
            value, lane.norm[column] = hyperbolic(value, s.shift)
            norm += lane.norm[column]
        lane.value[column] = value
        if rule != AER:
            lane.tree[column] = mass_of(lane, rule, column, value)
    s.mass, count, s.low = tree.build(lane.tree, lane.shape)
    s.peak_mass, s.count = s.mass, count if rule == AER else 0.0
    s.norm = s.peak_norm = norm
    s.scale = s.first_scale = s.radius / norm if rule == AELR else 1.0
    s.share = 1 / max(s.seen, 1)


@helper
def leave(lane: Lane, rule: int) -> None:
    """Write the lazy form back to the state. AELR's θ is there already."""
    offset, offset_sum = lane.s.offset, lane.s.offset_sum
    scale, scale_sum = lane.s.scale, lane.s.scale_sum
    for column in range(len(lane.iterate)):
        value = lane.value[column]
        lane.settled[column] += value * scale_sum - sign(value) * offset_sum
        if rule != AELR:
            lane.iterate[column] = scale * (value - sign(value) * offset)


@helper
def adopt_moments(lane: Lane, rule: int, second_moment: Array) -> None:
    """Draw from these second moments from the next ``enter`` on, unless they are still zero."""
    lane.s.x_mass = 0.0
    if second_moment[0] > 0:
        for_x = lane.tree[lane.shape.size :]
        for column, moment in enumerate(second_moment):
            lane.boost[column] = math.sqrt(moment)
            for_x[column] = x_mass_of(lane, rule, column)
        lane.s.x_mass = tree.build(for_x, lane.shape)[0]


@inlined
def x_mass_of(lane: Lane, rule: int, column: int) -> float:
    boost = lane.boost[np.uint64(column)]
    return boost if rule == AERR else boost * boost


@helper
def estimate_moments(square_sum: Array, read_count: Array, second_moment: Array) -> None:
    mean = 0.0
    for column in range(len(square_sum)):
        second_moment[column] = square_sum[column] / max(read_count[column], 1.0)
        mean += second_moment[column] / len(square_sum)
    for column in range(len(square_sum)):
        second_moment[column] = (second_moment[column] / mean if mean > 0 else 0.0) + MOMENT_FLOOR
