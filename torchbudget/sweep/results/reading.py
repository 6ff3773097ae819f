"""Read a sweep's tables: whole, in part, or with the curves left on disk until they are wanted."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.measures import N_BLOCKS
from torchbudget.sweep.results.facts import SweepFacts
from torchbudget.sweep.results.frames import numbers, varying
from torchbudget.sweep.results.tables import SweepTables, Tables, open_sweep, summarise

_READING_MEMORY = 2**28
_ALWAYS_READ = ("learner", "seed", "fold", "status")

_Pieces: TypeAlias = Iterator[tuple[np.ndarray, np.ndarray]]
# Takes sorted rows of the results, names of measures, and a measure whose blocks are to follow
# them. Yields, piece by piece, each point's position among those rows, and values [names, points].
Points: TypeAlias = Callable[[np.ndarray, list[str], str], _Pieces]


class Runs(NamedTuple):
    tables: SweepTables  # whose curves may be left out
    points: Points


def read_sweep(
    directory: str | os.PathLike[str],
    *,
    where: Mapping[str, Any] | None = None,
    columns: Iterable[str] | None = None,
    curves: bool = True,
) -> SweepTables:
    """Return the tables of the runs that have finished so far. What is left out is never built.

    Args:
        where: The runs to read, as a value or a list of values for some columns of the results,
            such as ``{"learner": "aer", "k": [2, 4]}``. None stands for a null.
        columns: The columns to read, beside those that tell the runs apart.
        curves: False leaves the table of curves empty.
    """
    manifest, tables = open_sweep(directory)
    for key, wanted in (where or {}).items():
        _check_names(tables, [key])
        tables.runs = tables.runs[_matches(tables.compact([key])[key], wanted)]
    names = None
    if columns is not None:
        named = [columns] if isinstance(columns, str) else list(columns)
        _check_names(tables, [name for name in named if name != "step"])
        keys = [*tables.learner_columns, *tables.data_columns]
        names = {*_ALWAYS_READ, *named, *varying(tables.compact(keys), keys)}
    points = None
    if curves:
        whole = pa.concat_tables(tables.curves(_READING_MEMORY, names))
        points = whole.to_pandas()
    return summarise(manifest, tables, tables.results(names), points)


def open_runs(sweep: SweepTables | str | os.PathLike[str]) -> Runs:
    """Return tables as they are, or a directory's in the least memory: parameters as categories."""
    if isinstance(sweep, SweepTables):
        return Runs(sweep, _stored_points(sweep) or functools.partial(_points_in_memory, sweep))
    if not isinstance(sweep, str | os.PathLike):
        raise TypeError(
            f"expected what read_sweep returns, or a sweep's directory; got {type(sweep).__name__}."
        )
    manifest, tables = open_sweep(sweep)
    results = tables.compact()
    pa.default_memory_pool().release_unused()
    return Runs(summarise(manifest, tables, results, None), _points_on_disk(tables, tables.runs))


def _points_on_disk(tables: Tables, runs: np.ndarray) -> Points:
    """``runs`` holds the number in the grid of each row of the results."""
    parts = tables.on_disk()

    def points(rows: np.ndarray, names: list[str], blocked: str) -> _Pieces:
        order = np.argsort(runs[rows], kind="stable")
        found = parts.points(runs[rows][order], names, blocked)
        return ((order[at], values) for at, _, values in found)

    return points


def _stored_points(tables: SweepTables) -> Points | None:
    """Return the points of tables' directory, if it still holds each of their runs as it stands.

    Only the directory has the scores on blocks of the test rows.
    """
    if not (directory := SweepFacts.attached(tables.results, tables.spec).directory):
        return None
    try:
        _, stored = open_sweep(directory)
        names = [name for name in stored.names if name in tables.results]
        theirs = stored.results(names).to_pandas().assign(**{" run": stored.runs})
        runs = tables.results[names].merge(theirs.drop_duplicates(names), "left", names)[" run"]
    except (SweepError, ValueError):  # it is gone, or a column has been given another type
        return None
    return _points_on_disk(stored, runs.to_numpy(int)) if runs.notna().all() else None


def _check_names(tables: Tables, names: list[str]) -> None:
    if unknown := [name for name in names if name not in tables.names]:
        known = ", ".join(tables.names)
        raise SweepError(f"the tables have no column {unknown[0]!r}. Theirs are {known}.")


def _matches(column: pd.Series, wanted: Any) -> np.ndarray:
    def joined(items: Iterable[Any]) -> str:  # as the tables hold a list
        return ",".join(f"{x:.15g}" if isinstance(x, float) else str(x) for x in items)

    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    items = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    values = [joined(item) if pd.api.types.is_list_like(item) else item for item in items]
    found = column.isin([*values, joined(items)])
    return (found | (column.isna() & any(map(pd.isna, values)))).to_numpy()


def _points_in_memory(
    tables: SweepTables, rows: np.ndarray, names: list[str], blocked: str
) -> _Pieces:
    if tables.curves.empty:
        return
    keys = ["learner", *tables.learner_columns, *tables.data_columns, "seed", "fold"]
    keys = list(dict.fromkeys(keys))
    runs = tables.results[keys].iloc[rows].assign(**{" at": np.arange(len(rows))})
    near = np.ones(len(tables.curves), bool)
    for key in keys:  # far cheaper than joining millions of rows
        near &= (tables.curves[key].isin(runs[key].unique()) | tables.curves[key].isna()).to_numpy()
    found = tables.curves[near].merge(runs, on=keys).sort_values([" at", "step"])
    blocks = np.full((N_BLOCKS, len(found)), np.nan)
    yield found[" at"].to_numpy(), np.vstack([*(numbers(found, name) for name in names), blocks])
