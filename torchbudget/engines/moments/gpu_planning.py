"""``planning.renew`` for one run, inside the Triton kernel, a tile of columns at a time."""

from types import ModuleType
from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.gpu import Parts, Value, real
from torchbudget.engines.moments import formulas as plain_formulas
from torchbudget.engines.moments import parts
from torchbudget.engines.moments.parts import Settings

# The compiler takes a global number only as a constexpr. The interpreter cannot multiply by one.
_constant = (lambda value: value) if triton.knobs.runtime.interpret else tl.constexpr
formulas = plain_formulas.compiled(triton.jit, _constant, ops=tl, Any=Value)
at = ModuleType(parts.__name__)
vars(at).update(
    {
        name: tl.constexpr(value)
        for name, value in vars(parts).items()
        if type(value) in (int, float)
    }
)
_SLOTS_AT_ONCE = tl.constexpr(2)  # more would spill registers


class Run(NamedTuple):
    """One run's sizes, and pointers to its part of the state."""

    index: Any
    n_features: Any
    n_slots: Any
    lots: Any
    slot: Any
    landmarks: Any
    column_sums: Any
    pair_sums: Any
    freed: Any  # room for the slots that change hands
    notes: Any  # room for parts.NOTES of each slot


@triton.jit
def count_up_to(ascending: Value, length: Value, bound: Value) -> Value:
    low, high = length * 0, length
    while low < high:
        middle = (low + high) // 2
        is_within = tl.load(ascending + middle) <= bound
        low, high = tl.where(is_within, middle + 1, low), tl.where(is_within, high, middle)
    return low


@triton.jit
def renew(
    run: Run,
    settings: Settings,
    n_seen: Value,
    n_read: Value,
    cost: Value,
    n_targets: Value,
    y: Value,
    yy: Value,
    tile: tl.constexpr,
) -> Value:
    """Return the count of examples at which the new phase ends."""
    seen, read = n_seen.to(tl.float64), n_read.to(tl.float64)
    planned = tl.load(settings.n_examples + run.index).to(tl.float64)
    most_read = tl.load(settings.max_attributes + run.index).to(tl.float64)
    most_cost = tl.load(settings.max_cost + run.index)
    horizon, length = formulas.next_phase(seen, planned, read, most_read, cost, most_cost)
    n_listed, uniform, surveying = formulas.focus(
        seen, horizon, read, run.n_features.to(tl.float64), run.n_slots.to(tl.float64)
    )
    budget = tl.load(settings.budget + run.index)
    n_affordable = count_up_to(settings.sorted_prices, run.n_features, budget)
    _grade(run, settings, formulas.deviation(n_targets.to(tl.float64), y, yy), n_affordable, tile)
    n_listed = tl.minimum(n_listed, n_affordable.to(tl.float64)).to(tl.int32)
    last_listed = _nth_largest(run, settings, n_listed, False, tile).to(tl.float64)
    if run.n_slots < run.n_features:
        _track(run, settings, tile)
    _fill_lots(run, settings, n_affordable, last_listed, uniform, surveying, tile)
    return (seen + length).to(tl.int64)


@triton.jit
def _regress(run: Run, columns: Value, present: Value, deviation_y: Value) -> Parts:
    sums, marks = run.column_sums + columns * at.COLUMN_SUMS, run.landmarks + columns * at.LANDMARKS
    return formulas.regress(
        tl.load(sums + at.READS, present, 0),
        tl.load(sums + at.Y, present, 0),
        tl.load(sums + at.YY, present, 0),
        tl.load(sums + at.X, present, 0),
        tl.load(sums + at.XY, present, 0),
        tl.load(sums + at.XX, present, 0),
        tl.load(marks + at.GREATEST, present, 0) - tl.load(marks + at.LEAST, present, 0),
        deviation_y,
    )


@triton.jit
def _grade(
    run: Run, settings: Settings, deviation_y: Value, n_affordable: Value, tile: tl.constexpr
) -> None:
    """The old lots are done with, and lend their room to the grades."""
    excess, evidence, squared_evidence = real(0), real(0), real(0)
    for start in range(0, run.n_features, tile):
        columns = start + tl.arange(0, tile)
        unit, score, spread = _regress(run, columns, columns < run.n_features, deviation_y)
        first, second, third = formulas.testimony(unit, score, spread)
        excess += tl.sum(first)
        evidence += tl.sum(second)
        squared_evidence += tl.sum(third)
    prior = formulas.slope_prior(excess, evidence, squared_evidence)
    _start_notes(run, deviation_y, prior, tile)
    multiple, scale = _listen(run, tile)
    for start in range(0, run.n_features, tile):
        ranks = start + tl.arange(0, tile)
        present = ranks < run.n_features
        listed = tl.load(settings.by_price + ranks, present, 0)
        unit, score, spread = _regress(run, listed, present, deviation_y)
        precision, slots = (
            formulas.precision(score, spread, prior),
            tl.load(run.slot + listed, present, -1),
        )
        notes, signal = run.notes + slots * at.NOTES, score / precision
        added = formulas.size(scale * (signal - multiple * tl.load(notes + at.ECHO, slots >= 0, 0)))
        worth, company = formulas.size(signal), tl.load(notes + at.COMPANY, slots >= 0, 0)
        worth += tl.where(slots >= 0, formulas.gain(worth, added, company), 0)
        grades = formulas.grade(unit, worth, precision)
        grades = tl.where(ranks < n_affordable, grades, 0).to(tl.int64)
        tl.store(run.lots + 1 + ranks, grades, present)
    tl.debug_barrier()


@triton.jit
def _start_notes(run: Run, deviation_y: Value, prior: Value, tile: tl.constexpr) -> None:
    for start in range(0, run.n_features, tile):
        columns = start + tl.arange(0, tile)
        slots = tl.load(run.slot + columns, columns < run.n_features, -1)
        tracked, notes = slots >= 0, run.notes + slots * at.NOTES
        unit, score, spread = _regress(run, columns, tracked, deviation_y)
        signal = score / formulas.precision(score, spread, prior)
        sums = run.column_sums + columns * at.COLUMN_SUMS
        reads, y = tl.load(sums + at.READS, tracked, 0), tl.load(sums + at.Y, tracked, 0)
        x = tl.load(sums + at.X, tracked, 0)
        intercept, slope = formulas.line(reads, y, x, unit, signal, deviation_y)
        tl.store(notes + at.UNIT, unit, tracked)
        tl.store(notes + at.SIGNAL, signal, tracked)
        tl.store(notes + at.INTERCEPT, intercept, tracked)
        tl.store(notes + at.SLOPE, slope, tracked)
    tl.debug_barrier()


@triton.jit
def _listen(run: Run, tile: tl.constexpr) -> Parts:
    """Note each slot's echo and company, and return their ``formulas.overlap``."""
    signals, agreement, echoes = real(0), real(0), real(0)
    for first in range(0, run.n_slots, _SLOTS_AT_ONCE):
        own = first + tl.arange(0, _SLOTS_AT_ONCE)
        products = tl.zeros([_SLOTS_AT_ONCE], tl.float64)
        company = tl.zeros([_SLOTS_AT_ONCE], tl.float64)
        for start in range(0, run.n_slots, tile):
            terms, reads = _pair_terms(run, own[:, None], start + tl.arange(0, tile)[None, :])
            products += tl.sum(terms, 1)
            company += tl.sum(reads, 1)
        present, notes = own < run.n_slots, run.notes + own * at.NOTES
        signal, echo = tl.load(notes + at.SIGNAL, present, 0), formulas.echo(products, company)
        tl.store(notes + at.ECHO, echo, present)
        tl.store(notes + at.COMPANY, company, present)
        signals += tl.sum(company * signal * signal)
        agreement += tl.sum(company * signal * echo)
        echoes += tl.sum(company * echo * echo)
    tl.debug_barrier()
    return formulas.overlap(signals, agreement, echoes)


@triton.jit
def _pair_terms(run: Run, own: Value, other: Value) -> Parts:
    """Return each pair's part of the first slot's echo, and its reads."""
    high, low = tl.maximum(own, other), tl.minimum(own, other)
    there = (low < high) & (high < run.n_slots)
    sums = run.pair_sums + (high.to(tl.int64) * (high - 1) // 2 + low) * at.PAIR_SUMS
    upper, lower = run.notes + high * at.NOTES, run.notes + low * at.NOTES
    reads = tl.load(sums + at.READS, there, 0)
    product = formulas.residual_product(
        reads,
        tl.load(sums + at.Y, there, 0),
        tl.load(sums + at.YY, there, 0),
        tl.load(sums + at.X, there, 0),
        tl.load(sums + at.XY, there, 0),
        tl.load(sums + at.LOWER_X, there, 0),
        tl.load(sums + at.LOWER_XY, there, 0),
        tl.load(sums + at.PRODUCT, there, 0),
        tl.load(upper + at.INTERCEPT, there, 0),
        tl.load(upper + at.SLOPE, there, 0),
        tl.load(lower + at.INTERCEPT, there, 0),
        tl.load(lower + at.SLOPE, there, 0),
    )
    units = tl.load(upper + at.UNIT, there, 0) * tl.load(lower + at.UNIT, there, 0)
    signal = tl.load(run.notes + other * at.NOTES + at.SIGNAL, other < run.n_slots, 0)
    return product * units * signal, reads


@triton.jit
def _claims(run: Run, settings: Settings, ranks: Value) -> Parts:
    """Return the columns, their slots and their claims to one, of which no two are equal."""
    present = ranks < run.n_features
    columns = tl.load(settings.by_price + ranks, present, 0)
    slots, grades = (
        tl.load(run.slot + columns, present, -1),
        tl.load(run.lots + 1 + ranks, present, 0),
    )
    bonus = tl.where(slots >= 0, formulas.INCUMBENT, formulas.NEWCOMER)
    return columns, slots, (grades * bonus + 1) * run.n_features - 1 - ranks


@triton.jit
def _nth_largest(
    run: Run, settings: Settings, n: Value, of_claims: tl.constexpr, tile: tl.constexpr
) -> Value:
    found = run.index * 0
    bit = (found + 1) << ((at.CLAIM_BITS if of_claims else formulas.GRADE_BITS) - 1)
    while bit > 0:
        counts = tl.zeros([tile], tl.int32)
        for start in range(0, run.n_features, tile):
            ranks = start + tl.arange(0, tile)
            if of_claims:
                values = _claims(run, settings, ranks)[2]
            else:
                values = tl.load(run.lots + 1 + ranks, ranks < run.n_features, 0)
            counts += (values >= found + bit).to(tl.int32)
        found = tl.where(tl.sum(counts) >= n, found + bit, found)
        bit >>= 1
    return found


@triton.jit
def _track(run: Run, settings: Settings, tile: tl.constexpr) -> None:
    least = _nth_largest(run, settings, run.n_slots, True, tile)
    n_freed = run.n_slots * 0
    for start in range(0, run.n_features, tile):
        _, slots, claims = _claims(run, settings, start + tl.arange(0, tile))
        leaves = ((slots >= 0) & (claims < least)).to(tl.int32)
        tl.store(run.freed + n_freed + tl.cumsum(leaves) - 1, slots, leaves > 0)
        n_freed += tl.sum(leaves)
    tl.debug_barrier()
    n_taken = run.n_slots * 0
    for start in range(0, run.n_features, tile):
        columns, slots, claims = _claims(run, settings, start + tl.arange(0, tile))
        joins = ((slots < 0) & (claims >= least)).to(tl.int32)
        taken = tl.load(run.freed + n_taken + tl.cumsum(joins) - 1, joins > 0, -1)
        tl.debug_barrier()
        tl.store(run.slot + columns, taken, (slots >= 0) != (claims >= least))
        n_taken += tl.sum(joins)
    for i in range(n_freed):
        freed = tl.load(run.freed + i)
        for start in range(0, run.n_slots, tile):
            other = start + tl.arange(0, tile)
            high, low = tl.maximum(other, freed), tl.minimum(other, freed)
            pairs = run.pair_sums + (high * (high - 1) // 2 + low) * at.PAIR_SUMS
            for which in tl.static_range(at.PAIR_SUMS):
                tl.store(pairs + which, real(0), (low < high) & (other < run.n_slots))
        tl.debug_barrier()
    tl.debug_barrier()


@triton.jit
def _interest(
    run: Run, settings: Settings, ranks: Value, n: Value, last_listed: Value, surveying: Value
) -> Parts:
    """Return the interest in the first n columns and their read_rates, with 0 for the others."""
    grades = tl.load(run.lots + 1 + ranks, ranks < n, 0).to(tl.float64)
    interest = tl.where(ranks < n, formulas.interest(grades, last_listed, surveying), 0)
    return interest, tl.load(settings.read_rates + ranks, ranks < n, 0)


@triton.jit
def _fill_lots(
    run: Run,
    settings: Settings,
    n_affordable: Value,
    last_listed: Value,
    uniform: Value,
    surveying: Value,
    tile: tl.constexpr,
) -> None:
    all_interest, all_read_rates, all_weight = real(0), real(0), real(0)
    for start in range(0, run.n_features, tile):
        ranks = start + tl.arange(0, tile)
        interest, read_rates = _interest(run, settings, ranks, n_affordable, last_listed, surveying)
        all_interest += tl.sum(interest)
        all_read_rates += tl.sum(read_rates)
        all_weight += tl.sum(interest * read_rates)
    floor = uniform * all_interest / n_affordable
    total, running = all_weight + floor * all_read_rates, run.index * 0
    for start in range(0, run.n_features, tile):
        ranks = start + tl.arange(0, tile)
        interest, read_rates = _interest(run, settings, ranks, n_affordable, last_listed, surveying)
        lots = formulas.lots((interest + floor) * read_rates / total).to(tl.int64)
        tl.debug_barrier()
        tl.store(run.lots + 1 + ranks, running + tl.cumsum(lots), ranks < run.n_features)
        running += tl.sum(lots)
    tl.debug_barrier()
