"""Which settings may be compared, and by what score."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from torchbudget.sweep.running.batch import is_sampler
from torchbudget.sweep.spec.settings import Settings

if TYPE_CHECKING:
    from torchbudget.sweep.results.tables import SweepTables

_LABEL_BUDGETS = ("rate", "max_labels")
_BUDGETS = ("k", "max_attributes", "prices", "budget", "max_cost", *_LABEL_BUDGETS)
# Where no budget is stated in labels, these decide how many are bought.
_APPETITES = ("threshold", "beta", "kappa", "eigenvalue")
_SAMPLER_SCORES = ("validation_error", "test_error", "online_f1")
_ATTRIBUTE_SCORES = ("validation_mse", "test_mse")
_SHOWN = ("test_mse", "test_error", "attributes_read", "labels_queried", "regret", "cost")


def rivals(settings: Settings) -> np.ndarray:
    """Return a number [settings] that is equal for the same learner on the same budget."""
    unstated = np.ones(len(settings), bool)
    for key in set(_LABEL_BUDGETS) & set(settings.levels):
        is_none = np.array([value is None for value in settings.levels[key]] + [True])
        unstated &= is_none[settings.column(key)]
    masks = dict.fromkeys(_BUDGETS, np.ones_like(unstated)) | dict.fromkeys(_APPETITES, unstated)
    return settings.groups({key: mask for key, mask in masks.items() if key in settings.levels})


def best_settings(tables: "SweepTables") -> pd.DataFrame:
    """Return the best setting, by its mean over seeds, of each learner, budget and task.

    ``ranked_by`` names the measure and ``score`` holds its mean. It is a validation score where
    the sweep has one. Settings with a diverged run come last, and dropped ones are left out.
    """
    keys = ["learner", *tables.learner_columns, *tables.data_columns]
    results = tables.results
    present = [name for name in _SHOWN if name in results]
    wanted = results["fold"].isna() & (results["status"] != "dropped")
    best = []
    for name in results["learner"].unique():
        options = _SAMPLER_SCORES if is_sampler(name) else _ATTRIBUTE_SCORES
        own = wanted & (results["learner"] == name)
        scores = [s for s in options if s in results and results.loc[own, s].notna().any()]
        if not scores:
            continue
        runs = results.loc[own, [*keys, *present]].assign(
            score=results.loc[own, scores[0]], diverged=results.loc[own, "status"] == "diverged"
        )
        groups = runs.groupby(keys, dropna=False, sort=False)
        means = groups.mean().assign(seeds=groups.size(), ranked_by=scores[0]).reset_index()
        unstated = means[[key for key in _LABEL_BUDGETS if key in keys]].isna().all(axis=1)
        budget = means[[key for key in keys if key in (*_BUDGETS, *tables.data_columns)]].assign(
            **{key: means[key].where(unstated) for key in _APPETITES if key in keys}
        )
        ranked = means.sort_values(["diverged", "score"], ascending=[True, "f1" not in scores[0]])
        best.append(means.loc[budget.loc[ranked.index].drop_duplicates().index.sort_values()])
    columns = [*keys, "seeds", "ranked_by", "score", *present]
    return pd.concat(best, ignore_index=True)[columns] if best else pd.DataFrame(columns=columns)
