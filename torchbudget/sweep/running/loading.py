"""Load a sweep's tasks, and stop if their data is no longer what the sweep began with."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchbudget.data.disk import FileStamp, stamp
from torchbudget.data.source import DataError, Dataset, Generator, Source
from torchbudget.sweep.drivers.base import Driver, Shape
from torchbudget.sweep.running.streams import held_out_bytes
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.user_source import UserSource
from torchbudget.user_code.values import value_digest


class Loader:
    """Keeps the latest data, since other learners soon want the same.

    Whatever it loads is checked against the fingerprints of the grid's tasks.
    """

    def __init__(self, sources: list[Source], most_bytes: int, grid: Grid) -> None:
        self.sources, self._most_bytes = sources, most_bytes
        self._tasks, self._edition = grid.tasks, grid.edition
        self._kept: dict[tuple[int, int, type], Dataset | Generator] = {}
        self._positive: dict[tuple[int, type], int] = {}
        self._overlap: dict[int, float] = {}
        self._sound: set[tuple[FileStamp, ...]] = set()  # files that need no digest again

    def __call__(
        self, task: int, seeds: Iterable[int], driver: type[Driver]
    ) -> dict[int, Dataset | Generator]:
        source = self.sources[task]
        keys = {seed: (task, seed * source.splits_by_seed, driver) for seed in seeds}
        self._kept = {key: data for key, data in self._kept.items() if key[0] == task}
        wanted = {key: seed for seed, key in keys.items() if key not in self._kept}
        found = dict(self._kept)
        if wanted:
            loaded = self._load(task, list(wanted.values()), driver)
            found |= zip(wanted, loaded, strict=True)
        for key in wanted:
            if sum(map(n_bytes, self._kept.values())) > self._most_bytes:
                self._kept.popitem()  # the newest: learners go through the seeds in a cycle
            self._kept[key] = found[key]
        return {seed: found[key] for seed, key in keys.items()}

    def shape(self, task: int, data: Dataset | Generator, driver: type[Driver]) -> Shape:
        """Return the shape of a task, given one seed's data."""
        source, n_classes = self.sources[task], {"regression": 0, "binary": 2}.get(data.task)
        if isinstance(data, Generator):
            n_classes = 2 if n_classes is None else n_classes
            return Shape(data.n_examples, data.n_features, n_classes, True, held_out_bytes(data))
        if data.task == "binary" and (task, driver) not in self._positive:
            [first] = self(task, [0], driver).values()  # so that all seeds score one class
            assert isinstance(first, Dataset)
            is_new = self._edition > 1
            self._positive[task, driver] = first.class_of_interest if is_new else 1
        shape = Shape(
            *(data.x.shape[0], data.x.shape[1]),
            n_classes=len(data.class_names) if n_classes is None else n_classes,
            generated=False,
            # Twice over: the seeds' rows are joined into one tensor.
            bytes_per_seed=2 * n_bytes(data) * source.splits_by_seed,
            columns=tuple(data.features_by_column.items()),
            has_gaps=data.fill is not None,
            is_sparse=data.x.layout != torch.strided,
            scale_is_unpaid=data.scale_is_unpaid,
            positive=self._positive.get((task, driver), 1),
        )
        if isinstance(source, UserSource):  # its seeds may differ in length, but not in their steps
            return shape._replace(n_rows=source.n_rows, row_shape=source.row_shape)
        return shape

    def test_overlap(self, task: int, seeds: np.ndarray, driver: type[Driver]) -> float:
        """Return the share of one seed's test rows that are another's too."""
        if task not in self._overlap:
            source = self.sources[task]
            may_differ = isinstance(source, UserSource) and source.splits_by_seed
            first, *others = self(task, seeds[: 1 + may_differ].tolist(), driver).values()
            if isinstance(first, Generator) or first.y_test is None:
                self._overlap[task] = 0.0
            elif first.test_numbers is not None or (may_differ and not _same_tests(first, others)):
                self._overlap[task] = len(first.y_test) / (len(first.y_test) + len(first.y))
            else:
                self._overlap[task] = 1.0
        return self._overlap[task]

    def _load(self, task: int, seeds: list[int], driver: type[Driver]) -> list[Dataset | Generator]:
        source = self.sources[task]
        while True:
            before = _stamps(source)
            try:
                loaded = [driver.load(source, seed) for seed in seeds]
            except DataError:
                self._check(task, ())  # a change is the cause to name
                raise
            self._check(task, before)
            if _stamps(source) == before:  # else another file may have stood there meanwhile
                self._sound.add(before)
                return loaded

    def _check(self, task: int, stamps: tuple[FileStamp, ...]) -> None:
        if stamps and stamps in self._sound:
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


def _same_tests(data: Dataset, others: list[Any]) -> bool:
    digests = [value_digest((one.x_test, one.y_test)) for one in (data, *others)]
    return digests[1:] == digests[:1]


def _stamps(source: Source) -> tuple[FileStamp, ...]:
    paths = [getattr(source, key) for key in sorted(source.path_keys)]
    return tuple(stamp(path) for path in paths if path and Path(path).is_file())
