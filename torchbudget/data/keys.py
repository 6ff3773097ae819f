"""Types of the keys that several sources share."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from torchbudget.data.source import DataError

EVERY_COLUMN = "*"

Keys = TypeVar("Keys", bound=BaseModel)


def checked(model: type[Keys], keys: Mapping[str, Any]) -> Keys:
    try:
        return model(**keys)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(
            f"{k} = {keys[k]!r}: " if k in keys else f"{k}: " for k in map(str, fault["loc"][:1])
        )
        raise DataError(f"{place}{fault['msg'].removeprefix('Value error, ')}.") from None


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


def _as_marks(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Mapping):
        return tuple(
            mark if column == EVERY_COLUMN else (str(column), mark)
            for column, marks in value.items()
            for mark in _as_words(marks)
        )
    if isinstance(value, tuple):  # which may have come from here
        return tuple(item if isinstance(item, tuple) else _as_words(item)[0] for item in value)
    return _as_words(value)


# A lone value stands for a list of one.
Words = Annotated[tuple[str, ...], BeforeValidator(_as_words)]
Column = Annotated[int | str, BeforeValidator(_column)]
Columns = Annotated[tuple[Column, ...], BeforeValidator(_as_list)]
# Each is a mark for every column, or a column and a mark of its own.
Marks = Annotated[tuple[str | tuple[str, str], ...], BeforeValidator(_as_marks)]
