"""The samplers' protocol for the CPU kernels: predict, screen, ask, store.

Since 0 ≤ v ≤ spread·‖x‖², most rows are settled by their margin alone, without the matrix.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64

from torchbudget.engines.host import Array, Parts, helper, inlined, philox, uniform
from torchbudget.engines.sampler import (
    ASK,
    LEARN,
    LEAST_SQUARES,
    LEAST_VARIANCE,
    LOG,
    LOG_1P,
    MOST_STEERING,
    PERCEPTRON,
    POWER,
    PULLED,
    TEACH,
    rules,
)
from torchbudget.engines.sampler.window import Window, broken_column

_WHOLE = ["run", "live", "seed", "warmup", "max_labels", "patience"]
_WHOLE += ["seen", "queried", "stored", "primed", "streak"]
_REAL = ["threshold", "rate", "reg", "kappa", "eigenvalue", "C", "gamma"]
_REAL += ["shrink", "weight_norm", "spread"]
RUN = np.dtype([(name, np.int64) for name in _WHOLE] + [(name, np.float64) for name in _REAL])

# Keeps the screening bound above a variance that rounding has raised.
SPREAD_MARGIN = 1 + 1e-9


def _either(first: Any, others: Any, number: int) -> Any:
    @inlined
    def rule(
        which: int, m: float, v: float, norm: float, n: int, level: float, coin: float
    ) -> bool:
        if which == number:
            return first(m, v, norm, n, level, coin)
        return others(which, m, v, norm, n, level, coin)

    return rule


@inlined
def _meets(which: int, m: float, v: float, norm: float, n: int, level: float, coin: float) -> bool:
    """Apply the rule with this number. The loop below chains the rules on to this."""
    return False


for _number, _rule in enumerate(rules.RULES):
    _meets = _either(inlined(_rule), _meets, _number)


@inlined
def open_run(s: Parts, run: int, settings: Parts, state: Parts, record: Parts) -> None:
    s.run, s.live = run, not state.diverged[run] and record.fault[run, 0] < 0
    s.seed, s.patience = settings.seed[run], settings.patience[run]
    s.warmup, s.max_labels = settings.warmup[run], settings.max_labels[run]
    s.threshold, s.rate, s.reg = settings.threshold[run], settings.rate[run], settings.reg[run]
    s.kappa, s.eigenvalue = settings.kappa[run], settings.eigenvalue[run]
    s.C, s.gamma = settings.C[run], settings.gamma[run]
    s.seen, s.queried = state.examples_seen[run], state.labels_queried[run]
    s.stored, s.primed, s.streak = state.examples_stored[run], state.primed[run], state.streak[run]
    s.shrink, s.weight_norm = state.shrink[run], state.weight_norm[run]
    s.spread = SPREAD_MARGIN / s.reg


@inlined
def open_stream(
    scalars: Array, runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts
) -> int:
    """Open as many of the first runs as fit and follow one stream; return their number."""
    count, most = 0, min(len(scalars), len(runs))
    while count < most and block.stream[runs[count]] == block.stream[runs[0]]:
        open_run(scalars[count], runs[count], settings, state, record)
        count += 1
    return count


@inlined
def close_run(s: Parts, state: Parts) -> None:
    run = s.run
    state.examples_seen[run], state.labels_queried[run] = s.seen, s.queried
    state.examples_stored[run], state.primed[run], state.streak[run] = s.stored, s.primed, s.streak
    state.shrink[run], state.weight_norm[run] = s.shrink, s.weight_norm


@helper
def set_clock(window: Window, count: int, s: Parts, clock: int) -> None:
    """Fill the window's clock, unless the last run left the right one."""
    if window.clock_key[0] == s.seen and window.clock_key[1] == s.kappa:
        return
    window.clock_key[0], window.clock_key[1] = s.seen, s.kappa
    for index in range(count):
        t = np.float64(s.seen + index + 1)
        if clock == POWER:
            window.clock[index] = t**s.kappa
        else:
            window.clock[index] = math.log(t + (clock == LOG_1P)) if clock in (LOG, LOG_1P) else 1.0


@inlined
def _level_and_coin(s: Parts, rule: int, clock: float, step: int) -> tuple[float, float]:
    level, coin = s.threshold * clock, 0.0
    if s.rate >= 0:
        level *= math.exp(min(s.rate * step - s.queried, MOST_STEERING))
    if rule == rules.SMALL_ANGLE:
        level = level * s.shrink * math.sqrt(s.weight_norm)
    if rule == rules.MARGIN_AGAINST_COIN or rule == rules.COIN_ALONE:
        coin = uniform(philox(s.seed, step, 0)[0])
    return level, coin


@inlined
def _top_two(margins: Array) -> tuple[int, float]:
    """Return the predicted class, and the margin that the rule sees."""
    if len(margins) == 1:
        return np.int64(margins[0] > 0), margins[0]  # type: ignore[return-value]
    best, second = 0, -np.inf
    for head in range(1, len(margins)):
        second = max(second, min(margins[head], margins[best]))
        best = head if margins[head] > margins[best] else best
    return best, (margins[best] - second) / 2


@inlined
def _is_mistake(margins: Array, label: int) -> bool:
    if len(margins) == 1:
        return (2 * label - 1) * margins[0] <= 0
    n_as_high = 0
    for margin in margins:
        n_as_high += margin >= margins[label]
    return n_as_high > 1


@inlined
def _set_steps(
    steps: Array, margins: Array, label: int, norm: float, v: float, s: Parts, update: int
) -> bool:
    """Set each head's step along Px (or x), and return whether the row is to be stored."""
    moves = False
    for head, m in enumerate(margins):
        y = 2.0 * (label if len(margins) == 1 else head == label) - 1
        if update == LEAST_SQUARES:
            steps[head] = (y - m) / (1 + v)
        elif update == PULLED:
            pulled = min(max(m, -1.0), 1.0)
            steps[head] = (y - pulled) / (1 + v) - ((m - pulled) / v if v > 0 else 0.0)
        elif update == PERCEPTRON:
            steps[head] = y * (y * m <= 0)
        else:
            steps[head] = y * min(s.C, max(1 - y * m, 0.0) / norm)
        moves |= update <= PULLED or steps[head] != 0
    return moves


@inlined
def may_need_variance(
    s: Parts, window: Window, index: int, ahead: int, margins: Array, bound: float, variant: Parts
) -> bool:
    """Guess, from the present weights and no label, for the row that is ``ahead`` steps on."""
    rule, m, norm = variant.rule, _top_two(margins)[1], window.norm[index]
    level = _level_and_coin(s, rule, window.clock[index], s.seen + 1)[0]
    coin = _level_and_coin(s, rule, 1.0, s.seen + 1 + ahead)[1]
    if variant.mode > ASK or s.queried + ahead < s.warmup:
        return True
    if variant.mistakes_only and _meets(rule, m, 0.0, norm, s.stored, level, coin):
        return False
    return _meets(rule, m, bound, norm, s.stored, level, coin)


@inlined
def _no_slack(work: Parts, index: int) -> float:
    return 0.0


def make_scan(
    margin_of: Any, variance_of: Any, store: Any, slack_of: Any = _no_slack
) -> Callable[..., None]:
    """Return the loop over a window for one form, whose functions share a ``work`` tuple.

    ``margin_of(work, s, index, head)`` is w·x. ``variance_of(work, s, index)`` is xᵀPx, and leaves
    Px for ``store(work, s, index, margins, steps, variance)``. xᵀPx is at least
    ``slack_of(work, index)`` under spread·‖x‖².
    """

    @inlined
    def skip_quiet(
        work: Parts, s: Parts, window: Window, index: int, count: int, rule: int, seen: Parts
    ) -> int:
        """Score the rows of a binary run that surely fail the rule; return the first other."""
        confusion, traced = seen
        first, n_positive, n_predicted, n_both = index, 0, 0, 0
        while index < count:
            at = uint64(index)
            m, norm = margin_of(work, s, index, 0), window.norm[at]
            level, coin = _level_and_coin(s, rule, window.clock[at], s.seen + index - first + 1)
            if _meets(rule, m, norm * s.spread, norm, s.stored, level, coin):
                break
            if not abs(m) + norm < np.inf:
                break
            n_positive += window.label[at]
            n_predicted += m > 0
            n_both += window.label[at] & (m > 0)
            if len(traced):
                traced[uint64(window.position[at]), 0] = m
            index += 1
        s.seen += index - first
        confusion[1, 1] += n_both
        confusion[1, 0] += n_positive - n_both
        confusion[0, 1] += n_predicted - n_both
        confusion[0, 0] += index - first - n_positive - n_predicted + n_both
        return index

    @inlined
    def scan(
        work: Parts,
        s: Parts,
        window: Window,
        count: int,
        scratch: Array,
        block: Parts,
        state: Parts,
        record: Parts,
        variant: Parts,
    ) -> None:
        run, rule, mode = uint64(s.run), variant.rule, variant.mode
        margins, steps = scratch[0], scratch[1]
        may_skip = mode == LEARN and len(margins) == 1 and s.eigenvalue == 0
        set_clock(window, count, s, variant.clock)
        index = 0
        while index < count:
            if may_skip and s.queried >= s.warmup and not s.primed and not variant.rbf:
                seen = state.confusion[run], record.margin[run]
                if rule == rules.SMALL_MARGIN:  # the commonest rule gets a loop of its own
                    index = skip_quiet(work, s, window, index, count, rules.SMALL_MARGIN, seen)
                else:
                    index = skip_quiet(work, s, window, index, count, rule, seen)
                if index == count:
                    return
            at = uint64(index)
            norm, label, size = window.norm[at], window.label[at], 0.0
            for head in range(len(margins)):
                margins[head] = margin_of(work, s, index, head)
                size += margins[head]
            if not abs(size) + norm < np.inf:
                column = broken_column(window, block, index)
                if column >= 0:
                    record.fault[run, 0], record.fault[run, 1] = window.row[at], column
                state.diverged[run], s.live = column < 0, False
                return
            norm = 1.0 if variant.rbf else norm
            prediction, m = _top_two(margins)

            # A row of zeros meets every margin test, and teaches nothing.
            counts = norm > 0 or rule == rules.ALWAYS
            level, coin = _level_and_coin(s, rule, window.clock[at], s.seen + 1)
            meets = _meets(rule, m, 0.0, norm, s.stored, level, coin)
            can_pay = s.queried < s.max_labels
            unsure = mode <= ASK and (can_pay or variant.delayed) and counts and not meets
            if unsure:
                bound = norm * s.spread - slack_of(work, index)
                unsure = _meets(rule, m, bound, norm, s.stored, level, coin)
            mistake = mode != ASK and _is_mistake(margins, label)
            would_store = mode != ASK and (mistake or mode == TEACH or not variant.mistakes_only)
            asks = meets
            if variant.delayed:
                asks = s.primed or _theory_asks(s, block.double.shape[1])
            asks = mode > ASK or ((asks or s.queried < s.warmup) and counts and can_pay)

            v = 0.0
            if unsure or (asks and would_store):
                v = variance_of(work, s, index)
                if not LEAST_VARIANCE <= v < np.inf:
                    state.diverged[run], s.live = True, False
                    return
                v = max(v, 0.0)
                if unsure:
                    meets = _meets(rule, m, v, norm, s.stored, level, coin)
                    asks = asks or (meets and not variant.delayed)
            if mode <= ASK:
                s.seen += 1
                s.queried += asks
                if variant.delayed and counts:
                    s.primed = meets
            if mode == LEARN:
                state.confusion[run, uint64(label), uint64(prediction)] += 1

            stores = False
            if asks and mode != ASK:
                state.class_counts[run, uint64(label)] += 1
                stores = would_store and _set_steps(
                    steps, margins, label, norm, v, s, variant.update
                )
                if stores:
                    store(work, s, index, margins, steps, v)
                    s.stored += 1
                if rule == rules.SMALL_ANGLE and mode != TEACH:
                    s.streak = 0 if mistake else s.streak + 1
                    if s.streak >= s.patience:
                        s.shrink, s.streak = s.shrink / 2, 0
            if record.queried.shape[1]:
                position = uint64(window.position[at])
                for head in range(len(margins)):
                    record.margin[run, position, head] = margins[head]
                record.queried[run, position], record.stored[run, position] = asks, stores
            index += 1

    return scan


@inlined
def _theory_asks(s: Parts, n_features: int) -> bool:
    if s.eigenvalue == 0:
        return False
    return s.stored * s.eigenvalue**2 <= 16 * max(np.float64(n_features), math.log(s.seen + 1))
