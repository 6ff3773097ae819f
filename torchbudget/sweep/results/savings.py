"""What a winner and its control spend for one score, and how surely that differs.

One of the two is held at its last score. The other's curve crosses that score somewhere, and the
edges of the interval of their difference cross it at the ends of the saving's interval.
"""

from typing import NamedTuple

import numpy as np

from torchbudget.sweep.results.curves import END, Ranked, mean_curves, spent_to_reach
from torchbudget.sweep.results.evidence import Side, estimates, noise


class Saving(NamedTuple):
    score: float
    spent: float  # by the winner, for that score
    needed: float  # by the control
    low: float  # of the share saved
    high: float  # 1 where the curves end too soon to bound it


class _Trail(NamedTuple):
    """Points of rising spending: along one setting's curve, or at the ends of several."""

    settings: np.ndarray
    steps: np.ndarray
    spent: np.ndarray
    scores: np.ndarray


def saving(
    ours: Ranked, winner: int, theirs: Ranked, controls: np.ndarray, widening: float, slack: float
) -> Saving | None:
    """Return a winner's saving against the best of its control's settings, if it is beyond noise.

    Args:
        widening: How many times as seldom as a 95% interval this one is to miss.
        slack: What is added to the interval of each difference in score.
    """
    ranking = ours.ranking
    column, sign = ranking.along_curves(ranking.measure.column), ranking.measure.sign
    score, ends = ranking.mean(column)[winner], theirs.ranking.mean(column)[controls]
    if np.isnan(score) or np.isnan(ends).all():
        return None
    if is_reached := bool((sign * ends <= sign * score).any()):
        moving, held, setting = theirs, ours, winner
        trails = _trails(theirs, controls, column)
    else:  # the control never gets there, so both are taken at the control's best
        moving, held, setting = ours, theirs, controls[np.nanargmin(sign * ends)]
        trails, score = (
            _trails(ours, _kin(ours, winner), column),
            held.ranking.mean(column)[setting],
        )
    if not trails:
        return None
    trail = min(trails, key=lambda t: spent_to_reach(t.spent, sign * (t.scores - score)))
    n_points, fixed = len(trail.steps), held.ranking.standings["spent"].iat[setting]
    sides = Side.at(moving, trail.settings, trail.steps), Side.at(held, np.full(n_points, setting))
    gaps = estimates(column, *sides)
    if ranking.family == "prediction":  # no pair vouches for it, so each point is a test
        widening *= n_points
    excess, half = sign * gaps["mean"].to_numpy(), noise(gaps).half_width(widening) + slack
    if np.isnan(half).any() or not fixed > 0:
        return None
    early, likely, late = (spent_to_reach(trail.spent, excess + h) for h in (-half, 0, half))
    if is_reached:
        if not fixed < early < np.inf:
            return None
        return Saving(score, fixed, likely, 1 - fixed / early, 1 - fixed / late)
    likely, late = max(likely, trail.spent[0]), max(late, trail.spent[0])
    return (
        Saving(score, likely, fixed, 1 - late / fixed, 1 - early / fixed) if late < fixed else None
    )


def _kin(ranked: Ranked, setting: int) -> np.ndarray:
    """Return the settings that make up a setting's curve: for a predictor, its other budgets'."""
    table = ranked.ranking.standings
    if ranked.ranking.family != "prediction":
        return np.array([setting])
    alike = table[["task", "contestant"]] == table[["task", "contestant"]].iloc[setting]
    return np.flatnonzero(alike.all(axis=1) & table["wins"])


def _trails(ranked: Ranked, settings: np.ndarray, column: str) -> list[_Trail]:
    ranking = ranked.ranking
    if ranking.family == "prediction" and len(settings) > 1:
        spent = ranking.standings["spent"].to_numpy()
        settings = settings[spent[settings] > 0]
        settings = settings[np.argsort(spent[settings], kind="stable")]
        ends = np.full(len(settings), END), spent[settings], ranking.mean(column)[settings]
        return [_Trail(settings, *ends)] * bool(len(settings))
    curves = mean_curves(ranked, settings, column)
    return [_Trail(np.full(len(c.steps), setting), *c) for setting, c in curves.items()]
