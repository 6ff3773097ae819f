"""The samplers' protocol over a window of rows, for every Triton kernel.

The rule is tested on all the rows at once, as if none were asked for. That is right up to the first
row that changes anything, so the scan handles that row and tests the rest again. Its cost follows
the number of labels, not of rows.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines import sampler
from torchbudget.engines.block import Block
from torchbudget.engines.gpu import (
    INFINITY,
    Parts,
    Value,
    constants,
    is_finite,
    pick,
    real,
    uniform,
    words,
)
from torchbudget.engines.rules import RULES
from torchbudget.engines.rules.gpu import device_functions
from torchbudget.engines.sampler import Record, Settings, State, Variant, gpu_heads
from torchbudget.engines.sampler.gpu_heads import ASK, LEARN, PASSIVE_AGGRESSIVE, PERCEPTRON, TEACH
from torchbudget.engines.sampler.gpu_rows import Sizes, first_broken_column

MOST_STEERING, LEAST_VARIANCE = map(tl.constexpr, (sampler.MOST_STEERING, sampler.LEAST_VARIANCE))
MOST_AHEAD = tl.constexpr(sampler.MOST_AHEAD)


def compiled_for(settings: Settings, variant: Variant) -> tuple[Any, ...]:
    """Return the variant as constants, and the rule's arguments of a kernel."""
    rule, clock = device_functions(RULES[variant.rule].program)
    # A rule's number differs from process to process, and must not key the compiled code.
    return constants(variant._replace(rule=0)), rule, clock, settings.rule_parameters.shape[1]


class Place(NamedTuple):
    """Where a window is: in which run, and from which step of a block of what lengths."""

    run: Any
    first: Any
    n_rows: Any
    n_steps: Any
    n_traced: Any


class Tally(NamedTuple):
    """The scalars of a run that a row can change."""

    alive: Any
    seen: Any
    queried: Any
    stored: Any
    primed: Any
    streak: Any
    shrink: Any
    weight_norm: Any


class Look(NamedTuple):
    """What the model says of each row of the window, given the rows stored before it."""

    margins: Any  # [heads, rows], padded to a power of two
    variance: Any
    norm: Any


@triton.jit
def load_tally(state: State, record: Record, run: Value) -> Tally:
    tally = Tally(
        (tl.load(state.diverged + run) == 0) & (tl.load(record.fault + 2 * run) < 0),
        tl.load(state.examples_seen + run),
        tl.load(state.labels_queried + run),
        tl.load(state.examples_stored + run),
        tl.load(state.primed + run) != 0,
        tl.load(state.streak + run),
        tl.load(state.shrink + run),
        tl.load(state.weight_norm + run),
    )
    tl.debug_barrier()  # every thread has read these before any writes them
    return tally


@triton.jit
def store_tally(tally: Tally, state: State, run: Value) -> None:
    tl.store(state.examples_seen + run, tally.seen)
    tl.store(state.labels_queried + run, tally.queried)
    tl.store(state.examples_stored + run, tally.stored)
    tl.store(state.primed + run, tally.primed)
    tl.store(state.streak + run, tally.streak)
    tl.store(state.shrink + run, tally.shrink)


@triton.jit
def scan(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    sizes: Sizes,
    place: Place,
    rows: Value,
    tally: Tally,
    look: Look,
    form: Parts,
    rule: tl.constexpr,
    clock: tl.constexpr,
    n_parameters: tl.constexpr,
    store_row: tl.constexpr,
) -> Parts:
    """Take a window's steps, whose rows are ``rows``. Return the tally and the form.

    ``store_row(form, index, variance, steps, n_stored)`` puts a row into the form. It returns the
    form, and every row's inner product with the direction in which the weights moved.
    """
    size: tl.constexpr = rows.shape[0]
    decides: tl.constexpr = variant.mode == LEARN or variant.mode == ASK
    index, heads = tl.arange(0, size), tl.arange(0, look.margins.shape[0])
    run, first, n_rows, n_steps, n_traced = place
    alive, seen, queried, stored, primed, streak, shrink, weight_norm = tally
    margins, variance, norm = look
    valid = (rows >= 0) & alive
    y = tl.load(block.y + tl.load(block.target + run) * n_rows + rows, valid, 0)
    labels = (y > 0).to(tl.int32) if heads.shape[0] == 1 else y.to(tl.int32)
    step = seen + tl.cumsum(valid.to(tl.int32), 0)
    t = step.to(tl.float64)
    coin = uniform(words(tl.load(settings.seed + run), step, index * 0))
    parameters = settings.rule_parameters + run * n_parameters
    tick = clock(parameters, t)
    rate, eigenvalue = tl.load(settings.rate + run), tl.load(settings.eigenvalue + run)
    warmup, cap = tl.load(settings.warmup + run), tl.load(settings.max_labels + run)
    # A row of zeros meets every margin test, and teaches nothing.
    counts = valid if variant.takes_all else norm > 0
    enough = 16 * tl.maximum(tl.log(t), real(1) * sizes.n_features)

    was_queried, was_stored = index < 0, index < 0
    at, stop = -1, size
    while at < size:
        sound = is_finite(tl.sum(margins, 0) + variance + norm) & (variance >= real(LEAST_VARIANCE))
        v = tl.maximum(variance, 0)
        asks, flips = valid, index < 0
        if decides:
            level = tl.full(t.shape, 1, tl.float64)
            if rate >= 0:
                level = tl.exp(tl.minimum(rate * t - queried, real(MOST_STEERING)))
            if variant.halves:
                level = level * shrink * tl.sqrt(weight_norm)
            n = stored.to(tl.float64)
            margin, asked = gpu_heads.margin_for_rule(margins, sizes), queried.to(tl.float64)
            asks = valid & rule(parameters, margin, v, norm, t, n, asked, coin, level, tick)
            if variant.delayed:
                flips = counts & (asks != primed)
                asks = primed | (
                    tl.where(eigenvalue > 0, n * (eigenvalue * eigenvalue), INFINITY) <= enough
                )
            asks = (asks | (queried < warmup)) & counts & (queried < cap)
            asks &= (rate * t < 0) | (queried + 1 - MOST_AHEAD - warmup <= rate * t)

        # One reduction finds the next row that matters, and what happens there.
        event = tl.where(sound, 2 * asks.to(tl.int32) + flips.to(tl.int32), 4)
        event = tl.min(tl.where(valid & (index > at) & (event > 0), 8 * index + event, 8 * size))
        at, here = event >> 3, index == event >> 3
        primed ^= (event & 1) != 0
        if (event & 4) != 0:
            _halt(block, state, record, sizes, run, pick(rows, here))
            stop, at = at, size
        if (event & 2) != 0:
            was_queried |= here
            if decides:
                queried += 1
            if variant.mode != ASK:
                m = tl.sum(tl.where(here[None, :], margins, 0), 1)
                own_variance, own_norm = pick(variance, here), pick(norm, here)
                steps, storing, mistake = gpu_heads.lesson(
                    m, own_variance, own_norm, pick(labels, here), settings, run, variant, sizes
                )
                if storing:
                    form, inner = store_row(form, at, own_variance, steps, stored)
                    later = index > at
                    moved = margins + steps[:, None] * inner[None, :]
                    margins = tl.where(later[None, :], moved, margins)
                    if variant.update == PERCEPTRON or variant.update == PASSIVE_AGGRESSIVE:
                        growth = tl.sum(steps * (2 * m + steps * own_norm)) / sizes.n_heads
                        weight_norm = tl.maximum(weight_norm + growth, 0)
                    else:
                        variance -= tl.where(later, inner * (inner / (1 + own_variance)), 0)
                    was_stored |= here
                    stored += 1
                if variant.halves and variant.mode != TEACH:
                    streak = tl.where(mistake, 0, streak + 1)
                    halves = streak >= tl.load(settings.patience + run)
                    shrink, streak = (
                        tl.where(halves, shrink / 2, shrink),
                        tl.where(halves, 0, streak),
                    )

    active = valid & (index < stop)
    if decides:
        seen += tl.sum(active.to(tl.int32))
    gpu_heads.count(state, variant, sizes, run, margins, labels, active, was_queried)
    if n_traced > 0:
        traced = run * n_steps + first + index
        shown = active[None, :] & (heads < sizes.n_heads)[:, None]
        tl.store(record.margin + traced[None, :] * sizes.n_heads + heads[:, None], margins, shown)
        tl.store(record.queried + traced, was_queried, rows >= 0)
        tl.store(record.stored + traced, was_stored, rows >= 0)
    alive &= stop == size
    return Tally(alive, seen, queried, stored, primed, streak, shrink, weight_norm), form


@triton.jit
def _halt(block: Block, state: State, record: Record, sizes: Sizes, run: Value, row: Value) -> None:
    column = first_broken_column(block, sizes, row)
    if column < sizes.n_features:
        tl.store(record.fault + 2 * run, row)
        tl.store(record.fault + 2 * run + 1, column)
    else:
        tl.store(state.diverged + run, True)
