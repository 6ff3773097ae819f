"""A digest of live values: tensors, plain data, and functions with all that they hold and name.

Stored runs are known by these digests, so what is added for a value must not change.
"""

import dis
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchbudget.user_code.modules import is_users, modules_in

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device)
_IMPORTS = ("IMPORT_NAME", "IMPORT_FROM")
_GROWING = {"append", "add", "extend", "update", "setdefault", "pop", "clear"}
_ITEM_STORES = {"STORE_SUBSCR", "COPY"}  # the second begins `counts[key] += 1`


def value_digest(value: Any) -> str:
    return Walk("").add(value).digest()


class Walk:
    """Follows the user's own code, and one installed ``package``. Other code counts by name."""

    def __init__(self, package: str) -> None:
        self.hash, self.package = hashlib.sha256(), package
        self.modules: set[str] = set()  # the user's that it has come upon
        self._seen: dict[int, Any] = {}  # holds each object, so that no other takes its id

    def digest(self) -> str:
        return self.hash.hexdigest()[:32]

    def add(self, *values: Any) -> Self:
        for value in values:
            if isinstance(value, _PLAIN):
                self.hash.update(f"{value!r};".encode())
            elif type(value) is tuple:
                self.add(len(value), *value)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                self._add_object(value)
            else:
                self.add("again", getattr(value, "__name__", None))
        return self

    def _add_object(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self._add_tensor(value.detach().cpu())
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.add(str(value.dtype), value.shape)
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif type(value) in (set, frozenset):
            self.add(*sorted(type(self)(self.package).add(item).digest() for item in value))
        elif type(value) in (list, dict):
            self.add(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, CodeType):
            self.add(value.co_varnames, value.co_argcount)
            for instruction in dis.get_instructions(value):
                self.add(instruction.opname, instruction.argval)
        elif isinstance(value, FunctionType) and self._follows(value):
            self.modules.add(value.__globals__.get("__name__", "__main__"))
            self._add_function(value)
        elif isinstance(value, type) and self._follows(value):
            self.modules.add(value.__module__)
            members = (
                (name, member)
                for name, member in vars(value).items()
                if not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType)
            )
            self.add(value.__bases__, *sorted(members, key=lambda pair: pair[0]))
        elif isinstance(value, type | ModuleType):
            self.add(value.__name__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif callable(value) and hasattr(value, "__wrapped__"):  # a static method or a decorator's
            self.add(value.__wrapped__)
        elif isinstance(value, classmethod):
            self.add(value.__func__)
        elif isinstance(value, FunctionType):
            self.add(value.__name__)
        else:
            self._add_instance(value)

    def _add_instance(self, value: Any) -> None:
        self.add(type(value))
        try:
            parts = value.__reduce_ex__(4)  # what a copy would be made from
        except Exception:  # such as an open file, or a lock
            return
        for part in [parts] if isinstance(parts, str) else parts:
            self.add(tuple(part) if isinstance(part, Iterator) else part)

    def _add_tensor(self, tensor: Tensor) -> None:
        self.add(tensor.dtype, tuple(tensor.shape))
        if tensor.layout != torch.strided:
            entries = tensor.to_sparse_coo().coalesce()
            self.add(entries.indices(), entries.values())
        elif tensor.numel():
            self.add(tensor.contiguous().reshape(-1).view(torch.uint8).numpy())

    def _add_function(self, function: FunctionType) -> None:
        self.add(function.__code__, function.__defaults__, function.__kwdefaults__)
        steps = list(_instructions(function.__code__))
        words = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        scope = {word: function.__globals__[word] for word in _globals(function, steps)}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not yet bound
                scope[name] = cell.cell_contents
        written = {name: scope.pop(name) for name in sorted(_scratch(steps, scope))}
        for value in (*scope.values(), *_imports(steps)):
            self._add_named(value, words)
        self._add_unwritten(written, steps)
        packages, members = ([s.argval for s in steps if s.opname == op] for op in _IMPORTS)
        self.modules |= {*packages, *(f"{package}.{m}" for package in packages for m in members)}

    def _add_unwritten(self, written: dict[str, Any], steps: list[dis.Instruction]) -> None:
        """Add the settings in dicts that the code also writes to."""
        keys = [one.argval for one, then in pairwise(steps) if then.opname in _ITEM_STORES]
        words = [step.argval for step in steps if step.opname == "LOAD_CONST"]
        keys += [then.argval for one, then in pairwise(steps) if str(one.argval) in _GROWING]
        for found in (value for value in written.values() if isinstance(value, dict)):
            named = (key for key in found if isinstance(key, str) and key in words)
            plain = (key for key in named if not isinstance(found[key], list | dict | set))
            self.add(*((key, found[key]) for key in plain if key not in keys))

    def _add_named(self, value: Any, words: list[str], inside: tuple[Any, ...] = ()) -> None:
        """Add a value, and of a user's module those members that the code may name."""
        self.add(value)
        if isinstance(value, ModuleType) and _holds_users_files(value):
            self.modules.update(modules_in(value))
        if isinstance(value, ModuleType) and value not in inside and self._follows(value):
            for word in words:
                if word in vars(value):
                    self._add_named(vars(value)[word], words, (*inside, value))

    def _follows(self, value: Any) -> bool:
        name = str(value.__name__ if isinstance(value, ModuleType) else value.__module__)
        if name == "__main__" or name.partition(".")[0] == self.package:
            return True
        if isinstance(value, FunctionType):
            return is_users(value.__code__.co_filename)
        module = value if isinstance(value, ModuleType) else sys.modules.get(name)
        return module is None or is_users(getattr(module, "__file__", None))


class FormerWalk(Walk):
    """The digest that directories of format 2 hold."""

    def _add_unwritten(self, written: dict[str, Any], steps: list[dis.Instruction]) -> None:
        pass


def _holds_users_files(module: ModuleType) -> bool:
    places = vars(module).get("__path__") or [vars(module).get("__file__")]
    return any(is_users(place and os.path.join(place, "")) for place in places)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _globals(function: FunctionType, steps: list[dis.Instruction]) -> list[str]:
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted(loaded & function.__globals__.keys())


def _scratch(steps: list[dis.Instruction], scope: Mapping[str, Any]) -> set[str]:
    """Return the caches and logs that the code itself writes to. Running it must not change it."""
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for load, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            grows = second.opcode in dis.hasname and second.argval in _GROWING
            if isinstance(scope.get(load.argval), list | dict | set) and (
                grows or third.opname in _ITEM_STORES
            ):
                written.add(load.argval)
    return written & scope.keys()


def _imports(steps: list[dis.Instruction]) -> Iterator[ModuleType]:
    """Yield the users' modules that a function imports in its body."""
    for name in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
        with suppress(Exception):  # the function's own call will report it
            found = importlib.util.find_spec(name.partition(".")[0])
            if found and found.has_location and is_users(found.origin):
                yield importlib.import_module(name)
