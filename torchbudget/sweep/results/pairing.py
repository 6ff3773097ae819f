"""Which learners' best settings are set against each other."""

import itertools

import numpy as np
import pandas as pd

from torchbudget.sweep.results.contests import are_alike
from torchbudget.sweep.results.frames import combined, spread
from torchbudget.sweep.results.ranking import Ranking

MOST_UNMATCHED = 20  # budgets of one learner on one task that are paired by their spending alone


def entrants(ranking: Ranking) -> pd.DataFrame:
    """Return the winners. ``budget`` numbers each task and budget, whatever the learner."""
    winners = ranking.winners
    table = ranking.standings[["task", "stated", "spent"]].iloc[winners].astype({"task": int})
    parts = [
        np.where(mask[winners], pd.factorize(ranking.keys[key].iloc[winners])[0], -1)
        for key, mask in ranking.is_budget.items()
    ]
    learner = pd.factorize(ranking.keys["learner"])[0][winners]
    # Two rules' thresholds mean different things, though their values be equal.
    owner = np.where(table["stated"], -1, learner)
    budget = combined([table["task"], owner, *parts])
    return table.assign(
        setting=winners, learner=learner, budget=budget, size=np.log1p(table["spent"])
    )


def pairs_within(ranking: Ranking) -> pd.DataFrame:
    """Return the settings ``first`` and ``second`` of each pair, and its ``budget``.

    Learners meet at the budgets that both state. One that states none, or none of the other's,
    meets the other's best setting of the nearest spending. ``anchor`` is the setting whose budget
    names the pair.
    """
    learners = [own for _, own in entrants(ranking).groupby("learner")]
    found = [pd.DataFrame(np.empty((0, 4), int), columns=["first", "second", "anchor", "budget"])]
    for ours, theirs in itertools.combinations(learners, 2):
        shared = _at_shared_budgets(ours, theirs)
        found.append(_named(shared, "setting", "setting_other"))
        seekers = [
            own[~own["stated"] | ~own["task"].isin(shared["task"])] for own in (ours, theirs)
        ]
        # On each task the learner with more such settings seeks, and of equals one with a budget.
        first, second = (own.groupby("task")["stated"].agg(["size", "any"]) for own in seekers)
        lead = first.sub(second.astype(int), fill_value=0) @ np.array([2, 1])
        is_ours = lead.index[lead >= 0]
        near = nearest(seekers[0][seekers[0]["task"].isin(is_ours)], theirs)
        found.append(_named(near, "setting", "setting_other"))
        near = nearest(seekers[1][~seekers[1]["task"].isin(is_ours)], ours)
        found.append(_named(near, "setting_other", "setting"))
    pairs = pd.concat(found, ignore_index=True)
    pairs["task"] = ranking.standings["task"].to_numpy()[pairs["anchor"]]
    return pairs.sort_values(["task", "budget", "first", "second"], ignore_index=True)


def nearest(seekers: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Give each seeker the other of the nearest spending on its task."""
    seekers = seekers.sort_values("size", kind="stable")
    tasks = seekers.groupby("task")
    place, size = tasks.cumcount().to_numpy(), tasks["size"].transform("size").to_numpy()
    kept = np.zeros(len(seekers), bool)
    for count in np.unique(size):
        kept |= (size == count) & np.isin(place, spread(count, MOST_UNMATCHED))
    found = pd.merge_asof(
        seekers[kept],
        others[["task", "size", "setting"]].sort_values("size", kind="stable"),
        on="size",
        by="task",
        direction="nearest",
        suffixes=("", "_other"),
    )
    return found.dropna(subset="setting_other").astype({"setting_other": int})


def _at_shared_budgets(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Where a budget has several winners, take the best that spent alike, or else the nearest."""
    both = ours.merge(theirs, on=["task", "budget"], suffixes=("", "_other"))
    gap = (both["size"] - both["size_other"]).abs()
    both["gap"] = gap.where(~are_alike(both["spent"], both["spent_other"]), 0)
    # Of a budget's winners, one that spent more did better.
    both = both.sort_values(["gap", "size", "size_other"], ascending=[True, False, False])
    return both.drop_duplicates("budget")


def _named(pairs: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    columns = {"first": first, "second": second, "anchor": "setting", "budget": "budget"}
    return pd.DataFrame({name: pairs[column] for name, column in columns.items()})
