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
