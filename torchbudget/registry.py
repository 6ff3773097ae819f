"""Find every learner, its name in a spec, and the keys that it takes."""

import inspect
import re
from typing import Any, NamedTuple

from torchbudget import attributes, labels
from torchbudget.learner import Learner


class Key(NamedTuple):
    default: Any
    per_run: bool  # otherwise all the runs of one learner share its value


def learner_classes() -> dict[str, type[Learner]]:
    """Return the learners by name: the class name in lower case, words joined by hyphens."""
    found = (getattr(family, name) for family in (attributes, labels) for name in family.__all__)
    return {
        re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__).lower(): cls
        for cls in found
        if isinstance(cls, type) and issubclass(cls, Learner)
    }


def learner_keys(cls: type[Learner]) -> dict[str, Key]:
    """Return a learner's own keywords: all but n_features, seed, dtype, device and backend."""
    keys: dict[str, Key] = {}
    per_run = cls._all_domains()
    for base in cls.__mro__[: cls.__mro__.index(Learner)]:
        if "__init__" in vars(base):
            for parameter in inspect.signature(vars(base)["__init__"]).parameters.values():
                if parameter.default is not parameter.empty:
                    key = Key(parameter.default, parameter.name in per_run)
                    keys.setdefault(parameter.name, key)
    return keys
