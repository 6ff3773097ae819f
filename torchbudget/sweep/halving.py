"""Successive halving, as a function of the stored runs alone.

A round runs the surviving settings from the start on a longer share of their streams. So no state
waits on disk between rounds, and the last round's runs are those of a sweep without halving.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchbudget.sweep.batch import STATUSES, is_sampler
from torchbudget.sweep.ranking import rivals
from torchbudget.sweep.spec import Halving
from torchbudget.sweep.store import Finished


class Round(NamedTuple):
    divisor: int  # its runs see 1/divisor of their streams
    wanted: np.ndarray  # [runs], bool


def rounds(finished: Finished, halving: Halving | None) -> Iterator[Round]:
    """Yield each round once the one before it is complete. The last has divisor 1."""
    grid = finished.grid
    alive = np.ones(grid.shape[:2], bool)  # [settings, tasks]
    if halving:
        contest = rivals(grid.settings)[:, None] * len(grid.tasks) + np.arange(len(grid.tasks))
        validated = np.array([bool(split.n_folds or split.share) for split in grid.splits])
        for power in range(halving.rounds, 0, -1):
            sizes = np.bincount(contest[alive], minlength=contest.max() + 1)
            competing = alive & (sizes[contest] > 1)
            wanted = np.broadcast_to(competing[..., None, None] & validated, grid.shape).ravel()
            yield Round(divisor := halving.factor**power, wanted)
            if (finished.part(divisor)[wanted] < 0).any():
                return
            first, second = (s[competing] for s in _mean_scores(finished, divisor, validated))
            order = np.lexsort((second, first, contest[competing]))
            ordered = contest[competing][order]
            place = np.empty_like(order)
            place[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
            alive[competing] = place < np.maximum(sizes // halving.factor, 1)[contest[competing]]
    yield Round(1, np.broadcast_to(alive[..., None, None], grid.shape).ravel())


def outcomes(finished: Finished, halving: Halving | None) -> tuple[np.ndarray, int]:
    """Return the divisor of each run's final record, 0 where it has none, and the runs due."""
    grid = finished.grid
    divisors, going_on = np.zeros(len(grid), np.int64), np.ones(len(grid), bool)
    for divisor, wanted in rounds(finished, halving):
        divisors[wanted] = divisor * (finished.part(divisor)[wanted] >= 0)
        going_on = wanted
    if divisor > 1:  # a round is under way, and any of its runs may yet go on
        divisors[going_on] = 0
        return divisors, len(grid)
    return divisors, int(np.count_nonzero(going_on | (divisors > 0)))


def _mean_scores(finished: Finished, divisor: int, validated: np.ndarray) -> list[np.ndarray]:
    """Return the score [settings, tasks] and its tie-break. A diverged run makes them infinite."""
    grid = finished.grid
    diverged = finished.last(divisor, "status") == STATUSES.index("diverged")
    squared, wrong = (
        np.where(diverged, np.inf, finished.last(divisor, name))
        .reshape(grid.shape)[..., validated]
        .mean((2, 3))
        for name in ("validation_mse", "validation_error")
    )
    samplers = np.array([is_sampler(name) for name in grid.settings.levels["learner"]])
    return [np.where(samplers[grid.settings.column("learner"), None], wrong, squared), squared]
