"""What a directory records of the learners and metrics that made its runs.

Reading needs these records alone, and so imports neither a user's code nor torch.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from torchbudget.core.description import Parameter, Role, describe

if TYPE_CHECKING:
    from torchbudget.core.runs import Family
    from torchbudget.sweep.drivers.base import Driver

TENSORS = "tensors"  # the name of a source that is a tuple of them


@dataclass(frozen=True)
class LearnerInfo:
    family: "Family"
    version: int
    code: str  # the digest of a user's class; empty for the library's own
    roles: dict[str, Role]
    shared: tuple[str, ...]  # the keys that all the runs of one learner object have in common
    # What a run had for a key that is newer than its file. Not recorded before format 3.
    defaults: dict[str, Any] | None = None
    contestants: dict[str, str] = field(default_factory=dict)  # the digests of users', by name
    # These two are not stored.
    cls: Any = field(default=None, compare=False)
    objects: dict[str, Any] = field(default_factory=dict, compare=False)  # those contestants

    @classmethod
    def of(cls, learner: Any, code: str = "") -> Self:
        about = describe(learner)
        bare = cls(about.family, about.version, code, {}, (), cls=learner)
        keys = bare.driver.keys(learner)
        defaults = {name: key.default for name, key in keys.items()}
        return replace(bare, defaults=defaults).with_keys(keys)

    @classmethod
    def stored(cls, name: str, record: dict[str, Any] | None) -> "LearnerInfo":
        """Format 1 has no record: it holds the library's own learners, at version 1."""
        if record is None:
            ours = built_in(name)
            assert ours is not None
            return replace(ours, version=1, cls=None)
        roles = {key: _role(role) for key, role in record["roles"].items()}
        about = record["family"], record["version"], record["code"], roles, (*record["shared"],)
        return cls(*about, record.get("defaults"), record.get("contestants", {}))

    @property
    def driver(self) -> "type[Driver]":
        from torchbudget.sweep.drivers import driver_of  # imports torch

        driver = driver_of(self.cls)
        assert driver is not None
        return driver

    @functools.cached_property
    def list_keys(self) -> list[str]:
        return [name for name, key in self.driver.keys(self.cls).items() if key.is_list]

    def with_keys(self, keys: Mapping[str, Parameter]) -> Self:
        own = (name for name, key in keys.items() if not key.per_run or name in self.driver.shared)
        roles = {name: key.role for name, key in keys.items()} | self.roles
        return replace(
            self, roles=self.roles | roles, shared=(*dict.fromkeys([*self.shared, *own]),)
        )

    def with_contestant(self, name: str, value: Any, code: str) -> Self:
        codes = dict(sorted((self.contestants | {name: code}).items()))
        return replace(self, contestants=codes, objects=self.objects | {name: value})

    def contestants_in(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Return the contestant keys, with a user's class or function in place of its name."""
        return {key: self.objects.get(keys[key], keys[key]) for key in self.having(Role.CONTESTANT)}

    def used_by(self, levels: Mapping[str, list[Any]]) -> Self:
        """Return this without the contestants that are not among these values."""
        used = {value for key in self.having(Role.CONTESTANT) for value in levels.get(key, ())}
        return replace(self, contestants={n: c for n, c in self.contestants.items() if n in used})

    def has_code_of(self, other: "LearnerInfo") -> bool:
        theirs = other.contestants.items()
        return self.code == other.code and all(self.contestants.get(n) == c for n, c in theirs)

    def record(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "version": self.version,
            "code": self.code,
            "roles": {key: role.name.lower() for key, role in self.roles.items()},
            "shared": list(self.shared),
            "defaults": self.defaults,
            "contestants": self.contestants,
        }

    def having(self, role: Role) -> list[str]:
        return [key for key, its_role in self.roles.items() if its_role is role]


@dataclass(frozen=True)
class Metric:
    name: str  # its columns are test_<name> and validation_<name>
    higher_is_better: bool
    code: str = ""  # the digest of a user's function
    function: Callable[..., Any] | None = field(default=None, compare=False)  # None once stored

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "higher_is_better": self.higher_is_better, "code": self.code}


def is_users_source(name: str) -> bool:
    return ":" in name or name.partition("_")[0] == TENSORS


@functools.cache
def built_in(name: str) -> LearnerInfo | None:
    from torchbudget.sweep.drivers import our_learners  # imports torch

    return LearnerInfo.of(cls) if (cls := our_learners().get(name)) else None


def _role(name: str) -> Role:
    return Role.SPENDING_RULE if name == "appetite" else Role[name.upper()]  # as format 2 has it
