"""Between phases, a run decides how often to read each column, and which to track. Plain torch.

The plan takes one pass over the sums, and solves no system. Columns stand in order of price here,
as they do in ``lots``.
"""

import torch
from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments.parts import ClassSums, Settings, State, count_slots
from torchbudget.engines.moments.solvers import adaptive, cells_a_batch, classes


def start(settings: Settings, state: State) -> None:
    """Plan the first phase, of which nothing is known but the prices."""
    n_slots, d = count_slots(state.pair_sums), len(settings.by_price)
    state.slot.fill_(-1)
    free_first = settings.by_price[settings.sorted_prices.isfinite().argsort(stable=True)]
    state.slot[:, free_first[:n_slots]] = torch.arange(n_slots, device=state.slot.device)
    state.lots[:, 1:] = _running_lots(settings.read_rates[None])
    survey = formulas.SURVEY_READS * d / settings.reads
    state.phase_end.copy_((survey // 8).clamp_min(formulas.SHORTEST_PHASE))


def renew(settings: Settings, state: State, class_sums: ClassSums | None, due: Tensor) -> None:
    """Plan the next phase of the runs that ``due`` [runs, 1] marks."""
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
    grades = _grades(settings, state, class_sums)
    can_buy = grades > 0
    n_affordable = can_buy.sum(1, keepdim=True).clamp_min(1)
    last = torch.minimum(n_listed.where(due, 1), n_affordable).long() - 1
    last_listed = grades.sort(descending=True).values.gather(1, last)
    interest = formulas.interest(grades, last_listed, surveying) * can_buy
    interest += uniform * interest.sum(1, keepdim=True) / n_affordable * can_buy
    lots = _running_lots(interest * settings.read_rates)
    state.lots[:, 1:] = lots.where(due, state.lots[:, 1:])
    if n_slots < d:
        _track(settings, state, class_sums, grades, due)


def retrack(settings: Settings, state: State, class_sums: ClassSums | None) -> None:
    """Choose every run's tracked columns afresh, in the middle of a phase."""
    if count_slots(state.pair_sums) < len(settings.by_price):
        grades = _grades(settings, state, class_sums)
        _track(settings, state, class_sums, grades, ~state.diverged[:, None])


def _grades(settings: Settings, state: State, class_sums: ClassSums | None) -> Tensor:
    """Return them in order of price, with 0 for a column that is not to be drawn."""
    size = max(4 * cells_a_batch(state.slot.device) // (state.pair_sums.shape[1] + 1), 1)
    batches = []
    for first in range(0, len(state.slot), size):
        some = State(*(part[first : first + size] for part in state))
        by_class = class_sums and ClassSums(*(part[first : first + size] for part in class_sums))
        batches.append(classes.grades(some, by_class) if by_class else adaptive.grades(some))
    grades = torch.cat(batches)
    return grades[:, settings.by_price].where(settings.sorted_prices <= settings.budget[:, None], 0)


def _running_lots(weight: Tensor) -> Tensor:
    return formulas.lots(weight / weight.sum(1, keepdim=True)).long().cumsum(1)


def _track(
    settings: Settings, state: State, class_sums: ClassSums | None, grades: Tensor, due: Tensor
) -> None:
    """Give the table of pairs to the columns of highest grade, and clear what the others left."""
    slot, n_slots = state.slot[:, settings.by_price], count_slots(state.pair_sums)
    claim = grades * torch.where(slot >= 0, formulas.INCUMBENT, formulas.NEWCOMER)
    claim.masked_fill_(settings.sorted_prices.isinf(), torch.inf)  # a free column always has a slot
    best = claim.argsort(dim=1, descending=True, stable=True)[:, :n_slots]
    chosen = torch.zeros_like(slot, dtype=torch.bool).scatter_(1, best, True)
    leaves, joins = due & (slot >= 0) & ~chosen, due & (slot < 0) & chosen
    run, rank = leaves.nonzero(as_tuple=True)
    freed = slot[run, rank]
    state.slot[:, settings.by_price] = slot.masked_scatter(joins, freed).masked_fill(leaves, -1)
    other = torch.arange(n_slots - 1, device=slot.device)
    other = other + (other >= freed[:, None])
    high, low = torch.maximum(other, freed[:, None]), torch.minimum(other, freed[:, None])
    for sums in state.pair_sums, *([class_sums.class_pair_sums] if class_sums else []):
        sums[run[:, None], high * (high - 1) // 2 + low] = 0
