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
    is_reached: bool  # if not, the control needs more, since its curve ends short of the score
    low: float  # of the share saved
    high: float  # 1 where the curves end too soon to bound it


class _Trail(NamedTuple):
    """Points of rising spending: along one setting's curve, or at the ends of several."""

    settings: np.ndarray
    steps: np.ndarray
    spent: np.ndarray
    scores: np.ndarray


class _Crossings(NamedTuple):
    """Where a trail reaches a score, with the earliest and latest spending that noise allows."""

    early: float = np.nan
    likely: float = np.nan
    late: float = np.nan
    first: float = np.nan  # of the trail's own points
    last: float = np.nan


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

    def crossings(moving: Ranked, settings: np.ndarray, held: Ranked, setting: int) -> _Crossings:
        level, trails = held.ranking.mean(column)[setting], _trails(moving, settings, column)
        if not trails:
            return _Crossings()
        trail = min(
            trails,
            key=lambda t: (spent_to_reach(t.spent, sign * (t.scores - level)), sign * t.scores[-1]),
        )
        n_points = len(trail.steps)
        sides = (
            Side.at(moving, trail.settings, trail.steps),
            Side.at(held, np.full(n_points, setting)),
        )
        gaps = estimates(column, *sides)
        # No pair vouches for a predictor's saving, so each point is a test.
        half = noise(gaps).half_width(
            widening * (n_points if ranking.family == "prediction" else 1)
        )
        if np.isnan(half).any():
            return _Crossings()
        excess, half = sign * gaps["mean"].to_numpy(), half + slack
        found = (spent_to_reach(trail.spent, excess + edge) for edge in (-half, 0, half))
        return _Crossings(*found, *trail.spent[[0, -1]])

    if (sign * ends > sign * score).all():  # the control never gets there: try at its own best
        best = controls[np.argmin(sign * ends)]
        needed, at = (
            theirs.ranking.standings["spent"].iat[best],
            crossings(ours, _kin(ours, winner), theirs, best),
        )
        if at.late < needed and at.first < needed:
            spent, most = max(at.likely, at.first), max(at.late, at.first)
            level = theirs.ranking.mean(column)[best]
            return Saving(level, spent, needed, True, 1 - most / needed, 1 - at.early / needed)
    spent, at = ranking.standings["spent"].iat[winner], crossings(theirs, controls, ours, winner)
    if not 0 < spent < min(at.early, at.last):
        return None
    low, high = 1 - spent / min(at.early, at.last), 1 - spent / at.late
    return Saving(score, spent, min(at.likely, at.last), at.likely < np.inf, low, high)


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
