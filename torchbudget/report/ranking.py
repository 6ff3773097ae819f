"""Rank a sweep's settings among those with the same data, learner and budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from torchbudget.report.summary import has, over_seeds, varying
from torchbudget.sweep.running.batch import is_sampler

# These set how much a run pays. A setting that pays more is not thereby a better one.
_LABEL_BUDGETS = ("rate", "max_labels")
_BUDGETS = ("k", "max_attributes", "prices", "budget", "max_cost", *_LABEL_BUDGETS)
_APPETITES = ("threshold", "beta", "kappa", "eigenvalue")  # only where no budget is stated
HIGHER_IS_BETTER = frozenset({"online_f1"})


class Family(NamedTuple):
    name: str
    paid: str
    criteria: tuple[str, ...]  # settings are ranked by the first of these that the runs have
    scores: tuple[str, ...]  # the first two that the runs have are drawn


ATTRIBUTES = Family(
    "attributes",
    "attributes_read",
    ("validation_mse", "test_mse", "risk"),
    ("test_mse", "test_error", "risk", "validation_mse"),
)
LABELS = Family(
    "labels",
    "labels_queried",
    ("validation_error", "test_error", "online_f1", "online_error"),
    ("test_error", "regret", "online_f1", "online_error", "validation_error"),
)


@dataclass(frozen=True)
class Ranking:
    """One family's settings, best first within each task, learner and budget."""

    family: Family
    criterion: str
    scores: list[str]
    paid: str
    tasks: list[str]  # the data keys that vary
    budgets: list[str]
    tuned: list[str]
    # A row a setting: its keys, `place` from 1, `seeds`, `unfinished` runs, the mean of `paid`,
    # and for each score the columns NAME, NAME_low and NAME_high.
    settings: pd.DataFrame

    @property
    def keys(self) -> list[str]:
        return [*self.tasks, "learner", *self.budgets, *self.tuned]

    @property
    def best(self) -> pd.DataFrame:
        return self.settings[self.settings["place"] == 1]


def family_of(learner: str) -> Family:
    return LABELS if is_sampler(learner) else ATTRIBUTES


def scored(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs that means are taken over. Stalled runs count: their scores are real.

    Folds do not, since the run on all the training rows holds the mean of their scores.
    """
    return runs[(runs["status"] != "diverged") & runs["fold"].isna()]


def rank(
    runs: pd.DataFrame, family: Family, data_keys: Sequence[str], learner_keys: Sequence[str]
) -> Ranking | None:
    """Rank runs of one family, or return None if they have no score yet."""
    criterion = next((name for name in family.criteria if has(runs, name)), None)
    if criterion is None:
        return None
    scores = [name for name in family.scores if has(runs, name)][:2]
    is_priced = has(runs, "cost") and runs["cost"].notna().all()
    paid = "cost" if is_priced and (runs["cost"] != runs[family.paid]).any() else family.paid
    tasks = varying(runs, data_keys)
    by_learner = runs.groupby("learner", observed=True)
    candidates = [name for name in varying(runs, learner_keys) if name not in tasks]
    axes = [name for name in candidates if by_learner[name].nunique(dropna=False).max() > 1]
    is_stated = runs.filter(_LABEL_BUDGETS).notna().any(axis=1)
    budget_keys = _BUDGETS if is_stated.all() else (*_BUDGETS, *_APPETITES)
    budgets = [name for name in axes if name in budget_keys]
    tuned = [name for name in axes if name not in budget_keys]
    peers = [*tasks, "learner", *budgets]

    number = runs.groupby([*peers, *tuned], dropna=False, observed=True).ngroup()
    runs = runs.assign(setting=number, is_stated=is_stated)
    settings = runs.drop_duplicates("setting").set_index("setting").sort_index()
    masked = {key: settings[key].mask(settings["is_stated"]) for key in _APPETITES if key in peers}
    group = settings.assign(**masked).groupby(peers, dropna=False, observed=True).ngroup()
    settings = settings[[*peers, *tuned]]
    settings["unfinished"] = runs["status"].isin(["diverged", "dropped"]).groupby(number).sum()
    runs = scored(runs)
    settings[paid] = runs.groupby("setting")[paid].mean()
    for score in dict.fromkeys([*scores, criterion]):
        means = over_seeds(runs, ["setting"], score).set_index("setting")
        settings[[score, f"{score}_low", f"{score}_high"]] = means[["mean", "low", "high"]]
        settings["seeds"] = means["seeds"]

    # The mean of the runs that survived would flatter a setting at which others did not.
    order = settings.assign(unfinished=settings["unfinished"] > 0).sort_values(
        ["unfinished", criterion], ascending=[True, criterion not in HIGHER_IS_BETTER]
    )
    settings["place"] = order.groupby(group).cumcount() + 1
    settings = settings.assign(group=group).sort_values(["group", "place"]).drop(columns="group")
    return Ranking(family, criterion, scores, paid, tasks, budgets, tuned, settings)
