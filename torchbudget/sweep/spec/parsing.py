"""Read a spec and check every key and value in it, without touching any data."""

import itertools
import json
import math
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from torchbudget.data import SOURCES
from torchbudget.data.files.reading import printable
from torchbudget.data.source import Source
from torchbudget.registry import learner_classes
from torchbudget.settings import MAX_RUNS, SettingError
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.provenance import LearnerInfo
from torchbudget.sweep.spec.settings import keys_of

SpecLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

MAX_TASKS = 100_000
MAX_POINTS = 10_000
EXAMPLES = Path(__file__).parents[2] / "specs"
_LARGEST_FILE = 2**26
_NONE = "none"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Halving(_Strict):
    factor: Annotated[int, Field(ge=2, le=100)] = 3
    rounds: Annotated[int, Field(ge=1, le=8)] = 2


class Options(_Strict):
    """The top level of a spec."""

    seeds: Any = 1
    curve: Any = 8
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    keep_weights: bool = False
    halving: Halving | None = None
    data: Any
    learners: Any

    @field_validator("seeds")
    @classmethod
    def _check_seeds(cls, value: Any) -> Any:
        if not (_is_whole(value, 1) or _are_whole(value, -(2**63))):
            raise ValueError("must be a count above 0, or a list of whole numbers below 2**63")
        return value

    @field_validator("curve")
    @classmethod
    def _check_curve(cls, value: Any) -> Any:
        if _are_whole(value, 1) and len(value) <= MAX_POINTS:
            return sorted(set(value))
        if _is_whole(value, 1) and value <= MAX_POINTS:
            return value
        raise ValueError(f"must be a count from 1 to {MAX_POINTS:,}, or a list of steps above 0")

    @field_validator("data", "learners")
    @classmethod
    def _check_tables(cls, value: Any) -> Any:
        tables = value if isinstance(value, list) else [value]
        if not tables or not all(isinstance(table, dict) for table in tables):
            raise ValueError("must be one or more tables")
        return tables


@dataclass(frozen=True)
class Spec:
    name: str  # how messages refer to it
    text: str
    folder: Path  # what its paths are relative to
    options: Options
    learners: list[dict[str, list[Any]]]  # the axes of each table, "learner" and defaults included
    sources: list[tuple[Source, dict[str, str]]]  # each with those of its paths that are an axis
    classes: dict[str, LearnerInfo]

    def error(self, place: str, fault: str) -> SweepError:
        return SweepError(f"{self.name}: {place}: {fault}")

    def check_size(self, n_tasks: int) -> None:
        n_settings = sum(_size(axes) for axes in self.learners)
        _check_size(self.name, self.options, n_settings, n_tasks)


def read_spec(spec: SpecLike) -> Spec:
    """Return the spec in a dict, in a file, or among the package's examples by that name."""
    if isinstance(spec, Mapping):
        return parse_spec(_as_toml(spec), "spec", Path.cwd())
    path, examples = Path(spec).expanduser(), {p.stem: p for p in EXAMPLES.glob("*.toml")}
    if not os.path.isfile(path):
        path = examples.get(str(spec), path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        names = ", ".join(sorted(examples))
        raise SweepError(f"{path}: {error.strerror}. The example specs are {names}.") from None
    except UnicodeError:
        raise SweepError(f"{path} is not a spec: it is not UTF-8 text.") from None
    if len(text) > _LARGEST_FILE:
        raise SweepError(f"{path} is not a spec: it is over {_LARGEST_FILE // 2**20} MB.")
    return parse_spec(text, path.name, path.absolute().parent)


def parse_spec(text: str, name: str, folder: Path, importing: bool = True) -> Spec:
    try:
        options = Options(**tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise SweepError(f"{name} is not valid TOML: {error}.") from None
    except ValidationError as error:
        known = Halving if error.errors()[0]["loc"][:-1] == ("halving",) else Options
        raise SweepError(f"{name}: {_first_fault(error, '', known)}") from None
    if options.folds and options.validation:
        raise SweepError(f"{name}: folds and validation each hold rows out. Keep one of them.")
    if options.halving and not (options.folds or options.validation):
        raise SweepError(f"{name}: halving ranks by validation scores. Add validation = 0.1.")
    learners = [
        _learner_axes(table, f"{name}: learners[{index}]")
        for index, table in enumerate(options.learners)
    ]
    places = [f"{name}: data[{index}]" for index in range(len(options.data))]
    places = places if len(places) > 1 else [f"{name}: data"]
    data = [_data_axes(*pair) for pair in zip(options.data, places, strict=True)]
    _check_size(name, options, sum(map(_size, learners)), sum(map(_size, data)))
    sources = [
        _source(dict(zip(axes, values, strict=True)), axes, place, folder)
        for axes, place in zip(data, places, strict=True)
        for values in itertools.product(*axes.values())
    ]
    names = [axes["learner"][0] for axes in learners]
    classes = {name: LearnerInfo.of(learner_classes()[name]) for name in names}
    return Spec(name, text, folder, options, learners, sources, classes)


def standalone(text: str, folder: Path) -> dict[str, Any]:
    """Return a spec as a dict whose paths are absolute."""
    spec = tomllib.loads(text)
    for table, key in _path_entries(spec):
        paths = [str(_resolved(path, folder)) for path in _axis(table[key], False, key)]
        table[key] = paths if isinstance(table[key], list) else paths[0]
    return spec


def finds_its_data(text: str, folder: Path) -> bool:
    entries = _path_entries(tomllib.loads(text))
    paths = (path for table, key in entries for path in _axis(table[key], False, key))
    return all(_resolved(path, folder).exists() for path in paths)


def _path_entries(spec: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for table in spec["data"] if isinstance(spec["data"], list) else [spec["data"]]:
        names = [name for name in _axis(table["source"], False, "source") if name in SOURCES]
        for key in {key for name in names for key in SOURCES[name].path_keys} & set(table):
            yield table, key


def literal(value: Any) -> str:
    """Return a value as TOML writes it."""
    if isinstance(value, np.ndarray | np.generic):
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
    return printable(json.dumps(_NONE if value is None else str(value), ensure_ascii=False))


def shown(value: Any) -> str:
    return text if len(text := literal(value)) <= 60 else f"{text[:60]}…"


def _as_toml(spec: Mapping[str, Any]) -> str:
    def lines(table: Mapping[str, Any]) -> list[str]:
        names = {k: k if str(k).isidentifier() and k.isascii() else literal(str(k)) for k in table}
        return [f"{names[k]} = {literal(v)}" for k, v in table.items() if v is not None]

    top, below = {}, []
    for key, value in spec.items():
        tables = value if isinstance(value, list | tuple) else [value]
        if key in Options.model_fields and tables and all(isinstance(t, Mapping) for t in tables):
            header = f"[[{key}]]" if tables is value else f"[{key}]"
            below += [line for table in tables for line in ("", header, *lines(table))]
        else:
            top[key] = value
    return "\n".join([*lines(top), *below, ""])


def _learner_axes(table: dict[str, Any], place: str) -> dict[str, list[Any]]:
    classes, name = learner_classes(), table.get("name")
    if not isinstance(name, str) or name not in classes:
        found = f" = {shown(name)}: no such learner" if "name" in table else " is missing"
        raise SweepError(f"{place}.name{found}. {_choices(name, classes)}")
    keys = keys_of(name)
    for key in table:
        if key not in ("name", *keys):
            elsewhere = {"n_examples": "Set it under [data].", "seed": "Set `seeds` at the top."}
            advice = elsewhere.get(key) or _choices(key, keys)
            raise SweepError(f"{place}.{key}: {name} has no such key. {advice}")
    axes: dict[str, list[Any]] = {"learner": [name]}
    for key, (default, domain, _, is_list) in keys.items():
        values = []
        for value in _axis(table.get(key, default), is_list, f"{place}.{key}"):
            if value == _NONE and default is None:
                value = None
            try:
                if domain is None:
                    value = _shared_value(key, value, is_list)
                elif value is not None:
                    value = (int if domain.whole else float)(domain.check(key, value))
            except (SettingError, OverflowError) as error:
                reason = getattr(error, "reason", "is too large.")
                raise SweepError(f"{place}.{key} = {shown(value)}: {reason}") from None
            values.append(value)
        axes[key] = list(dict.fromkeys(values))
    return axes


def _shared_value(key: str, value: Any, is_list: bool) -> Any:
    if is_list and value is not None:
        if not isinstance(value, list) or not all(type(item) in (int, float) for item in value):
            raise SettingError(key, value, "must be a list of numbers.")
        return tuple(map(float, value))
    if not isinstance(value, str | int | float | None):
        raise SettingError(key, value, "must be a word, a number, true or false.")
    return value


def _data_axes(table: dict[str, Any], place: str) -> dict[str, list[Any]]:
    names = _axis(table.get("source"), False, f"{place}.source")
    for name in names:
        if not isinstance(name, str) or name not in SOURCES:
            found = f" = {shown(name)}: no such source" if "source" in table else " is missing"
            raise SweepError(f"{place}.source{found}. {_choices(name, SOURCES)}")
    list_keys = {key for name in names for key in SOURCES[name].list_keys}
    return {key: _axis(value, key in list_keys, f"{place}.{key}") for key, value in table.items()}


def _source(
    keys: dict[str, Any], axes: dict[str, list[Any]], place: str, folder: Path
) -> tuple[Source, dict[str, str]]:
    cls = SOURCES[keys["source"]]
    paths = {key: keys[key] for key in sorted(cls.path_keys) if isinstance(keys.get(key), str)}
    try:
        source = cls(**keys | {key: _resolved(path, folder) for key, path in paths.items()})
    except ValidationError as error:
        raise SweepError(_first_fault(error, place, cls)) from None
    return source, {key: path for key, path in paths.items() if len(axes[key]) > 1}


def _resolved(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)


def _axis(value: Any, takes_list: bool, place: str) -> list[Any]:
    if not isinstance(value, list) or (takes_list and not any(isinstance(v, list) for v in value)):
        return [value]
    if not value:
        raise SweepError(f"{place} = []: an axis needs at least one value.")
    return value


def _size(axes: dict[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _check_size(name: str, options: Options, n_settings: int, n_tasks: int) -> None:
    n_seeds = len(options.seeds) if isinstance(options.seeds, list) else options.seeds
    n_splits = (options.folds or 0) + 1
    if (n_runs := n_settings * n_tasks * n_seeds * n_splits) > MAX_RUNS or n_tasks > MAX_TASKS:
        raise SweepError(
            f"{name}: the grid has {n_runs:,} runs ({n_settings:,} learner settings × {n_tasks:,} "
            f"data settings × {n_seeds:,} seeds{f' × {n_splits} splits' * (n_splits > 1)}). "
            f"The limits are {MAX_RUNS:,} runs and {MAX_TASKS:,} data settings. Split the spec."
        )


def _first_fault(error: ValidationError, place: str, model: type[BaseModel]) -> str:
    # A misspelt key also leaves one missing, and is the more useful of the two to hear about.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = fault["loc"][: 2 if fault["loc"][:1] == ("halving",) else 1]
    where = ".".join(filter(None, [place, *map(str, path)]))
    if fault["type"] == "extra_forbidden":
        return f"{where}: no such key. {_choices(fault['loc'][-1], model.model_fields)}"
    if fault["type"] == "missing":
        return f"{where} is missing."
    value = f" = {shown(fault['input'])}" if path else ""
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{where}{value}: {reason}."


def _choices(given: Any, known: Iterable[str]) -> str:
    close = get_close_matches(str(given).lower(), known := list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def _is_whole(value: Any, least: int) -> bool:
    return type(value) is int and least <= value < 2**63


def _are_whole(values: Any, least: int) -> bool:
    return isinstance(values, list) and bool(values) and all(_is_whole(v, least) for v in values)
