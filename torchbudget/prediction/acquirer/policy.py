"""Which column to buy next, from what each would tell and what each would cost."""

import math

from torch import Tensor

from torchbudget.core.prices import PriceList, within
from torchbudget.core.settings import NO_CAP

# Beside one column of a panel, the others count at this share of their gain: they overlap.
_OTHERS_IN_A_PANEL = 0.15
_TINY = 1e-100


def choose(
    gains: Tensor, is_open: Tensor, bought: Tensor, listed: PriceList, k: int, budget: float
) -> Tensor:
    """Return each node's next column among those open [nodes, features], or -1 if none fits."""
    bill, prices = listed.bill(bought)[:, None], listed.next_prices(bought)
    is_open = is_open & within(bill + prices, budget)
    gains = gains.clamp_min(_TINY) * is_open
    worth = gains + _OTHERS_IN_A_PANEL * _gains_of_the_others(gains, bought, listed)
    # A fee buys a look at the whole panel, so its columns bear it together.
    borne = listed.prices + (prices - listed.prices) * gains / worth.clamp_min(_TINY)
    if budget < math.inf and k != NO_CAP:  # a read also uses up its share of those left
        reads_left = k - (bought & ~listed.is_free).sum(1, keepdim=True)
        borne = borne + (budget - bill).clamp_min(0) / reads_left.clamp_min(1)
    merit = (gains / borne.clamp_min(_TINY)).where(is_open, -1)
    if budget < math.inf:
        # Bargains first can leave too little for the most telling column. Keep room for it, unless
        # the bargains that it would displace tell more.
        best = worth.where(is_open, -1).argmax(1, keepdim=True)
        with_best = bill + prices.gather(1, best)
        order = merit.argsort(dim=1, descending=True, stable=True)
        others = gains.scatter(1, best, 0).gather(1, order)
        running = (borne.gather(1, order) * (others > 0)).cumsum(1)
        is_displaced = within(bill + running, budget) & ~within(with_best + running, budget)
        is_kept = worth.gather(1, best) > (others * is_displaced).sum(1, keepdim=True)
        beside_best = with_best + listed.next_prices(bought.scatter(1, best, True))
        merit = merit.where(within(beside_best, budget).scatter(1, best, True) | ~is_kept, -1)
    return merit.argmax(1).where(is_open.any(1), -1)


def _gains_of_the_others(gains: Tensor, bought: Tensor, listed: PriceList) -> Tensor:
    """Return what the rest of each column's unopened panel tells; of several, the mean by fee."""
    fees, members = listed.fees * ~listed.opened(bought), listed.members.double()
    in_panel = (gains @ members.T * fees) @ members / (fees @ members).clamp_min(_TINY)
    return (in_panel - gains).clamp_min(0)
