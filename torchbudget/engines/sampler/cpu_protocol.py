"""The samplers' protocol for the CPU kernels: predict, screen, decide, score, take the label.

Since 0 ≤ v ≤ spread·‖x‖², most rows are settled by their margin alone, without the matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.host import Array, Parts, inlined, pasted
from torchbudget.engines.rules.bounds import NO, UNSURE, YES
from torchbudget.engines.sampler import (
    ALL_CALIBRATE,
    ASK,
    LEARN,
    LEAST_VARIANCE,
    MOST_CALIBRATING_VARIANCE,
    TEACH,
)
from torchbudget.engines.sampler.cpu_deciding import (
    apply_rule,
    can_pay,
    set_clock,
    steering,
    top_two,
    wants,
)
from torchbudget.engines.sampler.cpu_lesson import calibrate, is_mistake, note_streak, set_steps
from torchbudget.engines.sampler.window import Window, broken_column

_NOW = np.int64(0)


@inlined
def _no_slack(work: Parts, index: int) -> float:
    return 0.0


@inlined
def _no_leap(work: Parts, s: Parts, index: int, count: int, confusion: Array) -> int:
    return -1


@inlined
def count_outcomes(
    s: Parts, confusion: Array, n_rows: int, n_positive: int, n_predicted: int, n_both: int
) -> None:
    s.seen += n_rows
    confusion[1, 1] += n_both
    confusion[1, 0] += n_positive - n_both
    confusion[0, 1] += n_predicted - n_both
    confusion[0, 0] += n_rows - n_positive - n_predicted + n_both


def make_scan(
    margin_of: Any, variance_of: Any, store: Any, slack_of: Any = _no_slack, leap: Any = _no_leap
) -> Callable[..., None]:
    """Return the loop over a window for one form, whose functions share a ``work`` tuple.

    ``margin_of(work, s, index, head)`` is w·x. ``variance_of(work, s, index)`` is xᵀPx, and leaves
    Px for ``store(work, s, index, margins, steps, variance)``. xᵀPx is at least
    ``slack_of(work, index)`` under spread·‖x‖². ``leap`` is a form's own ``skip_quiet`` for the
    commonest rule, and returns -1 where it cannot serve.
    """

    @inlined
    def skip_quiet(
        work: Parts, s: Parts, index: int, count: int, seen: Parts, variant: Parts
    ) -> int:
        """Score the rows of a binary run that surely fail the rule; return the first other."""
        window, (confusion, traced) = work.window, seen
        inline = variant.small_margin
        if inline and not len(traced):
            loud = leap(work, s, index, count, confusion)
            if loud >= 0:
                return loud
        first, n_positive, n_predicted, n_both = index, 0, 0, 0
        threshold = simd.real_at(s.parameters, 0) if inline else 0.0
        while index < count:
            at, step = uint64(index), s.seen + index - first + 1
            m, norm, clock = margin_of(work, s, index, 0), window.norm[at], window.clock[at]
            v = norm * s.spread
            if inline:  # `small_margin`
                bar = threshold * clock * steering(s, step) * norm * ((1 + v) * (1 + v))
                if s.stored * (m * m) <= bar:
                    break
            elif apply_rule(variant.verdict, s, m, v, norm, clock, step, variant, _NOW) != NO:
                break
            if not abs(m) + norm < np.inf:
                break
            n_positive += window.label[at]
            n_predicted += m > 0
            n_both += window.label[at] & (m > 0)
            if len(traced):
                traced[uint64(window.position[at]), 0] = m
            index += 1
        count_outcomes(s, confusion, index - first, n_positive, n_predicted, n_both)
        return index

    @pasted
    def predict(work: Parts, s: Parts, index: int, margins: Array) -> bool:
        """Fill in the margins, and return whether they and the row are finite."""
        size = 0.0
        for head in range(len(margins)):
            margins[head] = margin_of(work, s, index, head)
            size += margins[head]
        return abs(size) + work.window.norm[uint64(index)] < np.inf

    @pasted
    def decide(
        work: Parts, s: Parts, index: int, m: float, would_store: bool, variant: Parts
    ) -> tuple[bool, float]:
        """Return whether the run takes the label, and the variance if anything needs it."""
        norm = 1.0 if variant.rbf else work.window.norm[uint64(index)]
        clock, n_features = work.window.clock[uint64(index)], work.block.double.shape[1]
        # A row of zeros meets every margin test, and teaches nothing.
        counts = variant.mode <= ASK and (norm > 0 or variant.takes_all != 0)
        pays, verdict = counts and can_pay(s), NO
        if pays or (counts and variant.delayed):
            bound = norm * s.spread - slack_of(work, index)
            verdict = apply_rule(
                variant.verdict, s, m, bound, norm, clock, s.seen + 1, variant, _NOW
            )
        asks, v = (
            variant.mode > ASK or (pays and wants(s, verdict == YES, n_features, variant)),
            0.0,
        )
        if verdict == UNSURE or (asks and would_store):
            v = variance_of(work, s, index)
            s.live = LEAST_VARIANCE <= v < np.inf
            v = max(v, 0.0)
        if verdict == UNSURE:
            verdict = apply_rule(variant.exact, s, m, v, norm, clock, s.seen + 1, variant, _NOW)
            asks = pays and wants(s, verdict == YES, n_features, variant)
        if variant.mode <= ASK and s.live:
            s.seen += 1
            s.queried += asks
            if variant.delayed and counts:
                s.primed = verdict == YES
        return asks, v

    @pasted
    def take_step(
        work: Parts,
        s: Parts,
        index: int,
        scratch: Array,
        state: Parts,
        record: Parts,
        variant: Parts,
    ) -> None:
        window, margins, steps, mode = work.window, scratch[0], scratch[1], variant.mode
        run, at = uint64(s.run), uint64(index)
        if not predict(work, s, index, margins):
            _halt(s, window, work.block, index, state.diverged, record.fault)
            return
        (prediction, m), label = top_two(margins), window.label[at]
        mistake = mode != ASK and is_mistake(margins, label)
        would_store = mode != ASK and (mistake or mode == TEACH or not variant.mistakes_only)
        asks, v = decide(work, s, index, m, would_store, variant)
        if not s.live:
            state.diverged[run] = True
            return
        if mode == LEARN:
            state.confusion[run, uint64(label), uint64(prediction)] += 1
        if asks and mode != ASK:
            state.class_counts[run, uint64(label)] += 1
            # Where only mistakes are stored, the other rows' variance is not known.
            is_usual = variant.mistakes_only != 0 or v * min(s.reg, 1) <= MOST_CALIBRATING_VARIANCE
            if is_usual and (s.queried <= ALL_CALIBRATE or not s.queried & variant.thinning):
                calibrate(state.calibration[run], margins, label, prediction)
            if variant.halves and mode != TEACH:
                note_streak(s, mistake)
        stores = asks and would_store
        stores = stores and set_steps(steps, margins, label, window.norm[at], v, s, variant.update)
        if stores:
            store(work, s, index, margins, steps, v)
            s.stored += 1
        if record.queried.shape[1]:
            _trace(record, run, uint64(window.position[at]), margins, asks, stores)

    @inlined
    def scan(
        work: Parts,
        s: Parts,
        count: int,
        scratch: Array,
        state: Parts,
        record: Parts,
        variant: Parts,
    ) -> None:
        may_skip = variant.mode == LEARN and scratch.shape[1] == 1
        may_skip &= s.eigenvalue == 0 and not variant.rbf
        set_clock(work.window, count, s, variant)
        index = 0
        while index < count and s.live:
            if may_skip and s.queried >= s.warmup and not s.primed:
                seen = state.confusion[uint64(s.run)], record.margin[uint64(s.run)]
                index = skip_quiet(work, s, index, count, seen, variant)
            if index < count:
                take_step(work, s, index, scratch, state, record, variant)
            index += 1

    return scan


@inlined
def _halt(
    s: Parts, window: Window, block: Parts, index: int, diverged: Array, fault: Array
) -> None:
    column = broken_column(window, block, index)
    if column >= 0:
        fault[s.run, 0], fault[s.run, 1] = window.row[index], column
    diverged[s.run], s.live = column < 0, False


@inlined
def _trace(
    record: Parts, run: int, position: int, margins: Array, asks: bool, stores: bool
) -> None:
    for head in range(len(margins)):
        record.margin[run, position, head] = margins[head]
    record.queried[run, position], record.stored[run, position] = asks, stores
