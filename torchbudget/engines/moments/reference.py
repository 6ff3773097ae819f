"""The adaptive engine in plain torch. Within a phase no draw depends on the data, so every step of
a chunk is drawn and summed at once. Only this takes ``Purchases``, classes and bends."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.block import Block
from torchbudget.engines.moments import adding, bending, draws, planning
from torchbudget.engines.moments.parts import (
    LARGEST_VALUE,
    ClassSums,
    Purchases,
    Record,
    Settings,
    State,
    Variant,
    count_slots,
)
from torchbudget.engines.moments.solvers import cells_a_batch

_SHARED_BY_RUNS = ("by_price", "sorted_prices", "read_rates")


class _Call(NamedTuple):
    block: Block
    settings: Settings
    state: State
    record: Record
    variant: Variant
    terms: Purchases | None
    class_sums: ClassSums | None
    bends: bending.Bends | None


def advance(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    terms: Purchases | None = None,
    class_sums: ClassSums | None = None,
    bends: bending.Bends | None = None,
) -> None:
    """Runs go in groups of like k, since a draw's operations grow with the group's largest."""
    call = _Call(block, settings, state, record, variant, terms, class_sums, bends)
    groups: dict[int, list[int]] = {}
    reads = settings.reads.tolist()
    for run, k in enumerate(reads):
        groups.setdefault((k - 1).bit_length(), []).append(run)
    if len(groups) == 1:
        _advance_alike(call)
        return
    for group in groups.values():
        width = record.columns.shape[2] - max(reads) + max(reads[run] for run in group)
        narrow = call._replace(record=record._replace(columns=record.columns[..., :width]))
        _advance_copies(narrow, torch.tensor(group, device=block.y.device))


def _advance_copies(call: _Call, runs: Tensor) -> None:
    block, settings = call.block, call.settings
    own = {
        name: part[runs] for name, part in settings._asdict().items() if name not in _SHARED_BY_RUNS
    }
    changed = {
        name: part
        for name in ("state", "record", "class_sums", "bends")
        if (part := getattr(call, name))
    }
    copies = {name: part._make(field[runs] for field in part) for name, part in changed.items()}
    block = block._replace(stream=block.stream[runs], target=block.target[runs])
    _advance_alike(call._replace(block=block, settings=settings._replace(**own), **copies))
    for name, part in changed.items():
        for field, copy in zip(part, copies[name], strict=True):
            field[runs] = copy


def _advance_alike(call: _Call) -> None:
    block, settings, state, record, variant, terms, class_sums, _ = call
    n_runs, _, width = record.columns.shape
    cells = width + min(width, count_slots(state.pair_sums)) ** 2
    cells += len(settings.by_price) if terms and len(terms.fees) else 0
    longest = max(8 * cells_a_batch(block.y.device) // (n_runs * cells), 1)
    position = (record.fault[:, 0] >= 0) * block.n_steps
    while True:
        position.masked_fill_(state.diverged, block.n_steps)
        in_phase = (state.phase_end - state.examples_seen).clamp(1, longest)
        length = torch.minimum(block.n_steps - position, in_phase)
        if (n_steps := int(length.max())) <= 0:
            return
        before = state.examples_seen.clone()
        _advance_chunk(call, position, length, n_steps)
        due = (state.examples_seen >= state.phase_end) & (state.examples_seen > before)
        if not variant.peek and due.any():
            planning.renew(settings, state, class_sums, due[:, None])


def _draw(call: _Call, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the columns [runs, steps, width], how many of them are paid for, and their price."""
    settings, lots, terms = call.settings, call.state.lots, call.terms
    most = call.record.columns.shape[2] - (len(terms.free) if terms else 0)
    if terms and len(terms.fees):
        columns, spent = draws.with_panels(settings, terms, lots, count, most)
    else:
        columns, spent = draws.by_lot(settings, lots, count, most)
    n_paid = (columns >= 0).sum(2)
    if terms:
        columns = torch.cat([terms.free.expand(*count.shape, -1), columns], 2)
    return columns, n_paid, spent


def _advance_chunk(call: _Call, position: Tensor, length: Tensor, n_steps: int) -> None:
    block, settings, state, record, variant, terms, class_sums, bends = call
    offset = torch.arange(n_steps, device=length.device)
    step = (position[:, None] + offset).clamp(max=block.n_steps - 1)  # [runs, steps]
    rows = block.order[block.stream[:, None], step]
    live = (offset < length[:, None]) & (rows >= 0)
    columns, n_paid, spent = _draw(call, state.examples_seen[:, None] + live.cumsum(1))

    reads = state.attributes_read[:, None] + (n_paid * live).cumsum(1)
    cost = torch.cat([state.cost[:, None], spent * live], 1).cumsum(1)
    limit = settings.max_cost[:, None] / (1 + settings.cost_slack[:, None] * (reads - 1))
    unpaid = live & ((reads > settings.max_attributes[:, None]) | (cost[:, 1:] > limit))

    values = block.x[rows[..., None], columns].double()
    known = (columns >= 0) & live[..., None]  # [runs, steps, width]
    if terms and terms.skips_empty:
        known &= ~values.isnan()
    values, y = values.where(known, 0), block.y[block.target[:, None], rows].where(live, 0)
    broken = ~values.isfinite()
    too_large = torch.maximum(values.abs().amax(2), y.abs()) > LARGEST_VALUE
    stops = unpaid if variant.peek else unpaid | broken.any(2) | too_large
    n_stops = stops.cumsum(1)
    live = live & (n_stops == 0)

    position.copy_((position + length).masked_fill(stops.any(1), block.n_steps))
    if record.columns.shape[1]:
        run, at = live.nonzero(as_tuple=True)
        record.columns[run, step[run, at]] = columns[run, at]
    if variant.peek:
        return
    first_stop = stops & (n_stops == 1) & ~unpaid
    state.diverged.logical_or_((first_stop & ~broken.any(2)).any(1))
    run, at = (first_stop & broken.any(2)).nonzero(as_tuple=True)
    culprit = columns[run, at, broken[run, at].byte().argmax(1)]
    record.fault[run] = torch.stack([rows[run, at], culprit], 1)

    examples = adding.Examples(live, y, known & live[..., None], columns, values)
    if bends:
        if not bending.is_settled(bends):
            n_summed = bends.first_count.clone()
            bending.record(bends, examples)
            bending.refit(bends, state, class_sums, n_summed)
        examples = bending.applied(bends, examples)
    adding.add_columns(state, class_sums, examples)
    adding.add_pairs(state, class_sums, examples)
    state.examples_seen.add_(live.sum(1))
    state.attributes_read.add_((n_paid * live).sum(1))
    state.cost.copy_(cost.gather(1, (n_stops == 0).sum(1, keepdim=True))[:, 0])
