"""The adaptive engine on the CPU: O(k log d + k²) a step, and a pass over the sums a phase."""

import math

import numpy as np

from torchbudget.engines import host
from torchbudget.engines.host import Array, Parts
from torchbudget.engines.moments import cpu_planning
from torchbudget.engines.moments import parts as at


@host.kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    most_reads = record.columns.shape[2]
    ranks = np.empty(most_reads, np.int64)
    gaps = np.empty(most_reads, np.int64)
    columns = np.empty(most_reads, np.int64)
    values = np.empty(most_reads)
    scratch = np.empty(3 * len(settings.by_price))
    notes = np.empty((int(math.sqrt(2.0 * state.pair_sums.shape[1])) + 1, at.NOTES))
    for run in runs:
        for step in range(block.order.shape[1]):
            if state.diverged[run] or record.fault[run, 0] >= 0:
                break
            row = block.order[block.stream[run], step]
            if row < 0:
                continue
            n, spent = _draw(run, settings, state, ranks, gaps)
            reads = state.attributes_read[run] + n
            limit = settings.max_cost[run] / (1 + settings.cost_slack[run] * (reads - 1))
            if reads > settings.max_attributes[run] or state.cost[run] + spent > limit:
                break
            for i in range(n):
                columns[i] = settings.by_price[ranks[i]]
            if not variant.peek:
                y = block.y[block.target[run], row]
                if not _read(run, row, y, n, block, state, record, columns, values):
                    break
                _add(run, y, n, state, columns, values)
                state.examples_seen[run] += 1
                state.attributes_read[run] = reads
                state.cost[run] += spent
                if state.examples_seen[run] >= state.phase_end[run]:
                    n_affordable = _count_up_to(settings.sorted_prices, settings.budget[run])
                    cpu_planning.renew(run, n_affordable, settings, state, scratch, notes)
            if record.columns.shape[1]:
                for i in range(n):
                    record.columns[run, step, i] = columns[i]


@host.helper
def _draw(run: int, settings: Parts, state: Parts, ranks: Array, gaps: Array) -> tuple[int, float]:
    """Draw without replacement among the columns that the money left can buy.

    A lot is drawn on the line of weights with the chosen columns cut out; ``gaps`` holds where
    on that line each was cut.
    """
    lots, prices = state.lots[run], settings.sorted_prices
    spent, affordable = 0.0, len(prices)
    for n in range(settings.reads[run]):
        room = settings.budget[run] / (1 + settings.budget_slack[run] * n) - spent
        if affordable and prices[affordable - 1] > room:
            affordable = _count_up_to(prices, room)
        total = lots[affordable]
        for i in range(n):
            if ranks[i] < affordable:
                total -= lots[ranks[i] + 1] - lots[ranks[i]]
        if total == 0:
            return n, spent
        if n % 4 == 0:
            words = host.philox(settings.seed[run], state.examples_seen[run] + 1, n // 4)
        lot = uncut = host.below(words[n % 4], total)
        for i in range(n):
            if gaps[i] <= lot:
                uncut += lots[ranks[i] + 1] - lots[ranks[i]]
        rank = _count_up_to(lots, uncut) - 1
        for i in range(n):
            if gaps[i] > lot:
                gaps[i] -= lots[rank + 1] - lots[rank]
        ranks[n], gaps[n] = rank, lot - (uncut - lots[rank])
        spent += prices[rank]
    return settings.reads[run], spent


@host.inlined
def _count_up_to(ascending: Array, bound: float) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] <= bound:
            low = middle + 1
        else:
            high = middle
    return low


@host.helper
def _read(
    run: int,
    row: int,
    y: float,
    n: int,
    block: Parts,
    state: Parts,
    record: Parts,
    columns: Array,
    values: Array,
) -> bool:
    """Fill ``values``, or stop the run and return False."""
    largest = abs(y)
    for i in range(n):
        values[i] = host.cell(block, row, columns[i])
        if not np.isfinite(values[i]):
            record.fault[run, 0], record.fault[run, 1] = row, columns[i]
            return False
        largest = max(largest, abs(values[i]))
    state.diverged[run] = largest > at.LARGEST_VALUE
    return largest <= at.LARGEST_VALUE


@host.helper
def _add(run: int, y: float, n: int, state: Parts, columns: Array, values: Array) -> None:
    target = state.target_sums[run]
    if state.examples_seen[run] + state.extra_targets[run] == 0:
        target[at.ORIGIN] = y
    y -= target[at.ORIGIN]
    target[at.Y] += y
    target[at.YY] += y * y
    for i in range(n):
        sums, marks = state.column_sums[run, columns[i]], state.landmarks[run, columns[i]]
        if sums[at.READS] == 0:
            marks[at.ORIGIN] = values[i]
        x = values[i] = values[i] - marks[at.ORIGIN]
        marks[at.LEAST], marks[at.GREATEST] = min(marks[at.LEAST], x), max(marks[at.GREATEST], x)
        _add_powers(sums, at.READS, 1.0, y, y)
        _add_powers(sums, at.X, x, y, x)
    for i in range(n):
        high = state.slot[run, columns[i]]
        if high <= 0:
            continue
        for j in range(n):
            low = state.slot[run, columns[j]]
            if 0 <= low < high:
                sums = state.pair_sums[run, high * (high - 1) // 2 + low]
                _add_powers(sums, at.READS, 1.0, y, y)
                _add_powers(sums, at.X, values[i], y, values[i])
                _add_powers(sums, at.LOWER_X, values[j], y, values[j])
                sums[at.PRODUCT] += values[i] * values[j]


@host.inlined
def _add_powers(sums: Array, first: int, x: float, y: float, squared: float) -> None:
    sums[first] += x
    sums[first + 1] += x * y
    sums[first + 2] += squared * squared
