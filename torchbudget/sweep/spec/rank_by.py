"""The column and the direction that a spec's ``rank_by`` stands for."""

from collections.abc import Mapping
from typing import Any

from torchbudget.sweep.measures import AREA
from torchbudget.sweep.spec.provenance import Metric

HIGHER_IS_BETTER = ("auc", "f1")


def ranked_metric(spec: Mapping[str, Any]) -> Metric | None:
    """Return the name and direction of a spec's ``rank_by``. This imports nothing."""
    if not (rank_by := spec.get("rank_by")):
        return None
    name = full_name(rank_by, listed(spec.get("metrics")))
    higher = not rank_by.startswith("-") if ":" in name else name in HIGHER_IS_BETTER
    return Metric(column_of(name), higher)


def ranks_by_area(spec: Mapping[str, Any]) -> bool:
    """Whether the area under the curve ranks, and not a user's metric of that name."""
    return full_name(spec.get("rank_by") or "", listed(spec.get("metrics"))) == AREA


def listed(metrics: Any) -> list[str]:
    return [metrics] if isinstance(metrics, str) else list(metrics or ())


def full_name(rank_by: str, names: list[str]) -> str:
    """Return "mine:gap" for "-mine:gap", and for "gap" or "validation_gap" if it is listed."""
    name = rank_by.removeprefix("-")
    by_column = {column_of(full): full for full in names}
    return by_column.get(name) or by_column.get(name := name.removeprefix("validation_"), name)


def column_of(name: str) -> str:
    return name.rpartition(":")[2].rpartition(".")[2]
