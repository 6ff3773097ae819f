"""Average a sweep's runs over seeds, and rank its settings."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import (
    Criterion,
    are_alike,
    budget_keys,
    criteria,
    key_masks,
    standings,
)
from torchbudget.sweep.measures import AREA, PAID, TOTAL_COST, USUAL_SCORES
from torchbudget.sweep.results.facts import SweepFacts
from torchbudget.sweep.results.frames import combined, group_numbers, means, numbers, varying
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.wording import describe, listed, shorten, text
from torchbudget.sweep.spec.rank_by import ranked_metric, ranks_by_area

UNLIKE = "settings of one budget spent over a tenth apart, and were ranked only at like spending"
LOSSES = "losses"  # a predictor's prices of mistakes. Each value makes a task of its own
RULES = ("strategy", "policy")  # the keys that name how a pool or a predictor chooses
_MOST_NAMED = 5


@dataclass(frozen=True)
class Ranking:
    """The settings of one family, on the tasks that one criterion ranks.

    ``keys`` and ``standings`` have a row a setting. They stay apart because a user's parameter
    may have any name.
    """

    tables: SweepTables
    facts: SweepFacts
    family: str
    criterion: Criterion
    paid: str  # the column in which all these learners' spending can be compared
    keys: pd.DataFrame  # "learner", and the learners' and the data's parameters
    is_budget: dict[str, np.ndarray]  # for each key, where it is a part of the budget
    is_contestant: dict[str, np.ndarray]  # and where each of its values is a contestant
    # task, contestant, contest, heat, place (from 1), wins, may_win, stated, unlike, diverged,
    # dropped (both counts of runs), seeds, score and spent
    standings: pd.DataFrame
    rows: np.ndarray  # the positions in the results of the runs that means are taken over
    setting: np.ndarray  # of each of those runs

    @property
    def winners(self) -> np.ndarray:
        return np.flatnonzero(self.standings["wins"])

    @property
    def task_keys(self) -> list[str]:
        """The data's keys that tell its tasks apart."""
        return varying(self.keys, _task_columns(self.tables, self.family))

    @property
    def has_choice(self) -> bool:
        return bool(self.standings["contest"].duplicated().any())

    @functools.cached_property
    def measure(self) -> Criterion:
        """The criterion's counterpart on the test rows, or itself if there are none."""
        criterion = self.criterion
        on_test = criterion._replace(column="test_" + criterion.column.removeprefix("validation_"))
        return on_test if criterion.on_validation and self.has(on_test.column) else criterion

    @functools.cached_property
    def by_area(self) -> bool:
        return ranks_by_area(self.tables.spec) and self.criterion.column.endswith(f"_{AREA}")

    def along_curves(self, column: str) -> str:
        """Return the score whose curve an area lies under, or any other column as it is."""
        if not self.by_area:
            return column
        scores = (column.replace(AREA, score) for score in USUAL_SCORES[self.family])
        return next(filter(self.has, scores), column)

    def overlap(self, column: str, stored: np.ndarray) -> np.ndarray:
        """Return the share of the rows behind a seed's score that another seed has too."""
        if column.startswith("test_"):
            return np.where(np.isnan(stored), self.facts.overlap, stored)
        share = self.tables.spec.get("validation") if column.startswith("validation_") else None
        return np.full(len(stored), (share or 1.0) * bool(self.facts.overlap))

    def seeds(self) -> np.ndarray:
        return self.tables.results["seed"].to_numpy()[self.rows]

    def name(self, setting: int, short: bool = True) -> str:
        """Return "pool-sampler (margin)", or for short "margin" where no other learner is near."""
        return self._names[short][self.standings["contestant"].iat[setting]]

    @functools.cached_property
    def _names(self) -> dict[bool, list[str]]:
        firsts = np.flatnonzero(~self.standings["contestant"].duplicated())
        axes, rows = self.axes(firsts), self.keys.iloc[firsts].to_dict("records")
        is_alone = self.keys["learner"].nunique() == 1
        names: dict[bool, list[str]] = {False: [], True: []}
        for first, row in zip(firsts, rows, strict=True):
            keys = [key for key, mask in self.is_contestant.items() if mask[first]]
            others = describe(row, [key for key in keys if key in axes and key not in RULES])
            for short, found in names.items():
                rules = [key for key in keys if key in RULES]
                rules = [key for key in rules if key in axes or (short and row[key] != "auto")]
                rule = " ".join(shorten(text(row[key]), 40) for key in rules)
                if short and is_alone and rule:
                    found.append(f"{rule} ({others})" if others else rule)
                else:
                    own = ", ".join(filter(None, [rule, others]))
                    found.append(f"{row['learner']} ({own})" if own else str(row["learner"]))
        return names

    def axes(self, settings: Any = slice(None)) -> list[str]:
        """Return the keys that some learner has several values of, budgets first."""
        keys = self.keys.iloc[settings]
        names = varying(keys, self.tables.learner_columns)
        counts = keys[names].groupby(keys["learner"], observed=True).nunique(dropna=False).max()
        return sorted(counts.index[counts > 1], key=lambda key: key not in self.is_budget)

    def values(self, column: str) -> np.ndarray:
        return numbers(self.tables.results, column)[self.rows]

    def has(self, column: str) -> bool:
        return bool(np.isfinite(self.values(column)).any())

    def mean(self, column: str) -> np.ndarray:
        return means(self.setting, self.values(column), len(self.keys))

    def budget_text(self, setting: int) -> str:
        keys = [key for key, mask in self.is_budget.items() if mask[setting] and key != LOSSES]
        return describe(self.keys.iloc[setting], keys)

    def caveat(self) -> str:
        """Return what a choice that had no validation rows saw instead, or nothing."""
        if self.criterion.on_validation or not self.has_choice:
            return ""
        saw = "the test rows" if self.criterion.column.startswith("test_") else "the same scores"
        return f"with no validation data, the choice of settings saw {saw}"

    def failures(self) -> list[str]:
        """Return a sentence on the contests that divergence left without a winner, or none."""
        contests = self.standings.groupby("contest")
        lost = (contests["diverged"].transform("sum") > 0) & ~contests["wins"].transform("any")
        firsts = self.standings.index[lost & ~self.standings["contest"].duplicated()]
        if firsts.empty:
            return []
        names, task_keys = [], self.task_keys
        for setting in firsts[:_MOST_NAMED]:
            row = self.keys.iloc[setting]
            where = ", ".join(filter(None, [self.budget_text(setting), describe(row, task_keys)]))
            names.append(f"{self.name(setting)} ({where})" if where else self.name(setting))
        kept = " that halving kept" * bool(self.standings.loc[lost, "dropped"].any())
        return [f"Every setting{kept} diverged, so none is best: {listed(names, len(firsts))}."]


def rank(tables: SweepTables, stalled_may_win: bool = True) -> list[Ranking]:
    """Return a ranking for each family, or several if some tasks lack its first criterion."""
    results, rankings = tables.results, []
    facts = SweepFacts.attached(results, tables.spec)
    for family in PAID:
        names = [name for name, roles in facts.learners.items() if roles.family == family]
        if (own := results["learner"].isin(names).to_numpy()).any():
            task = group_numbers(results, _task_columns(tables, family))
            for criterion, rows in _by_criterion(tables, family, own, task):
                about = tables, facts, family, criterion
                rankings.append(_ranking(*about, rows, task, stalled_may_win))
    return rankings


def tables_keys(tables: SweepTables) -> list[str]:
    return list(dict.fromkeys(["learner", *tables.learner_columns, *tables.data_columns]))


def codes(keys: pd.DataFrame, masks: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Number the values of each of some keys, with -1 outside its mask."""
    return [np.where(mask, pd.factorize(keys[key])[0], -1) for key, mask in masks.items()]


def _task_columns(tables: SweepTables, family: str) -> list[str]:
    has_losses = family == "prediction" and LOSSES in tables.learner_columns
    return [*tables.data_columns, *[LOSSES] * has_losses]


def _by_criterion(
    tables: SweepTables, family: str, left: np.ndarray, task: np.ndarray
) -> Iterator[tuple[Criterion, np.ndarray]]:
    results = tables.results
    options = criteria(family, ranked_metric(tables.spec))
    found = {}
    for criterion in options:
        scored = left & ~np.isnan(numbers(results, criterion.column))
        if scored.any():
            found[criterion] = left & np.isin(task, np.unique(task[scored]))
            left = left & ~found[criterion]
    first = next(iter(found), options[0])  # tasks with no score join it, and win nothing
    found[first] = found.get(first, False) | left
    return ((criterion, np.flatnonzero(own)) for criterion, own in found.items() if own.any())


def _ranking(
    tables: SweepTables,
    facts: SweepFacts,
    family: str,
    criterion: Criterion,
    rows: np.ndarray,
    task: np.ndarray,
    stalled_may_win: bool,
) -> Ranking:
    results, paid = tables.results, PAID[family]
    setting = pd.factorize(group_numbers(results, tables_keys(tables))[rows])[0]
    firsts = rows[np.unique(setting, return_index=True)[1]]
    keys = results[tables_keys(tables)].iloc[firsts].set_axis(firsts)
    keys.attrs = {}
    learner, names = pd.factorize(keys["learner"])
    roles = [facts.learners[name] for name in names]
    given = {key: keys[key].notna().to_numpy() for key in tables.learner_columns}
    is_budget = budget_keys(learner, roles, given)
    is_contestant = key_masks(learner, [own.contestants for own in roles], given)
    stated = key_masks(learner, [own.budgets for own in roles], given).values()
    table = pd.DataFrame({"task": task[firsts], "stated": np.any([learner < 0, *stated], 0)})
    table["contestant"] = combined([learner, *codes(keys, is_contestant)])
    table["contest"] = combined([task[firsts], table["contestant"], *codes(keys, is_budget)])

    status = {s: (results["status"] == s).to_numpy()[rows] for s in ("diverged", "dropped")}
    for name, has_it in status.items():
        table[name] = np.bincount(setting[has_it], minlength=len(keys))
    # Stalled runs count: their scores are real. Folds do not: the full run holds their mean.
    counts = ~status["diverged"] & np.isnan(numbers(results, "fold")[rows])
    rows, setting = rows[counts], setting[counts]

    def mean(column: str) -> np.ndarray:
        return means(setting, numbers(results, column)[rows], len(keys))

    cost, units = mean("cost"), mean(paid)
    spent, score = np.where(np.isnan(cost), units, cost), mean(criterion.column)
    if (np.isnan(cost) == np.isnan(units)).all() and not np.allclose(cost, units, equal_nan=True):
        paid, units = "cost", cost
    # The mean of the runs that survived would flatter a setting at which others did not.
    may_win = (table[["diverged", "dropped"]] == 0).all(axis=1).to_numpy() & np.isfinite(score)
    if not stalled_may_win:
        may_win &= np.isin(range(len(keys)), setting[(results["status"] == "ok").to_numpy()[rows]])
    if criterion.column.endswith(TOTAL_COST):  # what was spent is in the score
        spent = np.zeros(len(keys))
    contest = table["contest"].to_numpy()
    found = standings(contest, criterion.sign * score, mean(criterion.tie_break), spent, may_win)
    amounts = pd.Series(np.where(may_win, spent, np.nan)).groupby(contest)
    table = table.assign(
        heat=found.heat,
        place=found.place + 1,
        wins=found.wins,
        may_win=may_win,
        unlike=~are_alike(amounts.transform("min"), amounts.transform("max")),
        seeds=np.bincount(setting, minlength=len(keys)),
        score=score,
        spent=units,
    )
    table = table.astype(dict.fromkeys(table.select_dtypes("int64"), np.int32))
    masks = is_budget, is_contestant
    return Ranking(tables, facts, family, criterion, paid, keys, *masks, table, rows, setting)
