"""Load a sweep's tasks, and stop if their data is no longer what the sweep began with."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import torch

from torchbudget.data.disk import FileStamp, stamp
from torchbudget.data.source import DataError, Dataset, Generator, Source
from torchbudget.sweep.spec.catalogue import is_pool
from torchbudget.sweep.spec.grid import Task
from torchbudget.sweep.spec.provenance import LearnerInfo


class Loader:
    """Keeps the latest data, since other learners soon want the same.

    With ``tasks``, whatever it loads is checked against their fingerprints.
    """

    def __init__(
        self, sources: list[Source], most_bytes: int, tasks: list[Task] | None = None
    ) -> None:
        self.sources, self._most_bytes, self._tasks = sources, most_bytes, tasks
        self._kept: dict[tuple[int, int, bool], Dataset | Generator] = {}
        self._sound: set[tuple[FileStamp, ...]] = set()  # files that need no digest again

    def __call__(
        self, task: int, seeds: Iterable[int], for_samplers: bool
    ) -> dict[int, Dataset | Generator]:
        source = self.sources[task]
        keys = {seed: (task, seed * source.splits_by_seed, for_samplers) for seed in seeds}
        self._kept = {key: data for key, data in self._kept.items() if key[0] == task}
        wanted = {key: seed for seed, key in keys.items() if key not in self._kept}
        found = dict(self._kept)
        if wanted:
            loaded = self._load(task, list(wanted.values()), for_samplers)
            found |= zip(wanted, loaded, strict=True)
        for key in wanted:
            if sum(map(n_bytes, self._kept.values())) > self._most_bytes:
                self._kept.popitem()  # the newest: learners go through the seeds in a cycle
            self._kept[key] = found[key]
        return {seed: found[key] for seed, key in keys.items()}

    def for_learner(
        self, task: int, seeds: list[int], learner: LearnerInfo
    ) -> dict[int, Dataset | Generator]:
        if is_pool(learner.cls):  # it alone asks for labels that may be real numbers
            with suppress(DataError):
                return self(task, seeds, True)
            return self(task, seeds, False)
        return self(task, seeds, learner.family == "labels")

    def _load(self, task: int, seeds: list[int], for_samplers: bool) -> list[Dataset | Generator]:
        source = self.sources[task]
        while True:
            before = _stamps(source)
            try:
                loaded = [source.load(seed, for_samplers=for_samplers) for seed in seeds]
            except DataError:
                self._check(task, ())  # a change is the cause to name
                raise
            self._check(task, before)
            if _stamps(source) == before:  # else another file may have stood there meanwhile
                self._sound.add(before)
                return loaded

    def _check(self, task: int, stamps: tuple[FileStamp, ...]) -> None:
        if self._tasks is None or (stamps and stamps in self._sound):
            return
        if self.sources[task].fingerprint() != self._tasks[task].fingerprint:
            name = ", ".join(str(file.path) for file in _stamps(self.sources[task]))
            advice = "Put it back and run the same command again, or choose another directory."
            if self._tasks[task].is_users:
                advice = "A source must give the same rows whenever it is given the same seed."
            raise DataError(
                f"the data ({name or self._tasks[task].columns['source']}) has changed since the "
                f"sweep began. No run has learnt from the new data. {advice}"
            )


def n_bytes(data: Dataset | Generator) -> int:
    if isinstance(data, Generator):
        return 0
    parts = [x for x in (data.x, data.x_test) if x is not None]
    return sum(x.nbytes if x.layout == torch.strided else 16 * len(x.values()) for x in parts)


def _stamps(source: Source) -> tuple[FileStamp, ...]:
    paths = [getattr(source, key) for key in sorted(source.path_keys)]
    return tuple(stamp(path) for path in paths if path and Path(path).is_file())
