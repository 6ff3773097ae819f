"""Which contestants' best settings are set against each other."""

import itertools

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import are_alike
from torchbudget.sweep.results.frames import combined, spread
from torchbudget.sweep.results.ranking import Ranking, codes

MOST_UNMATCHED = 20  # budgets of one learner on one task that are paired by their spending alone


def entrants(ranking: Ranking) -> pd.DataFrame:
    """Return the winners. ``budget`` numbers each task and budget, whatever the contestant."""
    winners = ranking.winners
    columns = ["task", "contestant", "stated", "spent"]
    table = ranking.standings[columns].iloc[winners].astype({"task": int})
    parts = [part[winners] for part in codes(ranking.keys, ranking.is_budget)]
    learner = pd.factorize(ranking.keys["learner"])[0][winners]
    # Two rules' thresholds mean different things, though their values be equal.
    owner = np.where(table["stated"], -1, learner)
    budget = combined([table["task"], owner, *parts])
    return table.assign(setting=winners, budget=budget, size=np.log1p(table["spent"]))


def pairs_within(ranking: Ranking) -> pd.DataFrame:
    """Return the settings ``first`` and ``second`` of each pair, and its ``budget``.

    Contestants meet at the budgets that both state. One that states none, or none of the other's,
    meets the other's best setting of the nearest spending. ``anchor`` is the setting whose budget
    names the pair.
    """
    table = entrants(ranking)
    shared = _at_shared_budgets(table)
    found = [_named(shared, "setting", "setting_other")]
    met = dict(list(shared.groupby(["contestant", "contestant_other"])))
    for (first, ours), (second, theirs) in itertools.combinations(table.groupby("contestant"), 2):
        both = met.get((first, second), shared[:0])
        if len(both) == len(ours) == len(theirs):
            continue
        seekers = [_unmet(own, both) for own in (ours, theirs)]
        # On each task the one with more such settings seeks, and of equals one with a budget.
        counts, others = (own.groupby("task")["stated"].agg(["size", "any"]) for own in seekers)
        lead = counts.sub(others.astype(int), fill_value=0) @ np.array([2, 1])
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


def _at_shared_budgets(table: pd.DataFrame) -> pd.DataFrame:
    """Where a budget has several winners, take the best that spent alike, or else the nearest."""
    both = table.merge(table, on=["task", "budget"], suffixes=("", "_other"))
    both = both[both["contestant"] < both["contestant_other"]].copy()
    gap = (both["size"] - both["size_other"]).abs()
    both["gap"] = gap.where(~are_alike(both["spent"], both["spent_other"]), 0)
    # Of a budget's winners, one that spent more did better.
    both = both.sort_values(["gap", "size", "size_other"], ascending=[True, False, False])
    return both.drop_duplicates(["budget", "contestant", "contestant_other"])


def _unmet(own: pd.DataFrame, met: pd.DataFrame) -> pd.DataFrame:
    return own[
        np.where(own["stated"], ~own["task"].isin(met["task"]), ~own["budget"].isin(met["budget"]))
    ]


def _named(pairs: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    columns = {"first": first, "second": second, "anchor": "setting", "budget": "budget"}
    return pd.DataFrame({name: pairs[column] for name, column in columns.items()})
