"""What a directory records of the learners and metrics that made its runs.

Reading needs these records alone, and so imports neither a user's code nor torch.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from torchbudget.core.description import Role, describe

if TYPE_CHECKING:
    from torchbudget.core.learner import Family, Learner

TENSORS = "tensors"  # the name of a source that is a tuple of them


@dataclass(frozen=True)
class LearnerInfo:
    family: "Family"
    version: int
    code: str  # the digest of a user's class; empty for the library's own
    roles: dict[str, Role]
    shared: tuple[str, ...]  # the keys that all the runs of one learner object have in common
    cls: "type[Learner] | None" = field(default=None, compare=False)  # None once stored

    @classmethod
    def of(cls, learner: "type[Learner]", code: str = "") -> Self:
        from torchbudget.sweep.spec.catalogue import is_pool, spec_keys

        about, keys = describe(learner), spec_keys(learner)
        roles = {name: key.role for name, key in keys.items()}
        shared = tuple(name for name, key in keys.items() if not key.per_run)
        shared += ("max_labels",) * is_pool(learner)  # the end of its curve
        return cls(about.family, about.version, code, roles, shared, learner)

    @classmethod
    def stored(cls, name: str, record: dict[str, Any] | None, is_current: bool) -> "LearnerInfo":
        """Format 1 has no record: it holds the library's own learners, at version 1."""
        if not is_current and (ours := _built_in(name)):  # it may have more keys today
            return replace(ours, version=record["version"] if record else 1)
        assert record is not None
        roles = {key: Role[role.upper()] for key, role in record["roles"].items()}
        return cls(record["family"], record["version"], record["code"], roles, (*record["shared"],))

    def record(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "version": self.version,
            "code": self.code,
            "roles": {key: role.name.lower() for key, role in self.roles.items()},
            "shared": list(self.shared),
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
def _built_in(name: str) -> LearnerInfo | None:
    from torchbudget.sweep.spec.catalogue import our_learners

    return LearnerInfo.of(cls) if (cls := our_learners().get(name)) else None
