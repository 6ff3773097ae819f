"""The dense form: a run's state stays in registers for the whole block. A step is O(d).

A thread holds one group of consecutive columns, so most of a running sum needs no other thread.
The form is (iterate, weight, weight_sum), where AER's ``weight`` is t·w.
"""

import triton
import triton.language as tl

from torchbudget.engines.gpu import Parts, Value, pick, real
from torchbudget.engines.gradient import Variant
from torchbudget.engines.gradient import gpu_parts as parts
from torchbudget.engines.gradient.gpu_parts import AELR, AER, AERR, WILD, Layout, Run


@triton.jit
def _columns(layout: Layout) -> Value:
    place = tl.arange(0, layout.groups * layout.width)
    return place % layout.groups * layout.width + place // layout.groups


@triton.jit
def enter(run: Run, variant: Variant, layout: Layout) -> Parts:
    iterate = parts.load(run.iterate, _columns(layout), run)
    weight_sum = parts.load(run.weight_sum, _columns(layout), run)
    return iterate, _weight(iterate, run, variant, layout), weight_sum


@triton.jit
def settle(form: Parts, run: Run, variant: Variant, layout: Layout) -> Parts:
    parts.store_pair(run.iterate, form[0], run.weight_sum, form[2], _columns(layout), run)
    return form


@triton.jit
def draw(
    form: Parts,
    coins: Value,
    first: Value,
    last: Value,
    for_x: tl.constexpr,
    run: Run,
    variant: Variant,
    layout: Layout,
) -> Parts:
    """Return the columns and weights of the slots from ``first`` up to ``last``, and the mass."""
    weight = form[1] if variant.rule == AELR else form[0]
    mass = parts.mass_of(weight, _columns(layout), for_x, run, variant)
    mass = tl.reshape(mass, (layout.width, layout.groups))
    within, group_mass = tl.cumsum(mass, 0), tl.sum(mass, 0)
    before, total = tl.cumsum(group_mass, 0) - group_mass, tl.sum(group_mass)
    slots = tl.arange(0, coins.shape[0])
    columns = slots * 0
    for slot in range(first, last):
        point = pick(coins, slots == slot) * total
        passed = tl.sum(tl.sum((within <= (point - before)[None, :]).to(tl.int32), 0))
        columns = tl.where(slots == slot, tl.minimum(passed, run.n_features - 1), columns)
    places = columns % layout.width * layout.groups + columns // layout.width
    return columns, tl.gather(weight, places, 0), total


@triton.jit
def update(
    form: Parts,
    picks: Value,
    moves: Value,
    half: Value,
    t: Value,
    run: Run,
    variant: Variant,
    layout: Layout,
) -> Parts:
    iterate, _, weight_sum = form
    slots, columns = tl.arange(0, picks.shape[0]), _columns(layout)
    # AELR clips the sum of a repeated column's moves.
    moved = tl.zeros(iterate.shape, tl.float64) if variant.rule == AELR else iterate
    for slot in range(half):
        hit = columns == pick(picks, slots == slot)
        moved = tl.where(hit, moved + pick(moves, slots == slot), moved)
    if variant.rule == AER:
        iterate = _project_on_l1_ball(moved, run.radius * t)
    elif variant.rule == AERR:
        iterate = moved * tl.minimum(run.radius / tl.sqrt(tl.sum(moved * moved)), 1)
    else:
        iterate += parts.clipped(moved)
    weight = _weight(iterate, run, variant, layout)
    weight_sum += weight * (1 / t) if variant.rule == AER else weight
    return iterate, weight, weight_sum


@triton.jit
def _weight(iterate: Value, run: Run, variant: Variant, layout: Layout) -> Value:
    weight = iterate
    if variant.rule == AELR:
        sinh, cosh = parts.hyperbolic(iterate, tl.max(tl.abs(iterate)))
        weight = sinh * (run.radius / tl.sum(tl.where(_columns(layout) < run.n_features, cosh, 0)))
    return weight


@triton.jit
def _above(sizes: Value, cut: Value) -> Parts:
    return tl.sum(tl.where(sizes > cut, sizes, 0)), tl.sum((sizes > cut).to(tl.int32))


@triton.jit
def _project_on_l1_ball(z: Value, ball: Value) -> Value:
    """Michelot's method: raise the cut until it passes no more entries. It needs no sort."""
    total, count = tl.sum(tl.abs(z)), tl.sum((z != 0).to(tl.int32))
    if total > ball:
        origin, cut, kept = real(0), real(0), count + z.shape[0]
        if total > ball * WILD:
            origin = tl.max(tl.abs(z))
            total, count = _above(tl.abs(z) - origin, -ball)
        sizes = tl.abs(z) - origin
        while count < kept:
            kept, cut = count, (total - ball) / count.to(tl.float64)
            total, count = _above(sizes, cut)
        z = tl.where(sizes > cut, parts.signed(sizes - cut, z), 0)
    return z
