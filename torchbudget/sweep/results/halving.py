"""Successive halving, as a function of the stored runs alone.

An early round saves on seeds first, and on rows only where seeds are few: the best setting for
part of a stream is more cautious than the best for all of it. Every run starts from its first row,
so no state waits on disk between rounds, and the last round's runs are those of a plain sweep.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchbudget.sweep.contests import contest_keys, criteria, standings
from torchbudget.sweep.measures import PAID, TOTAL_COST
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.options import Halving
from torchbudget.sweep.storage.directory import STATUSES, Finished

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
        contest = rivals(grid)[:, None] * len(grid.tasks) + np.arange(len(grid.tasks))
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
            scores = (values[competing] for values in _scores(finished, divisor, tried))
            loss, tie_break, spent, may_win = scores
            heat, place, _ = standings(contest[competing], loss, tie_break, spent, may_win)
            n_kept = np.maximum(np.bincount(heat) // halving.factor, 1)
            alive[competing] = may_win & (place < n_kept[heat])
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


def rivals(grid: Grid) -> np.ndarray:
    """Return a number [settings] that is equal for settings that are a choice among themselves."""
    settings = grid.settings
    given = {
        key: np.array([value is not None for value in values] + [False])[settings.column(key)]
        for key, values in settings.levels.items()
    }
    learners = [grid.learners[name] for name in settings.levels["learner"]]
    # Edition 1 took a strategy for a setting.
    keys = contest_keys(settings.column("learner"), learners, given, grid.rank_by, grid.edition > 1)
    return settings.groups(keys)


def _scores(finished: Finished, divisor: int, tried: np.ndarray) -> list[np.ndarray]:
    """Return the loss, its tie-break, the spending and whether it may win, as [settings, tasks].

    Survivors are derived at each read, so a directory keeps the rule that it was begun with.
    Rule 1 took no account of what was spent, and kept a diverged setting that had no better.
    """
    grid = finished.grid

    def runs(name: str) -> np.ndarray:
        return finished.last(divisor, name).reshape(grid.shape)[..., tried]

    def mean(name: str) -> np.ndarray:
        known = ~np.isnan(values := runs(name))
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(known, values, 0).sum(2) / known.sum(2)

    diverged = (runs("status") == STATUSES.index("diverged")).any(2)
    families = np.array([grid.learners[name].family for name in grid.settings.levels["learner"]])
    loss, spent = np.full(grid.shape[:2], np.nan), mean("cost")
    for family, paid in PAID.items():
        own = (families == family)[grid.settings.column("learner"), None]
        spent = np.where(own & np.isnan(spent), mean(paid), spent)
        for criterion in criteria(family, grid.rank_by)[::-1]:
            if criterion.on_validation:
                values = criterion.sign * mean(criterion.column)
                applies = own & ~np.isnan(values)
                if criterion.column.endswith(TOTAL_COST):  # the money is in the score
                    spent = np.where(applies, 0, spent)
                else:
                    applies = own & applies.any(0)
                loss = np.where(applies, values, loss)
    scores = [np.where(diverged, np.inf, values) for values in (loss, mean("validation_mse"))]
    if grid.halving_rule == 1:
        return [*scores, np.zeros_like(spent), np.ones_like(diverged)]
    return [*scores, spent, ~diverged]
