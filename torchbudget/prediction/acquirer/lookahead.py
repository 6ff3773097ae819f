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


def pair_bytes(belief: Belief) -> int:
    """Return the memory that looking ahead takes for a node."""
    n_classes = min(belief.prior.shape[1], belief.n_leading(0))
    n = min(belief.outcomes.none, _MOST_OUTCOMES)
    return 8 * (n * (4 * n * n_classes + 1280) + 3 * 64 * _LONGEST_PLAN * n_classes**2)


def second_read(
    belief: Belief,
    running: Tensor,
    stakes: Stakes,
    purse: Purse,
    columns: Tensor,
    rate: Tensor | float,
) -> Sequel:
    """Weigh every two of these columns [nodes, n], as far as ``_MOST_OUTCOMES`` go.

    Args:
        rate: The gain that a unit of money must bring, for a second read to be made.
    """
    assert belief.groups
    outcomes, columns = belief.outcomes, columns[:, :_MOST_COLUMNS]
    n_nodes, n_outcomes = len(columns), min(outcomes.none, _MOST_OUTCOMES)
    widths = outcomes.widths[columns] * purse.is_open.gather(1, columns)
    widths = widths * (widths <= n_outcomes // 2 + (outcomes.none <= n_outcomes) * n_outcomes)
    ends = widths.cumsum(1)
    places = torch.arange(n_outcomes, device=ends.device)[:, None]
    # [nodes, outcomes, n]: which column each weighed outcome is of.
    owns = (places >= (ends - widths)[:, None]) & (
        places < ends.where(ends <= n_outcomes, 0)[:, None]
    )
    weighed = (owns * (places + (outcomes.starts[columns] - ends + widths)[:, None])).sum(2)
    pairs, owner = belief.groups.forecast_pairs(running, stakes, weighed), owns.double()
    # Summing a pair over any whole column leaves the chance of the other outcome.
    firsts = (pairs @ owner.sum(2)[:, None, :, None])[..., 0] / owns.any(1).sum(1).clamp_min(1)[
        :, None, None
    ]
    both = stakes.worth(pairs.flatten(2)).view(n_nodes, n_outcomes, n_outcomes) @ owner
    filled = outcomes.filled[columns]
    gain = (both - stakes.worth(firsts)[..., None]) * filled[:, None]
    with_first = purse.bought[:, None] | (columns[..., None] == _every(purse))
    prices = purse.listed.next_prices(with_first).take_along_dim(columns[:, None], 2)
    fits = within(purse.listed.bill(with_first)[..., None] + prices, purse.budget)
    fits &= owns.any(1)[:, None] & (columns[..., None] != columns[:, None])
    cost = (owner @ prices) * (stakes.shares[..., None] * firsts).sum(1)[..., None]
    can_follow = (owner @ fits.double() > 0) & (purse.reads_left > 1)[..., None]
    net, best = (gain - rate * cost).where(can_follow, 0).float().max(2, keepdim=True)
    summed = (
        ((part.gather(2, best) * (net > 0)).mT @ owner)[:, 0] * filled for part in (gain, cost)
    )
    return Sequel(*(torch.zeros_like(purse.prices).scatter_(1, columns, part) for part in summed))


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
    return Sequel(
        *(torch.zeros_like(purse.prices).scatter_(1, columns[:, :1], part) for part in later)
    )


def _every(purse: Purse) -> Tensor:
    return torch.arange(purse.bought.shape[1], device=purse.bought.device)
