"""Names for measures and settings, and numbers as people read them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

TITLES = {
    "step": "examples",
    "examples_seen": "examples",
    "attributes_read": "attributes read",
    "labels_queried": "labels asked for",
    "cost": "money spent",
    "test_mse": "test squared error",
    "validation_mse": "validation squared error",
    "test_error": "test error",
    "validation_error": "validation error",
    "online_error": "online error",
    "online_f1": "online F1",
    "test_area": "area under the test curve",
    "validation_area": "area under the validation curve",
    "test_total_cost": "cost of tests and mistakes",
    "validation_total_cost": "validation cost of tests and mistakes",
}
_UNITS = {"labels_queried": "labels", "attributes_read": "reads", "cost": "in money"}
_METRICS = {"auc": "AUC", "f1": "F1", "mae": "absolute error", "balanced_error": "balanced error"}


def title(column: str) -> str:
    rows, _, metric = column.partition("_")
    return TITLES.get(column) or f"{rows} {_METRICS.get(metric, metric)}".strip()


def spending_title(paid: str, family: str) -> str:
    return title(paid) + " a row" * (family == "prediction")


def unit(paid: str, family: str) -> str:
    """Return what follows an amount that was spent."""
    if family == "prediction":
        return "a row" if paid == "cost" else "reads a row"
    return _UNITS[paid]


def text(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        is_whole = float(value).is_integer() and abs(float(value)) < 1e15
        return str(int(value)) if is_whole else f"{value:.6g}"
    return str(value)


def amount(spent: float) -> str:
    """Return a mean count of labels or reads, or a sum of money."""
    if pd.isna(spent):
        return "–"
    return f"{spent:,.0f}" if spent >= 100 else f"{spent:.3g}"


def to_precision(half: float, *values: float) -> list[str]:
    """Return values with the decimals that show two digits of an interval's half-width."""
    if not 1e-6 < half < 1e6:
        return ["–" if pd.isna(value) else f"{value:.3g}" for value in values]
    decimals = max(1 - math.floor(math.log10(half)), 0)
    # One that would be rounded to 0 keeps a digit: an interval must show on which side it ends.
    return [f"{v:z.{decimals}f}" if round(v, decimals) or not v else f"{v:.1g}" for v in values]


def with_interval(mean: float, low: float, high: float) -> str:
    """Return "0.502 ± 0.037"."""
    half = (high - low) / 2
    return " ± ".join(to_precision(half, mean, *([] if pd.isna(half) else [half])))


def chance(p: float) -> str:
    """Return a p-value, rounded down where it is just below 0.05."""
    return (
        "–" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{min(p, 0.049) if p < 0.05 else p:.2g}"
    )


def describe(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    """Return "k = 4, radius = 8", leaving out what does not apply to this row."""
    pairs = ((name, text(row[name])) for name in columns if pd.notna(row[name]))
    return ", ".join(f"{name} = {shorten(value, 40)}" for name, value in pairs)


def listed(names: list[str], total: int = 0) -> str:
    """Return "a, b and c", or with a larger total, "a, b, c and 4 more"."""
    *others, last = [*names, f"{total - len(names):,} more"] if total > len(names) else names
    return f"{', '.join(others)} and {last}" if others else last


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def shorten(words: str, width: int) -> str:
    """Return text on one line, with its middle left out if it is too long."""
    words = " ".join(words.split())
    return words if len(words) <= width else f"{words[: width // 2]}…{words[1 - width // 2 :]}"
