"""Which column to buy next, from what each would tell and what each would cost."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.core.prices import PriceList, within
from torchbudget.prediction.acquirer import lookahead
from torchbudget.prediction.acquirer.belief import Belief, Evidence, Verdict
from torchbudget.prediction.acquirer.goals import stakes_at
from torchbudget.prediction.acquirer.lookahead import Purse

# Beside one column of a panel, the others count at this share of their gain: they overlap.
_OTHERS_IN_A_PANEL = 0.15
_TINY = 1e-100
_NO_SAVING = 1e-9  # of the largest loss: any less is rounding


class Appraisal(NamedTuple):
    """What each column is worth. With losses it is money, and otherwise a fall in impurity."""

    gains: Tensor  # [nodes, features], with its share of what the reads after it would bring
    is_wanted: Tensor  # [nodes, features]: open and, with losses, worth its price
    net: (
        Tensor | None
    )  # [nodes, features]: with losses, what it and its sequel save beyond their cost


def appraise(
    belief: Belief,
    evidence: Evidence,
    verdict: Verdict,
    purse: Purse,
    losses: Tensor | None,
    openers: Tensor,
    depth: int,
) -> Appraisal:
    probabilities = verdict.raw if losses is None else belief.probabilities(evidence, verdict)
    stakes = stakes_at(probabilities, losses, belief.n_leading(depth))
    both = [stakes] if losses is None else [stakes, stakes.in_doubt()]
    gains, *smooth = (g * purse.is_open for g in belief.gains(evidence, verdict, both, depth))
    can_open = purse.is_open[:, openers] & (purse.reads_left > 1)
    if losses is None and not (verdict.running is not None and can_open.any()):
        return Appraisal(gains, purse.is_open, None)
    prices, telling = purse.prices.clamp_min(_TINY), (gains, *smooth)[-1].clamp_min(_TINY)
    telling = telling * purse.is_open
    by_merit = _ranked(telling / _borne(telling, purse)[1].clamp_min(_TINY))
    later = gains.new_zeros(2, *gains.shape)
    if verdict.running is not None:
        # The openers, and then by turns the bargains and the most telling.
        rank = by_merit.argsort(stable=True).minimum(_ranked(telling).argsort(stable=True))
        columns = _ranked(-rank.index_fill(1, openers, -1).where(purse.is_open, rank.shape[1]))
        weighed = belief, verdict.running, stakes, purse, columns
        if losses is None:  # after any other column, the best of many sequels is mostly chance
            rate = (gains / prices).amax(1)[:, None, None]
            n_firsts = int(belief.outcomes.widths[openers].sum())
            sequel = torch.stack(lookahead.second_read(*weighed, rate, n_firsts))
            later[..., openers] = belief.blend * sequel[..., openers]
        else:
            later += belief.blend * torch.stack(lookahead.second_read(*weighed, 1.0))
    if losses is not None and belief.normal:
        several = lookahead.several_reads(belief, evidence, stakes, purse, by_merit)
        later += (1 - belief.blend) * torch.stack(several)
    shared = torch.maximum(gains, (gains + later[0]) * prices / (prices + later[1]))
    if losses is None:
        return Appraisal(shared, purse.is_open, None)
    net = gains - purse.prices + (later[0] - later[1]).clamp_min(0)
    return Appraisal(shared, purse.is_open & (net > _NO_SAVING * losses.max()), net)


def choose(appraisal: Appraisal, purse: Purse) -> Tensor:
    """Return each node's next column among those wanted, or -1 if there is none."""
    (gains, is_open, net), (listed, bought, prices, _, reads_left, budget) = appraisal, purse
    bill, gains = listed.bill(bought)[:, None], gains.clamp_min(_TINY) * is_open
    worth, borne = _borne(gains, purse)
    # Where reads are few, each also uses up its share of the money, or of the savings, to come.
    is_short, reads_left = reads_left < len(listed.prices), reads_left.clamp_min(1)
    if net is not None:
        is_short = reads_left < purse.is_open.sum(1, keepdim=True)
        borne = borne + is_short * net.where(is_open, 0).amax(1, keepdim=True) / reads_left
    elif budget < math.inf:
        borne = borne + is_short * (budget - bill).clamp_min(0) / reads_left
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
    return best_of(merit.clamp_min(_TINY).log(), merit >= 0)


def best_of(scores: Tensor, is_open: Tensor) -> Tensor:
    """Return the open column of each node with the highest score, or -1. The first of equals wins.

    Scores are rounded, since their last bits can depend on the nodes that are weighed together.
    """
    best, column = scores.float().where(is_open, -math.inf).max(1)
    return column.masked_fill_(best == -math.inf, -1)


def _ranked(merit: Tensor) -> Tensor:
    return merit.double().argsort(dim=1, descending=True, stable=True)


def _borne(gains: Tensor, purse: Purse) -> tuple[Tensor, Tensor]:
    """Return each column's worth with the rest of its panel, and its part of what that costs."""
    listed = purse.listed
    worth = gains + _OTHERS_IN_A_PANEL * _gains_of_the_others(gains, purse.bought, listed)
    # A fee buys a look at the whole panel, so its columns bear it together.
    return worth, listed.prices + (purse.prices - listed.prices) * gains / worth.clamp_min(_TINY)


def _gains_of_the_others(gains: Tensor, bought: Tensor, listed: PriceList) -> Tensor:
    """Return what the rest of each column's unopened panel tells; of several, the mean by fee."""
    fees, members = listed.fees * ~listed.opened(bought), listed.members.double()
    in_panel = (gains @ members.T * fees) @ members / (fees @ members).clamp_min(_TINY)
    return (in_panel - gains).clamp_min(0)


def plain_gains(belief: Belief, evidence: Evidence, verdict: Verdict, depth: int) -> Tensor:
    """Return what each column tells, with no losses and one read ahead."""
    stakes = stakes_at(verdict.raw, None, belief.n_leading(depth))
    return belief.gains(evidence, verdict, [stakes], depth)[0]
