"""AER's projection: take one amount from every magnitude, and drop the entries that it passes.

How many drop is unpredictable. So the lanes go in rounds, with no branch on any one of them.
"""

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import tree
from torchbudget.engines.gradient.lane import Lane, Work, is_wide, lane_of, sign
from torchbudget.engines.gradient.lazy_steps import OFFSET_RANGE
from torchbudget.engines.host import Array, Parts, inlined, pasted
from torchbudget.engines.simd import peek


@pasted
def project(work: Work, state: Parts, moving: Array) -> None:
    """Project these lanes. A round drops one entry from every lane that must."""
    lanes, columns, n_left = work.dropping[0], work.dropping[1], 0
    for index in moving:
        lanes[uint64(n_left)] = index
        n_left += _raise_offset(work.scalars[uint64(index)])
    while n_left:
        n_now, n_left = n_left, 0
        for place in range(n_now):
            lane = lane_of(work, state, lanes[place])
            columns[place] = tree.find_at_most(lane.tree, lane.levels, lane.s.offset)
            if is_wide(work):
                simd.prefetch(lane.value, columns[place])
                simd.prefetch(lane.settled, columns[place])
                tree.prefetch_path(lane.tree, lane.levels, columns[place])
        for place in range(n_now):
            index = lanes[uint64(n_left)] = lanes[place]
            n_left += _drop(lane_of(work, state, index), columns[place])


@inlined
def _raise_offset(s: Parts) -> bool:
    """Bring the iterate back to the ball; return whether an entry must be dropped for that."""
    ball = s.radius * s.seen
    is_outside, offset = s.mass - s.offset * s.count > ball, (s.mass - ball) / s.count
    s.offset = offset if is_outside else s.offset
    return is_outside & (s.low <= offset) & (s.count > 1)


@inlined
def _drop(lane: Lane, column: int) -> bool:
    """Drop the entry that ``tree.find_at_most`` gave; return whether another must go."""
    s = lane.s
    drops = np.float64(peek(lane.tree, tree.leaf(column) + tree.LOW) <= s.offset)
    old = lane.value[uint64(column)] * drops
    lane.value[uint64(column)] -= old
    lane.settled[uint64(column)] += old * s.scale_sum - sign(old) * s.offset_sum
    s.mass, s.count = s.mass - abs(old), s.count - drops
    s.low = tree.take_out(lane.tree, lane.levels, column, abs(old), drops)
    s.offset = (s.mass - s.radius * s.seen) / s.count
    return (s.low <= s.offset) & (s.count > 1)


@inlined
def add_to_mean(s: Parts) -> None:
    s.scale_sum += s.share
    s.offset_sum += s.offset * s.share
    if s.offset > OFFSET_RANGE * (s.radius * s.seen):
        s.rebase_at = s.seen
