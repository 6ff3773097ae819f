"""Between phases, AdaptiveMoments decides how often to read each column, and which to track."""

import torch
from torch import Tensor

from torchbudget.engines.moments.parts import Settings, State
from torchbudget.engines.moments.solvers import adaptive
from torchbudget.engines.moments.solvers.columns import Sums, ratio, regress

_TICKETS = 2**30
_PHASES = 12
_SHORTEST_PHASE = 16
# Only the prices guide the reads until there have been this many a column.
_SURVEY_READS = 3

# A column's merit is its signal plus this many standard errors.
_OPTIMISM = 0.5
# What a column that has never varied keeps of its merit.
_IF_CONSTANT = 0.25
# Merit moves this far from a column's own signal to what it adds to the others.
_JOINT_SHARE = 0.6
_COMPANY_FOR_HALF = 300.0

# The shortlist is as long as gives each of its pairs this many reads by the end. Early on it is
# longer, by this power of the share of the stream so far.
_READS_A_PAIR = 25.0
_NARROWING = -0.2
# Interest follows these powers of merit, inside the shortlist and outside it.
_INSIDE, _OUTSIDE = 2, 8
# Some reads stay uniform: half of them once that alone would read each pair this often.
_PLENTY_A_PAIR = 30.0
_LEAST_UNIFORM = 0.003


def start(settings: Settings, state: State) -> None:
    """Plan the first phase, of which nothing is known but the prices."""
    n_slots = _sums(state).n_slots
    state.slot.fill_(-1)
    state.slot[:, settings.by_price[:n_slots]] = torch.arange(n_slots, device=state.slot.device)
    state.tickets[:, 1:] = _tickets(settings, torch.ones_like(state.landmarks[:1, :, 0]))
    state.phase_end.copy_((_survey_length(settings) // 8).clamp_min(_SHORTEST_PHASE))


def renew(settings: Settings, state: State, n_examples: Tensor) -> None:
    """Plan the next phase of each run that has finished one."""
    whole = _sums(state)
    due = (state.examples_seen >= state.phase_end).nonzero().flatten()
    if not len(due):
        return
    affordable = _affordable_examples(settings, state)
    for runs in whole.batches(due):
        sums = whole.of(runs)
        seen, planned = sums.examples_seen, n_examples[runs]
        horizon = torch.minimum(planned.where(seen < planned, 2 * seen), affordable[runs]).double()
        length = torch.minimum(horizon.long() // _PHASES, seen).where(seen < planned, seen)
        state.phase_end[runs] = seen + length.clamp_min(_SHORTEST_PHASE)

        too_dear = (settings.sorted_prices > settings.budget[runs, None]).sum(1, keepdim=True)
        can_buy = settings.by_price.argsort() < len(settings.by_price) - too_dear
        interest = _interest(sums, _merit(sums) * can_buy, horizon[:, None])
        # Whatever became of the sums, the kernel must be left with tickets that it can draw.
        interest = interest.nan_to_num_(1, 1).clamp_min_(1e-12).where(can_buy, 0)
        _track(state, runs, interest, sums.n_slots)
        surveying = (seen + _SHORTEST_PHASE // 2 < _survey_length(settings)[runs])[:, None]
        state.tickets[runs, 1:] = _tickets(settings, interest.masked_fill(surveying, 1))


def _sums(state: State) -> Sums:
    return Sums(*(getattr(state, name) for name in Sums._fields))


def _survey_length(settings: Settings) -> Tensor:
    return _SURVEY_READS * len(settings.by_price) // settings.reads


def _affordable_examples(settings: Settings, state: State) -> Tensor:
    """Return how many examples in all the caps allow, at the rate of spending so far."""
    by_reads = settings.max_attributes / state.attributes_read.double()
    by_cost = (settings.max_cost / state.cost).where(state.cost > 0, torch.inf)
    return (torch.minimum(by_reads, by_cost) * state.examples_seen).round()


def _merit(sums: Sums) -> Tensor:
    """Return how much each column may yet be worth to the prediction, [runs, features]."""
    columns = regress(sums)
    tracked, direction, precision, company = adaptive.fit(sums, columns)
    alone, joint = columns.signal.gather(1, tracked).abs(), direction.abs() / precision
    joint *= ratio((alone * company).sum(1, keepdim=True), (joint * company).sum(1, keepdim=True))
    change = _JOINT_SHARE * company / (company + _COMPANY_FOR_HALF) * (joint - alone)
    merit = columns.signal.abs().scatter_add(1, tracked, change) + _OPTIMISM * columns.doubt
    return merit.where(columns.unit > 0, merit * _IF_CONSTANT)


def _interest(sums: Sums, merit: Tensor, horizon: Tensor) -> Tensor:
    """Return how often each column should be read at equal prices, as a share of the most."""
    d, seen = merit.shape[1], sums.examples_seen[:, None]
    reads = sums.column_sums[..., 0].sum(1, keepdim=True) / seen
    n_pairs = horizon * (reads * (reads - 1)).clamp_min(1)
    shortlist, uniform = (n_pairs / _READS_A_PAIR).sqrt(), n_pairs / d**2 / _PLENTY_A_PAIR
    if sums.n_slots < d:
        # An untracked column gets no weight, so reading it serves only to find a better one.
        shortlist, uniform = shortlist.clamp(max=0.75 * sums.n_slots), uniform.clamp(max=0.1)
    shortlist = shortlist * (seen / horizon) ** _NARROWING
    last = torch.minimum(shortlist, (merit > 0).sum(1, keepdim=True) - 1).clamp_min(0).long()
    standing = merit / merit.sort(descending=True).values.gather(1, last)
    interest = (standing**_INSIDE).where(standing > 1, standing**_OUTSIDE)
    interest += (uniform + _LEAST_UNIFORM) * interest.mean(1, keepdim=True)
    return interest / interest.amax(1, keepdim=True)


def _tickets(settings: Settings, interest: Tensor) -> Tensor:
    """Return the running total of tickets, in order of price. Every column gets at least one.

    For a given sum of money, errors of 1/reads add up to least when reads follow 1/√price.
    """
    prices = settings.sorted_prices
    relative = ratio(prices, prices.mean()) + 0.01  # a free column still takes one of the k reads
    weight = interest[:, settings.by_price] / relative.sqrt()
    return ((weight / weight.sum(1, keepdim=True) * _TICKETS).round().long() + 1).cumsum(1)


def _track(state: State, runs: Tensor, interest: Tensor, n_slots: int) -> None:
    """Give the table of pairs to the most interesting columns, with a bonus for those in it."""
    slot = state.slot[runs]
    if n_slots == slot.shape[1]:
        return
    # Rounded, so that equal claims are equal on every backend.
    claim = ((interest * (1 + (slot >= 0))).log() * 2**16).round()
    best = claim.argsort(dim=1, descending=True, stable=True)[:, :n_slots]
    chosen = torch.zeros_like(slot, dtype=torch.bool).scatter_(1, best, True)
    leaves, joins = (slot >= 0) & ~chosen, (slot < 0) & chosen
    run, freed = leaves.nonzero()[:, 0], slot[leaves]
    state.slot[runs] = slot.masked_scatter(joins, freed).masked_fill(leaves, -1)
    other = torch.arange(n_slots - 1, device=slot.device)
    other = other + (other >= freed[:, None])
    high, low = torch.maximum(other, freed[:, None]), torch.minimum(other, freed[:, None])
    state.pair_sums[runs[run, None], high * (high - 1) // 2 + low] = 0
