"""What ranking and comparing must know of a sweep beyond its tables' cells.

``SweepTables`` is unpacked by position and so can gain no field. These facts travel in the
``attrs`` of its results, which pandas keeps through a user's selections.
"""

from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from torchbudget.sweep.contests import KeyRoles
from torchbudget.sweep.spec.grid import Grid, Task
from torchbudget.sweep.spec.provenance import LearnerInfo

_KEY = "torchbudget"
_FILES_TEST_FRACTION = 0.2  # in the directories that do not store their overlap


class SweepFacts(NamedTuple):
    learners: dict[str, KeyRoles]
    # For runs that do not say: the share of one seed's test rows that another seed has too.
    overlap: float
    directory: str | None  # whose parts hold the scores on blocks of the test rows

    @classmethod
    def of(cls, grid: Grid, spec: dict[str, Any], directory: Path) -> Self:
        learners = {name: KeyRoles.of(info, grid.rank_by) for name, info in grid.learners.items()}
        tables = spec["data"] if isinstance(spec["data"], list) else [spec["data"]]
        has_test_file = any("test_path" in table for table in tables)
        overlap = max(_overlap(task, has_test_file) for task in grid.tasks)
        return cls(learners, overlap, str(directory.resolve()))

    @classmethod
    def attached(cls, results: pd.DataFrame, spec: dict[str, Any]) -> Self:
        """Return a table's facts. If it has lost them, its seeds may all share their test rows.

        A table with no spec was made by hand, and its seeds are taken to be independent.
        """
        stored = results.attrs.get(_KEY, {})
        learners = {name: KeyRoles(*about) for name, about in stored.get("learners", {}).items()}
        for name in results["learner"].unique():
            if name not in learners:
                learners[name] = _by_name(name, results)
        return cls(learners, stored.get("overlap", float("data" in spec)), stored.get("directory"))

    def attach(self, results: pd.DataFrame) -> None:
        learners = {name: list(about) for name, about in self.learners.items()}
        results.attrs[_KEY] = self._asdict() | {"learners": learners}


def _overlap(task: Task, has_test_file: bool) -> float:
    """Return what shows without the data. Where that is in doubt, the seeds share their rows."""
    if task.is_users:
        return 1.0
    if "test_fraction" not in task.columns:  # a generator
        return 0.0
    share = task.columns["test_fraction"]
    if share is None and task.columns["source"] == "file" and not has_test_file:
        share = _FILES_TEST_FRACTION
    return share if share and task.columns.get("shuffle", True) else 1.0


def _by_name(name: str, results: pd.DataFrame) -> KeyRoles:
    from torchbudget.sweep.drivers import our_learners

    classes = our_learners()
    if name not in classes:  # a user's: it has the budget keys of the plainest of its family
        stored = results.get("examples_stored")
        is_sampler = stored is not None and stored[results["learner"] == name].notna().any()
        name = "random-sampler" if is_sampler else "aer"
    return KeyRoles.of(LearnerInfo.of(classes[name]))
