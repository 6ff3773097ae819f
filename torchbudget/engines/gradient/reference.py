"""The sampled-gradient learners in dense, batched torch: one step at a time, on any device."""

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.engines.block import Block
from torchbudget.engines.gradient import (
    AELR,
    AER,
    AERR,
    LARGEST_STEP,
    MOMENT_FLOOR,
    READS_BEFORE_DOUBLING,
    Record,
    Settings,
    State,
    Variant,
)
from torchbudget.engines.sums import add_at


def advance(
    block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    slot = torch.arange(record.columns.shape[2], device=block.y.device)
    k = settings.k[:, None]
    half = (k + 1) // 2
    for position in range(block.n_steps):
        row = block.order[block.stream, position]
        active = (row >= 0) & ~state.diverged & (record.fault[:, 0] < 0)
        active &= settings.k <= settings.max_attributes - state.attributes_read
        step = state.examples_seen + 1
        words = philox.words(settings.seed, step, len(slot))

        weight = _weight(state.iterate, state.examples_seen, settings, variant)
        mass = _prediction_mass(weight, state, variant)
        total = mass.sum(1, keepdim=True)
        for_x, chance = _draw_for_x(words, half, state, variant)
        columns = torch.where(slot < half, for_x, _draw(mass, words))
        paid = active[:, None] & ((slot < half) | ((slot < k) & (total > 0)))
        values = block.x[row[:, None], columns].double().where(paid, 0)

        broken = ~values.isfinite()
        first_broken = columns.gather(1, broken.byte().argmax(1, keepdim=True))
        faulty = broken.any(1)
        place = torch.cat([row[:, None], first_broken], 1)
        record.fault.copy_(place.where(faulty[:, None], record.fault))
        active &= ~faulty
        state.attributes_read.add_(settings.k * active)

        drawn = mass.gather(1, columns)
        terms = (weight.gather(1, columns) / drawn * values).where((slot >= half) & (drawn > 0), 0)
        margin = terms.sum(1, keepdim=True) * total / (k - half)
        residual = margin - block.y[block.target, row][:, None]
        gain = 2 / settings.pace if variant.rule == AER else settings.pace
        moves = (-gain[:, None] * residual * values / (half * chance)).where(slot < half, 0)
        state.diverged.logical_or_(active & ~(moves.abs().sum(1) < LARGEST_STEP))
        active &= ~state.diverged

        move = add_at(torch.zeros_like(weight), columns, moves)
        moved = _moved(state.iterate, move, step, settings, variant)
        state.iterate.copy_(moved.where(active[:, None], state.iterate))
        state.weight_sum.add_(_weight(moved, step, settings, variant).where(active[:, None], 0))
        state.examples_seen.add_(active)
        if variant.two_phase:
            counted = active[:, None] & (slot < half)
            add_at(state.square_sum, columns, values.square().where(counted, 0))
            state.read_count.scatter_add_(1, columns, counted.double())
            _renew_moments(active, settings, state)
        if record.margin.shape[1]:
            record.margin[:, position] = margin[:, 0].where(active, torch.nan)
            record.columns[:, position] = columns.where(paid, -1)


def project_on_l1_ball(z: Tensor, radius: Tensor) -> Tensor:
    """Project each row of z [runs, features] on the L1 ball of its radius [runs, 1]."""
    # Measured from the largest entry, so that a huge one cannot swallow the radius.
    gap = z.abs() - z.abs().amax(1, keepdim=True)
    rank = torch.arange(1, z.shape[1] + 1, device=z.device)
    cut = ((gap.sort(1, descending=True).values.cumsum(1) - radius) / rank).amax(1, keepdim=True)
    inside = z.abs().sum(1, keepdim=True) <= radius
    return z.where(inside, z.sign() * (gap - cut).clamp_min(0))


def _weight(iterate: Tensor, step: Tensor, settings: Settings, variant: Variant) -> Tensor:
    if variant.rule == AER:
        return iterate / step.clamp_min(1)[:, None]
    if variant.rule == AERR:
        return iterate
    # B·sinh θ / Σ cosh θ, in a form that neither overflows nor cancels.
    size = iterate.abs()
    large, gap = (size - size.amax(1, keepdim=True)).exp(), -(-2 * size).expm1()
    normaliser = (large * (2 - gap)).sum(1, keepdim=True)
    return settings.radius[:, None] * iterate.sign() * large * gap / normaliser


def _moved(
    iterate: Tensor, move: Tensor, step: Tensor, settings: Settings, variant: Variant
) -> Tensor:
    if variant.rule == AELR:
        return iterate + move.clamp(-1, 1)
    moved, radius = iterate + move, settings.radius[:, None]
    if variant.rule == AER:
        return project_on_l1_ball(moved, radius * step[:, None])
    return moved * (radius / moved.norm(dim=1, keepdim=True)).clamp_max(1)


def _prediction_mass(weight: Tensor, state: State, variant: Variant) -> Tensor:
    mass = weight.square() if variant.rule == AERR else weight.abs()
    if not variant.two_phase:
        return mass
    return mass.where(state.second_moment == 0, weight.abs() * state.second_moment.sqrt())


def _draw(mass: Tensor, words: Tensor) -> Tensor:
    cumulative = mass.cumsum(1)
    point = philox.uniform(words) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point, right=True).clamp_max(mass.shape[1] - 1)


def _draw_for_x(
    words: Tensor, half: Tensor, state: State, variant: Variant
) -> tuple[Tensor, Tensor]:
    """Return a column for each slot, and the probability that one draw gives it."""
    n_features = state.iterate.shape[1]
    columns = philox.below(words, n_features)
    chance = torch.full_like(words, 1 / n_features, dtype=torch.float64)
    if variant.rule == AER:  # Floyd's algorithm makes them distinct
        for slot in range(words.shape[1] // 2):
            top = n_features - half[:, 0] + slot
            column = philox.below(words[:, slot], top + 1)
            columns[:, slot] = top.where((columns[:, :slot] == column[:, None]).any(1), column)
    if variant.two_phase:
        mass = state.second_moment.sqrt() if variant.rule == AERR else state.second_moment
        first_phase = mass[:, :1] == 0
        columns = columns.where(first_phase, _draw(mass, words))
        chance = chance.where(first_phase, mass.gather(1, columns) / mass.sum(1, keepdim=True))
    return columns, chance


def _renew_moments(active: Tensor, settings: Settings, state: State) -> None:
    seen, n_features = state.examples_seen, state.iterate.shape[1]
    doubled = (seen & (seen - 1)) == 0
    doubled &= seen * ((settings.k + 1) // 2) >= READS_BEFORE_DOUBLING * n_features
    tenth = seen == (settings.n_examples // 10).clamp_min(1)
    due = active & tenth.where(settings.n_examples > 0, doubled)
    moment = state.square_sum / state.read_count.clamp_min(1)
    mean = moment.mean(1, keepdim=True)
    floored = (moment / mean).where(mean > 0, 0) + MOMENT_FLOOR
    state.second_moment.copy_(floored.where(due[:, None], state.second_moment))
