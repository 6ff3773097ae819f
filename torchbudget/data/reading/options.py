"""The keys that say how a user's file is read, and the errors that name them."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from torchbudget.data.keys import Column, Columns, Marks, Whole, checked
from torchbudget.data.source import DataError

Format = Literal["csv", "parquet", "npz", "libsvm", "xlsx", "arff"]
Result = TypeVar("Result")
RowCount = Annotated[Whole, Field(ge=0, lt=2**62)]

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
# A number in any dress: with other marks, a currency, a percent sign, brackets or a unit.
NUMBER_LIKE = (
    "['(]?[-+−]?[$€£¥]? ?[-+−]?[.,]?[0-9０-９][0-9０-９.,．'’ \u00a0\u202f]*([eE][-+]?[0-9]+)?"
    "([%$€£¥)-]|[ \u00a0][A-Za-z°µ/]{1,5})?"
)

_MOST_PASSES = 100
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
    quotes: bool | None = None
    first_year: Annotated[Whole, Field(ge=1700, le=2100)] | None = None
    free_text: Columns = ()
    flag_gaps: Columns = ()
    encoder: str | None = None
    terms: bool | None = None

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


class Reading:
    """One reading of a table: its keys, and what was found.

    A spec is told of a key that its file calls for. ``init`` and ``pick`` guess: they set it.

    Args:
        known: Names that the header may hold, beside the target's.
        like: The keys of an earlier file, which settle what this one leaves open.
    """

    def __init__(
        self,
        keys: ReadingKeys,
        *,
        guesses: bool = False,
        known: Sequence[str] = (),
        like: dict[str, Any] | None = None,
    ) -> None:
        self.keys, self.guesses, self.like = keys, guesses, like or {}
        self._given = {key for key in keys.model_fields_set if getattr(keys, key) is not None}
        names = (*known, keys.target, *keys.free_text)
        self._known = {plain(str(name)) for name in names if name and not is_position(name)}
        self.notes: list[str] = []
        self.advice: list[str] = []  # that was not followed
        self.reasons: dict[str, list[str]] = {}  # by key, for those that were set here
        self.faults: list[DataError] = []

    @property
    def guessed(self) -> list[str]:
        """Free text is left out, since a shorter note names its columns."""
        kept = (own for key, own in self.reasons.items() if key != "free_text")
        return [f"{reason} This was done." for reason in dict.fromkeys(itertools.chain(*kept))]

    def knows(self, cells: Iterable[str]) -> bool:
        """Return whether one of these cells is a name that the header should hold."""
        return bool(self._known) and any(plain(cell) in self._known for cell in cells)

    def require(self, fault: MendableError) -> None:
        if not self._follow(fault):
            raise fault

    def advise(self, advice: MendableError | str | None) -> None:
        if isinstance(advice, str):
            self.notes.append(advice)
        elif advice and self.guesses and not advice.mend:  # a choice that is the user's
            self.faults.append(advice)
        elif advice and not self._follow(advice):
            self.advice.append(str(advice))

    def meet(self, fault: DataError) -> None:
        """Mend a column's fault, or keep it for the end of the pass: a later key may mend it."""
        if not (isinstance(fault, MendableError) and self._follow(fault)):
            self.faults.append(fault)

    def settled(self, read_columns: Callable[[], Result]) -> Result:
        """Pass over a table's columns until they call for no further key."""
        notes, advice = self.notes, self.advice
        for _ in range(_MOST_PASSES):
            before, self.notes, self.advice, self.faults = self.keys, [*notes], [*advice], []
            result = read_columns()
            if self.keys is before:
                break
        if self.faults:
            raise self.faults[0]
        return result

    def _follow(self, advice: MendableError) -> bool:
        """A key that was given stays, though a list may grow."""
        changes = {}
        for key, value in advice.mend.items() if self.guesses else ():
            old = getattr(self.keys, key)
            if isinstance(value, tuple):
                value = tuple(dict.fromkeys(old + value))
            elif key in self._given and value != old:
                return False
            if value != old:
                changes[key] = value
        for key in changes:
            self.reasons.setdefault(key, []).append(str(advice))
        self.keys = self.keys.updated(**changes) if changes else self.keys
        return bool(changes)


def is_position(column: int | str) -> bool:
    return isinstance(column, int) or bool(re.fullmatch("-?[0-9]{1,18}", column))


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
    if isinstance(value, str):
        return printable(json.dumps(value, ensure_ascii=False))
    return repr(value).lower()


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)


def quoted(text: str) -> str:
    return literal(text if len(text) <= _QUOTED else text[:_QUOTED] + "…")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more
