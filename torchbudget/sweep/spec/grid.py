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

from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.provenance import LearnerInfo, Metric, built_in, is_users_source
from torchbudget.sweep.spec.settings import Settings, rank

if TYPE_CHECKING:
    from torchbudget.data.source import Source
    from torchbudget.sweep.spec.parsing import Spec

HALVING_RULE = 2  # that of a new directory; one that was begun in format 1 keeps rule 1
EDITION = 2  # of a new directory's defaults; one that was begun in format 1 or 2 keeps edition 1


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
    edition: int = EDITION

    @classmethod
    def stored(cls, bundle: Bundle) -> Self:
        header, arrays = bundle
        learners, rank_by = header.get("learners", {}), header.get("rank_by")
        return cls(
            Settings.stored(header["levels"], arrays["settings"]),
            [Task(**task) for task in header["tasks"]],
            arrays["seeds"],
            [Split(**split) for split in header["splits"]],
            header["curve"],
            {
                name: LearnerInfo.stored(name, learners.get(name))
                for name in header["levels"]["learner"]
            },
            tuple(Metric(**metric) for metric in header.get("metrics", ())),
            Metric(**rank_by) if rank_by else None,
            header.get("halving_rule", 1),
            header.get("edition", 1),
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
            "levels": self.settings.levels,
            "tasks": [task._asdict() for task in self.tasks],
            "splits": [split._asdict() for split in self.splits],
            "curve": self.curve,
            "learners": {name: learner.record() for name, learner in self.learners.items()},
            "metrics": [metric.record() for metric in self.metrics],
            "rank_by": self.rank_by and self.rank_by.record(),
            "halving_rule": self.halving_rule,
            "edition": self.edition,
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
            learners={
                name: self.learners[name].used_by(settings.levels)
                for name in settings.levels["learner"]
            },
        )
        header, arrays = own.bundle()
        del header["rank_by"], header["halving_rule"]  # no run depends on these
        numbers = np.asarray(np.ravel_multi_index(places, own.shape))
        return Bundle(header | {"divisor": divisor}, arrays | {"runs": numbers})

    def locate(self, described: Bundle) -> np.ndarray:
        """Return the number here of each described run, or -1 for one that this grid lacks.

        It lacks those that other code of the user's made, or that miss one of its metrics.
        """
        other = Grid.stored(described)
        seed = np.searchsorted(self.seeds, other.seeds).clip(max=len(self.seeds) - 1)
        positions = (
            self.settings.find(self._with_newer_keys(other.settings)),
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
            self.learners.get(name, learner).has_code_of(learner)
            for name, learner in other.learners.items()
        )

    def _with_newer_keys(self, settings: Settings) -> Settings:
        """Give one learner's stored settings the defaults of keys that came after their file."""
        name = settings.levels["learner"][0]
        if not (lacking := self._keys_by_learner.get(name, set()) - settings.levels.keys()):
            return settings
        learner = self.learners[name]
        defaults = (learner if learner.defaults else built_in(name) or learner).defaults or {}
        return settings.with_keys({key: defaults[key] for key in lacking & defaults.keys()})

    def _find_task(self, task: Task) -> int:
        columns = task.columns
        if lacking := self._keys_by_source.get(columns["source"], set()) - columns.keys():
            defaults = _defaults(columns["source"])
            columns = columns | {key: defaults[key] for key in lacking & defaults.keys()}
        alike = self._tasks_by_columns.get(frozenset(columns.items()), [])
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
    def _keys_by_learner(self) -> dict[str, set[str]]:
        keys, codes = np.array(list(self.settings.levels)), self.settings.codes
        return {
            name: set(keys[(codes[codes[:, 0] == code] >= 0).any(0)].tolist())
            for code, name in enumerate(self.settings.levels["learner"])
        }

    @functools.cached_property
    def _keys_by_source(self) -> dict[str, set[str]]:
        return {task.columns["source"]: set(task.columns) for task in self.tasks}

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
                found[key] = task, source.under(spec.edition)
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
    scoring = options.curve, learners, spec.metrics, spec.rank_by
    return Grid(settings, list(tasks), seeds, splits, *scoring, edition=spec.edition), list(sources)


def name_of(bundle: Bundle) -> str:
    """Return a digest of a description, to name a file by."""
    digest = hashlib.sha256(repr(bundle.header).encode())
    for _, array in sorted(bundle.arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:20]


@functools.cache
def _defaults(source: str) -> dict[str, Any]:
    from torchbudget.data import SOURCES  # imports torch

    return SOURCES[source].model_construct().columns() if source in SOURCES else {}
