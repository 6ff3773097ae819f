"""The one rule of ranking, which halving, ``best_settings``, comparisons and reports all follow.

A *contest* holds the settings of one learner on one task at one budget. Within it, a *heat* holds
those that really spent about the same, and only they are set side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from torchbudget.sweep.spec.provenance import Metric

LIKE_SPENDING = 1.1  # the most that one of two may spend for each unit that the other does
PAID = {"attributes": "attributes_read", "labels": "labels_queried"}

_DEFAULT_METRIC = {"attributes": "mse", "labels": "error"}
_WITHOUT_HELD_OUT_ROWS = {
    "attributes": (("risk", False),),
    "labels": (("online_f1", True), ("online_error", False)),
}


class Criterion(NamedTuple):
    column: str
    higher_is_better: bool

    @property
    def sign(self) -> int:
        """What to multiply a score by, for less to be better."""
        return -1 if self.higher_is_better else 1

    @property
    def on_validation(self) -> bool:
        return self.column.startswith("validation_")

    @property
    def tie_break(self) -> str:
        """Shares of wrong classes often tie, and the squared error on the same rows seldom does."""
        return "validation_mse" if self.on_validation else "test_mse"


class Standings(NamedTuple):
    heat: np.ndarray  # the position of the setting that leads each one's heat
    place: np.ndarray  # in that heat, from 0
    wins: np.ndarray  # it leads its heat, and no setting that spent less did better


def criteria(family: str, rank_by: Metric | None) -> list[Criterion]:
    """Return what to rank by. A task takes the first of these that its runs have."""
    metrics = [*([rank_by] if rank_by else []), Metric(_DEFAULT_METRIC[family], False)]
    held_out = [
        Criterion(f"{rows}_{metric.name}", metric.higher_is_better)
        for rows in ("validation", "test")
        for metric in metrics
    ]
    return [*held_out, *(Criterion(*other) for other in _WITHOUT_HELD_OUT_ROWS[family])]


def budget_keys(
    learner: np.ndarray, budgets: list[list[str]], appetites: list[list[str]], given: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Return for each key a mask [settings] of where it is a part of the budget.

    Args:
        learner: Each setting's position in ``budgets`` and ``appetites``.
        given: For each key, a mask of the settings in which it has a value.
    """

    def masks(roles: list[list[str]]) -> dict[str, np.ndarray]:
        keys = [key for key in given if any(key in own for own in roles)]
        return {key: np.array([key in own for own in roles])[learner] & given[key] for key in keys}

    found = masks(budgets)
    unstated = ~np.any([np.zeros(len(learner), bool), *found.values()], 0)
    for key, mask in masks(appetites).items():
        found[key] = found.get(key, False) | (mask & unstated)
    return found


def are_alike(spent: Any, other: Any) -> Any:
    return ~(np.maximum(spent, other) > LIKE_SPENDING * np.minimum(spent, other))


def standings(
    contest: np.ndarray,
    loss: np.ndarray,
    tie_break: np.ndarray,
    spent: np.ndarray,
    may_win: np.ndarray,
) -> Standings:
    """Order each contest's settings by ``loss``, among those that spent about the same.

    The best setting leads a heat of all that spent within a tenth of it, the best of the rest leads
    the next, and so on. Those that may not win come last in the first heat.
    """
    order = left = np.lexsort((tie_break, loss, ~may_win, contest))
    heat, wins = np.empty_like(order), np.zeros(len(order), bool)
    cheapest = np.full(contest.max(initial=0) + 1, np.inf)
    while len(left):
        leads = np.diff(contest[left], prepend=-1) != 0
        leaders = left[leads]
        leader = leaders[leads.cumsum() - 1]
        joins = are_alike(spent[left], spent[leader]) | ~may_win[left]
        heat[left[joins]] = leader[joins]
        least = cheapest[contest[leaders]]
        wins[leaders] = may_win[leaders] & ~(spent[leaders] >= least)
        cheapest[contest[leaders]] = np.minimum(least, spent[leaders])
        left = left[~joins]
    order = order[np.argsort(heat[order], kind="stable")]
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(heat[order], heat[order])
    return Standings(heat, place, wins)
