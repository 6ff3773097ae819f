"""Means over seeds with their intervals, and names for settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

CONTROL_NAME = "random-sampler"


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
    quantile = stdtrit(summary["seeds"] - 1, 0.975)
    half = quantile * groups["mean"].std() / np.sqrt(summary["seeds"])
    return summary.assign(low=summary["mean"] - half, high=summary["mean"] + half).reset_index()


def finite(values: pd.Series) -> pd.Series:
    numbers = values.astype(float)
    return numbers.where(np.isfinite(numbers))


def has(runs: pd.DataFrame, column: str) -> bool:
    return column in runs and bool(runs[column].notna().any())


def varying(runs: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name in runs and runs[name].nunique(dropna=False) > 1]


def matching(runs: pd.DataFrame, chosen: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return the runs whose keys are those of some chosen row. A null matches a null."""
    for name in keys:  # far cheaper than joining millions of rows
        runs = runs[runs[name].isin(chosen[name].unique()) | runs[name].isna()]
    return runs.merge(chosen[list(keys)].drop_duplicates())


def spread(n_items: int, most: int) -> np.ndarray:
    """Return at most ``most`` evenly spaced positions, the first and the last among them."""
    return np.linspace(0, n_items - 1, min(n_items, most)).round().astype(int)


def with_interval(mean: float, low: float, high: float) -> str:
    """Return "0.502 ± 0.037": two digits of the half-width, and the mean to match."""
    if pd.isna(mean):
        return "–"
    half = (high - low) / 2
    if not 1e-6 < half < 1e6:
        return f"{mean:.4g}" if pd.isna(half) else f"{mean:.4g} ± {half:.2g}"
    decimals = max(1 - math.floor(math.log10(half)), 0)
    return f"{mean:.{decimals}f} ± {half:.{decimals}f}"


def text(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        is_whole = float(value).is_integer() and abs(float(value)) < 1e15
        return str(int(value)) if is_whole else f"{value:.6g}"
    return str(value)


def describe(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    """Return "k = 4, radius = 8", leaving out what does not apply to this row."""
    return ", ".join(f"{name} = {text(row[name])}" for name in columns if pd.notna(row[name]))
