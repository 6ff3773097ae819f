"""Write a dict spec as TOML, which is what a directory keeps, and word a spec's faults."""

import json
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

from torchbudget.core.settings import MAX_RUNS
from torchbudget.data.reading.options import printable
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.catalogue import our_learners
from torchbudget.sweep.spec.options import Options
from torchbudget.sweep.spec.provenance import TENSORS
from torchbudget.user_code import finding

NONE = "none"


def as_toml(spec: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a spec's text, and the classes, functions and tensors that its names stand for."""

    def lines(table: Mapping[str, Any]) -> list[str]:
        names = {k: k if str(k).isidentifier() and k.isascii() else literal(str(k)) for k in table}
        return [f"{names[k]} = {literal(v)}" for k, v in table.items() if v is not None]

    top, below, given = {}, [], dict[str, Any]()
    for key, value in spec.items():
        if key in ("metrics", "rank_by"):
            value = _named(value, given)
        elif key in ("data", "learners"):
            value = _named_tables(value, "source" if key == "data" else "name", given)
        tables = value if isinstance(value, list | tuple) else [value]
        if key in Options.model_fields and tables and all(isinstance(t, Mapping) for t in tables):
            header = f"[[{key}]]" if tables is value else f"[{key}]"
            below += [line for table in tables for line in ("", header, *lines(table))]
        else:
            top[key] = value
    return "\n".join([*lines(top), *below, ""]), given


def literal(value: Any) -> str:
    """Return a value as TOML writes it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = (f"{literal(str(k))} = {literal(v)}" for k, v in value.items() if v is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, range) and len(value) > MAX_RUNS:
        raise SweepError(f"{value} has {len(value):,} values; the limit is {MAX_RUNS:,} runs.")
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, bool | int | float):
        return repr(value).lower()
    if callable(value):  # its text would not show an edit
        raise SweepError(f"{value!r} is code, which may stand only as a learner, source or metric.")
    return printable(json.dumps(NONE if value is None else str(value), ensure_ascii=False))


def shown(value: Any) -> str:
    return text if len(text := literal(value)) <= 60 else f"{text[:60]}…"


def choices(given: Any, known: Iterable[str]) -> str:
    close = get_close_matches(str(given).lower(), known := list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def first_fault(error: ValidationError, place: str, model: type[BaseModel]) -> str:
    # A misspelt key also leaves one missing, and is the more useful of the two to hear about.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = fault["loc"][: 2 if fault["loc"][:1] == ("halving",) else 1]
    where = ".".join(filter(None, [place, *map(str, path)]))
    if fault["type"] == "extra_forbidden":
        return f"{where}: no such key. {choices(fault['loc'][-1], model.model_fields)}"
    if fault["type"] == "missing":
        return f"{where} is missing."
    value = f" = {shown(fault['input'])}" if path else ""
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{where}{value}: {reason}."


def _named_tables(value: Any, key: str, given: dict[str, Any]) -> Any:
    if callable(value) or _is_rows(value):  # stands for a table with nothing else in it
        value = {key: value}
    if isinstance(value, list | tuple):
        return [_named_tables(table, key, given) for table in value]
    if isinstance(value, Mapping) and key in value:
        return {**value, key: _named(value[key], given)}
    return value


def _named(value: Any, given: dict[str, Any]) -> Any:
    if _is_rows(value):
        name = TENSORS
    elif callable(value):
        ours = {id(cls): name for name, cls in our_learners().items()}
        name = ours.get(id(value)) or finding.name_of(value)
    else:
        return [_named(item, given) for item in value] if isinstance(value, list | tuple) else value
    numbered = (name if n == 1 else f"{name}_{n}" for n in range(1, len(given) + 2))
    return next(name for name in numbered if given.setdefault(name, value) is value)


def _is_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(getattr(p, "ndim", 0) > 0 for p in value)
