"""The files of a user's that some code imports: their syntax, and keeping their modules current."""

import ast
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import psutil

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTERS = ("import_module", "__import__", "run_module", "run_path", "spec_from_file_location")
_LAST_RUN: WeakKeyDictionary[ModuleType, bytes] = WeakKeyDictionary()  # each module's text
_REPLACED: WeakKeyDictionary[Any, tuple[ModuleType, str]] = WeakKeyDictionary()


class File(NamedTuple):
    path: Path
    text: bytes
    syntax: str  # with no comments, docstrings or line numbers
    imports: set[str]


def is_users(file: str | None) -> bool:
    """Return whether a file is neither Python's, nor an installed package's, nor ours."""
    return bool(file) and not str(file).startswith(_library_folders())


def files_of(names: Iterable[str], installed: str = "") -> dict[str, File]:
    """Return these modules' files and all that they import, each after those that it imports.

    An import counts wherever it stands, and no code is run. Of installed packages, only the one
    that is named is followed.
    """
    found: dict[str, File] = {}
    seen = {"__main__"}  # a script or a notebook is never run again

    def visit(name: str) -> None:
        seen.add(name)
        spec = _spec(name)
        origin = spec.origin or "" if spec else ""
        if not (origin.endswith(".py") and os.path.isfile(origin)):
            return
        if spec and (is_users(origin) or name.partition(".")[0] == installed):
            file = _read(spec, Path(origin))
            for other in sorted(file.imports):
                if other not in seen:
                    visit(other)
            found[name] = file

    for name in sorted({parent for given in names for parent in _with_parents(given)}):
        if name not in seen:
            visit(name)
    return found


def modules_in(package: ModuleType) -> list[str]:
    """Return a module's name, and if it is a package those of all the modules in it."""
    folders = map(Path, getattr(package, "__path__", ()))
    paths = (path.relative_to(f).with_suffix("") for f in folders for path in f.rglob("*.py"))
    inside = (".".join([package.__name__, *path.parts]) for path in paths)
    return [package.__name__, *(name.removesuffix(".__init__") for name in inside)]


def run_edited(files: dict[str, File], *, if_unsure: bool) -> None:
    """Run again the imported modules that were edited, and those that import them.

    A module that the user imported left no record of its text. With ``if_unsure`` it counts as
    edited if its file is newer than this process.
    """
    started, stale = psutil.Process().create_time(), set[str]()
    for name, file in files.items():
        if (module := sys.modules.get(name)) is None:
            _drop_bytecode(file.path)
        elif module in _LAST_RUN:
            stale |= {name} if _LAST_RUN[module] != file.text else set()
        elif if_unsure and file.path.stat().st_mtime > started:
            stale.add(name)
    while more := {n for n, file in files.items() if file.imports & stale} - stale:
        stale |= more
    modules = {name: sys.modules[name] for name in files if name in sys.modules}
    for name, module in modules.items():  # a failure must leave the rest to be run next time
        _LAST_RUN[module] = b"" if name in stale else files[name].text
    for name, module in modules.items():
        if name in stale:
            _run(module, files[name])


def record(files: dict[str, File]) -> None:
    """Note the text of modules that have just been imported."""
    for name in files.keys() & sys.modules.keys():
        _LAST_RUN.setdefault(sys.modules[name], files[name].text)


def current(value: Any) -> Any:
    """Return what has taken the place of a class or function whose module was run again."""
    with suppress(TypeError, KeyError):
        module, name = _REPLACED[value]
        return vars(module)[name]
    return value


def recorded() -> list[str]:
    return [module.__name__ for module in _LAST_RUN]


def _run(module: ModuleType, file: File) -> None:
    """In place, so that the user's own `import` stands for the new code too."""
    for name, value in list(vars(module).items()):
        if callable(value) and getattr(value, "__module__", None) == module.__name__:
            with suppress(TypeError):  # it takes no weak reference
                _REPLACED[value] = module, name
        if not name.startswith("__") and not isinstance(value, ModuleType):
            delattr(module, name)
    exec(compile(file.text, str(file.path), "exec"), vars(module))
    _LAST_RUN[module] = file.text


def _drop_bytecode(path: Path) -> None:
    """Python's own check misses an edit that keeps a file's size and falls in the same second."""
    with suppress(OSError):
        cached = Path(importlib.util.cache_from_source(str(path)))
        if cached.stat().st_mtime_ns <= path.stat().st_mtime_ns:
            cached.unlink()


def _spec(name: str) -> ModuleSpec | None:
    """Find a module without importing its package."""
    package, _, last = name.rpartition(".")
    with suppress(ImportError, ValueError, AttributeError):
        if name in sys.modules or not package:
            return importlib.util.find_spec(name)
        if (parent := _spec(package)) and parent.submodule_search_locations:
            spec = PathFinder.find_spec(last, list(parent.submodule_search_locations))
            if spec:
                spec.name = name
            return spec
    return None


def _read(spec: ModuleSpec, path: Path) -> File:
    text = path.read_bytes()
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # its import will report that
        return File(path, text, repr(text), set())
    imports = set()
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
        with suppress(ImportError):  # a relative import with no package
            imports |= {p for name in _imported(node, spec, path) for p in _with_parents(name)}
    return File(path, text, ast.dump(tree), imports - {spec.name})


def _imported(node: ast.AST, spec: ModuleSpec, path: Path) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
        first = node.args[0] if node.args else None
        if isinstance(first, ast.Constant) and _spec(name := str(first.value)):
            yield name
        else:  # any file beside it may be meant
            yield from (f"{spec.parent}.{p.stem}".lstrip(".") for p in path.parent.glob("*.py"))


def _with_parents(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[:stop]) for stop in range(1, len(words) + 1)]


@functools.cache
def _library_folders() -> tuple[str, ...]:
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    folders = [sysconfig.get_path("stdlib"), *installed, Path(__file__).parents[1]]
    return ("<frozen", *(f"{folder}{os.sep}" for folder in folders))
