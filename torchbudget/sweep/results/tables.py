"""Turn a directory's parts into its two tables."""

import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from torchbudget.sweep.measures import AREA
from torchbudget.sweep.results.facts import SweepFacts
from torchbudget.sweep.results.opening import Records, open_directory
from torchbudget.sweep.spec.data_tables import standalone
from torchbudget.sweep.spec.grid import EDITION
from torchbudget.sweep.spec.options import Halving
from torchbudget.sweep.storage.directory import STATUSES, Finished

_COUNTS = ("examples_seen", "attributes_read", "labels_queried", "examples_stored")
_SCORES = ("test_mse", "test_error", "validation_mse", "validation_error")
_WHERE_THEY_APPLY = ("online_error", "online_f1", "regret", "risk", "cost")
_NOT_SHOWN = ("status", "step", "n_points", "test_rows", "test_overlap", "test_rows_numbered")
_VERSION = "learner_version"
_AREAS = [f"test_{AREA}", f"validation_{AREA}"]
_ROWS_A_GROUP = 2**16


class SweepTables(NamedTuple):
    """The finished runs of a sweep, which may still be under way."""

    results: pd.DataFrame
    curves: pd.DataFrame
    learner_columns: list[str]
    data_columns: list[str]
    n_planned: int
    n_finished: int
    spec_text: str
    versions: dict[str, str]
    notes: list[str]
    spec: dict[str, Any]  # with absolute paths, as ``run_sweep`` takes it


class Tables(Records):
    def __init__(self, finished: Finished, halving: Halving | None) -> None:
        super().__init__(finished, halving)
        tasks = [task.columns | task.paths for task in self.grid.tasks]
        self._data = {
            key: _column([task.get(key) for task in tasks])
            for key in dict.fromkeys(key for task in tasks for key in task)
        }
        self._levels = {key: _column(v) for key, v in self.grid.settings.levels.items()}
        self.learner_columns, self.data_columns = list(self._levels)[1:], list(self._data)
        extra = [name for name in _WHERE_THEY_APPLY if name in finished.measures()]
        extra += [f"{rows}_{m.name}" for rows in ("test", "validation") for m in self.grid.metrics]
        extra += sorted(finished.measures() - {*_NOT_SHOWN, *_COUNTS, _VERSION})  # a driver's own
        self._reals = list(dict.fromkeys([*_SCORES, *extra]))
        self._of_whole_curves = [] if AREA in (m.name for m in self.grid.metrics) else _AREAS
        self._predicts = any(info.family == "prediction" for info in self.grid.learners.values())
        self.measures = ["status", *_COUNTS, *self._reals, _VERSION]
        self.names = [*dict.fromkeys([*self._levels, *self._data]), "seed", "fold", *self.measures]

    def results(self, names: Collection[str] | None = None) -> pa.Table:
        return pa.table(dict(self._columns(self.runs, self._among(names), self._final)))

    def compact(self, names: Collection[str] | None = None) -> pd.DataFrame:
        """Return the results in the least memory, with parameters and status as categories."""
        columns = self._columns(self.runs, self._among(names), self._final, coded=True)
        return pd.DataFrame({name: column.to_pandas() for name, column in columns}, copy=False)

    def curves(self, memory: int, names: Collection[str] | None = None) -> Iterator[pa.Table]:
        """Yield the curves in order, gathering no more of them at a time than fits."""
        wanted = [name for name in self._among(names) if name not in self._of_whole_curves]
        wanted.insert(sum(name not in self.measures for name in wanted), "step")
        stored = [name for name in wanted if name in ("step", *self.measures[:-1])]
        counts = self.last("n_points")[self.runs].astype(np.int64)
        ends, start, versions = counts.cumsum(), 0, self.last(_VERSION)
        parts = self.on_disk()
        most_rows = max(memory // 2 // (8 * len(stored)), 1)
        if not len(self.runs):
            yield pa.table(dict(self._columns(self.runs, wanted, lambda _: np.empty(0))))
        while start < len(self.runs):
            stop = np.searchsorted(ends, ends[start] + most_rows, side="right")
            runs, n_points = self.runs[start:stop], counts[start:stop]
            points, firsts = np.empty((len(stored), n_points.sum())), n_points.cumsum() - n_points
            for at, place, values in parts.points(runs, stored):
                points[:, firsts[at] + place] = values
            owners = np.repeat(runs, n_points)
            for first in range(0, len(owners), _ROWS_A_GROUP):
                rows = slice(first, first + _ROWS_A_GROUP)
                measures = dict(zip(stored, points[:, rows], strict=True))
                measures[_VERSION] = versions[owners[rows]]
                yield pa.table(dict(self._columns(owners[rows], wanted, measures.__getitem__)))
            del points, measures
            start = int(stop)

    def write(self, results: pa.Table, memory: int) -> None:
        directory = self.finished.directory
        for name, pieces in (("curves", self.curves(memory)), ("results", iter([results]))):
            first = next(pieces)
            # Measures seldom repeat, so a dictionary of their values would be wasted work.
            coded = [key for key in first.column_names if key not in self._reals]
            with (
                directory.replacing(directory.path / f"{name}.parquet") as temporary,
                pq.ParquetWriter(temporary, first.schema, use_dictionary=coded) as writer,
            ):
                writer.write_table(first)
                for piece in pieces:
                    writer.write_table(piece)

    def _among(self, names: Collection[str] | None) -> list[str]:
        return [name for name in self.names if names is None or name in names]

    def _final(self, name: str) -> np.ndarray:
        values = self.last(name)
        if name.startswith("validation_") and len(self.grid.splits) > 1:
            by_split = values.reshape(-1, len(self.grid.splits))
            by_split[:, 0] = by_split[:, 1:].mean(1)
        return values[self.runs]

    def _columns(
        self,
        runs: np.ndarray,
        names: list[str],
        measure: Callable[[str], np.ndarray],
        coded: bool = False,
    ) -> Iterator[tuple[str, pa.Array]]:
        grid, places = self.grid, self.grid.places(runs)

        def pick(values: pa.Array, codes: np.ndarray) -> pa.Array:
            values = values.dictionary_encode() if coded else values
            return values.take(pa.array(codes, mask=codes < 0))

        for name in names:
            if name in self._data:
                yield name, pick(self._data[name], places.task)
            elif name in self._levels:
                yield name, pick(self._levels[name], grid.settings.column(name)[places.setting])
            elif name == "seed":
                yield name, pa.array(grid.seeds[places.seed])
            elif name == "fold":
                folds = np.array([split.fold for split in grid.splits])[places.split]
                yield name, pa.array(folds, mask=folds < 0)
            elif name == "status":
                yield name, pick(pa.array(STATUSES), self.statuses(runs, measure(name)))
            else:
                column = pa.array(measure(name), from_pandas=True)
                is_mean = name == "attributes_read" and self._predicts  # over the test rows
                yield (
                    name,
                    column
                    if is_mean or name in self._reals
                    else column.cast(pa.int64(), safe=False),
                )


def open_sweep(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Tables]:
    """Return a directory's manifest and tables. This changes nothing and needs no data."""
    manifest, finished, halving = open_directory(path)
    return manifest, Tables(finished, halving)


def summarise(
    manifest: dict[str, Any],
    tables: Tables,
    results: pa.Table | pd.DataFrame,
    curves: pd.DataFrame | None,
) -> SweepTables:
    frame = results if isinstance(results, pd.DataFrame) else results.to_pandas()
    spec = standalone(manifest["spec"], tables.finished.directory.spec_folder(manifest))
    if share := tables.grid.splits[0].share:
        spec["validation"] = share
    if tables.grid.edition != EDITION:
        spec["edition"] = tables.grid.edition
    SweepFacts.of(tables.grid, spec, tables.finished.directory.path).attach(frame)
    return SweepTables(
        frame,
        pd.DataFrame() if curves is None else curves,
        [key for key in tables.learner_columns if key in frame],
        [key for key in tables.data_columns if key in frame],
        tables.n_planned,
        int(np.count_nonzero(tables.divisors)),
        manifest["spec"],
        manifest["versions"],
        manifest["notes"],
        spec,
    )


def _column(values: list[Any]) -> pa.Array:
    """Return values as one type: lists are joined by commas, and a mixture becomes text."""
    values = [",".join(f"{x:.15g}" for x in v) if isinstance(v, tuple) else v for v in values]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) > 1 and kinds != {int, float}:
        values = [value if value is None else str(value) for value in values]
    return pa.array(values, None if kinds else pa.float64())
