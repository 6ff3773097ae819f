"""The one rule of ranking, which halving, ``best_settings``, comparisons and reports all follow.

A *contestant* is a learner, with its strategy, model or policy if it has one. A *contest* holds the
settings of one contestant on one task at one budget. Within it, a *heat* holds those that really
spent about the same, and only they are set side by side.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from torchbudget.core.description import Role
from torchbudget.sweep.measures import AREA, USUAL_SCORES
from torchbudget.sweep.spec.provenance import LearnerInfo, Metric

LIKE_SPENDING = 1.1  # the most that one of two may spend for each unit that the other does

_WITHOUT_HELD_OUT_ROWS = {
    "attributes": (("risk", False),),
    "labels": (("online_f1", True), ("online_error", False)),
    "prediction": (),
}


class KeyRoles(NamedTuple):
    """What a learner pays for, and the keys that are not there to be chosen."""

    family: str
    budgets: Sequence[str]
    spending_rules: Sequence[str]  # they stand for the budget where none is stated
    contestants: Sequence[str] = ()

    @classmethod
    def of(cls, learner: LearnerInfo, rank_by: Metric | None = None) -> Self:
        contestants = learner.having(Role.CONTESTANT)
        # A larger batch starts its curve later, which would flatter its area.
        if rank_by and rank_by.name == AREA and "batch" in learner.roles:
            contestants.append("batch")
        spending = learner.having(Role.BUDGET), learner.having(Role.SPENDING_RULE)
        return cls(learner.family, *spending, contestants)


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
    metrics = [*([rank_by] if rank_by else []), *(Metric(n, False) for n in USUAL_SCORES[family])]
    held_out = [
        Criterion(f"{rows}_{metric.name}", metric.higher_is_better)
        for rows in ("validation", "test")
        for metric in metrics
    ]
    return [*held_out, *(Criterion(*other) for other in _WITHOUT_HELD_OUT_ROWS[family])]


def contest_keys(
    learner: np.ndarray,
    learners: Sequence[LearnerInfo],
    given: dict[str, Any],
    rank_by: Metric | None = None,
    contestants: bool = True,
) -> dict[str, np.ndarray]:
    """Return for each key a mask [settings] of where settings that differ in it do not compete.

    Args:
        learner: Each setting's position in ``learners``.
        given: For each key, a mask of the settings in which it has a value.
    """
    roles = [KeyRoles.of(info, rank_by) for info in learners]
    found = budget_keys(learner, roles, given)
    if contestants:
        for key, mask in key_masks(learner, [own.contestants for own in roles], given).items():
            found[key] = found.get(key, False) | mask
    return found


def budget_keys(
    learner: np.ndarray, roles: Sequence[KeyRoles], given: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Return for each key a mask [settings] of where it is a part of the budget."""
    found = key_masks(learner, [own.budgets for own in roles], given)
    unstated = ~np.any([np.zeros(len(learner), bool), *found.values()], 0)
    for key, mask in key_masks(learner, [own.spending_rules for own in roles], given).items():
        found[key] = found.get(key, False) | (mask & unstated)
    return found


def key_masks(
    learner: np.ndarray, keys: Sequence[Sequence[str]], given: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Return a mask [settings] of where each of the learners' ``keys`` has a value."""
    names = [key for key in given if any(key in own for own in keys)]
    return {key: np.array([key in own for own in keys])[learner] & given[key] for key in names}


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
