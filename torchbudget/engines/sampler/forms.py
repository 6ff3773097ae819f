"""The samplers' linear algebra in batched torch, for one row x [runs, features] of each run."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.sampler import Settings, State, Variant, stored
from torchbudget.engines.sums import add_at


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
    """The state's factor is square here."""
    columns, reg = state.stored_columns.long(), settings.reg
    owners = stored.owners(state.stored_length, columns.shape[1])
    squared = norm = x.square().sum(1)
    kernel = torch.zeros_like(state.stored_norm)
    add_at(kernel, owners, x.gather(1, columns) * state.stored_values)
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
        if not variant.rbf:
            gain = add_at(x.clone(), columns, mix.gather(1, owners) * state.stored_values)
            _add_outer(state.weights, steps / reg[:, None], gain, storing)
        _append(x, squared, place, state)

    margins = _apply(state.dual_weights, kernel) if variant.rbf else _apply(state.weights, x)
    return Look(margins, variance, norm, store)


def rbf(inner: Tensor, norm: Tensor, other_norm: Tensor, gamma: Tensor) -> Tensor:
    """Return exp(-gamma·‖a − b‖²) from a·b and the squared norms."""
    return (-gamma * (norm + other_norm - 2 * inner).clamp_min(0)).exp()


def _append(x: Tensor, squared: Tensor, place: Tensor, state: State) -> None:
    kept = (x != 0) & place.any(1, keepdim=True)
    entry = (state.stored_length.sum(1, keepdim=True) + kept.cumsum(1) - 1) * kept
    columns = torch.arange(x.shape[1], device=x.device, dtype=torch.int32)
    state.stored_columns.scatter_add_(1, entry, columns * kept)  # free entries hold 0
    state.stored_values.scatter_add_(1, entry, x.where(kept, 0))
    state.stored_length.add_(place * kept.sum(1, keepdim=True))
    state.stored_norm.copy_(squared[:, None].where(place, state.stored_norm))


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.bmm(matrices, vectors[:, :, None])[:, :, 0]


def _add_outer(matrices: Tensor, left: Tensor, right: Tensor, chosen: Tensor) -> None:
    left, right = left.where(chosen[:, None], 0), right.where(chosen[:, None], 0)
    matrices.baddbmm_(left[:, :, None], right[:, None, :])
