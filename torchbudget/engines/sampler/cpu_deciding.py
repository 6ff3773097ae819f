"""Whether a run asks for a row's label, on the CPU: the rule, the steering and the budget."""

import math

import numpy as np

from torchbudget.engines import simd
from torchbudget.engines.host import Array, Parts, helper, inlined, philox, uniform
from torchbudget.engines.rules.bounds import NO, UNSURE
from torchbudget.engines.sampler import ASK, MOST_AHEAD, MOST_STEERING
from torchbudget.engines.sampler.window import Window


@helper
def set_clock(window: Window, count: int, s: Parts, variant: Parts) -> None:
    """Fill the window's clock, unless the last run left the right one."""
    read = variant.clock_parameter
    parameter = simd.real_at(s.parameters, read) if read >= 0 else 0.0
    if window.clock_key[0] == s.seen and window.clock_key[1] == parameter:
        return
    window.clock_key[0], window.clock_key[1] = s.seen, parameter
    for index in range(count):
        step = np.float64(s.seen + index + 1)
        window.clock[index] = simd.call(variant.clock, s.parameters, (step,))


@inlined
def steering(s: Parts, step: int) -> float:
    return math.exp(min(s.rate * step - s.queried, MOST_STEERING)) if s.rate >= 0 else 1.0


@helper
def apply_rule(
    function: int,
    s: Parts,
    margin: float,
    variance: float,
    norm: float,
    clock: float,
    step: int,
    variant: Parts,
    ahead: int,
) -> int:
    """Call the rule's ``verdict`` with a bound on the variance, or its ``exact`` form.

    The coin is that of the row ``ahead`` steps on.
    """
    level = steering(s, step)
    if variant.halves:
        level = level * s.shrink * math.sqrt(s.weight_norm)
    coin = uniform(philox(s.seed, step + ahead, 0)[0]) if variant.uses_coin else 0.0
    t, stored, asked = np.float64(step), np.float64(s.stored), np.float64(s.queried)
    inputs = margin, variance, norm, t, stored, asked, coin, level, clock
    return int(simd.call(function, s.parameters, inputs))


@inlined
def can_pay(s: Parts) -> bool:
    within_rate = s.rate < 0 or s.queried + 1 - MOST_AHEAD - s.warmup <= s.rate * (s.seen + 1)
    return within_rate and s.queried < s.max_labels


@inlined
def wants(s: Parts, meets: bool, n_features: int, variant: Parts) -> bool:
    """Return whether a row that does or does not meet the rule is wanted, budget apart."""
    if variant.delayed:
        meets = s.primed != 0
        if s.eigenvalue > 0:  # the theory asks while N ≤ 16·max(d, ln t) / λ²
            enough = 16 * max(np.float64(n_features), math.log(s.seen + 1))
            meets |= s.stored * s.eigenvalue**2 <= enough
    return meets or s.queried < s.warmup


@inlined
def top_two(margins: Array) -> tuple[int, float]:
    """Return the predicted class, and the margin that the rule sees."""
    if len(margins) == 1:
        return np.int64(margins[0] > 0), margins[0]  # type: ignore[return-value]
    best, second = 0, -np.inf
    for head in range(1, len(margins)):
        second = max(second, min(margins[head], margins[best]))
        best = head if margins[head] > margins[best] else best
    return best, (margins[best] - second) / 2


@inlined
def may_need_variance(
    s: Parts, window: Window, index: int, ahead: int, margins: Array, bound: float, variant: Parts
) -> bool:
    """Guess, from the present weights and no label, for the row that is ``ahead`` steps on."""
    if variant.mode > ASK or s.queried + ahead < s.warmup:
        return True
    margin, clock = top_two(margins)[1], window.clock[index]
    norm = 1.0 if variant.rbf else window.norm[index]
    verdict = apply_rule(variant.verdict, s, margin, bound, norm, clock, s.seen + 1, variant, ahead)
    return verdict == UNSURE or (verdict != NO and not variant.mistakes_only)
