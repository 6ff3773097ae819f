"""Find the class or function that "module:name" stands for, as its file now reads."""

import functools
import importlib
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import psutil

from torchbudget.core.errors import UsageError

_SOURCES: dict[str, bytes] = {}  # of the users' modules that were imported from here
_UNREACHABLE: WeakValueDictionary[str, Any] = WeakValueDictionary()  # such as local classes


class UserCodeError(UsageError):
    """A user's class or function cannot be found, or its module cannot be imported."""


def resolve(name: str, folder: Path | None = None, *, importing: bool = True) -> Any:
    """Return what "module:name" stands for.

    The module is looked for in ``folder``, then on the path, and is run again if its file has
    changed. Without ``importing``, no code runs: the module must have been imported already.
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
    """Import from this folder first, and remember the text of the users' modules that come in."""
    before, first = dict(sys.modules), [str(folder)] if folder else []
    # Cached bytecode misses an edit that keeps a file's size and falls in the same second.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path[:0] = first
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes
        for entry in first:
            sys.path.remove(entry)
        for name, module in list(sys.modules.items()):
            if before.get(name) is not module and (file := _users_file(module)):
                _SOURCES[name] = _text(file)


def is_users(file: str | None) -> bool:
    """Return whether a file is neither Python's, nor an installed package's, nor ours."""
    return bool(file) and not str(file).startswith(_library_folders())


def described(error: BaseException) -> str:
    """Return an exception from a user's code in one line, with the place in that code."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place}"


def _import(name: str, folder: Path | None) -> None:
    try:
        _drop_namesakes(name, folder)
        _reload_edited(name)
        importlib.import_module(name)
    except (UserCodeError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            places = f"in {folder} or " * bool(folder) + "on Python's path"
            raise UserCodeError(f"there is no module {name} {places}.") from None
        raise UserCodeError(f"importing {name} raised {described(error)}") from error


def _drop_namesakes(wanted: str, folder: Path | None) -> None:
    """Forget modules from other folders, where this one has its own of the same name."""
    for top in {name.partition(".")[0] for name in (wanted, *_SOURCES)} & sys.modules.keys():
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


def _reload_edited(wanted: str) -> None:
    """If a module or one beside it was edited, run them again, those that others import first."""
    if wanted == "__main__" or not (file := _users_file(sys.modules.get(wanted))):
        return
    root = file.parents[wanted.count(".") + (file.name == "__init__.py")]
    started, edited, others = psutil.Process().create_time(), set[str](), set[str]()
    for name, module in list(sys.modules.items()):
        if (file := _users_file(module)) and name != "__main__" and file.is_relative_to(root):
            if name in _SOURCES:
                (others if _text(file) == _SOURCES[name] else edited).add(name)
            elif file.exists() and file.stat().st_mtime > started:  # its importer left no record
                edited.add(name)
    for name in [name for name in sys.modules if edited and name in {*edited, *others, wanted}]:
        module = sys.modules[name]
        if text := _text(file := _users_file(module)):
            # In place, so that the user's own `import` stands for the new code too.
            for key in [key for key in vars(module) if not key.startswith("__")]:
                if not isinstance(vars(module)[key], ModuleType):
                    delattr(module, key)
            _SOURCES[name] = text
            try:
                exec(compile(text, str(file), "exec"), vars(module))
            except BaseException:
                _SOURCES[name] = b""  # half run, so to be run again
                raise


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = sys.modules.get(module)
    for word in attribute.split("."):
        found = getattr(found, "__dict__", {}).get(word)  # a module's __getattr__ could import
    return found


def _file(module: Any) -> str:
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


def _users_file(module: Any) -> Path | None:
    return Path(file) if (file := _file(module)).endswith(".py") and is_users(file) else None


def _text(file: Path | None) -> bytes:
    return file.read_bytes() if file and file.is_file() else b""


@functools.cache
def _library_folders() -> tuple[str, ...]:
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    folders = [sysconfig.get_path("stdlib"), *installed, Path(__file__).parents[1]]
    return ("<frozen", *(f"{folder}/" for folder in folders))
