"""The updates of AER, AERR and AELR in O(k log d), on a lane's lazy form.

Each adds ``moves`` to the columns in ``picks``. ``size`` is the sum of their magnitudes.
"""

import math

from numba import uint64

from torchbudget.engines.gradient import AER, AERR, tree
from torchbudget.engines.gradient.lane import Lane, enter, hyperbolic, leave, mass_of, sign
from torchbudget.engines.host import Array, helper, inlined

# How far a lazy quantity may outgrow what it stands for before it is re-based.
OFFSET_RANGE = 2.0**10
_SCALE_RANGE = 2.0**16
_FALL_RANGE = 2.0**10
_FAR = 1e300  # above any offset


@inlined
def aer_move(lane: Lane, picks: Array, moves: Array, size: float) -> None:
    s = lane.s
    ball, s.share = s.radius * s.seen, 1 / s.seen
    if size > OFFSET_RANGE * ball:
        _wild_aer_step(lane, picks, moves, ball)
        return
    for slot in range(s.half):
        at = uint64(picks[slot])
        old = lane.value[at]
        z = old - sign(old) * s.offset + moves[slot]
        new = lane.value[at] = z + sign(z) * s.offset
        low = abs(new) + (1 - abs(sign(z))) * _FAR  # a branch would often be mispredicted
        lane.settled[at] += (old - new) * s.scale_sum - (sign(old) - sign(z)) * s.offset_sum
        mass, count = abs(new) - abs(old), abs(sign(z)) - abs(sign(old))
        s.mass, s.count, s.low = s.mass + mass, s.count + count, min(s.low, low)
        tree.change(lane.tree, lane.shape, picks[slot], mass, count, low)


@helper
def _wild_aer_step(lane: Lane, picks: Array, moves: Array, ball: float) -> None:
    """Take a step that dwarfs the ball densely, measuring magnitudes from the largest."""
    leave(lane, AER)
    z, largest, norm = lane.iterate, 0.0, 0.0
    for slot in range(lane.s.half):
        z[picks[slot]] += moves[slot]
    for entry in z:
        largest, norm = max(largest, abs(entry)), norm + abs(entry)
    if norm > ball:
        cut, n_kept = -ball, len(z) + 1
        while True:
            total, count = 0.0, 0
            for entry in z:
                if abs(entry) - largest > cut:
                    total, count = total + (abs(entry) - largest), count + 1
            if count >= n_kept:
                break
            cut, n_kept = (total - ball) / count, count
        for column, entry in enumerate(z):
            z[column] = sign(entry) * max(abs(entry) - largest - cut, 0.0)
    enter(lane, AER)


@inlined
def scaled_step(
    lane: Lane, rule: int, picks: Array, moves: Array, size: float, pending: Array
) -> None:
    """``pending`` [features] is zero before and after: it sums the moves of a repeated column."""
    s = lane.s
    if rule == AERR and size > _SCALE_RANGE * s.radius * s.scale:
        leave(lane, rule)
        enter(lane, rule)
    for slot in range(s.half):
        pending[uint64(picks[slot])] += moves[slot]
    for slot in range(s.half):
        at = uint64(picks[slot])
        move, pending[at], old = pending[at], 0.0, lane.value[at]
        if move == 0:
            continue
        if rule == AERR:
            new = old + move / s.scale
            s.norm += new * new - old * old
        else:
            lane.iterate[at] += min(max(move, -1.0), 1.0)
            new, norm = hyperbolic(lane.iterate[at], s.shift)
            s.norm += norm - lane.norm[at]
            lane.norm[at] = norm
        lane.value[at] = new
        lane.settled[at] += (old - new) * s.scale_sum
        s.mass += tree.set_mass(lane.tree, lane.shape, picks[slot], mass_of(lane, rule, at, new))
        s.peak_mass, s.peak_norm = max(s.peak_mass, s.mass), max(s.peak_norm, s.norm)
    if s.mass * _FALL_RANGE < s.peak_mass or s.norm * _FALL_RANGE < s.peak_norm:
        leave(lane, rule)
        enter(lane, rule)
    if rule != AERR:
        s.scale = s.radius / s.norm
    elif s.scale * s.scale * s.norm > s.radius * s.radius:
        s.scale = s.radius / math.sqrt(s.norm)
    s.scale_sum += s.scale
    if s.scale * _SCALE_RANGE < s.first_scale:
        s.rebase_at = s.seen
