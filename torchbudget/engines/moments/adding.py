"""Add examples to AdaptiveMoments' sums, in plain torch.

``index_put_`` does the adding: unlike ``scatter_add_``, it sums in a fixed order on CUDA too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments import parts as at
from torchbudget.engines.moments.parts import ClassSums, State


class Examples(NamedTuple):
    live: Tensor  # [runs, steps]: whether there is an example
    y: Tensor  # [runs, steps]
    known: Tensor  # [runs, steps, reads]: whether there is a value
    columns: Tensor  # these two have that shape too
    values: Tensor


def add_columns(state: State, class_sums: ClassSums | None, examples: Examples) -> None:
    """Add to the sums of the target and of single columns. The caller then counts the targets."""
    live, y, known, columns, values = examples
    first_y = y.gather(1, live.byte().argmax(1, keepdim=True))[:, 0]
    origin, is_first = state.target_sums[:, at.ORIGIN], state.examples_seen == -state.extra_targets
    origin.copy_(first_y.where(is_first & live.any(1), origin))
    shifted = y - origin[:, None]
    run, step = live.nonzero(as_tuple=True)
    seen = shifted[run, step]
    state.target_sums.index_put_((run,), torch.stack([0 * seen, seen, seen * seen], 1), True)
    if class_sums:
        class_sums.class_counts.index_put_((run, y[run, step].long()), torch.ones_like(seen), True)

    run, step, _ = cells = known.nonzero(as_tuple=True)
    add_cells(state, class_sums, run, columns[cells], values[cells], y[run, step])


def add_cells(
    state: State, class_sums: ClassSums | None, run: Tensor, column: Tensor, x: Tensor, y: Tensor
) -> Tensor:
    """Add a list of cells to their columns' sums, and return them less their origins."""
    marks = state.landmarks.view(-1, at.LANDMARKS)
    cell = run * state.slot.shape[1] + column
    place = torch.arange(len(cell), device=cell.device)
    first = torch.full_like(state.slot, len(cell)).flatten().scatter_reduce(0, cell, place, "amin")
    is_new = (first[cell] == place) & (state.column_sums[run, column, at.READS] == 0)
    marks[cell[is_new], at.ORIGIN] = x[is_new]
    x = x - marks[cell, at.ORIGIN]
    marks[:, at.LEAST].scatter_reduce_(0, cell, x, "amin")
    marks[:, at.GREATEST].scatter_reduce_(0, cell, x, "amax")
    shifted = y - state.target_sums[run, at.ORIGIN]
    state.column_sums.index_put_((run, column), torch.stack(_terms(shifted, x), 1), True)
    if class_sums:
        terms = torch.stack([torch.ones_like(x), x], 1)
        class_sums.class_column_sums.index_put_((run, column, y.long()), terms, True)
    return x


def add_pairs(state: State, class_sums: ClassSums | None, examples: Examples) -> None:
    """Add to the sums of pairs of tracked columns, once ``add_columns`` has set the origins."""
    _, y, known, columns, values = examples
    runs = torch.arange(len(y), device=y.device)[:, None, None]
    # With the slots of an example in falling order, the tracked ones come first.
    slots = state.slot[runs, columns].where(known, -1)
    slots, source = slots.topk(min(at.count_slots(state.pair_sums), slots.shape[2]))
    values = (values - state.landmarks[runs, columns, at.ORIGIN]).gather(2, source)
    i, j = torch.triu_indices(slots.shape[2], slots.shape[2], 1, device=slots.device)
    run, step, pair = (slots[..., j] >= 0).nonzero(as_tuple=True)
    sides = [(run, step, side[pair]) for side in (i, j)]
    pairs = [slots[side] for side in sides], [values[side] for side in sides]
    add_products(state, class_sums, run, *pairs, y[run, step])


def add_products(
    state: State,
    class_sums: ClassSums | None,
    run: Tensor,
    slots: Sequence[Tensor],
    values: Sequence[Tensor],
    y: Tensor,
) -> None:
    """Add a list of pairs: their higher and lower slots, and those values less their origins."""
    (high, low), (u, v) = slots, values
    place = high * (high - 1) // 2 + low
    terms = [*_terms(y - state.target_sums[run, at.ORIGIN], u, v), u * v]
    state.pair_sums.index_put_((run, place), torch.stack(terms, 1), True)
    if class_sums:
        by_class = torch.stack([torch.ones_like(u), u, v], 1)
        class_sums.class_pair_sums.index_put_((run, place, y.long()), by_class, True)


def _terms(y: Tensor, *values: Tensor) -> list[Tensor]:
    return [torch.ones_like(y), y, y * y, *(term for x in values for term in (x, x * y, x * x))]
