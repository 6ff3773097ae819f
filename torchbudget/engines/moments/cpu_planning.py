"""``planning.renew`` for one run, inside the numba kernel."""

import math
from types import ModuleType

import numpy as np

from torchbudget.engines import host
from torchbudget.engines.host import Array, Parts
from torchbudget.engines.moments import formulas as plain_formulas
from torchbudget.engines.moments import parts as at

_SCALARS = ModuleType("scalars")
vars(_SCALARS).update(
    sqrt=math.sqrt, floor=np.floor, where=host.inlined(lambda test, yes, no: yes if test else no)
)
formulas = plain_formulas.compiled(host.inlined, lambda value: value, ops=_SCALARS)


@host.helper
def renew(
    run: int, n_affordable: int, settings: Parts, state: Parts, scratch: Array, notes: Array
) -> None:
    """``scratch`` holds three floats a column, and ``notes`` is [slots, NOTES]."""
    seen, read = float(state.examples_seen[run]), float(state.attributes_read[run])
    planned, most_read = float(settings.n_examples[run]), float(settings.max_attributes[run])
    horizon, length = formulas.next_phase(
        seen, planned, read, most_read, state.cost[run], settings.max_cost[run]
    )
    state.phase_end[run] = seen + length

    d, n_slots = len(settings.by_price), len(notes)
    n_listed, uniform, surveying = formulas.focus(seen, horizon, read, float(d), float(n_slots))
    # The old lots are done with, and lend their room to the grades.
    grades = state.lots[run, 1:]
    deviation_y = formulas.deviation(
        seen + state.extra_targets[run], state.target_sums[run, at.Y], state.target_sums[run, at.YY]
    )
    sums, marks = state.column_sums[run], state.landmarks[run]
    _regress(sums, marks, deviation_y, state.slot[run], scratch, notes)
    _listen(state.pair_sums[run], notes)
    _grade(scratch, notes, state.slot[run], settings.by_price, n_affordable, grades)
    n_listed = int(formulas.smaller(n_listed, float(n_affordable)))
    last_listed = _nth_largest(grades, n_listed)
    weight, total = scratch[:d], 0.0
    for rank in range(n_affordable):
        weight[rank] = formulas.interest(float(grades[rank]), float(last_listed), surveying)
        total += weight[rank]
    if n_slots < d:
        _track(grades, settings.by_price, n_slots, state.slot[run], state.pair_sums[run])
    _fill_lots(weight, uniform * total / n_affordable, n_affordable, settings.read_rates, grades)


@host.helper
def _regress(
    sums: Array, marks: Array, deviation_y: float, slot: Array, fits: Array, notes: Array
) -> None:
    """Leave each column's unit, signal and precision in ``fits``, and start the slots' notes."""
    excess = evidence = squared_evidence = 0.0
    for j in range(len(sums)):
        reads, y, yy = sums[j, at.READS], sums[j, at.Y], sums[j, at.YY]
        x, xy, xx = sums[j, at.X], sums[j, at.XY], sums[j, at.XX]
        extent = marks[j, at.GREATEST] - marks[j, at.LEAST]
        unit, score, spread = formulas.regress(reads, y, yy, x, xy, xx, extent, deviation_y)
        fits[3 * j], fits[3 * j + 1], fits[3 * j + 2] = unit, score, spread
        terms = formulas.testimony(unit, score, spread)
        excess += terms[0]
        evidence += terms[1]
        squared_evidence += terms[2]
    prior = formulas.slope_prior(excess, evidence, squared_evidence)
    for j in range(len(sums)):
        unit, score, spread = fits[3 * j], fits[3 * j + 1], fits[3 * j + 2]
        precision = formulas.precision(score, spread, prior)
        fits[3 * j + 1], fits[3 * j + 2] = score / precision, precision
        if slot[j] >= 0:
            note, signal = notes[slot[j]], score / precision
            note[at.UNIT], note[at.SIGNAL], note[at.ECHO], note[at.COMPANY] = unit, signal, 0.0, 0.0
            note[at.INTERCEPT], note[at.SLOPE] = formulas.line(
                sums[j, at.READS], sums[j, at.Y], sums[j, at.X], unit, signal, deviation_y
            )


@host.helper
def _listen(pair_sums: Array, notes: Array) -> None:
    """Note each slot's echo and company."""
    for high in range(len(notes)):
        one = notes[high]
        for low in range(high):
            sums, other = pair_sums[high * (high - 1) // 2 + low], notes[low]
            if sums[at.READS] == 0:
                continue
            product = formulas.residual_product(
                sums[at.READS], sums[at.Y], sums[at.YY], sums[at.X], sums[at.XY],
                sums[at.LOWER_X], sums[at.LOWER_XY], sums[at.PRODUCT],
                one[at.INTERCEPT], one[at.SLOPE], other[at.INTERCEPT], other[at.SLOPE],
            )  # fmt: skip
            product = product * one[at.UNIT] * other[at.UNIT]
            one[at.ECHO] += product * other[at.SIGNAL]
            other[at.ECHO] += product * one[at.SIGNAL]
            one[at.COMPANY] += sums[at.READS]
            other[at.COMPANY] += sums[at.READS]
    for i in range(len(notes)):
        notes[i, at.ECHO] = formulas.echo(notes[i, at.ECHO], notes[i, at.COMPANY])


@host.helper
def _grade(
    fits: Array, notes: Array, slot: Array, by_price: Array, n_affordable: int, grades: Array
) -> None:
    signals = agreement = echoes = 0.0
    for i in range(len(notes)):
        signal, echo, company = notes[i, at.SIGNAL], notes[i, at.ECHO], notes[i, at.COMPANY]
        signals += company * signal * signal
        agreement += company * signal * echo
        echoes += company * echo * echo
    multiple, scale = formulas.overlap(signals, agreement, echoes)
    for rank in range(len(by_price)):
        j = by_price[rank]
        unit, signal, precision = fits[3 * j], fits[3 * j + 1], fits[3 * j + 2]
        worth = formulas.size(signal)
        if slot[j] >= 0:
            added = formulas.size(scale * (signal - multiple * notes[slot[j], at.ECHO]))
            worth += formulas.gain(worth, added, notes[slot[j], at.COMPANY])
        grades[rank] = formulas.grade(unit, worth, precision) if rank < n_affordable else 0.0


@host.helper
def _nth_largest(values: Array, n: int) -> int:
    """Find it bit by bit. The loops compile in a fraction of the time that a sort does."""
    found = largest = 0
    for i in range(len(values)):
        largest |= values[i]
    for bit in range(at.CLAIM_BITS - 1, -1, -1):
        trial, count = found + (1 << bit), 0
        if trial > largest:
            continue
        for i in range(len(values)):
            count += values[i] >= trial
        if count >= n:
            found = trial
    return found


@host.helper
def _track(claims: Array, by_price: Array, n_slots: int, slot: Array, pair_sums: Array) -> None:
    """``claims`` holds the grades at first. Of equal claims, the cheaper column's wins."""
    d = len(claims)
    for rank in range(d):
        bonus = formulas.INCUMBENT if slot[by_price[rank]] >= 0 else formulas.NEWCOMER
        claims[rank] = claims[rank] * bonus * d + d - 1 - rank
    least = _nth_largest(claims, n_slots)
    joins = 0
    for leaves in range(d):
        freed = slot[by_price[leaves]]
        if freed < 0 or claims[leaves] >= least:
            continue
        while slot[by_price[joins]] >= 0 or claims[joins] < least:
            joins += 1
        slot[by_price[joins]], slot[by_price[leaves]] = freed, -1
        for other in range(n_slots):
            high, low = max(other, freed), min(other, freed)
            for which in range(at.PAIR_SUMS if low < high else 0):
                pair_sums[high * (high - 1) // 2 + low, which] = 0.0


@host.helper
def _fill_lots(
    weight: Array, floor: float, n_affordable: int, read_rates: Array, lots: Array
) -> None:
    total, running = 0.0, 0
    for rank in range(len(weight)):
        weight[rank] = (weight[rank] + floor) * read_rates[rank] if rank < n_affordable else 0.0
        total += weight[rank]
    for rank in range(len(weight)):
        running += int(formulas.lots(weight[rank] / total))
        lots[rank] = running
