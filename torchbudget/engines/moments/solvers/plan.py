"""Between phases, AdaptiveMoments decides how often to read each column, and which to track."""

import torch
from torch import Tensor

from torchbudget.engines.moments.parts import Settings, State
from torchbudget.engines.moments.solvers import adaptive
from torchbudget.engines.moments.solvers.adaptive import Sums

_TICKETS = 2**30
_PHASES = 12


def start(settings: Settings, state: State, n_examples: Tensor) -> None:
    """Plan the first phase, of which nothing is known but the prices."""
    runs = torch.arange(len(n_examples), device=n_examples.device)
    n_slots = adaptive.count_slots(state.pair_sums.shape[1])
    state.slot.fill_(-1)
    state.slot[:, settings.by_price[:n_slots]] = torch.arange(n_slots, device=runs.device)
    _issue(settings, state, runs, torch.ones_like(state.landmarks[..., 0]))
    _schedule(settings, state, runs, n_examples)


def renew(settings: Settings, state: State, n_examples: Tensor) -> None:
    """Plan the next phase of each run that has finished one."""
    whole = Sums(*(getattr(state, name) for name in Sums._fields))
    due = (state.examples_seen >= state.phase_end).nonzero().flatten()
    for runs in adaptive.batches(due, whole) if len(due) else ():
        sums = Sums(*(field[runs] for field in whole))
        columns = adaptive.regress_columns(sums)
        interest = (columns.signal.abs() + columns.doubt) * ((columns.unit > 0) * 0.7 + 0.3)
        interest = (interest / interest.amax(1, keepdim=True)) ** 3
        tickets = _issue(settings, state, runs, interest + 0.03 * interest.mean(1, keepdim=True))
        _track(state, runs, tickets)
        _schedule(settings, state, runs, n_examples)


def _issue(settings: Settings, state: State, runs: Tensor, interest: Tensor) -> Tensor:
    """Share out the tickets; return each column's."""
    prices = settings.sorted_prices
    weight = interest[:, settings.by_price] / (prices + 0.01 * prices.mean() + 1e-300).sqrt()
    tickets = (weight / weight.sum(1, keepdim=True) * _TICKETS).round().long() + 1
    state.tickets[runs, 1:] = tickets.cumsum(1)
    return torch.empty_like(tickets).index_copy_(1, settings.by_price, tickets)


def _track(state: State, runs: Tensor, tickets: Tensor) -> None:
    """Give the table of pairs to the columns that will be read most."""
    slot = state.slot[runs]
    n_slots = adaptive.count_slots(state.pair_sums.shape[1])
    if n_slots == slot.shape[1]:
        return
    claim = tickets * (1 + (slot >= 0))
    best = claim.argsort(dim=1, descending=True, stable=True)[:, :n_slots]
    chosen = torch.zeros_like(slot, dtype=torch.bool).scatter_(1, best, True)
    leaves, joins = (slot >= 0) & ~chosen, (slot < 0) & chosen
    run, freed = leaves.nonzero()[:, 0], slot[leaves]
    state.slot[runs] = slot.masked_scatter(joins, freed).masked_fill(leaves, -1)
    other = torch.arange(n_slots - 1, device=slot.device)
    other = other + (other >= freed[:, None])
    high, low = torch.maximum(other, freed[:, None]), torch.minimum(other, freed[:, None])
    state.pair_sums[runs[run, None], high * (high - 1) // 2 + low] = 0


def _schedule(settings: Settings, state: State, runs: Tensor, n_examples: Tensor) -> None:
    seen, horizon = state.examples_seen[runs], n_examples[runs]
    length = (horizon // _PHASES).where(seen < horizon, seen)
    least = (4 * state.slot.shape[1] // settings.reads[runs]).clamp_min(16)
    state.phase_end[runs] = seen + torch.maximum(length, least)
