"""What ranking must know of a sweep beyond its tables' cells.

``SweepTables`` is unpacked by position and so can gain no field. These terms travel in the
``attrs`` of its results, which pandas keeps through a user's selections.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import pandas as pd

from torchbudget.core.description import Role
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.provenance import LearnerInfo

_KEY = "torchbudget"


class Spending(NamedTuple):
    """What a learner pays for, and the keys that say how much."""

    family: str
    budgets: list[str]
    appetites: list[str]  # they stand for the budget where none is stated

    @classmethod
    def of(cls, learner: LearnerInfo) -> Self:
        return cls(learner.family, learner.having(Role.BUDGET), learner.having(Role.SPENDING_RULE))


class Terms(NamedTuple):
    learners: dict[str, Spending]
    test_rows: str  # "shared" by all seeds, "split" anew, "drawn" afresh, or "unknown"

    @classmethod
    def of(cls, grid: Grid, spec: dict[str, Any]) -> Self:
        learners = {name: Spending.of(learner) for name, learner in grid.learners.items()}
        return cls(learners, _test_rows(grid, spec))

    @classmethod
    def attached(cls, results: pd.DataFrame) -> Self:
        """Return a table's terms. Of one made by hand, they follow from its learners' names."""
        stored = results.attrs.get(_KEY, {})
        learners = {name: Spending(*about) for name, about in stored.get("learners", {}).items()}
        for name in results["learner"].unique():
            if name not in learners:
                learners[name] = _by_name(name, results)
        return cls(learners, stored.get("test_rows", "unknown"))

    def attach(self, results: pd.DataFrame) -> None:
        learners = {name: list(about) for name, about in self.learners.items()}
        results.attrs[_KEY] = {"learners": learners, "test_rows": self.test_rows}

    def roles(self, names: Iterable[str]) -> tuple[list[list[str]], list[list[str]]]:
        """Return the budget keys of each of these learners, and the appetites of each."""
        own = [self.learners[name] for name in names]
        return [about.budgets for about in own], [about.appetites for about in own]


def _test_rows(grid: Grid, spec: dict[str, Any]) -> str:
    """Return how the seeds come by their test rows, as far as that shows without the data."""
    tables = spec["data"] if isinstance(spec["data"], list) else [spec["data"]]
    has_test_file = all("test_path" in table for table in tables if table["source"] == "file")
    kinds = set()
    for task in grid.tasks:
        source, share = task.columns["source"], task.columns.get("test_fraction")
        if task.is_users:
            kinds.add("shared" if source == "tensors" else "unknown")
        elif "test_fraction" not in task.columns:
            kinds.add("drawn")
        elif share:
            kinds.add("split" if task.columns.get("shuffle", True) else "unknown")
        else:  # these two split their rows only if they come with no test rows
            may_split = source == "torchvision" or (source == "file" and not has_test_file)
            kinds.add("unknown" if may_split else "shared")
    return kinds.pop() if len(kinds) == 1 else "unknown"


def _by_name(name: str, results: pd.DataFrame) -> Spending:
    from torchbudget.registry import learner_classes

    classes = learner_classes()
    if name not in classes:  # a user's: it has the budget keys of the plainest of its family
        stored = results.get("examples_stored")
        is_sampler = stored is not None and stored[results["learner"] == name].notna().any()
        name = "random-sampler" if is_sampler else "aer"
    return Spending.of(LearnerInfo.of(classes[name]))
