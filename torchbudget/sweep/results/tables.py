"""Turn a directory's parts into its two tables."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.halving import outcomes
from torchbudget.sweep.running.batch import STATUSES
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.parsing import Halving, standalone
from torchbudget.sweep.storage.directory import Directory, Finished
from torchbudget.sweep.storage.files import DamagedError, read_bundle, replacing

_COUNTS = ("examples_seen", "attributes_read", "labels_queried", "examples_stored")
_SCORES = ("test_mse", "test_error", "validation_mse", "validation_error")
_WHERE_THEY_APPLY = ("online_error", "online_f1", "regret", "risk", "cost")
_ROWS_A_GROUP = 2**16
_READING_MEMORY = 2**30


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


class Tables:
    def __init__(self, finished: Finished, halving: Halving | None) -> None:
        self.finished, self.grid = finished, finished.grid
        self.divisors, self._dropped, self.n_planned = outcomes(finished, halving)
        self.runs = np.flatnonzero(self.divisors)
        tasks = [task.columns | task.paths for task in self.grid.tasks]
        self._data = {
            key: _column([task.get(key) for task in tasks])
            for key in dict.fromkeys(key for task in tasks for key in task)
        }
        self._levels = {key: _column(v) for key, v in self.grid.settings.levels.items()}
        self.learner_columns, self.data_columns = list(self._levels)[1:], list(self._data)
        extra = [name for name in _WHERE_THEY_APPLY if name in finished.measures()]
        self._measures = ["status", *_COUNTS, *_SCORES, *extra]

    def results(self) -> pa.Table:
        measures = {name: self._last(name) for name in self._measures}
        if len(self.grid.splits) > 1:
            for name in ("validation_mse", "validation_error"):
                by_split = measures[name].reshape(-1, len(self.grid.splits))
                by_split[:, 0] = by_split[:, 1:].mean(1)
        return self._table(self.runs, {name: measures.pop(name)[self.runs] for name in [*measures]})

    def curves(self, memory: int) -> Iterator[pa.Table]:
        """Yield the curves in order, gathering no more of them at a time than fits."""
        names = ["step", *self._measures]
        counts = self._last("n_points")[self.runs].astype(np.int64)
        ends, start = counts.cumsum(), 0
        most_rows = max(memory // 2 // (8 * len(names)), 1)
        if not len(self.runs):
            yield self._table(self.runs, dict.fromkeys(names, np.empty(0)))
        while start < len(self.runs):
            stop = np.searchsorted(ends, ends[start] + most_rows, side="right")
            runs, n_points = self.runs[start:stop], counts[start:stop]
            points = self._gather(runs, n_points, names)
            owners = np.repeat(runs, n_points)
            for first in range(0, len(owners), _ROWS_A_GROUP):
                rows = slice(first, first + _ROWS_A_GROUP)
                yield self._table(owners[rows], dict(zip(names, points[:, rows], strict=True)))
            del points
            start = int(stop)

    def write(self, results: pa.Table, memory: int) -> None:
        directory = self.finished.directory
        for name, pieces in (("curves", self.curves(memory)), ("results", iter([results]))):
            first = next(pieces)
            # Measures seldom repeat, so a dictionary of their values would be wasted work.
            coded = [key for key in first.column_names if key not in self._measures[5:]]
            with (
                replacing(directory.path / f"{name}.parquet", directory.work) as temporary,
                pq.ParquetWriter(temporary, first.schema, use_dictionary=coded) as writer,
            ):
                writer.write_table(first)
                for piece in pieces:
                    writer.write_table(piece)

    def parts(self) -> np.ndarray:
        """Return the part of each run's final record, as a position in ``finished.tiles``."""
        parts = np.full(len(self.grid), -1, np.int32)
        for divisor in np.unique(self.divisors[self.runs]).tolist():
            np.copyto(parts, self.finished.part(divisor), where=self.divisors == divisor)
        return parts

    def _last(self, name: str) -> np.ndarray:
        values = np.full(len(self.grid), np.nan)
        for divisor in np.unique(self.divisors[self.runs]).tolist():
            np.copyto(values, self.finished.last(divisor, name), where=self.divisors == divisor)
        return values

    def _gather(self, runs: np.ndarray, n_points: np.ndarray, names: list[str]) -> np.ndarray:
        """Return [measures, points] for these runs, which are sorted."""
        points = np.full((len(names), n_points.sum()), np.nan)
        firsts, parts = n_points.cumsum() - n_points, self.parts()[runs]
        for index in np.unique(parts).tolist():
            part = read_bundle(self.finished.directory.part(self.finished.tiles[index]))
            theirs, counts = self.grid.locate(part), part.arrays["n_points"]
            at = np.searchsorted(runs, theirs).clip(max=len(runs) - 1)
            used = np.repeat((runs[at] == theirs) & (parts[at] == index), counts)
            rows = np.repeat(firsts[at] - counts.cumsum() + counts, counts) + np.arange(len(used))
            for name, values in zip(part.header["measures"], part.arrays["points"].T, strict=True):
                if name in names:
                    points[names.index(name), rows[used]] = values[used]
        return points

    def _table(self, runs: np.ndarray, measures: dict[str, np.ndarray]) -> pa.Table:
        grid, places = self.grid, self.grid.places(runs)
        columns = {}
        for key, levels in self._levels.items():
            codes = grid.settings.column(key)[places.setting]
            columns[key] = levels.take(pa.array(codes, mask=codes < 0))
        columns |= {key: values.take(places.task) for key, values in self._data.items()}
        folds = np.array([split.fold for split in grid.splits])[places.split]
        columns |= {"seed": grid.seeds[places.seed], "fold": pa.array(folds, mask=folds < 0)}
        for name, values in measures.items():
            if name == "status":
                dropped = self._dropped[runs] & (values != STATUSES.index("diverged"))
                codes = np.where(dropped, STATUSES.index("dropped"), values).astype(np.int8)
                columns[name] = pa.array(STATUSES).take(codes)
            else:
                column = pa.array(values, from_pandas=True)
                whole = name == "step" or name in _COUNTS
                columns[name] = column.cast(pa.int64(), safe=False) if whole else column
        return pa.table(columns)


def open_sweep(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Tables]:
    """Return a directory's manifest and tables. This changes nothing and needs no data."""
    directory = Directory(Path(path).expanduser())
    try:
        if (manifest := directory.read_manifest()) is None:
            raise SweepError(f"{directory.path} is not a sweep: it has no manifest.json.")
        finished = Finished(directory, Grid.stored(read_bundle(directory.grid)))
    except (DamagedError, FileNotFoundError) as error:
        raise SweepError(f"{error}. Run the sweep again, which mends it.") from None
    finished.refresh()
    halving = manifest["halving"] and Halving(**manifest["halving"])
    return manifest, Tables(finished, halving)


def read_sweep(directory: str | os.PathLike[str]) -> SweepTables:
    """Return the tables of the runs that have finished so far."""
    manifest, tables = open_sweep(directory)
    curves = pa.concat_tables(tables.curves(_READING_MEMORY))
    return summarise(manifest, tables, tables.results(), curves)


def summarise(
    manifest: dict[str, Any], tables: Tables, results: pa.Table, curves: pa.Table | None
) -> SweepTables:
    return SweepTables(
        results.to_pandas(),
        pd.DataFrame() if curves is None else curves.to_pandas(),
        tables.learner_columns,
        tables.data_columns,
        tables.n_planned,
        len(tables.runs),
        manifest["spec"],
        manifest["versions"],
        manifest["notes"],
        standalone(manifest["spec"], Path(manifest["spec_folder"])),
    )


def _column(values: list[Any]) -> pa.Array:
    """Return values as one type: lists are joined by commas, and a mixture becomes text."""
    values = [",".join(f"{x:.15g}" for x in v) if isinstance(v, tuple) else v for v in values]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) > 1 and kinds != {int, float}:
        values = [value if value is None else str(value) for value in values]
    return pa.array(values, None if kinds else pa.float64())
