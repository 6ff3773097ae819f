"""Average a sweep's runs over seeds, and rank its settings."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.contests import (
    PAID,
    Criterion,
    are_alike,
    budget_keys,
    criteria,
    standings,
)
from torchbudget.sweep.results.frames import (
    beside,
    combined,
    group_numbers,
    half_width,
    means,
    numbers,
    plain,
    varying,
)
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.terms import Terms
from torchbudget.sweep.results.wording import describe, listed
from torchbudget.sweep.spec.rank_by import ranked_metric

UNLIKE = "settings of one budget spent over a tenth apart, and were ranked only at like spending"
_SHOWN = ("test_mse", "test_error", "attributes_read", "labels_queried", "regret", "cost")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Ranking:
    """The settings of one family, on the tasks that one criterion ranks.

    ``keys`` and ``standings`` have a row a setting. They stay apart because a user's parameter
    may have any name.
    """

    tables: SweepTables
    family: str
    criterion: Criterion
    paid: str  # the column in which all these learners' spending can be compared
    keys: pd.DataFrame  # "learner", and the learners' and the data's parameters
    is_budget: dict[str, np.ndarray]  # for each key, where it is a part of the budget
    # task, contest, heat, place (from 1), wins, may_win, stated, unlike, diverged, dropped (both
    # counts of runs), seeds, score and spent
    standings: pd.DataFrame
    rows: np.ndarray  # the positions in the results of the runs that means are taken over
    setting: np.ndarray  # of each of those runs

    @property
    def winners(self) -> np.ndarray:
        return np.flatnonzero(self.standings["wins"])

    @property
    def task_keys(self) -> list[str]:
        """The data's keys that tell its tasks apart."""
        return varying(self.keys, self.tables.data_columns)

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

    def interval(self, column: str) -> pd.DataFrame:
        """Return each setting's ``mean``, and its 95% interval from ``low`` to ``high``."""
        groups = pd.Series(self.values(column)).groupby(self.setting)
        found = groups.agg(["mean", "std", "count"]).reindex(range(len(self.keys)))
        half = half_width(found.pop("std"), found.pop("count"))
        return found.assign(low=found["mean"] - half, high=found["mean"] + half)

    def budget_text(self, setting: int) -> str:
        keys = [key for key, mask in self.is_budget.items() if mask[setting]]
        return describe(self.keys.iloc[setting], keys)

    def caveat(self) -> str:
        """Return what a choice that had no validation rows saw instead, or nothing."""
        if self.criterion.on_validation:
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
            names.append(f"{row['learner']} ({where})" if where else row["learner"])
        kept = " that halving kept" * bool(self.standings.loc[lost, "dropped"].any())
        return [f"Every setting{kept} diverged, so none is best: {listed(names, len(firsts))}."]


class BestRun(NamedTuple):
    row: pd.Series  # of the results
    ranked_by: str  # the first criterion that all the learners have
    score: float


def rank(tables: SweepTables) -> list[Ranking]:
    """Return a ranking for each family, or several if some tasks lack its first criterion."""
    results = tables.results
    terms, task = Terms.attached(results), group_numbers(results, tables.data_columns)
    return [
        _ranking(tables, terms, family, criterion, rows, task)
        for family in PAID
        for criterion, rows in _by_criterion(tables, terms, family, task)
    ]


def best_settings(tables: SweepTables) -> pd.DataFrame:
    """Return the best setting, by its mean over seeds, of each learner, budget and task.

    ``ranked_by`` names the measure and ``score`` holds its mean. It is a validation score where
    the sweep has one. A setting with a diverged or dropped run never wins.

    No setting wins by spending over a tenth more than another: the best of those that spent less
    then has a row too. ``unlike_spending`` marks such budgets, and ``note`` says so in words.
    """
    rankings = rank(tables)
    for ranking in rankings:
        unknown = f"The tables have no column {ranking.paid}, so spending is not checked."
        for sentence in ranking.failures() + [unknown] * (ranking.paid not in tables.results):
            warnings.warn(sentence, stacklevel=2)
    return best_of(tables, rankings)


def best_of(tables: SweepTables, rankings: Iterable[Ranking]) -> pd.DataFrame:
    shown = [name for name in _SHOWN if name in tables.results]
    best = []
    for ranking in rankings:
        winners = ranking.winners
        own, caveat = ranking.standings.iloc[winners], ranking.caveat()
        notes = {False: caveat, True: "; ".join(filter(None, [caveat, UNLIKE]))}
        scores = own[["seeds"]].assign(
            ranked_by=ranking.criterion.column,
            score=own["score"],
            **{name: ranking.mean(name)[winners] for name in shown},
            unlike_spending=own["unlike"],
            note=own["unlike"].map(notes),
        )
        scores.index = ranking.keys.index[winners]  # the order of the results
        best.append(beside(plain(ranking.keys.iloc[winners]), scores))
    if not any(map(len, best)):
        others = ["seeds", "ranked_by", "score", *shown, "unlike_spending", "note"]
        return pd.DataFrame(columns=[*tables_keys(tables), *others])
    return pd.concat(table for table in best if len(table)).sort_index().reset_index(drop=True)


def best_run(tables: SweepTables) -> BestRun:
    """Return the best setting over all learners and budgets of one task, at its first seed."""
    rankings = rank(tables)
    if not (contenders := [ranking for ranking in rankings if len(ranking.winners)]):
        failures = [sentence for ranking in rankings for sentence in ranking.failures()]
        raise SweepError(" ".join(failures) or "no finished run has a score to choose by.")
    if keys := varying(tables.results, tables.data_columns):
        raise SweepError(f"the sweep has several tasks. Choose their {', '.join(keys)}.")
    # A share of wrong classes means the same in both families, so the samplers' criterion leads.
    options = [ranking.criterion for ranking in reversed(contenders)]
    criterion = next((c for c in options if all(r.has(c.column) for r in contenders)), options[0])
    candidates = []
    for ranking in contenders:
        loss = criterion.sign * ranking.mean(criterion.column)[ranking.winners]
        tie_break = ranking.mean(criterion.tie_break)[ranking.winners]
        first = np.lexsort((tie_break, loss))[0]
        row = ranking.rows[ranking.setting == ranking.winners[first]][0]
        candidates.append((*np.nan_to_num([loss[first], tie_break[first]], nan=np.inf), row))
    least, _, row = min(candidates)
    return BestRun(tables.results.iloc[row], criterion.column, criterion.sign * float(least))


def tables_keys(tables: SweepTables) -> list[str]:
    return list(dict.fromkeys(["learner", *tables.learner_columns, *tables.data_columns]))


def _by_criterion(
    tables: SweepTables, terms: Terms, family: str, task: np.ndarray
) -> Iterator[tuple[Criterion, np.ndarray]]:
    names = [name for name, about in terms.learners.items() if about.family == family]
    results = tables.results
    left = results["learner"].isin(names).to_numpy()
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
    terms: Terms,
    family: str,
    criterion: Criterion,
    rows: np.ndarray,
    task: np.ndarray,
) -> Ranking:
    results, paid = tables.results, PAID[family]
    setting = pd.factorize(group_numbers(results, tables_keys(tables))[rows])[0]
    firsts = rows[np.unique(setting, return_index=True)[1]]
    keys = results[tables_keys(tables)].iloc[firsts].set_axis(firsts)
    keys.attrs = {}
    learner, names = pd.factorize(keys["learner"])
    budgets, appetites = terms.roles(names)
    given = {key: keys[key].notna().to_numpy() for key in tables.learner_columns}
    is_budget = budget_keys(learner, budgets, appetites, given)
    stated = budget_keys(learner, budgets, [[]] * len(names), given).values()
    parts = [np.where(mask, pd.factorize(keys[key])[0], -1) for key, mask in is_budget.items()]
    table = pd.DataFrame({"task": task[firsts], "stated": np.any([learner < 0, *stated], 0)})
    table["contest"] = combined([task[firsts], learner, *parts])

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
    return Ranking(tables, family, criterion, paid, keys, is_budget, table, rows, setting)
