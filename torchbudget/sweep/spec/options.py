"""The top level of a spec."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_POINTS = 10_000
DEFAULT_VALIDATION = 0.2  # where there is a choice of settings


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Halving(_Strict):
    factor: Annotated[int, Field(ge=2, le=100)] = 3
    rounds: Annotated[int, Field(ge=1, le=8)] = 2


class Options(_Strict):
    seeds: Any = 1
    curve: Any = 8
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    keep_weights: bool = False
    metrics: Any = None
    rank_by: str | None = None
    halving: Halving | None = None
    edition: Literal[1, 2] | None = None
    data: Any
    learners: Any

    @field_validator("seeds")
    @classmethod
    def _check_seeds(cls, value: Any) -> Any:
        if not (_is_whole(value, 1) or _are_whole(value, -(2**63))):
            raise ValueError("must be a count above 0, or a list of whole numbers below 2**63")
        return value

    @field_validator("validation", mode="before")
    @classmethod
    def _take_none(cls, value: Any) -> Any:
        return 0 if value == "none" else value

    @field_validator("curve")
    @classmethod
    def _check_curve(cls, value: Any) -> Any:
        if _are_whole(value, 1) and len(value) <= MAX_POINTS:
            return sorted(set(value))
        if _is_whole(value, 1) and value <= MAX_POINTS:
            return value
        raise ValueError(f"must be a count from 1 to {MAX_POINTS:,}, or a list of steps above 0")

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, value: Any) -> Any:
        if not all(isinstance(name, str) for name in (value if type(value) is list else [value])):
            raise ValueError('must be a list of names, such as ["auc", "mine:gap"]')
        return value

    @field_validator("data", "learners")
    @classmethod
    def _check_tables(cls, value: Any) -> Any:
        tables = value if isinstance(value, list) else [value]
        if not tables or not all(isinstance(table, dict) for table in tables):
            raise ValueError("must be one or more tables")
        return tables


def _is_whole(value: Any, least: int) -> bool:
    return type(value) is int and least <= value < 2**63


def _are_whole(values: Any, least: int) -> bool:
    return isinstance(values, list) and bool(values) and all(_is_whole(v, least) for v in values)
