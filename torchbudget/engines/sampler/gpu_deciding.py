"""Whether a run asks for each row's label, in Triton: the rule, the steering and the budget."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines import sampler
from torchbudget.engines.gpu import INFINITY, Parts, Value, constants, real
from torchbudget.engines.rules import RULES
from torchbudget.engines.rules.gpu import device_functions
from torchbudget.engines.sampler import Settings, Variant
from torchbudget.engines.sampler.gpu_heads import margin_for_rule
from torchbudget.engines.sampler.gpu_rows import Sizes
from torchbudget.engines.sampler.gpu_run import Asked, Learnt, Look, Steps

MOST_STEERING, MOST_AHEAD = map(tl.constexpr, (sampler.MOST_STEERING, sampler.MOST_AHEAD))


class Spending(NamedTuple):
    """A run's settings for deciding."""

    parameters: Any  # a pointer to the rule's
    rate: Any
    warmup: Any
    max_labels: Any
    eigenvalue: Any


def compiled_for(settings: Settings, variant: Variant) -> tuple[Any, ...]:
    """Return the variant as constants, and the rule's arguments of a kernel."""
    rule, clock = device_functions(RULES[variant.rule].program)
    # A rule's number differs from process to process, and must not key the compiled code.
    return constants(variant._replace(rule=0)), rule, clock, settings.rule_parameters.shape[1]


@triton.jit
def load_spending(settings: Settings, run: Value, n_parameters: tl.constexpr) -> Spending:
    return Spending(
        settings.rule_parameters + run * n_parameters,
        tl.load(settings.rate + run),
        tl.load(settings.warmup + run),
        tl.load(settings.max_labels + run),
        tl.load(settings.eigenvalue + run),
    )


@triton.jit
def decide(
    steps: Steps,
    look: Look,
    asked: Asked,
    learnt: Learnt,
    spending: Spending,
    variant: Variant,
    sizes: Sizes,
    rule: tl.constexpr,
) -> Parts:
    """Return the rows that would be asked for, and those that would flip ``primed``."""
    asks = steps.valid & _meets_rule(steps, look, asked, learnt, spending, variant, sizes, rule)
    # A row of zeros meets every margin test, and teaches nothing.
    counts = steps.valid if variant.takes_all else look.norm > 0
    flips = tl.zeros_like(steps.valid)
    if variant.delayed:
        flips = counts & (asks != asked.primed)
        asks = asked.primed | _theory_asks(steps.t, learnt.stored, spending, sizes)
    asks = (asks | (asked.queried < spending.warmup)) & counts
    return asks & _can_pay(steps.t, asked.queried, spending), flips


@triton.jit
def _meets_rule(
    steps: Steps,
    look: Look,
    asked: Asked,
    learnt: Learnt,
    spending: Spending,
    variant: Variant,
    sizes: Sizes,
    rule: tl.constexpr,
) -> Value:
    level = tl.full(steps.t.shape, 1, tl.float64)
    if spending.rate >= 0:
        level = tl.exp(tl.minimum(spending.rate * steps.t - asked.queried, real(MOST_STEERING)))
    if variant.halves:
        level = level * learnt.shrink * tl.sqrt(learnt.weight_norm)
    margin, variance = margin_for_rule(look.margins, sizes), tl.maximum(look.variance, 0)
    stored, queried = learnt.stored.to(tl.float64), asked.queried.to(tl.float64)
    inputs = margin, variance, look.norm, steps.t, stored, queried, steps.coin, level
    return rule(spending.parameters, *inputs, steps.clock)


@triton.jit
def _can_pay(t: Value, queried: Value, spending: Spending) -> Value:
    due = spending.rate * t
    within_rate = (due < 0) | (queried + 1 - MOST_AHEAD - spending.warmup <= due)
    return within_rate & (queried < spending.max_labels)


@triton.jit
def _theory_asks(t: Value, stored: Value, spending: Spending, sizes: Sizes) -> Value:
    """The theory's SSNL asks while N ≤ 16·max(d, ln t) / λ²."""
    enough = 16 * tl.maximum(tl.log(t), real(1) * sizes.n_features)
    squared = spending.eigenvalue * spending.eigenvalue
    return tl.where(spending.eigenvalue > 0, stored.to(tl.float64) * squared, INFINITY) <= enough
