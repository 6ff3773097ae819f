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
def renew(run: int, n_affordable: int, settings: Parts, state: Parts, scratch: Array) -> None:
    """``scratch`` holds three floats a column."""
    seen, read = float(state.examples_seen[run]), float(state.attributes_read[run])
    planned, most_read = float(settings.n_examples[run]), float(settings.max_attributes[run])
    horizon, length = formulas.next_phase(
        seen, planned, read, most_read, state.cost[run], settings.max_cost[run]
    )
    state.phase_end[run] = seen + length

    d, n_slots = len(settings.by_price), int(math.sqrt(2.0 * state.pair_sums.shape[1])) + 1
    n_listed, uniform, surveying = formulas.focus(seen, horizon, read, float(d), float(n_slots))
    # The old lots are done with, and lend their room to the grades.
    grades = state.lots[run, 1:]
    deviation_y = formulas.deviation(
        seen + state.extra_targets[run], state.target_sums[run, at.Y], state.target_sums[run, at.YY]
    )
    sums, marks = state.column_sums[run], state.landmarks[run]
    _grade(sums, marks, deviation_y, settings.by_price, n_affordable, scratch, grades)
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
def _grade(
    sums: Array,
    marks: Array,
    deviation_y: float,
    by_price: Array,
    n_affordable: int,
    fits: Array,
    grades: Array,
) -> None:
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
    for rank in range(len(sums)):
        j = by_price[rank]
        unit, score, spread = fits[3 * j], fits[3 * j + 1], fits[3 * j + 2]
        grade = formulas.grade(unit, score, formulas.precision(score, spread, prior))
        grades[rank] = grade if rank < n_affordable else 0.0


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
