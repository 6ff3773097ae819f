"""Means of settings' curves over seeds, and places on them, without holding the curves."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import are_alike
from torchbudget.sweep.measures import area_weights
from torchbudget.sweep.results.ranking import Ranking
from torchbudget.sweep.results.reading import Points

# A straight line between points further apart than this, in spending, would be a guess.
WIDEST_GAP = 4.0
END = -1.0  # as a step, each run's last point
_POINTS_A_PIECE = 2**16
_MOST_POINTS_KEPT = 2**18  # for each score: 60 MB
_PLACES_KEPT = 3

_Piece: TypeAlias = tuple[np.ndarray, np.ndarray]
Stops: TypeAlias = list[tuple[float, float]]  # steps of a curve, each with its weight


class Ranked:
    """A ranking, with the points of its runs' curves."""

    def __init__(self, ranking: Ranking, points: Points) -> None:
        self.ranking, self._points = ranking, points
        # A part holds some seeds of every setting, so any question reads the whole directory.
        self._likely = np.flatnonzero(ranking.standings["place"] <= _PLACES_KEPT)
        self._kept: dict[str, list[_Piece] | None] = {}

    def points(self, settings: np.ndarray, score: str) -> Iterator[_Piece]:
        """Yield points of these settings' runs, as positions in ``ranking.rows`` and their values.

        A run's points come together, in order. The values are the step, the examples seen, the
        score, what was spent, three facts of the test rows, and the score on each block of those.
        """
        if score not in self._kept and len(settings):
            self._kept[score] = self._read_if_few(score)
        if (kept := self._kept.get(score)) is None or not np.isin(settings, self._likely).all():
            yield from self._read(settings, score)
            return
        for runs, values in kept:
            if (wanted := np.isin(self.ranking.setting[runs], settings)).any():
                yield runs[wanted], values[:, wanted]

    def _read_if_few(self, score: str) -> list[_Piece] | None:
        pieces, n_points = [], 0
        for piece in self._read(self._likely, score):
            if (n_points := n_points + len(piece[0])) > _MOST_POINTS_KEPT:
                return None
            pieces.append(piece)
        return pieces

    def _read(self, settings: np.ndarray, score: str) -> Iterator[_Piece]:
        """Small parts are joined, since each piece has a fixed cost."""
        ranking, held, n_points = self.ranking, [], 0
        runs = np.flatnonzero(np.isin(ranking.setting, settings))
        names = ["step", "examples_seen", score, ranking.paid]
        names += ["test_rows", "test_overlap", "test_rows_numbered"]
        for at, values in self._points(ranking.rows[runs], names, score) if len(runs) else ():
            held.append((runs[at], values))
            if (n_points := n_points + len(at)) >= _POINTS_A_PIECE:
                yield _joined(held)
                held, n_points = [], 0
        if n_points:
            yield _joined(held)


class Curve(NamedTuple):
    """Means over seeds, at the points that have a score and have spent something."""

    steps: np.ndarray
    spent: np.ndarray
    scores: np.ndarray


def _joined(pieces: list[_Piece]) -> _Piece:
    runs, values = zip(*pieces, strict=True)
    return np.concatenate(runs), np.concatenate(values, 1)


def mean_points(ranked: Ranked, settings: np.ndarray, score: str) -> pd.DataFrame:
    """Return, by setting and step, the means of ``examples_seen``, the score and ``spent``."""
    ranking, columns = ranked.ranking, ["examples_seen", score, "spent"]

    def sums(runs: np.ndarray, values: np.ndarray) -> pd.DataFrame:
        known = np.isfinite(values[1:4])
        table = pd.DataFrame(np.concatenate([known, np.where(known, values[1:4], 0)]).T)
        return table.groupby([ranking.setting[runs], values[0]]).sum()

    found = sums(np.empty(0, int), np.empty((4, 0)))
    for piece in ranked.points(settings, score):
        found = pd.concat([found, sums(*piece)]).groupby(level=[0, 1]).sum()
    index = found.index.set_names(["setting", "step"])
    count, total = (pd.DataFrame(a, index, columns) for a in np.split(found.to_numpy(), 2, 1))
    return total / count


def mean_curves(ranked: Ranked, settings: np.ndarray, score: str) -> dict[int, Curve]:
    points = mean_points(ranked, settings, score)
    table = points.loc[(points["spent"] > 0) & points[score].notna(), ["spent", score]]
    table = table.reset_index()
    found, starts = np.unique(table.pop("setting"), return_index=True)
    curves = (Curve(*own) for own in np.split(table.to_numpy().T, starts[1:], 1))
    return dict(zip(found.tolist(), curves, strict=False))


def stops_at(curve: Curve | None, spent: float) -> Stops:
    """Return where a curve has spent this much, if its points are near enough to tell."""
    if curve is None:
        return []
    steps, amounts, _ = curve
    after = int(np.searchsorted(amounts, spent, side="right"))
    if 0 < after < len(steps) and amounts[after] <= WIDEST_GAP * amounts[after - 1]:
        low, high = amounts[after - 1 : after + 1]
        weight = np.log(spent / low) / np.log(high / low)
        return _weighing(steps[after - 1 : after + 1], [1 - weight, weight])
    nearest = np.abs(amounts - spent).argmin()
    return [(steps[nearest], 1.0)] if are_alike(amounts[nearest], spent) else []


def stops_over(curve: Curve, low: float, high: float) -> Stops:
    """Return the weights that give a curve's mean between two amounts of spending."""
    n_points = len(curve.steps)
    inner = np.flatnonzero((low < curve.spent) & (curve.spent < high))
    first, last = np.interp([low, high], curve.spent, np.arange(n_points))
    places = np.concatenate([[first], inner, [last]])
    amounts = np.concatenate([[low], curve.spent[inner], [high]])
    shares = area_weights(amounts, np.zeros(len(amounts), int))
    before, beyond = places.astype(int), places % 1
    weights = np.bincount(before, shares * (1 - beyond), n_points + 1)
    weights += np.bincount(before + 1, shares * beyond, n_points + 1)
    return _weighing(curve.steps, weights[:n_points].tolist())


def spent_to_reach(spent: np.ndarray, excess: np.ndarray) -> float:
    """Return the spending from which a curve's excess over some loss stays at 0 or below.

    That is infinite if it ends above, and 0 if it is never above: it may have got there long before
    its first point.
    """
    above = np.flatnonzero(excess > 1e-12 * np.abs(excess).max())
    if not len(above) or (last := above[-1]) == len(spent) - 1:
        return np.inf if len(above) else 0.0
    weight = min(excess[last] / (excess[last] - excess[last + 1]), 1)
    return float(spent[last] * (spent[last + 1] / spent[last]) ** weight)


def _weighing(steps: np.ndarray, weights: list[float]) -> Stops:
    return [(step, weight) for step, weight in zip(steps, weights, strict=True) if weight > 0]
