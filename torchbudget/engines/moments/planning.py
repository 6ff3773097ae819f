"""Between phases, a run decides how often to read each column, and which to track. Plain torch.

The plan reads the columns' own sums alone, so it costs O(d) and needs no matrix. Columns stand in
order of price here, as they do in ``tickets``.
"""

import torch
from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments.parts import Settings, State, count_slots


def start(settings: Settings, state: State) -> None:
    """Plan the first phase, of which nothing is known but the prices."""
    n_slots, d = count_slots(state.pair_sums), len(settings.by_price)
    state.slot.fill_(-1)
    state.slot[:, settings.by_price[:n_slots]] = torch.arange(n_slots, device=state.slot.device)
    state.tickets[:, 1:] = _running_tickets(settings.thrift[None])
    survey = formulas.SURVEY_READS * d / settings.reads
    state.phase_end.copy_((survey // 8).clamp_min(formulas.SHORTEST_PHASE))


def renew(settings: Settings, state: State, grades: Tensor) -> None:
    """Plan the next phase of each run that has finished one, from ``grades`` [runs, features]."""
    due = (state.examples_seen >= state.phase_end)[:, None]
    counts = state.examples_seen, settings.n_examples, state.attributes_read
    seen, planned, read, most_read, cost, most_cost = (
        part.double()[:, None]
        for part in (*counts, settings.max_attributes, state.cost, settings.max_cost)
    )
    horizon, length = formulas.next_phase(seen, planned, read, most_read, cost, most_cost)
    state.phase_end.copy_((seen + length).where(due, state.phase_end[:, None])[:, 0])

    n_slots, d = count_slots(state.pair_sums), len(settings.by_price)
    sizes = torch.full_like(seen, d), torch.full_like(seen, n_slots)
    n_listed, uniform, surveying = formulas.focus(seen, horizon, read, *sizes)
    can_buy = settings.sorted_prices <= settings.budget[:, None]
    n_affordable = can_buy.sum(1, keepdim=True)
    grades = grades[:, settings.by_price].where(can_buy, 0)
    last = torch.minimum(n_listed.where(due, 1), n_affordable).long() - 1
    last_listed = grades.sort(descending=True).values.gather(1, last)
    interest = formulas.interest(grades, last_listed, surveying) * can_buy
    interest += uniform * interest.sum(1, keepdim=True) / n_affordable * can_buy
    tickets = _running_tickets(interest * settings.thrift)
    state.tickets[:, 1:] = tickets.where(due, state.tickets[:, 1:])
    if n_slots < d:
        _track(settings, state, grades.long(), due, n_slots)


def _running_tickets(weight: Tensor) -> Tensor:
    return formulas.tickets(weight / weight.sum(1, keepdim=True)).long().cumsum(1)


def _track(settings: Settings, state: State, grades: Tensor, due: Tensor, n_slots: int) -> None:
    """Give the table of pairs to the columns of highest grade, and clear what the others left."""
    slot = state.slot[:, settings.by_price]
    claim = grades * torch.where(slot >= 0, formulas.INCUMBENT, formulas.NEWCOMER)
    best = claim.argsort(dim=1, descending=True, stable=True)[:, :n_slots]
    chosen = torch.zeros_like(slot, dtype=torch.bool).scatter_(1, best, True)
    leaves, joins = due & (slot >= 0) & ~chosen, due & (slot < 0) & chosen
    run, rank = leaves.nonzero(as_tuple=True)
    freed = slot[run, rank]
    state.slot[:, settings.by_price] = slot.masked_scatter(joins, freed).masked_fill(leaves, -1)
    other = torch.arange(n_slots - 1, device=slot.device)
    other = other + (other >= freed[:, None])
    high, low = torch.maximum(other, freed[:, None]), torch.minimum(other, freed[:, None])
    state.pair_sums[run[:, None], high * (high - 1) // 2 + low] = 0
