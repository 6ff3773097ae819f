"""The keys that say how a user's file is read, and the errors that name them."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from torchbudget.data.keys import Column, Columns, Marks, Whole, checked
from torchbudget.data.source import DataError

Format = Literal["csv", "parquet", "npz", "libsvm", "xlsx", "arff"]
RowCount = Annotated[Whole, Field(ge=0, lt=2**62)]

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"

_LISTED = 12
_QUOTED = 60


class ReadingKeys(BaseModel):
    """Everything that decides what numbers a file turns into, before any split."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    target: Column | None = None
    format: Format | None = None
    encoding: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    skip_rows: RowCount | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    thousands: Literal[".", ",", " ", "'"] | None = None
    drop: Columns = ()
    categorical: Columns = ()
    text: Literal["one-hot", "drop"] = "one-hot"
    missing: Literal["error", "drop", "mean", "median", "keep"] = "error"
    missing_values: Marks = ()
    similar_names: Literal["merge", "keep"] | None = None
    sparse: bool | None = None
    sheet: Column | None = None
    skip_footer: RowCount | None = None
    units_row: bool | None = None
    row_names: bool | None = None
    single_quotes: bool | None = None
    units: Columns = ()
    dates: Columns = ()
    times: Columns = ()
    day_first: bool | None = None

    @property
    def general_marks(self) -> tuple[str, ...]:
        """The marks for a gap that name no column."""
        return tuple(mark for mark in self.missing_values if isinstance(mark, str))

    def updated(self, **keys: Any) -> Self:
        return checked(type(self), self.model_dump(exclude_unset=True) | keys)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError('must be a text encoding, such as "cp1252" or "utf-16"') from None
        return value

    @model_validator(mode="after")
    def _check_marks(self) -> Self:
        if self.thousands == (self.decimal or "."):
            raise ValueError(f'decimal and thousands must differ, but both are "{self.thousands}"')
        if self.separator in ('"', "\n", "\r"):
            raise ValueError("separator can be neither a quote nor a line break")
        return self


class MendableError(DataError):
    """A fault in a file that one more key gets past. A starter spec sets ``mend`` by itself."""

    def __init__(self, message: str, **mend: Any) -> None:
        super().__init__(message)
        self.mend = mend


@dataclass
class Findings:
    """What a reading did, and the keys that would give a better one."""

    notes: list[str] = field(default_factory=list)
    advice: list[MendableError] = field(default_factory=list)
    faults: list[DataError] = field(default_factory=list)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Keep a fault for later, so that one pass finds those of all the columns."""
        try:
            yield
        except DataError as fault:
            self.faults.append(fault)


def plain(name: str) -> str:
    """Return what is left of a name without its case, its spacing and a final period."""
    letters = filter(str.isprintable, "".join(unicodedata.normalize("NFKC", name).split()))
    return "".join(letters).casefold().removesuffix(".")


def literal(value: Any) -> str:
    """Return a value as a spec writes it, on one line and with nothing unprintable."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(k)} = {literal(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return printable(json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)


def quoted(text: str) -> str:
    return literal(text if len(text) <= _QUOTED else text[:_QUOTED] + "…")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more
