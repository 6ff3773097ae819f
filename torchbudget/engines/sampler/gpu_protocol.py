"""The samplers' protocol over a window of rows in Triton: decide, take the label, score.

The rule is tested on all the rows at once, as if none were asked for. That is right up to the first
row that changes anything, so the scan handles that row and tests the rest again. Its cost follows
the number of labels, not of rows.
"""

import triton
import triton.language as tl

from torchbudget.engines import sampler
from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value, is_finite, pick, real, uniform, words
from torchbudget.engines.sampler import Record, Settings, State, Variant, gpu_heads
from torchbudget.engines.sampler.gpu_deciding import decide, load_spending
from torchbudget.engines.sampler.gpu_heads import ASK, LEARN, PASSIVE_AGGRESSIVE, PERCEPTRON, TEACH
from torchbudget.engines.sampler.gpu_rows import Sizes, first_broken_column
from torchbudget.engines.sampler.gpu_run import Asked, Learnt, Look, Place, Steps, Tally

LEAST_VARIANCE, ALL_CALIBRATE = map(tl.constexpr, (sampler.LEAST_VARIANCE, sampler.ALL_CALIBRATE))
MOST_CALIBRATING_VARIANCE = tl.constexpr(sampler.MOST_CALIBRATING_VARIANCE)
# What can happen at a row. They ride below its index, so that one reduction finds both.
FLIPS, ASKS, HALTS = map(tl.constexpr, (1, 2, 4))
EVENT_BITS = tl.constexpr(3)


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
    index, spending = tl.arange(0, size), load_spending(settings, place.run, n_parameters)
    steps = _read_steps(block, settings, place, rows, tally, look, spending.parameters, clock)
    alive, seen, asked, learnt = tally
    was_queried, was_stored = index < 0, index < 0
    at, stop = -1, size
    while at < size:
        asks, flips = steps.valid, index < 0
        if decides:
            asks, flips = decide(steps, look, asked, learnt, spending, variant, sizes, rule)
        at, event = _next_event(steps.valid & (index > at), look, asks, flips)
        if decides:
            asked = Asked(asked.queried + _has(event, ASKS), asked.primed ^ _has(event, FLIPS))
        if _has(event, HALTS):
            _halt(block, state, record, sizes, place.run, pick(rows, index == at))
            stop, at = at, size
        if _has(event, ASKS):
            was_queried |= index == at
            if variant.mode != ASK:
                label = pick(steps.labels, index == at)
                look, learnt, form, stores = _take_label(
                    at, label, look, learnt, form, settings, place.run, variant, sizes, store_row
                )
                if stores:
                    was_stored |= index == at

    active = steps.valid & (index < stop)
    if decides:
        seen += tl.sum(active.to(tl.int32))
    scored = look.margins, steps.labels, active, was_queried
    gpu_heads.score(state, variant, sizes, place.run, *scored)
    if variant.mode != ASK:
        counts = asked.queried + 0 * index
        if decides:
            counts -= tl.sum(was_queried.to(tl.int32)) - tl.cumsum(was_queried.to(tl.int32), 0)
        due = was_queried & ((counts <= ALL_CALIBRATE) | ((counts & variant.thinning) == 0))
        if not variant.mistakes_only:
            reg = tl.minimum(tl.load(settings.reg + place.run), 1)
            due &= look.variance * reg <= real(MOST_CALIBRATING_VARIANCE)
        _calibrate(state.calibration + 3 * place.run, look.margins, steps.labels, due, sizes)
    if place.n_traced > 0:
        _trace(record, sizes, place, rows, look.margins, active, was_queried, was_stored)
    return Tally(alive & (stop == size), seen, asked, learnt), form


@triton.jit
def _read_steps(
    block: Block,
    settings: Settings,
    place: Place,
    rows: Value,
    tally: Tally,
    look: Look,
    parameters: Value,
    clock: tl.constexpr,
) -> Steps:
    valid = (rows >= 0) & tally.alive
    y = tl.load(block.y + tl.load(block.target + place.run) * place.n_rows + rows, valid, 0)
    labels = (y > 0).to(tl.int32) if look.margins.shape[0] == 1 else y.to(tl.int32)
    step = tally.seen + tl.cumsum(valid.to(tl.int32), 0)
    coin = uniform(words(tl.load(settings.seed + place.run), step, labels * 0))
    return Steps(valid, labels, step.to(tl.float64), coin, clock(parameters, step.to(tl.float64)))


@triton.jit
def _next_event(ahead: Value, look: Look, asks: Value, flips: Value) -> Parts:
    """Return the first row ``ahead`` at which something happens (or their number), and what."""
    size: tl.constexpr = ahead.shape[0]
    sound = is_finite(tl.sum(look.margins, 0) + look.variance + look.norm)
    sound &= look.variance >= real(LEAST_VARIANCE)
    event = tl.where(sound, ASKS * asks.to(tl.int32) + FLIPS * flips.to(tl.int32), HALTS)
    placed = (tl.arange(0, size) << EVENT_BITS) + event
    first = tl.min(tl.where(ahead & (event > 0), placed, size << EVENT_BITS))
    return first >> EVENT_BITS, first


@triton.jit
def _has(event: Value, kind: tl.constexpr) -> Value:
    return (event & kind) != 0


@triton.jit
def _take_label(
    at: Value,
    label: Value,
    look: Look,
    learnt: Learnt,
    form: Parts,
    settings: Settings,
    run: Value,
    variant: Variant,
    sizes: Sizes,
    store_row: tl.constexpr,
) -> Parts:
    """Learn from row ``at``, and bring the later rows up to date. Also return if it was stored."""
    margins, variance, norm = look
    stored, streak, shrink, weight_norm = learnt
    index = tl.arange(0, norm.shape[0])
    here, later = index == at, index > at
    m = tl.sum(tl.where(here[None, :], margins, 0), 1)
    own_variance, own_norm = pick(variance, here), pick(norm, here)
    steps, stores, mistake = gpu_heads.lesson(
        m, own_variance, own_norm, label, settings, run, variant, sizes
    )
    if stores:
        form, inner = store_row(form, at, own_variance, steps, stored)
        margins = tl.where(later[None, :], margins + steps[:, None] * inner[None, :], margins)
        if variant.update == PERCEPTRON or variant.update == PASSIVE_AGGRESSIVE:
            growth = tl.sum(steps * (2 * m + steps * own_norm)) / sizes.n_heads
            weight_norm = tl.maximum(weight_norm + growth, 0)
        else:
            variance -= tl.where(later, inner * (inner / (1 + own_variance)), 0)
        stored += 1
    if variant.halves and variant.mode != TEACH:
        streak, shrink = _note_streak(streak, shrink, mistake, tl.load(settings.patience + run))
    return Look(margins, variance, norm), Learnt(stored, streak, shrink, weight_norm), form, stores


@triton.jit
def _calibrate(calibration: Value, margins: Value, labels: Value, due: Value, sizes: Sizes) -> None:
    """A row keeps the margins from before its label, so this can wait until the scan is over."""
    size: tl.constexpr = due.shape[0]
    index = tl.arange(0, size)
    slope, information, n = tl.load(calibration), tl.load(calibration + 1), tl.load(calibration + 2)
    at = tl.min(tl.where(due, index, size))
    while at < size:
        m = tl.sum(tl.where((index == at)[None, :], margins, 0), 1)
        label = pick(labels, index == at)
        slope, information, n = gpu_heads.calibrated(slope, information, n, m, label, sizes)
        at = tl.min(tl.where(due & (index > at), index, size))
    tl.debug_barrier()  # every thread has read these before any writes them
    tl.store(calibration, slope)
    tl.store(calibration + 1, information)
    tl.store(calibration + 2, n)
    tl.debug_barrier()


@triton.jit
def _note_streak(streak: Value, shrink: Value, mistake: Value, patience: Value) -> Parts:
    streak = tl.where(mistake, 0, streak + 1)
    halves = streak >= patience
    return tl.where(halves, 0, streak), tl.where(halves, shrink / 2, shrink)


@triton.jit
def _halt(block: Block, state: State, record: Record, sizes: Sizes, run: Value, row: Value) -> None:
    column = first_broken_column(block, sizes, row)
    if column < sizes.n_features:
        tl.store(record.fault + 2 * run, row)
        tl.store(record.fault + 2 * run + 1, column)
    else:
        tl.store(state.diverged + run, True)


@triton.jit
def _trace(
    record: Record,
    sizes: Sizes,
    place: Place,
    rows: Value,
    margins: Value,
    active: Value,
    queried: Value,
    stored: Value,
) -> None:
    heads = tl.arange(0, margins.shape[0])[:, None]
    traced = place.run * place.n_steps + place.first + tl.arange(0, rows.shape[0])
    shown = active[None, :] & (heads < sizes.n_heads)
    tl.store(record.margin + traced[None, :] * sizes.n_heads + heads, margins, shown)
    tl.store(record.queried + traced, queried, rows >= 0)
    tl.store(record.stored + traced, stored, rows >= 0)
