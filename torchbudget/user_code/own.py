"""Check a user's learner class, and word its mistakes: the class, the function and the cause."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Real
from typing import Any

from torchbudget.core.errors import UsageError
from torchbudget.core.settings import Domain, PerRun

ANY_NUMBER = Domain("must be a number.", lambda v: not math.isnan(v))

_OPTIONS = ("n_features", "seed", "dtype", "device", "backend", "name", "samples", "n_examples")
_COLUMNS = ("learner", "version", "source", "fold", "status", "step", "regret", "risk", "cost")
_COLUMNS_PAID = ("attributes_read", "labels_queried", "examples_stored")
_COLUMN_PREFIXES = ("test_", "validation_", "online_", "_")


class LearnerError(UsageError):
    """A mistake in a user's learner class."""

    def __init__(self, cls: type, member: str, cause: str) -> None:
        super().__init__(f"{cls.__name__}.{member} {cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return UsageError, self.args


def domains(cls: Any) -> dict[str, Domain]:
    """Return the per-run parameters that a class declares in ``defaults``."""
    if not isinstance(cls.defaults, Mapping):
        raise LearnerError(cls, "defaults", "must be a dict of parameters and their numbers.")
    for name, value in cls.defaults.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(value, Real)):
            cause = f"must map names to numbers, but has {name!r}: {value!r}."
            raise LearnerError(cls, "defaults", cause)
    return dict.fromkeys(cls.defaults, ANY_NUMBER)


def take_parameters(cls: Any, given: dict[str, Any], known: Collection[str]) -> dict[str, PerRun]:
    """Move the class's own parameters out of a constructor's keywords, and fill in defaults."""
    if unknown := [name for name in given if name not in (*domains(cls), *known, *_OPTIONS[1:5])]:
        raise TypeError(
            f"{cls.__name__} has no parameter {unknown[0]!r}. "
            f"{_choices(unknown[0], [*cls.defaults, *known])}"
        )
    return {name: given.pop(name, float(default)) for name, default in cls.defaults.items()}


def refuse_clashes(cls: Any, taken: Collection[str]) -> None:
    """Refuse a parameter whose name an argument, an option or a table's column has."""
    for name in domains(cls):
        is_column = name in (*_COLUMNS, *_COLUMNS_PAID) or name.startswith(_COLUMN_PREFIXES)
        if is_column or name in taken or name in _OPTIONS:
            cause = f"has {name!r}, which torchbudget uses for something else. Rename it."
            raise LearnerError(cls, "defaults", cause)


def arguments(cls: type, member: str, offered: Collection[str]) -> tuple[str, ...]:
    """Return the names that one of the class's functions asks for."""
    if not callable(function := getattr(cls, member, None)):
        raise LearnerError(cls, member, "is missing. Define it as a @staticmethod.")
    wanted = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise LearnerError(cls, member, f"takes {parameter}, but must name each argument.")
        if name in offered:
            wanted.append(name)
        elif name == "self":
            raise LearnerError(cls, member, "takes self. Make it a @staticmethod.")
        elif parameter.default is parameter.empty:
            cause = f"takes an unknown argument {name!r}. {_choices(name, offered)}"
            raise LearnerError(cls, member, f"{cause} Parameters go in `defaults`.")
    return tuple(wanted)


@contextmanager
def blamed(cls: type, member: str) -> Iterator[None]:
    try:
        yield
    except (LearnerError, MemoryError):
        raise
    except Exception as error:
        raise LearnerError(cls, member, f"raised {type(error).__name__}: {error}") from error


def call(cls: type, member: str, offered: Mapping[str, Any]) -> Any:
    """Call one of the class's functions with the values that it names."""
    function: Callable[..., Any] = getattr(cls, member, None)  # type: ignore[assignment]
    wanted = arguments(cls, member, offered)
    with blamed(cls, member):
        return function(**{name: offered[name] for name in wanted})


def _choices(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else f"It may name {', '.join(known)}."
