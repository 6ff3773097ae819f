"""The columns that AdaptiveMoments buys at each step, in plain torch."""

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.engines.moments.parts import Purchases, Settings

# A price and its fees that pass the budget by less than this share are the budget itself.
ROUNDING = 2.0**-44


def by_lot(settings: Settings, lots: Tensor, step: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the columns [runs, steps, most] of these steps, padded with -1, and their price.

    Each is drawn by weight among those not yet chosen that the money left can buy: a lot falls
    on the line of weights with the chosen columns cut out, and ``gaps`` holds where each was cut.
    """
    words = philox.words(settings.seed[:, None], step, most)
    ranks, gaps, widths = (torch.zeros_like(words) for _ in range(3))
    spent = torch.zeros_like(step, dtype=torch.float64)
    for n in range(most):
        room = (settings.budget / (1 + settings.budget_slack * n))[:, None] - spent
        affordable = torch.searchsorted(settings.sorted_prices, room, right=True)
        total = lots.gather(1, affordable) - (widths * (ranks < affordable[..., None])).sum(2)
        buys = (total > 0) & (n < settings.reads[:, None])
        lot = philox.below(words[..., n], total)
        later = gaps > lot[..., None]
        uncut = lot + (widths * ~later).sum(2)
        rank = (torch.searchsorted(lots, uncut, right=True) - 1) * buys
        start = lots.gather(1, rank)
        width = (lots.gather(1, rank + 1) - start) * buys
        gaps -= later * width[..., None]
        ranks[..., n], gaps[..., n], widths[..., n] = rank, lot - (uncut - start), width
        spent += settings.sorted_prices[rank] * buys
    return settings.by_price[ranks].where(widths > 0, -1), spent


def with_panels(
    settings: Settings, terms: Purchases, lots: Tensor, step: Tensor, most: int
) -> tuple[Tensor, Tensor]:
    """Draw as ``by_lot`` does, where a column's price falls once its panel's fee is paid."""
    words, budget = philox.words(settings.seed[:, None], step, most), settings.budget[:, None]
    ranks, spent = torch.empty_like(words), torch.zeros_like(step, dtype=torch.float64)
    widths = (lots.diff() * settings.sorted_prices.isfinite())[:, None].repeat(1, step.shape[1], 1)
    unpaid = terms.fees.expand(*step.shape, -1)
    for n in range(most):
        bills = spent[..., None] + (terms.own_prices + unpaid @ terms.members)
        line = (widths * (bills * (1 - ROUNDING) <= budget[..., None])).cumsum(2)
        buys = (line[..., -1] > 0) & (n < settings.reads[:, None])
        lot = philox.below(words[..., n], line[..., -1])
        rank = (line <= lot[..., None]).sum(2, keepdim=True) * buys[..., None]
        ranks[..., n], spent = (
            rank[..., 0].where(buys, -1),
            bills.gather(2, rank)[..., 0].where(buys, spent),
        )
        widths.scatter_(2, rank, 0)
        unpaid = unpaid * (1 - terms.members.T[rank[..., 0]])
    return settings.by_price[ranks].where(ranks >= 0, -1), torch.minimum(spent, budget)
