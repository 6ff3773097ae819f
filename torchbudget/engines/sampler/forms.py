"""The samplers' linear algebra in batched torch, for one row x [runs, features] of each run."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.sampler import Settings, State, Variant


class Look(NamedTuple):
    margins: Tensor  # [runs, heads]
    variance: Tensor  # [runs]
    norm: Tensor  # [runs]: the kernel of the row with itself
    # Takes the runs that store the row [runs], and each head's step along Px [runs, heads].
    store: Callable[[Tensor, Tensor], None]


def first_order(x: Tensor, settings: Settings, state: State, variant: Variant) -> Look:
    margins, norm = _apply(state.weights, x), x.square().sum(1)

    def store(storing: Tensor, steps: Tensor) -> None:
        _add_outer(state.weights, steps, x, storing)
        state.weight_norm.copy_(state.weights.square().sum(2).mean(1))

    return Look(margins, torch.zeros_like(norm), norm, store)


def primal(x: Tensor, settings: Settings, state: State, variant: Variant) -> Look:
    gain = _apply(state.inverse, x)
    variance = (gain * x).sum(1)

    def store(storing: Tensor, steps: Tensor) -> None:
        _add_outer(state.weights, steps, gain, storing)
        root = gain / (1 + variance).sqrt()[:, None]
        _add_outer(state.inverse, -root, root, storing)

    return Look(_apply(state.weights, x), variance, x.square().sum(1), store)


def dual(x: Tensor, settings: Settings, state: State, variant: Variant) -> Look:
    columns, reg = state.stored_columns.flatten(1).long(), settings.reg
    squared = norm = x.square().sum(1)
    kernel = (x.gather(1, columns).view_as(state.stored_values) * state.stored_values).sum(2)
    if variant.rbf:
        kernel = rbf(kernel, squared[:, None], state.stored_norm, settings.gamma[:, None])
        norm = squared * 0 + 1  # not finite where the row is not
    solved = _apply(state.factor, kernel)
    variance = (norm - solved.square().sum(1)) / reg

    def store(storing: Tensor, steps: Tensor) -> None:
        capacity = torch.arange(state.factor.shape[1], device=x.device)
        place = (capacity == state.examples_stored[:, None]) & storing[:, None]
        # reg·Px, as a combination of the stored rows and this one
        mix = place.double() - _apply(state.factor.mT, solved)
        new_row = mix / (reg * (1 + variance)).sqrt()[:, None]
        _add_outer(state.factor, place.double(), new_row, storing)
        _add_outer(state.dual_weights, steps / reg[:, None], mix, storing)
        _append(x, squared, place, state)
        if not variant.rbf:
            entries = (mix[:, :, None] * state.stored_values).flatten(1)
            stored = state.stored_columns.flatten(1).long()
            gain = torch.zeros_like(x).scatter_add_(1, stored, entries)
            _add_outer(state.weights, steps / reg[:, None], gain, storing)

    margins = _apply(state.dual_weights, kernel) if variant.rbf else _apply(state.weights, x)
    return Look(margins, variance, norm, store)


def rbf(inner: Tensor, norm: Tensor, other_norm: Tensor, gamma: Tensor) -> Tensor:
    """Return exp(-gamma·‖a − b‖²) from a·b and the squared norms."""
    return (-gamma * (norm + other_norm - 2 * inner).clamp_min(0)).exp()


def _append(x: Tensor, squared: Tensor, place: Tensor, state: State) -> None:
    columns = (x == 0).byte().argsort(dim=1, stable=True)[:, : state.stored_values.shape[2]]
    values = x.gather(1, columns)
    for stored, new in (
        (state.stored_columns, (columns * (values != 0))[:, None]),
        (state.stored_values, values[:, None]),
        (state.stored_length[:, :, None], (values != 0).sum(1)[:, None, None]),
        (state.stored_norm[:, :, None], squared[:, None, None]),
    ):
        stored.copy_(new.where(place[:, :, None], stored))


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.bmm(matrices, vectors[:, :, None])[:, :, 0]


def _add_outer(matrices: Tensor, left: Tensor, right: Tensor, chosen: Tensor) -> None:
    left, right = left.where(chosen[:, None], 0), right.where(chosen[:, None], 0)
    matrices.baddbmm_(left[:, :, None], right[:, None, :])
