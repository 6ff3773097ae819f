"""The samplers' protocol in batched torch: one row at a time, on any device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.core import calibration, philox
from torchbudget.engines.block import Block
from torchbudget.engines.rules import RULES
from torchbudget.engines.sampler import (
    ALL_CALIBRATE,
    ASK,
    FIRST_SLOPE,
    LEARN,
    LEAST_INFORMATION,
    LEAST_LOGIT,
    LEAST_VARIANCE,
    LONGEST_MEMORY,
    LONGEST_SLOPE_STEP,
    MOST_AHEAD,
    MOST_CALIBRATING_VARIANCE,
    MOST_STEERING,
    PASSIVE_AGGRESSIVE,
    PERCEPTRON,
    PULLED,
    TEACH,
    Record,
    Settings,
    State,
    Variant,
    forms,
)
from torchbudget.engines.sampler.stored import with_square_factor


def advance(
    form: Callable[..., forms.Look],
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
) -> None:
    widest = block.widest_row()
    for position in range(block.n_steps):
        row = block.order[block.stream, position]
        x = block.dense_rows(row.clamp_min(0), widest)
        active = (row >= 0) & ~state.diverged & (record.fault[:, 0] < 0)
        broken = ~x.isfinite()
        faulty = active & broken.any(1)
        place = torch.stack([row, broken.byte().argmax(1)], 1)
        record.fault.copy_(place.where(faulty[:, None], record.fault))
        active &= ~faulty

        look = form(x, settings, state, variant)
        sound = (look.margins.sum(1) + look.variance + look.norm).isfinite()
        state.diverged.logical_or_(active & ~(sound & (look.variance >= LEAST_VARIANCE)))
        active &= ~state.diverged
        look = look._replace(variance=look.variance.clamp_min(0))

        has_label = active
        if variant.mode in (LEARN, ASK):
            has_label = _decide(active, look, settings, state, variant)
        storing = torch.zeros_like(active)
        if variant.mode != ASK:
            y = block.y[block.target, row]
            label = (y > 0).long() if look.margins.shape[1] == 1 else y.long()
            if variant.mode == LEARN:
                _score(active, label, look.margins, state)
            storing = _take_label(has_label, label, look, settings, state, variant)
        if record.queried.shape[1]:
            record.margin[:, position] = look.margins.where(active[:, None], torch.nan)
            record.queried[:, position], record.stored[:, position] = has_label, storing


def dual(block: Block, settings: Settings, state: State, record: Record, variant: Variant) -> None:
    with with_square_factor(state) as square:
        advance(forms.dual, block, settings, square, record, variant)


primal = partial(advance, forms.primal)
first_order = partial(advance, forms.first_order)


def _meets_rule(look: forms.Look, settings: Settings, state: State, variant: Variant) -> Tensor:
    step, margin = state.examples_seen + 1, look.margins[:, 0]
    if look.margins.shape[1] > 1:
        best, second = look.margins.topk(2, 1).values.unbind(1)
        margin = (best - second) / 2
    behind = (settings.rate * step - state.labels_queried).clamp_max(MOST_STEERING)
    level = behind.exp().where(settings.rate >= 0, 1)
    if variant.halves:
        level = level * state.shrink * state.weight_norm.sqrt()
    return RULES[variant.rule](
        settings.rule_parameters,
        margin=margin,
        variance=look.variance,
        norm=look.norm,
        step=step.double(),
        stored=state.examples_stored.double(),
        asked=state.labels_queried.double(),
        coin=philox.uniform(philox.words(settings.seed, step, 1))[:, 0],
        level=level,
    )


def _can_pay(settings: Settings, state: State) -> Tensor:
    ahead = state.labels_queried + 1 - MOST_AHEAD - settings.warmup
    within_rate = (settings.rate < 0) | (ahead <= settings.rate * (state.examples_seen + 1))
    return within_rate & (state.labels_queried < settings.max_labels)


def _theory_asks(settings: Settings, state: State) -> Tensor:
    """The theory's SSNL asks while N ≤ 16·max(d, ln t) / λ²."""
    enough = 16 * (state.examples_seen + 1).double().log().clamp_min(state.weights.shape[2])
    return (settings.eigenvalue > 0) & (state.examples_stored * settings.eigenvalue**2 <= enough)


def _decide(
    active: Tensor, look: forms.Look, settings: Settings, state: State, variant: Variant
) -> Tensor:
    """Return the runs that ask for this row's label, and count the row and the request."""
    asks = _meets_rule(look, settings, state, variant)
    # A row of zeros meets every margin test, and teaches nothing.
    counts = active & ((look.norm > 0) | bool(variant.takes_all))
    if variant.delayed:
        asks, primed = (
            state.primed | _theory_asks(settings, state),
            asks.where(counts, state.primed),
        )
        state.primed.copy_(primed)
    asks = (asks | (state.labels_queried < settings.warmup)) & counts & _can_pay(settings, state)
    state.examples_seen.add_(active)
    state.labels_queried.add_(asks)
    return asks


def _score(active: Tensor, label: Tensor, margins: Tensor, state: State) -> None:
    prediction = (margins[:, 0] > 0).long() if margins.shape[1] == 1 else margins.argmax(1)
    cell = label * state.confusion.shape[2] + prediction
    state.confusion.flatten(1).scatter_add_(1, cell[:, None], active.long()[:, None])


def _calibrate(
    has_label: Tensor, label: Tensor, margins: Tensor, state: State, variant: Variant
) -> None:
    (slope, information, n), count = state.calibration.T, state.labels_queried
    margins = calibration.by_class(margins)
    logits = (slope[:, None] * (margins - margins.amax(1, keepdim=True))).clamp_min(LEAST_LOGIT)
    chances = logits.softmax(1)
    mean = (chances * logits).sum(1)
    gained = (chances * logits**2).sum(1) - mean**2
    n = (n + 1).clamp_max(LONGEST_MEMORY)
    information = information + gained - (information - LEAST_INFORMATION) * 2 / (n + 2)
    pull = LEAST_INFORMATION * 4 * (FIRST_SLOPE - slope) / ((n + 2) * (FIRST_SLOPE + slope))
    step = (logits.gather(1, label[:, None])[:, 0] - mean + pull) / information
    step = step.clamp(-LONGEST_SLOPE_STEP, LONGEST_SLOPE_STEP)
    moved = torch.stack([slope * (2 + step) / (2 - step), information, n], 1)
    is_due = has_label & ((count <= ALL_CALIBRATE) | (count & variant.thinning == 0))
    state.calibration.copy_(moved.where(is_due[:, None], state.calibration))


def _take_label(
    has_label: Tensor,
    label: Tensor,
    look: forms.Look,
    settings: Settings,
    state: State,
    variant: Variant,
) -> Tensor:
    """Learn from the label in the runs that have it; return those that stored the row."""
    is_label = one_hot(label, state.class_counts.shape[1])
    state.class_counts.add_(is_label * has_label[:, None])
    is_usual = look.variance * settings.reg.clamp_max(1) <= MOST_CALIBRATING_VARIANCE
    _calibrate(
        has_label & (is_usual | bool(variant.mistakes_only)), label, look.margins, state, variant
    )
    m, v = look.margins, look.variance[:, None]
    y = 2.0 * is_label[:, -m.shape[1] :].double() - 1
    if m.shape[1] == 1:
        mistake = (y * m)[:, 0] <= 0
    else:
        mistake = m.gather(1, label[:, None])[:, 0] <= m.where(y < 0, -torch.inf).amax(1)

    if variant.update in (PERCEPTRON, PASSIVE_AGGRESSIVE):
        hinge = (1 - y * m).clamp_min(0) / look.norm[:, None]
        passive = variant.update == PASSIVE_AGGRESSIVE
        steps = y * (hinge.minimum(settings.C[:, None]) if passive else y * m <= 0)
        storing = has_label & (steps != 0).any(1)
    else:
        pulled = m.clamp(-1, 1) if variant.update == PULLED else m
        steps = (y - pulled) / (1 + v) - ((m - pulled) / v).where(v > 0, 0)
        storing = has_label & (mistake | (variant.mode == TEACH or not variant.mistakes_only))
    look.store(storing, steps)
    state.examples_stored.add_(storing)

    if variant.halves and variant.mode != TEACH:
        streak = ((state.streak + 1) * ~mistake).where(has_label, state.streak)
        halves = streak >= settings.patience
        state.shrink.copy_((state.shrink / 2).where(halves, state.shrink))
        state.streak.copy_(streak * ~halves)
    return storing
