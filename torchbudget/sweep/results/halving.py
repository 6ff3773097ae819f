"""Successive halving, as a function of the stored runs alone.

An early round saves on seeds first, and on rows only where seeds are few: the best setting for
part of a stream is more cautious than the best for all of it. Every run starts from its first row,
so no state waits on disk between rounds, and the last round's runs are those of a plain sweep.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchbudget.sweep.results.ranking import rivals
from torchbudget.sweep.running.batch import STATUSES, is_sampler
from torchbudget.sweep.spec.parsing import Halving
from torchbudget.sweep.storage.directory import Finished

_LEAST_SEEDS = 2


class Round(NamedTuple):
    divisor: int  # its runs see 1/divisor of their streams
    wanted: np.ndarray  # [runs], bool
    alive: np.ndarray  # [runs], bool: their settings have not been dropped
    n_later: int  # the rounds still to come


class Outcomes(NamedTuple):
    divisors: np.ndarray  # [runs]: that of each run's final record, or 0 where it has none
    dropped: np.ndarray  # [runs], bool
    n_planned: int


def rounds(finished: Finished, halving: Halving | None) -> Iterator[Round]:
    """Yield each round once the one before it is complete."""
    grid, n_seeds = finished.grid, len(finished.grid.seeds)
    alive = np.ones(grid.shape[:2], bool)  # [settings, tasks]

    def runs_of(settings: np.ndarray, seeds_and_splits: np.ndarray | bool = True) -> np.ndarray:
        return np.broadcast_to(settings[..., None, None] & seeds_and_splits, grid.shape).ravel()

    if halving:
        contest = rivals(grid.settings)[:, None] * len(grid.tasks) + np.arange(len(grid.tasks))
        validated = np.array([bool(split.n_folds or split.share) for split in grid.splits])
        for power in range(halving.rounds, 0, -1):
            saving = halving.factor**power
            n_tried = min(max(n_seeds // saving, _LEAST_SEEDS), n_seeds)
            divisor = math.ceil(saving * n_tried / n_seeds)
            tried = (np.arange(n_seeds) < n_tried)[:, None] & validated
            sizes = np.bincount(contest[alive], minlength=contest.max() + 1)
            competing = alive & (sizes[contest] > 1)
            wanted = runs_of(competing, tried)
            yield Round(divisor, wanted, runs_of(alive), power)
            if (finished.part(divisor)[wanted] < 0).any():
                return
            first, second = (s[competing] for s in _mean_scores(finished, divisor, tried))
            order = np.lexsort((second, first, contest[competing]))
            ordered = contest[competing][order]
            place = np.empty_like(order)
            place[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
            alive[competing] = place < np.maximum(sizes // halving.factor, 1)[contest[competing]]
    survivors = runs_of(alive)
    yield Round(1, survivors, survivors, 0)


def outcomes(finished: Finished, halving: Halving | None) -> Outcomes:
    divisors = np.zeros(len(finished.grid), np.int64)
    for last in rounds(finished, halving):
        divisors[last.wanted] = last.divisor * (finished.part(last.divisor)[last.wanted] >= 0)
    if last.n_later:  # a round is under way, and any setting in it may yet go on
        divisors[last.alive] = 0
        return Outcomes(divisors, ~last.alive, len(divisors))
    return Outcomes(divisors, ~last.alive, int(np.count_nonzero(last.alive | (divisors > 0))))


def _mean_scores(finished: Finished, divisor: int, tried: np.ndarray) -> list[np.ndarray]:
    """Return the score [settings, tasks] and its tie-break. A diverged run makes them infinite."""
    grid = finished.grid
    diverged = finished.last(divisor, "status") == STATUSES.index("diverged")
    squared, wrong = (
        np.where(diverged, np.inf, finished.last(divisor, name))
        .reshape(grid.shape)[..., tried]
        .mean(2)
        for name in ("validation_mse", "validation_error")
    )
    samplers = np.array([is_sampler(name) for name in grid.settings.levels["learner"]])
    return [np.where(samplers[grid.settings.column("learner"), None], wrong, squared), squared]
