"""Write a dict spec as TOML, which is what a directory keeps, and word a spec's faults."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError

from torchbudget.core.description import Role, describe
from torchbudget.core.settings import MAX_RUNS
from torchbudget.data.reading import options
from torchbudget.sweep.drivers import our_learners
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.provenance import TENSORS
from torchbudget.user_code import finding

NONE = "none"


def as_toml(spec: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a spec's text, and the classes, functions and tensors that its names stand for."""
    named, given = dict(spec), dict[str, Any]()
    contestants = [
        k for cls in our_learners().values() for k in describe(cls).having(Role.CONTESTANT)
    ]
    for key, value in spec.items():
        if key in ("metrics", "rank_by"):
            named[key] = _named(value, given)
        elif key in ("data", "learners"):
            keys = ["source"] if key == "data" else ["name", *dict.fromkeys(contestants)]
            named[key] = _named_tables(value, keys, given)
    return tomli_w.dumps(_plain(named)), given


def literal(value: Any) -> str:
    """Return a value on one line, for a message or a table's cell. Runs are known by this text."""
    return options.literal(_plain(value))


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


def _plain(value: Any) -> Any:
    """Return a value in the types that TOML has."""
    if hasattr(value, "to_frame") and all(isinstance(name, str) for name in value.keys()):  # noqa: SIM118
        value = value.to_dict()  # a Series by name, which must not be taken by position
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, range) and len(value) > MAX_RUNS:
        raise SweepError(f"{value} has {len(value):,} values; the limit is {MAX_RUNS:,} runs.")
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if callable(value):  # its text would not show an edit
        raise SweepError(
            f"{value!r} is code, which may stand only as a learner, strategy, model, policy, "
            "source or metric."
        )
    return value if isinstance(value, int | float) else NONE if value is None else str(value)


def _named_tables(value: Any, keys: list[str], given: dict[str, Any]) -> Any:
    if callable(value) or _is_rows(value):  # stands for a table with nothing else in it
        value = {keys[0]: value}
    if isinstance(value, list | tuple):
        return [_named_tables(table, keys, given) for table in value]
    if isinstance(value, Mapping):
        return {**value, **{key: _named(value[key], given) for key in keys if key in value}}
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
