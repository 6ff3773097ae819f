"""Types of the keys that several sources share."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Number = Annotated[float, BeforeValidator(_not_a_switch)]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(gt=0, lt=2**62)]
Share = Annotated[Number, Field(ge=0, lt=1)]


def _as_list(value: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list | tuple | range) else (value,)
    if not all(isinstance(item, str | int | float) for item in items):
        raise ValueError("must be a name or a number, or a list of them")
    return items


def _as_words(value: Any) -> tuple[str, ...]:
    return tuple(str(item).strip() for item in _as_list(value))


def _column(value: Any) -> Any:
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError("must be a column's name, or its position counted from 0")
    return value


# A lone value stands for a list of one.
Words = Annotated[tuple[str, ...], BeforeValidator(_as_words)]
Column = Annotated[int | str, BeforeValidator(_column)]
Columns = Annotated[tuple[Column, ...], BeforeValidator(_as_list)]
