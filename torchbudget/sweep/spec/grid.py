"""A sweep's runs as the product of four axes: learner settings, tasks, seeds and splits.

A run is a number in that product, so a million of them are one array. Files never rely on a
sweep's numbering: each carries the axes of its own runs, and is matched to a grid by value.
"""

import functools
import hashlib
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from torchbudget import __version__
from torchbudget.core.errors import UsageError
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.provenance import LearnerInfo, Metric, is_users_source
from torchbudget.sweep.spec.settings import Settings, rank
from torchbudget.sweep.storage.files import Bundle

if TYPE_CHECKING:
    from torchbudget.data.source import Source
    from torchbudget.sweep.spec.parsing import Spec

HALVING_RULE = 2  # that of a new directory; one that was begun in format 1 keeps rule 1


class Task(NamedTuple):
    columns: dict[str, Any]  # the data's parameters
    paths: dict[str, str]  # as the spec writes them, where they are an axis
    fingerprint: str

    @property
    def is_users(self) -> bool:
        """Whether the rows come from a user's function or tensors."""
        return is_users_source(self.columns["source"])


class Split(NamedTuple):
    """Which training rows a run holds out: one of some folds, a share, or none."""

    fold: int = -1
    n_folds: int = 0
    share: float = 0.0


class Places(NamedTuple):
    """Some runs' positions along each axis."""

    setting: np.ndarray
    task: np.ndarray
    seed: np.ndarray
    split: np.ndarray


@dataclass(frozen=True)
class Grid:
    settings: Settings
    tasks: list[Task]
    seeds: np.ndarray  # sorted
    splits: list[Split]
    curve: int | list[int]
    learners: dict[str, LearnerInfo]
    metrics: tuple[Metric, ...] = ()  # beyond the squared error and the share of wrong classes
    rank_by: Metric | None = None
    halving_rule: int = HALVING_RULE

    @classmethod
    def stored(cls, bundle: Bundle, updated: bool = False) -> Self:
        """Keys that are newer than a file get their defaults, and finding those imports torch.

        So that is skipped for a file of this release, unless ``updated`` asks for it.
        """
        header, arrays = bundle
        is_current = header.get("release") == __version__ and not updated
        learners, rank_by = header.get("learners", {}), header.get("rank_by")
        return cls(
            Settings.stored(header["levels"], arrays["settings"], is_current),
            [
                Task(**task if is_current else task | {"columns": _with_defaults(task["columns"])})
                for task in header["tasks"]
            ],
            arrays["seeds"],
            [Split(**split) for split in header["splits"]],
            header["curve"],
            {
                n: LearnerInfo.stored(n, learners.get(n), is_current)
                for n in header["levels"]["learner"]
            },
            tuple(Metric(**metric) for metric in header.get("metrics", ())),
            Metric(**rank_by) if rank_by else None,
            header.get("halving_rule", 1),
        )

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.settings), len(self.tasks), len(self.seeds), len(self.splits)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def places(self, runs: np.ndarray) -> Places:
        return Places(*np.unravel_index(runs, self.shape))

    def learner_of(self, run: int) -> str:
        return self.settings.row(int(self.places(np.array(run)).setting))["learner"]

    def by_learner(self, runs: np.ndarray) -> dict[str, np.ndarray]:
        codes = self.settings.column("learner")[self.places(runs).setting]
        names = self.settings.levels["learner"]
        return {names[code]: runs[codes == code] for code in np.unique(codes).tolist()}

    @functools.cached_property
    def batchable(self) -> np.ndarray:
        """A number [settings] that is equal where settings can be runs of one learner object."""
        shared = {key for learner in self.learners.values() for key in learner.shared}
        keys = sorted(shared & set(self.settings.levels))
        masks = {
            key: np.array([key in self.learners[n].shared for n in self.settings.levels["learner"]])
            for key in keys
        }
        return self.settings.groups({k: masks[k][self.settings.column("learner")] for k in keys})

    def bundle(self) -> Bundle:
        header = {
            "release": __version__,
            "levels": self.settings.levels,
            "tasks": [task._asdict() for task in self.tasks],
            "splits": [split._asdict() for split in self.splits],
            "curve": self.curve,
            "learners": {name: learner.record() for name, learner in self.learners.items()},
            "metrics": [metric.record() for metric in self.metrics],
            "rank_by": self.rank_by and self.rank_by.record(),
            "halving_rule": self.halving_rule,
        }
        return Bundle(header, {"settings": self.settings.codes, "seeds": self.seeds})

    def describe(self, runs: np.ndarray, divisor: int) -> Bundle:
        """Return what names these runs in any sweep. They see 1/divisor of their streams."""
        used, places = zip(
            *(np.unique(axis, return_inverse=True) for axis in self.places(runs)), strict=True
        )
        settings = self.settings.take(used[0])
        own = replace(
            self,
            settings=settings,
            tasks=[self.tasks[index] for index in used[1]],
            seeds=self.seeds[used[2]],
            splits=[self.splits[index] for index in used[3]],
            learners={name: self.learners[name] for name in settings.levels["learner"]},
        )
        header, arrays = own.bundle()
        del header["rank_by"], header["halving_rule"]  # no run depends on these
        numbers = np.asarray(np.ravel_multi_index(places, own.shape))
        return Bundle(header | {"divisor": divisor}, arrays | {"runs": numbers})

    def locate(self, described: Bundle) -> np.ndarray:
        """Return the number here of each described run, or -1 for one that this grid lacks.

        It lacks those that other code of the user's made, or that miss one of its metrics.
        """
        other = Grid.stored(described, updated=any(info.cls for info in self.learners.values()))
        seed = np.searchsorted(self.seeds, other.seeds).clip(max=len(self.seeds) - 1)
        positions = (
            self.settings.find(other.settings),
            np.array([self._find_task(task) for task in other.tasks]),
            np.where(self.seeds[seed] == other.seeds, seed, -1),
            np.array([self.splits.index(s) if s in self.splits else -1 for s in other.splits]),
        )
        theirs = other.places(described.arrays["runs"])
        places = [axis[at] for axis, at in zip(positions, theirs, strict=True)]
        known = (np.min(places, 0) >= 0) & (other.curve == self.curve) & self._same_code(other)
        return np.where(known, np.ravel_multi_index(places, self.shape, mode="clip"), -1)

    def _same_code(self, other: "Grid") -> bool:
        theirs = {(metric.name, metric.code) for metric in other.metrics}
        return all((metric.name, metric.code) in theirs for metric in self.metrics) and all(
            self.learners.get(name, learner).code == learner.code
            for name, learner in other.learners.items()
        )

    def _find_task(self, task: Task) -> int:
        alike = self._tasks_by_columns.get(frozenset(task.columns.items()), [])
        for index in sorted(alike, key=lambda index: self.tasks[index].paths != task.paths):
            if self.tasks[index].fingerprint == task.fingerprint:
                return index
            if self.tasks[index].paths == task.paths and not task.is_users:
                name = " ".join([task.columns["source"], *task.paths.values()])
                raise SweepError(
                    f"the data ({name}) has changed since this directory's runs were made: its "
                    f"fingerprint was {task.fingerprint[:12]} and is "
                    f"{self.tasks[index].fingerprint[:12]}. Nothing was overwritten. "
                    "Restore the data, or choose another directory."
                )
        return -1

    @functools.cached_property
    def _tasks_by_columns(self) -> dict[frozenset[Any], list[int]]:
        found: dict[frozenset[Any], list[int]] = {}
        for index, task in enumerate(self.tasks):
            found.setdefault(frozenset(task.columns.items()), []).append(index)
        return found


def expand(spec: "Spec") -> tuple[Grid, list["Source"]]:
    """Return a spec's grid, and the source of each of its tasks."""
    found = {}
    for shorthand, paths in spec.sources:
        try:
            fingerprint = shorthand.fingerprint()
            for source in shorthand.expand():
                task = Task(source.columns(), paths, fingerprint)
                values = (task.columns | paths).values()
                key = (task.columns["source"], *map(rank, values), rank(fingerprint))
                key += tuple(map(rank, task.columns))
                found[key] = task, source
        except UsageError as error:
            raise spec.error("data", str(error)) from error.__cause__
    spec.check_size(len(found))
    tasks, sources = zip(*(found[key] for key in sorted(found)), strict=True)
    options = spec.options
    seeds = (
        np.unique(options.seeds) if isinstance(options.seeds, list) else np.arange(options.seeds)
    )
    splits = [Split(share=options.validation or 0.0)]
    splits += [Split(fold, options.folds or 0) for fold in range(options.folds or 0)]
    settings = Settings.of(spec.learners)
    learners = {name: spec.classes[name] for name in settings.levels["learner"]}
    grid = Grid(
        settings, list(tasks), seeds, splits, options.curve, learners, spec.metrics, spec.rank_by
    )
    return grid, list(sources)


def name_of(bundle: Bundle) -> str:
    """Return a digest of a description, to name a file by."""
    digest = hashlib.sha256(repr(bundle.header).encode())
    for _, array in sorted(bundle.arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:20]


def _with_defaults(columns: dict[str, Any]) -> dict[str, Any]:
    return columns | {k: v for k, v in _defaults(columns["source"]).items() if k not in columns}


@functools.cache
def _defaults(source: str) -> dict[str, Any]:
    from torchbudget.data import SOURCES

    return SOURCES[source].model_construct().columns() if source in SOURCES else {}
