"""What a class says of itself: its name in a spec, its family, and each parameter's role."""

from __future__ import annotations

import enum
import inspect
import re
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # a sweep's directory is read without torch
    from torchbudget.core.runs import Family, Runs
    from torchbudget.core.settings import Domain


class Role(enum.Enum):
    TUNING = enum.auto()  # free to choose: settings that differ in it compete
    BUDGET = enum.auto()  # states how much is bought
    SPENDING_RULE = enum.auto()  # decides how much is bought, where no budget is stated
    CONTESTANT = enum.auto()  # each value is a method of its own, as a strategy is
    LENGTH = enum.auto()  # the length of the stream, which the data gives


class Parameter(NamedTuple):
    default: Any
    domain: Domain | None  # None where all the runs of one learner share the value
    role: Role = Role.TUNING
    is_list: bool = False  # its one value is a list

    @property
    def per_run(self) -> bool:
        return self.domain is not None


class Description(NamedTuple):
    name: str  # in a spec: the class name in lower case, words joined by hyphens
    family: Family
    version: int  # rises when a release changes what the learner computes
    parameters: dict[str, Parameter]  # all but n_features, seed, dtype, device and backend

    def having(self, role: Role) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.role is role]


def describe(cls: type[Runs]) -> Description:
    roles = {
        **dict.fromkeys(cls._own_defaults() if cls._family == "labels" else (), Role.SPENDING_RULE),
        **dict.fromkeys(cls._declared("_spending_rules"), Role.SPENDING_RULE),
        **dict.fromkeys(cls._declared("_budgets"), Role.BUDGET),
        **dict.fromkeys(cls._declared("_contestants"), Role.CONTESTANT),
        "n_examples": Role.LENGTH,
    }
    domains, lists = cls._all_domains(), cls._declared("_lists")
    parameters = {
        name: Parameter(default, domains.get(name), roles.get(name, Role.TUNING), name in lists)
        for name, default in _defaults(cls).items()
    }
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__).lower()
    return Description(name, cls._family, cls._algorithm_version, parameters)


def movable(cls: type[Runs]) -> list[str]:
    """Return the parameters that ``set_budget`` takes."""
    return cls._movable()


def _defaults(cls: type[Runs]) -> dict[str, Any]:
    defaults: dict[str, Any] = dict(cls._own_defaults())
    for base in cls.__mro__:
        if "__init__" in vars(base) and hasattr(base, "_family"):
            for parameter in inspect.signature(vars(base)["__init__"]).parameters.values():
                if parameter.default is not parameter.empty:
                    defaults.setdefault(parameter.name, parameter.default)
    return defaults
