"""The metrics that a spec names, and the one that it ranks by."""

from collections.abc import Mapping
from typing import Any

from torchbudget.sweep.spec.provenance import Metric

ALWAYS_SCORED = ("mse", "error")
OPTIONAL = ("auc", "f1", "balanced_error", "mae")
NEED_CLASSES = ("error", "auc", "f1", "balanced_error")
_HIGHER_IS_BETTER = ("auc", "f1")


def column_name(name: str) -> str:
    """Return what follows ``test_`` in a metric's column: "gap" for "-mine:gap"."""
    return name.removeprefix("-").rpartition(":")[2].rpartition(".")[2]


def higher_is_better(name: str) -> bool:
    if (column := column_name(name)) in (*ALWAYS_SCORED, *OPTIONAL):
        return column in _HIGHER_IS_BETTER
    return not name.startswith("-")


def ranked_metric(spec: Mapping[str, Any]) -> Metric | None:
    """Return the name and direction of a spec's ``rank_by``. This imports nothing."""
    name = spec.get("rank_by")
    return Metric(column_name(name), higher_is_better(name)) if name else None
