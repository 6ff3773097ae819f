"""The adaptive engine in plain torch. Within a phase no draw depends on the data, so every step of
a chunk is drawn and summed at once."""

import torch
from torch import Tensor

from torchbudget import philox
from torchbudget.engines.block import Block
from torchbudget.engines.moments import planning
from torchbudget.engines.moments.parts import (
    LARGEST_VALUE,
    Record,
    Settings,
    State,
    Variant,
    count_slots,
)
from torchbudget.engines.moments.solvers import cells_a_batch
from torchbudget.engines.moments.solvers import columns as by_column

_SHARED_BY_RUNS = ("by_price", "sorted_prices", "thrift")


def advance(
    block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    """Runs go in groups of like k, since a draw's operations grow with the group's largest."""
    groups: dict[int, list[int]] = {}
    reads = settings.reads.tolist()
    for run, k in enumerate(reads):
        groups.setdefault((k - 1).bit_length(), []).append(run)
    if len(groups) == 1:
        _advance_alike(block, settings, state, record, variant)
        return
    for group in groups.values():
        runs, most = torch.tensor(group, device=block.y.device), max(reads[run] for run in group)
        own_block = block._replace(stream=block.stream[runs], target=block.target[runs])
        own = {
            name: part[runs]
            for name, part in settings._asdict().items()
            if name not in _SHARED_BY_RUNS
        }
        changed = *state, record.fault, record.columns[..., :most]
        *own_state, fault, columns = copies = [part[runs] for part in changed]
        _advance_alike(
            own_block, settings._replace(**own), State(*own_state), Record(fault, columns), variant
        )
        for part, copy in zip(changed, copies, strict=True):
            part[runs] = copy


def _advance_alike(
    block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    n_runs, _, most_reads = record.columns.shape
    cells = n_runs * (most_reads + min(most_reads, count_slots(state.pair_sums)) ** 2)
    longest = max(8 * cells_a_batch(block.y.device) // cells, 1)
    position = torch.zeros_like(state.phase_end)
    while True:
        position.masked_fill_(state.diverged, block.n_steps)
        left = torch.minimum(block.n_steps - position, state.phase_end - state.examples_seen)
        n_steps = min(int(left.max()), longest)
        if n_steps <= 0:
            return
        _advance_chunk(block, settings, state, record, variant, position, left, n_steps)
        if (state.examples_seen >= state.phase_end).any():
            planning.renew(settings, state, by_column.grades(state))


def _advance_chunk(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    position: Tensor,
    left: Tensor,
    n_steps: int,
) -> None:
    offset, length = torch.arange(n_steps, device=left.device), left.clamp(max=n_steps)
    step = (position[:, None] + offset).clamp(max=block.n_steps - 1)  # [runs, steps]
    rows = block.order[block.stream[:, None], step]
    live = (offset < length[:, None]) & (rows >= 0)
    count = state.examples_seen[:, None] + live.cumsum(1)
    columns, spent = draw(settings, state.tickets, count, record.columns.shape[2])
    bought = (columns >= 0) & live[..., None]  # [runs, steps, reads]

    reads = state.attributes_read[:, None] + bought.sum(2).cumsum(1)
    cost = torch.cat([state.cost[:, None], spent * live], 1).cumsum(1)
    limit = settings.max_cost[:, None] / (1 + settings.cost_slack[:, None] * (reads - 1))
    unpaid = live & ((reads > settings.max_attributes[:, None]) | (cost[:, 1:] > limit))

    values = block.x[rows[..., None], columns].double().where(bought, 0)
    y = block.y[block.target[:, None], rows].where(live, 0)
    broken = ~values.isfinite()
    too_large = torch.maximum(values.abs().amax(2), y.abs()) > LARGEST_VALUE
    stops = unpaid if variant.peek else unpaid | broken.any(2) | too_large
    n_stops = stops.cumsum(1)
    live = live & (n_stops == 0)
    bought = bought & live[..., None]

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

    _add(state, live, bought, columns, values, y)
    state.examples_seen.add_(live.sum(1))
    state.attributes_read.add_(bought.sum((1, 2)))
    state.cost.copy_(cost.gather(1, (n_stops == 0).sum(1, keepdim=True))[:, 0])


def draw(settings: Settings, tickets: Tensor, step: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the columns [runs, steps, most] of these steps, padded with -1, and their price.

    Each is drawn by weight among those not yet chosen that the money left can buy: a ticket falls
    on the line of weights with the chosen columns cut out, and ``gaps`` holds where each was cut.
    """
    words = philox.words(settings.seed[:, None], step, most)
    ranks, gaps, widths = (torch.zeros_like(words) for _ in range(3))
    spent = torch.zeros_like(step, dtype=torch.float64)
    for n in range(most):
        room = (settings.budget / (1 + settings.budget_slack * n))[:, None] - spent
        affordable = torch.searchsorted(settings.sorted_prices, room, right=True)
        total = tickets.gather(1, affordable) - (widths * (ranks < affordable[..., None])).sum(2)
        buys = (total > 0) & (n < settings.reads[:, None])
        ticket = philox.below(words[..., n], total)
        later = gaps > ticket[..., None]
        uncut = ticket + (widths * ~later).sum(2)
        rank = (torch.searchsorted(tickets, uncut, right=True) - 1) * buys
        start = tickets.gather(1, rank)
        width = (tickets.gather(1, rank + 1) - start) * buys
        gaps -= later * width[..., None]
        ranks[..., n], gaps[..., n], widths[..., n] = rank, ticket - (uncut - start), width
        spent += settings.sorted_prices[rank] * buys
    return settings.by_price[ranks].where(widths > 0, -1), spent


def _add(
    state: State, live: Tensor, bought: Tensor, columns: Tensor, values: Tensor, y: Tensor
) -> None:
    first_y = y.gather(1, live.byte().argmax(1, keepdim=True))[:, 0]
    origin = state.target_sums[:, 0]
    origin.copy_(first_y.where((state.examples_seen == 0) & live.any(1), origin))
    y = y - origin[:, None]
    run, at = live.nonzero(as_tuple=True)
    seen = y[run, at]
    state.target_sums.index_put_((run,), torch.stack([0 * seen, seen, seen * seen], 1), True)

    run, at, _ = bought.nonzero(as_tuple=True)
    column, x = columns[bought], values[bought]
    marks = state.landmarks.view(-1, 3)
    cell = run * state.slot.shape[1] + column
    place = torch.arange(len(cell), device=cell.device)
    first = torch.full_like(state.slot, len(cell)).flatten().scatter_reduce(0, cell, place, "amin")
    is_new = (first[cell] == place) & (state.column_sums[run, column, 0] == 0)
    marks[cell[is_new], 0] = x[is_new]
    x = x - marks[cell, 0]
    marks[:, 1].scatter_reduce_(0, cell, x, "amin")
    marks[:, 2].scatter_reduce_(0, cell, x, "amax")
    terms = _terms(y[run, at], x)
    state.column_sums.index_put_((run, column), torch.stack(terms, 1), True)

    # With the slots of an example in falling order, the tracked ones come first.
    slots = torch.full_like(columns, -1).masked_scatter(bought, state.slot[run, column])
    slots, source = slots.topk(min(count_slots(state.pair_sums), slots.shape[2]))
    values = values.masked_scatter(bought, x).gather(2, source)
    i, j = torch.triu_indices(slots.shape[2], slots.shape[2], 1, device=slots.device)
    run, at, pair = (slots[..., j] >= 0).nonzero(as_tuple=True)
    high, low = slots[run, at, i[pair]], slots[run, at, j[pair]]
    u, v = values[run, at, i[pair]], values[run, at, j[pair]]
    terms = [*_terms(y[run, at], u, v), u * v]
    state.pair_sums.index_put_((run, high * (high - 1) // 2 + low), torch.stack(terms, 1), True)


def _terms(y: Tensor, *values: Tensor) -> list[Tensor]:
    return [torch.ones_like(y), y, y * y, *(term for x in values for term in (x, x * y, x * x))]
