"""A digest of a user's class or function. A stored run counts only while this stays the same.

It covers the syntax of every file of the user's that the code imports, what the code gives on a
fixed probe, and the live objects, which are all that there is of a notebook's code.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torchbudget.user_code import modules
from torchbudget.user_code.values import FormerWalk, Walk, value_digest

_FRAMEWORKS = ("torchbudget", "torch", "torchvision", "sklearn", "numpy", "scipy", "functools")


def files_behind(value: Any) -> dict[str, modules.File]:
    """Return the files that define the code or anything that it holds, and all that they import."""
    walk = _walked(value)
    return modules.files_of(walk.modules, walk.package)


def digest(value: Any, probe: Callable[[Any], Any]) -> str:
    outcome = probe(value)  # first, since code may set itself up at its first call
    walk = _walked(value)
    files = modules.files_of(walk.modules, walk.package)
    syntax = tuple((name, files[name].syntax) for name in sorted(files))
    return value_digest((walk.digest(), syntax, outcome))


def former_digest(value: Any) -> str | None:
    """Return the digest by which a directory of format 2 knows this code."""
    package = _package(value)
    with suppress(RecursionError):
        return FormerWalk("" if package == "torchbudget" else package).add(value).digest()
    return None


def _walked(value: Any) -> Walk:
    package = _package(value)
    with suppress(RecursionError):  # a large library, which is then known by name
        return Walk("" if package in _FRAMEWORKS else package).add(value)
    return Walk("").add(value)


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
