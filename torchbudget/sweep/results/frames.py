"""Operations on tables of millions of runs, a column at a time, so that none is copied whole."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    """Return a column as reals, which are all NaN if there is no such column."""
    if column not in frame:
        return np.broadcast_to(np.nan, len(frame))
    return frame[column].to_numpy(float, na_value=np.nan)


def combined(columns: Iterable[Any]) -> np.ndarray:
    """Number the rows by their values in one or more columns, as first met. A null is a value."""
    found: Any = None
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        if found is None:
            found = codes
        elif len(values) > 1:
            found = pd.factorize(found * len(values) + codes)[0]
    return found


def group_numbers(frame: pd.DataFrame, keys: Iterable[str]) -> np.ndarray:
    return combined([np.zeros(len(frame), np.int8), *(frame[key] for key in keys)])


def means(group: np.ndarray, values: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the mean of each group's values that are not NaN, or NaN."""
    return pd.Series(values).groupby(group).mean().reindex(range(n_groups)).to_numpy()


def varying(frame: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name in frame and frame[name].nunique(dropna=False) > 1]


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table with values in place of its categories."""
    coded = frame.select_dtypes("category")
    return frame.assign(**{name: np.asarray(coded[name]) for name in coded})


def beside(keys: pd.DataFrame, figures: pd.DataFrame) -> pd.DataFrame:
    """Join a user's parameters to our columns. One that is named as one of ours gains a ``_``."""
    return keys.rename(columns=lambda key: f"{key}_" if key in figures else key).join(figures)


def spread(n_items: int, most: int) -> np.ndarray:
    """Return at most ``most`` evenly spaced positions, the first and the last among them."""
    return np.linspace(0, n_items - 1, min(n_items, most)).round().astype(int)
