"""Check a ``[data]`` table, and turn it into sources."""

import itertools
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from torchbudget.core.settings import SEED
from torchbudget.data import SOURCES
from torchbudget.data.source import DataError, Source
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec import user_source
from torchbudget.sweep.spec.axes import axis, from_range, is_range
from torchbudget.sweep.spec.names import Names
from torchbudget.sweep.spec.provenance import is_users_source
from torchbudget.sweep.spec.writing import choices, first_fault, shown
from torchbudget.user_code import probes


def data_axes(table: dict[str, Any], place: str, names: Names) -> dict[str, list[Any]]:
    sources = axis(table.get("source"), False, f"{place}.source")
    for name in sources:
        if not isinstance(name, str) or not (name in SOURCES or is_users_source(name)):
            found = f" = {shown(name)}: no such source" if "source" in table else " is missing"
            advice = f'{choices(name, SOURCES)} Your own is "module:name".'
            raise SweepError(f"{place}.source{found}. {advice}")
    list_keys = {key for name in sources if name in SOURCES for key in SOURCES[name].list_keys}
    axes = {}
    for key, value in table.items():
        if is_range(value) and key not in list_keys:
            whole = any(_takes_whole_numbers(name, key, place, names) for name in sources)
            axes[key] = from_range(value, key, f"{place}.{key}", SEED if whole else None)
        else:
            axes[key] = axis(value, key in list_keys, f"{place}.{key}")
    return axes


def sources_of(
    axes: dict[str, list[Any]], place: str, names: Names
) -> Iterator[tuple[Source, dict[str, str]]]:
    """Yield the source at each point of the axes, with those of its paths that are an axis."""
    for values in itertools.product(*axes.values()):
        keys = dict(zip(axes, values, strict=True))
        if is_users_source(keys["source"]):
            yield _users_source(keys, place, names), {}
            continue
        cls = SOURCES[keys["source"]]
        paths = {key: keys[key] for key in sorted(cls.path_keys) if isinstance(keys.get(key), str)}
        try:
            source = cls(**keys | {k: _resolved(path, names.folder) for k, path in paths.items()})
        except ValidationError as error:
            raise SweepError(first_fault(error, place, cls)) from None
        yield source, {key: path for key, path in paths.items() if len(axes[key]) > 1}


def standalone(text: str, folder: Path) -> dict[str, Any]:
    """Return a spec as a dict whose paths are absolute."""
    spec = tomllib.loads(text)
    for table, key in _path_entries(spec):
        paths = [str(_resolved(path, folder)) for path in axis(table[key], False, key)]
        table[key] = paths if isinstance(table[key], list) else paths[0]
    return spec


def finds_its_data(text: str, folder: Path) -> bool:
    entries = _path_entries(tomllib.loads(text))
    paths = (path for table, key in entries for path in axis(table[key], False, key))
    return all(_resolved(path, folder).exists() for path in paths)


def _users_source(keys: dict[str, Any], place: str, names: Names) -> Source:
    name = keys.pop("source")
    try:
        if ":" in name:
            return user_source.from_function(
                name, *names.find(name, f"{place}.source", probes.source), keys
            )
        return user_source.from_tensors(name, names.given.get(name), keys, not names.importing)
    except DataError as error:
        raise SweepError(f"{place}: {error}") from None


def _takes_whole_numbers(name: str, key: str, place: str, names: Names) -> bool:
    if ":" in name:
        return user_source.takes_whole_numbers(names.value(name, f"{place}.source"), key)
    if name in SOURCES and (field := SOURCES[name].model_fields.get(key)):
        try:
            TypeAdapter[Any](field.annotation or Any).validate_python(1.5)
        except ValidationError as error:
            return any(fault["type"] == "int_from_float" for fault in error.errors())
    return False


def _path_entries(spec: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for table in spec["data"] if isinstance(spec["data"], list) else [spec["data"]]:
        names = [name for name in axis(table["source"], False, "source") if name in SOURCES]
        for key in {key for name in names for key in SOURCES[name].path_keys} & set(table):
            yield table, key


def _resolved(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)
