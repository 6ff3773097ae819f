"""Find the class or function that "module:name" stands for, as its file now reads."""

import functools
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from torchbudget.core.errors import UsageError
from torchbudget.user_code import modules
from torchbudget.user_code.modules import is_users

_UNREACHABLE: WeakValueDictionary[str, Any] = WeakValueDictionary()  # such as local classes


class UserCodeError(UsageError):
    """A user's class or function cannot be found, or its module cannot be imported."""


def resolve(name: str, folder: Path | None = None, *, importing: bool = True) -> Any:
    """Return what "module:name" stands for.

    The module is looked for in ``folder``, then on the path, and is run again if its file or
    one that it imports has changed. Without ``importing``, no code runs: the module must
    have been imported already.
    """
    module_name, _, attribute = name.partition(":")
    if name in _UNREACHABLE and not importing and _imported(name) is None:
        return _UNREACHABLE[name]
    if not all(word.isidentifier() for word in f"{module_name}.{attribute}".split(".")):
        raise UserCodeError('must be written "module:name", such as "mine:Band" for mine.py.')
    if importing:
        with beside(folder):
            _import(module_name, folder)
    elif module_name not in sys.modules:
        raise UserCodeError(
            f"reading a sweep runs none of the code that it names. Import {module_name} first."
        )
    if (found := _imported(name) or _UNREACHABLE.get(name)) is None:
        where = _file(sys.modules[module_name]) or module_name
        raise UserCodeError(f"{where} has no {attribute}.")
    return found


def name_of(value: Any) -> str:
    """Return "module:name" for a class or a function. ``resolve`` finds it while it lives."""
    named = value.func if isinstance(value, functools.partial) else value
    named = named if hasattr(named, "__name__") else type(named)
    name = f"{named.__module__}:{named.__name__.strip('<>')}"
    if _imported(name) is not value:
        with suppress(TypeError):  # it takes no weak reference
            _UNREACHABLE[name] = value
    return name


@contextmanager
def beside(folder: Path | None) -> Iterator[None]:
    """Import from this folder first."""
    first = [str(folder)] if folder else []
    sys.path[:0] = first
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for entry in first:
            sys.path.remove(entry)


@contextmanager
def running(name: str) -> Iterator[None]:
    """Word a failure of a user's module as it is run. It leaves no bytecode beside it."""
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except (UserCodeError, MemoryError):
        raise
    except Exception as error:
        raise UserCodeError(f"importing {name} raised {described(error)}") from error
    finally:
        sys.dont_write_bytecode = writes


def described(error: BaseException) -> str:
    """Return an exception from a user's code in one line, with the place in that code."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place}"


def _import(name: str, folder: Path | None) -> None:
    with running(name):
        _drop_namesakes(name, folder)
        files = modules.files_of([name])
        modules.run_edited(files, if_unsure=True)
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            places = f"in {folder} or " * bool(folder) + "on Python's path"
            raise UserCodeError(f"there is no module {name} {places}.") from None
        finally:
            modules.record(files)


def _drop_namesakes(wanted: str, folder: Path | None) -> None:
    """Forget modules from other folders, where this one has its own of the same name."""
    for top in {
        name.partition(".")[0] for name in (wanted, *modules.recorded())
    } & sys.modules.keys():
        own = PathFinder.find_spec(top, [str(folder)]) if folder and top != "__main__" else None
        file = _file(sys.modules[top])
        if not (own and own.origin) or (
            file and Path(file).resolve() == Path(own.origin).resolve()
        ):
            continue
        if not is_users(file):
            raise UserCodeError(f"{own.origin} has the name of an installed module. Rename it.")
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = sys.modules.get(module)
    for word in attribute.split("."):
        found = getattr(found, "__dict__", {}).get(word)  # a module's __getattr__ could import
    return found


def _file(module: Any) -> str:
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""
