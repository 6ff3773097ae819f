"""Means of settings' curves over seeds, and places on them, without holding the curves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.results.contests import are_alike
from torchbudget.sweep.results.frames import half_width
from torchbudget.sweep.results.ranking import Ranking
from torchbudget.sweep.results.reading import Points

# A straight line between points further apart than this, in spending, would be a guess.
WIDEST_GAP = 4.0
_POINTS_A_PIECE = 2**17


class Ranked(NamedTuple):
    ranking: Ranking
    points: Points


class Place(NamedTuple):
    """A place on a curve: ``weight`` of the way from one step to another."""

    before: float
    after: float
    weight: float


def points_of(
    ranked: Ranked, settings: np.ndarray, names: list[str]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield points of these settings' runs, as positions in ``ranking.rows`` and their values.

    A run's points come together. Small parts are joined, since each piece has a fixed cost.
    """
    runs = np.flatnonzero(np.isin(ranked.ranking.setting, settings))
    held, n_points = [], 0
    for at, values in ranked.points(ranked.ranking.rows[runs], names) if len(runs) else ():
        held.append((runs[at], values))
        if (n_points := n_points + len(at)) >= _POINTS_A_PIECE:
            yield _joined(held)
            held, n_points = [], 0
    if n_points:
        yield _joined(held)


def _joined(pieces: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    runs, values = zip(*pieces, strict=True)
    return np.concatenate(runs), np.concatenate(values, 1)


def mean_curves(ranked: Ranked, settings: np.ndarray, scores: list[str]) -> pd.DataFrame:
    """Return, by setting and step, the means of ``spent`` and each score, with its ``_half``."""
    ranking, columns = ranked.ranking, ["examples_seen", "spent", *scores]
    names = ["step", "examples_seen", ranking.paid, *scores]

    def sums(runs: np.ndarray, values: np.ndarray) -> pd.DataFrame:
        known = np.isfinite(values[1:])
        terms = np.where(known, values[1:], 0)
        table = pd.DataFrame(np.concatenate([known, terms, terms**2]).T)
        return table.groupby([ranking.setting[runs], values[0]]).sum()

    found = sums(np.empty(0, int), np.empty((len(names), 0)))
    for piece in points_of(ranked, settings, names):
        found = pd.concat([found, sums(*piece)]).groupby(level=[0, 1]).sum()
    index = found.index.set_names(["setting", "step"])
    count, total, squares = (
        pd.DataFrame(a, index, columns) for a in np.split(found.to_numpy(), 3, 1)
    )
    mean = total / count
    variance = ((squares - total * mean) / (count - 1).where(count > 1)).clip(lower=0)
    return mean.assign(**{f"{s}_half": half_width(np.sqrt(variance[s]), count[s]) for s in scores})


def by_setting(curves: pd.DataFrame, score: str) -> dict[int, np.ndarray]:
    """Return each setting's mean curve as [3, points]: its steps, its spending and the score."""
    table = curves.loc[(curves["spent"] > 0) & curves[score].notna(), ["spent", score]]
    table = table.reset_index()
    settings, starts = np.unique(table.pop("setting"), return_index=True)
    return dict(zip(settings.tolist(), np.split(table.to_numpy().T, starts[1:], 1), strict=False))


def place_of(curve: np.ndarray | None, spent: float) -> Place | None:
    """Return where a mean curve has spent this much, if its points are near enough to tell."""
    if curve is None:
        return None
    steps, amounts, _ = curve
    after = int(np.searchsorted(amounts, spent, side="right"))
    if 0 < after < len(steps) and amounts[after] <= WIDEST_GAP * amounts[after - 1]:
        low, high = amounts[after - 1 : after + 1]
        return Place(steps[after - 1], steps[after], np.log(spent / low) / np.log(high / low))
    nearest = np.abs(amounts - spent).argmin()
    return Place(steps[nearest], steps[nearest], 0) if are_alike(amounts[nearest], spent) else None


def spent_to_reach(curve: np.ndarray | None, sign: int, score: float) -> float:
    """Return the spending from which a mean curve stays at least as good as a score, or NaN.

    A curve that is that good at its first point gives NaN too: it may have been so much earlier.
    """
    if curve is None:
        return np.nan
    _, amounts, scores = curve
    excess = sign * (scores - score)
    worse = np.flatnonzero(excess > 1e-12 * abs(score))
    if not len(worse) or (last := worse[-1]) == len(scores) - 1:
        return np.nan
    weight = min(excess[last] / (excess[last] - excess[last + 1]), 1)
    return float(amounts[last] * (amounts[last + 1] / amounts[last]) ** weight)
