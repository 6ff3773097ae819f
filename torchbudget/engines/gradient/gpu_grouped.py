"""The grouped form: about √d groups of √d columns. A step is O(k·√d).

The columns stay in global memory, and registers hold a summary of each group. Projection and
normalising change only the summaries. A group catches up when a step moves one of its columns, or
when AER's projection is about to pass one. That starts its sums afresh, so nothing needs re-basing.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.gpu import INFINITY, Parts, Value, pick, real
from torchbudget.engines.gradient import Variant
from torchbudget.engines.gradient import gpu_parts as parts
from torchbudget.engines.gradient.gpu_parts import AELR, AER, AERR, WILD, Layout, Run


class Groups(NamedTuple):
    """[groups] each. A column's ``value`` is its iterate, or for AELR 2·sinh θ / exp(edge).

    Its weight is now ``drift·value``; for AER, t·|w| is ``|value| − drift``. Since its group last
    caught up, its weights have summed to ``value·scale_sum − sign(value)·drift_sum``.
    """

    mass: Any  # of the values, for the draws that estimate w·x
    x_mass: Any  # for the draws that estimate x
    norm: Any  # AER: the number of non-zeros; AERR: Σ value²; AELR: Σ 2·cosh θ / exp(edge)
    edge: Any  # AER: the least magnitude that is not zero; AELR: the largest
    drift: Any
    scale_sum: Any
    drift_sum: Any


class Change(NamedTuple):
    """What happens to a group as it catches up. The last three are for AER's projection."""

    column: Any
    move: Any
    origin: Any  # magnitudes become (magnitude − origin) + lift,
    lift: Any
    floor: Any  # or zero if that is no more than this


@triton.jit
def enter(run: Run, variant: Variant, layout: Layout) -> Groups:
    zero = tl.zeros((layout.groups,), tl.float64)
    edge = zero + INFINITY if variant.rule == AER else zero
    drift = zero + 1 if variant.rule == AERR else zero
    return settle(Groups(zero, zero, zero, edge, drift, zero, zero), run, variant, layout)


@triton.jit
def settle(groups: Groups, run: Run, variant: Variant, layout: Layout) -> Groups:
    groups = _catch_up_all(groups, real(0), real(0), run, variant, layout)
    return _normalised(groups, run) if variant.rule == AELR else groups


@triton.jit
def draw(
    groups: Groups,
    coins: Value,
    first: Value,
    last: Value,
    for_x: tl.constexpr,
    run: Run,
    variant: Variant,
    layout: Layout,
) -> Parts:
    """Return the columns and weights of the slots from ``first`` up to ``last``, and the mass."""
    group_mass = groups.x_mass if for_x else _mass(groups, run, variant)
    through, total = tl.cumsum(group_mass, 0), tl.sum(group_mass)
    slots = tl.arange(0, coins.shape[0])
    drawn, weights = slots * 0, tl.zeros(coins.shape, tl.float64)
    for slot in range(first, tl.where(total > 0, last, first)):
        point = pick(coins, slots == slot) * total
        group = tl.sum((through <= point).to(tl.int32))
        group = tl.minimum(group, (run.n_features - 1) // layout.width)
        columns = group * layout.width + tl.arange(0, layout.width)
        value = _value(parts.load(run.iterate, columns, run), groups, group, variant, layout)
        weight = _drifted(value, _of(groups.drift, group, layout), variant)
        within = tl.cumsum(parts.mass_of(weight, columns, for_x, run, variant), 0)
        passed = within <= point - _of(through - group_mass, group, layout)
        column = tl.minimum(group * layout.width + tl.sum(passed.to(tl.int32)), run.n_features - 1)
        drawn = tl.where(slots == slot, column, drawn)
        weights = tl.where(slots == slot, pick(weight, columns == column), weights)
    return drawn, weights, total


@triton.jit
def update(
    groups: Groups,
    picks: Value,
    moves: Value,
    half: Value,
    t: Value,
    run: Run,
    variant: Variant,
    layout: Layout,
) -> Groups:
    slots = tl.arange(0, picks.shape[0])
    for slot in range(half):
        # A repeated column moves once, by the sum, which AELR clips.
        column = pick(picks, slots == slot)
        move, moves = (
            tl.sum(tl.where(picks == column, moves, 0)),
            tl.where(picks == column, 0, moves),
        )
        if move != 0:
            change = Change(column, move, real(0), real(0), real(0))
            groups = _catch_up(groups, column // layout.width, change, run, variant, layout)

    if variant.rule == AER:
        groups = _project_on_l1_ball(groups, picks, half, run.radius * t, run, variant, layout)
    if variant.rule == AELR:
        groups = _normalised(groups, run)
    mass, x_mass, norm, edge, drift, scale_sum, drift_sum = groups
    if variant.rule == AERR:
        drift *= tl.minimum(run.radius / tl.sqrt(tl.sum(norm * drift * drift)), 1)
    if variant.rule == AER:
        scale_sum, drift_sum = scale_sum + 1 / t, drift_sum + drift * (1 / t)
    else:
        scale_sum += drift
    return Groups(mass, x_mass, norm, edge, drift, scale_sum, drift_sum)


@triton.jit
def _of(summary: Value, group: Value, layout: Layout) -> Value:
    """Return a group's entry, once for each of its columns."""
    return tl.gather(summary, tl.zeros((layout.width,), tl.int32) + group, 0)


@triton.jit
def _value(iterate: Value, groups: Groups, group: Value, variant: Variant, layout: Layout) -> Value:
    value = iterate
    if variant.rule == AELR:
        # Until a group has first caught up, its edge is 0 and θ may be anything.
        value, _ = parts.hyperbolic(
            iterate, tl.maximum(_of(groups.edge, group, layout), tl.abs(iterate))
        )
    return value


@triton.jit
def _drifted(value: Value, drift: Value, variant: Variant) -> Value:
    if variant.rule == AER:
        now = tl.where(tl.abs(value) > drift, parts.signed(tl.abs(value) - drift, value), 0)
    else:
        now = value * drift
    return now


@triton.jit
def _mass(groups: Groups, run: Run, variant: Variant) -> Value:
    if variant.rule == AER:
        mass = groups.mass - groups.norm * groups.drift
    else:
        mass = groups.mass * groups.drift
        if variant.rule == AERR:  # the mass is a square, except in a second phase
            mass = tl.where(groups.x_mass > 0, mass, mass * groups.drift)
    return mass


@triton.jit
def _catch_up(
    groups: Groups, group: Value, change: Change, run: Run, variant: Variant, layout: Layout
) -> Groups:
    columns = group * layout.width + tl.arange(0, layout.width)
    iterate = parts.load(run.iterate, columns, run)
    value = _value(iterate, groups, group, variant, layout)
    owed = value * _of(groups.scale_sum, group, layout)
    move = tl.where(columns == change.column, change.move, 0)
    if variant.rule == AER:
        owed -= tl.where(value == 0, 0, parts.signed(_of(groups.drift_sum, group, layout), value))
        value = _drifted(value, _of(groups.drift, group, layout), variant) + move
        size = tl.abs(value) - change.origin + change.lift
        kept = size > change.floor
        iterate = tl.where(kept, parts.signed(size, value), 0)
        value, norm = iterate, tl.sum(kept.to(tl.int32)).to(tl.float64)
        edge = tl.min(tl.where(kept, size, INFINITY))
    elif variant.rule == AERR:
        iterate = value * _of(groups.drift, group, layout) + move
        value, norm, edge = iterate, tl.sum(iterate * iterate), real(0)
    else:
        iterate += parts.clipped(move)
        edge = tl.max(tl.abs(iterate))
        value, cosh = parts.hyperbolic(iterate, edge)
        norm = tl.sum(tl.where(columns < run.n_features, cosh, 0))
    weight_sum = parts.load(run.weight_sum, columns, run) + owed
    parts.store_pair(run.iterate, iterate, run.weight_sum, weight_sum, columns, run)

    here, x_mass = tl.arange(0, layout.groups) == group, groups.x_mass
    if variant.two_phase:
        x_mass = tl.where(here, tl.sum(parts.mass_of(value, columns, True, run, variant)), x_mass)
    return Groups(
        tl.where(here, tl.sum(parts.mass_of(value, columns, False, run, variant)), groups.mass),
        x_mass,
        tl.where(here, norm, groups.norm),
        tl.where(here, edge, groups.edge),
        tl.where(here, 0 if variant.rule == AER else 1, groups.drift),
        tl.where(here, 0, groups.scale_sum),
        tl.where(here, 0, groups.drift_sum),
    )


@triton.jit
def _catch_up_all(
    groups: Groups, origin: Value, lift: Value, run: Run, variant: Variant, layout: Layout
) -> Groups:
    change = Change(-1, real(0), origin, lift, real(0))
    for group in range(tl.cdiv(run.n_features, layout.width)):
        groups = _catch_up(groups, group, change, run, variant, layout)
    return groups


@triton.jit
def _with_drift(groups: Groups, drift: Value) -> Groups:
    mass, x_mass, norm, edge, _, scale_sum, drift_sum = groups
    return Groups(mass, x_mass, norm, edge, drift, scale_sum, drift_sum)


@triton.jit
def _normalised(groups: Groups, run: Run) -> Groups:
    share = tl.exp(groups.edge - tl.max(groups.edge))
    return _with_drift(groups, share * (run.radius / tl.sum(share * groups.norm)))


@triton.jit
def _project_on_l1_ball(
    groups: Groups,
    picks: Value,
    half: Value,
    ball: Value,
    run: Run,
    variant: Variant,
    layout: Layout,
) -> Groups:
    """Michelot's method: drop what the cut passes, a group at a time, and raise the cut."""
    excess = tl.sum(_mass(groups, run, variant)) - ball
    if excess > ball * WILD:
        # Only a column that has just moved can be outside the ball, and its group is up to date.
        moved = tl.arange(0, picks.shape[0]) < half
        largest = tl.max(tl.abs(tl.load(run.iterate + picks, moved, 0)))
        if largest > 2 * ball:
            groups = _catch_up_all(groups, largest, ball, run, variant, layout)
            excess = tl.sum(groups.mass) - ball
    while excess > 0:
        cut = excess / tl.sum(groups.norm.to(tl.int32)).to(tl.float64)
        index = tl.arange(0, layout.groups)
        group = tl.min(tl.where(groups.edge - groups.drift <= cut, index, layout.groups))
        if group < layout.groups:
            change = Change(-1, real(0), real(0), real(0), cut)
            groups = _catch_up(groups, group, change, run, variant, layout)
            excess = tl.sum(_mass(groups, run, variant)) - ball
        else:
            groups, excess = _with_drift(groups, groups.drift + cut), real(0)
    return groups
