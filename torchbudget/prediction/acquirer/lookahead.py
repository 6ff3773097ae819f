"""What a read is worth together with those that may follow it.

The groups look two reads ahead, and choose the second by the result of the first. That finds two
columns that tell only together, and a cheap test that says who needs a dear one. With losses, the
Gaussian also weighs the next several bargains as one purchase.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.core.prices import PriceList, within
from torchbudget.prediction.acquirer.belief import Belief, Evidence
from torchbudget.prediction.acquirer.bins import Outcomes
from torchbudget.prediction.acquirer.goals import Stakes

_MOST_COLUMNS, _MOST_OUTCOMES = 24, 128  # among which pairs are weighed
_LONGEST_PLAN = 12


class Purse(NamedTuple):
    """What some nodes have bought, and can still buy."""

    listed: PriceList
    bought: Tensor  # [nodes, features]
    prices: Tensor  # [nodes, features]: what each would add to the bill
    is_open: Tensor  # [nodes, features]: unread, and within the budget
    reads_left: Tensor  # [nodes, 1]
    budget: float


class Sequel(NamedTuple):
    """What is expected of the reads that would follow each column. Both are [nodes, features]."""

    gain: Tensor
    cost: Tensor


def node_bytes(belief: Belief, openers: Tensor, has_losses: bool) -> int:
    """Return about the memory that looking ahead takes for a node."""
    n_classes = min(belief.prior.shape[1], belief.n_leading(0))
    n_seconds, n_groups = 0, 0
    if belief.groups and (has_losses or len(openers)):
        n_seconds = min(belief.outcomes.none, _MOST_OUTCOMES)
        n_groups = min(len(belief.groups.chances), 64 * n_classes)
    n_firsts = n_seconds if has_losses else int(belief.outcomes.widths[openers].sum())
    in_plans = 64 * _LONGEST_PLAN * n_classes**2 * bool(has_losses and belief.normal)
    return 8 * (n_seconds * (3 * n_firsts * n_classes + n_groups) + 3 * in_plans)


def second_read(
    belief: Belief,
    running: Tensor,
    stakes: Stakes,
    purse: Purse,
    columns: Tensor,
    rate: Tensor | float,
    n_firsts: int = _MOST_OUTCOMES,
) -> Sequel:
    """Weigh pairs of these columns [nodes, n], as far as ``_MOST_OUTCOMES`` go.

    Args:
        rate: The gain that a unit of money must bring, for a second read to be made.
        n_firsts: So many of the leading columns' outcomes may come first.
    """
    assert belief.groups
    columns = columns[:, :_MOST_COLUMNS]
    weighed, owner = _outcomes_of(belief.outcomes, columns, purse.is_open)
    pairs = belief.groups.forecast_pairs(running, stakes, weighed[:, :n_firsts], weighed)
    is_weighed, first_owner = owner.sum(1) > 0, owner[:, :n_firsts]
    # Summing pairs over any whole column leaves the chances of the first outcome.
    over_one_column = owner.sum(2) / is_weighed.sum(1, keepdim=True).clamp_min(1)
    firsts = (pairs @ over_one_column[:, None, :, None])[..., 0]
    both = stakes.worth(pairs.flatten(2)).view_as(pairs[:, 0]) @ owner
    filled = belief.outcomes.filled[columns]
    gain = (both - stakes.worth(firsts)[..., None]) * filled[:, None]  # [nodes, firsts, n]

    with_first = purse.bought[:, None] | (columns[..., None] == _every(purse))
    prices = purse.listed.next_prices(with_first).take_along_dim(columns[:, None], 2)
    fits = within(purse.listed.bill(with_first)[..., None] + prices, purse.budget)
    fits &= is_weighed[:, None] & (columns[..., None] != columns[:, None])
    can_follow = (first_owner @ fits.double() > 0) & (purse.reads_left > 1)[..., None]
    cost = (first_owner @ prices) * (stakes.shares[..., None] * firsts).sum(1)[..., None]

    net, best = (gain - rate * cost).where(can_follow, 0).float().max(2, keepdim=True)
    chosen = (part.gather(2, best) * (net > 0) for part in (gain, cost))
    return _sequel(purse, columns, *((part.mT @ first_owner)[:, 0] * filled for part in chosen))


def _outcomes_of(outcomes: Outcomes, columns: Tensor, is_open: Tensor) -> tuple[Tensor, Tensor]:
    """Return the open columns' outcomes [nodes, m], and which column owns each, [nodes, m, n]."""
    m = min(outcomes.none, _MOST_OUTCOMES)
    widths = outcomes.widths[columns] * is_open.gather(1, columns)
    if outcomes.none > m:  # one column of many categories must not crowd out the rest
        widths = widths * (widths <= m // 2)
    ends, places = widths.cumsum(1), torch.arange(m, device=columns.device)[:, None]
    begins = ends - widths
    owns = (places >= begins[:, None]) & (places < ends.where(ends <= m, 0)[:, None])
    return (owns * (places + (outcomes.starts[columns] - begins)[:, None])).sum(2), owns.double()


def several_reads(
    belief: Belief, evidence: Evidence, stakes: Stakes, purse: Purse, columns: Tensor
) -> Sequel:
    """Find the best number to buy of these columns [nodes, n], as a sequel to the first."""
    assert belief.normal
    columns = columns[:, :_LONGEST_PLAN]
    saved = belief.normal.savings(evidence.normal, stakes, columns)
    saved = (saved.diff(prepend=0 * saved[:, :1]) * belief.outcomes.filled[columns]).cumsum(1)
    bills = purse.listed.bill(
        purse.bought[:, None] | ((columns[..., None] == _every(purse)).cumsum(1) > 0)
    )
    n_reads = torch.arange(1, columns.shape[1] + 1, device=columns.device)
    fits = (
        purse.is_open.gather(1, columns)
        & within(bills, purse.budget)
        & (n_reads <= purse.reads_left)
    )
    costs = bills - purse.listed.bill(purse.bought)[:, None]
    best = (saved / costs.clamp_min(1e-100)).where(fits, -1).argmax(1, keepdim=True)
    later = (part.gather(1, best) - part[:, :1] for part in (saved, costs))
    return _sequel(purse, columns[:, :1], *later)


def _sequel(purse: Purse, columns: Tensor, *parts: Tensor) -> Sequel:
    return Sequel(*(torch.zeros_like(purse.prices).scatter_(1, columns, part) for part in parts))


def _every(purse: Purse) -> Tensor:
    return torch.arange(purse.bought.shape[1], device=purse.bought.device)
