"""AER's projection: take one amount from every magnitude, and drop the entries that it passes.

How many drop is unpredictable. So the lanes go in rounds, with no branch on any one of them.
"""

from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import tree
from torchbudget.engines.gradient.lane import Lane, Work, lane_of, sign
from torchbudget.engines.gradient.lazy_steps import OFFSET_RANGE
from torchbudget.engines.host import Array, Parts, inlined, pasted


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
            columns[place] = tree.find_leaf(lane.tree, lane.shape, lane.s.offset)
            for line in (0, simd.LINE_WIDTH):
                simd.prefetch(lane.value, columns[place] + line)
                simd.prefetch(lane.settled, columns[place] + line)
        for place in range(n_now):
            index = lanes[uint64(n_left)] = lanes[place]
            n_left += _drop(lane_of(work, state, index), columns[place])


@inlined
def _raise_offset(s: Parts) -> bool:
    """Bring the iterate back to the ball; return whether an entry must be dropped for that."""
    offset = (s.mass - s.radius * s.seen) / s.count
    is_outside, s.offset = offset > s.offset, max(s.offset, offset)
    return is_outside & (s.low <= offset) & (s.count > 1)


@inlined
def _drop(lane: Lane, leaf: int) -> bool:
    """Drop an entry of the leaf that ``tree.find_leaf`` gave; return whether another must go."""
    s = lane.s
    column, old, s.low = tree.take_out(lane.tree, lane.shape, leaf, s.offset)
    lane.settled[uint64(column)] += old * s.scale_sum - sign(old) * s.offset_sum
    s.mass, s.count = s.mass - abs(old), s.count - abs(sign(old))
    s.offset = (s.mass - s.radius * s.seen) / s.count
    return (s.low <= s.offset) & (s.count > 1)


@inlined
def add_to_mean(s: Parts) -> None:
    s.scale_sum += s.share
    s.offset_sum += s.offset * s.share
    if s.offset > OFFSET_RANGE * (s.radius * s.seen):
        s.rebase_at = s.seen
