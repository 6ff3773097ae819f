"""Means over seeds with their intervals, for the pages of the published experiments."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchbudget.sweep.results.noise import half_width


def scored(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs that means are taken over. Stalled runs count: their scores are real.

    Folds do not, since the run on all the training rows holds the mean of their scores.
    """
    return runs[(runs["status"] != "diverged") & runs["fold"].isna()]


def over_seeds(
    runs: pd.DataFrame, keys: Sequence[str], score: str, also: Sequence[str] = ()
) -> pd.DataFrame:
    """Return for each value of the keys a score's ``mean``, its 95% interval, and ``seeds``.

    Runs that share a seed count as one. The columns in ``also`` are averaged.
    """
    keys, also = list(keys), [name for name in also if name not in keys]
    values = runs[[*keys, "seed", *also]].assign(mean=finite(runs[score])).dropna(subset="mean")
    by_seed = values.groupby([*keys, "seed"], dropna=False, observed=True).mean()
    groups = by_seed.groupby(level=keys, dropna=False, observed=True)
    summary = groups.mean().assign(seeds=groups.size())
    half = half_width(groups["mean"].std(), summary["seeds"])
    return summary.assign(low=summary["mean"] - half, high=summary["mean"] + half).reset_index()


def finite(values: pd.Series) -> pd.Series:
    numbers = values.astype(float)
    return numbers.where(np.isfinite(numbers))
