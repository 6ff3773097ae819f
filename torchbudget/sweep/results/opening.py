"""Open a sweep's directory, and find each run's final record. ``status`` needs no more."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchbudget.core.files import DamagedError, read_bundle
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.measures import N_BLOCKS
from torchbudget.sweep.results.halving import outcomes
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.options import Halving
from torchbudget.sweep.storage.directory import BLOCKS, STATUSES, Directory, Finished


class Parts(NamedTuple):
    """Where the runs' curves lie."""

    grid: Grid
    paths: list[Path]
    of_run: np.ndarray  # a position in paths

    def points(
        self, runs: np.ndarray, names: list[str], blocked: str | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the points of these runs, which are sorted, a part at a time.

        Each point has its run's position in ``runs``, its own in that run's curve, and its values
        as a column of [names, points]. The measure ``blocked`` adds a row for each of its blocks.
        """
        parts = self.of_run[runs]
        for index in np.unique(parts).tolist():
            part = read_bundle(self.paths[index])
            theirs, counts = self.grid.locate(part), part.arrays["n_points"]
            at = np.searchsorted(runs, theirs).clip(max=len(runs) - 1)
            used = np.flatnonzero(np.repeat((runs[at] == theirs) & (parts[at] == index), counts))
            values = np.full((len(names) + N_BLOCKS * bool(blocked), len(used)), np.nan)
            measures = part.header["measures"]
            if (blocks := part.arrays.get(f"{BLOCKS}{blocked}")) is not None:
                values[len(names) :] = blocks[used].T
            for row, name in enumerate(names):
                if name in measures:
                    values[row] = part.arrays["points"][used, measures.index(name)]
            place = used - np.repeat(counts.cumsum() - counts, counts)[used]
            yield np.repeat(at, counts)[used], place, values


class Records:
    """The final record of each run: that of the last round of halving that it was in."""

    def __init__(self, finished: Finished, halving: Halving | None) -> None:
        self.finished, self.grid = finished, finished.grid
        self.divisors, self._dropped, self.n_planned = outcomes(finished, halving)
        self.runs = np.flatnonzero(self.divisors)
        self._used = np.unique(self.divisors[self.runs]).tolist()

    def parts(self) -> np.ndarray:
        """Return the part of each run's final record, as a position in ``finished.tiles``."""
        parts = np.full(len(self.grid), -1, np.int32)
        for divisor in self._used:
            np.copyto(parts, self.finished.part(divisor), where=self.divisors == divisor)
        return parts

    def on_disk(self) -> Parts:
        paths = [self.finished.directory.part(tile) for tile in self.finished.tiles]
        return Parts(self.grid, paths, self.parts())

    def last(self, name: str) -> np.ndarray:
        """Return a measure of every run of the grid at its last point, or NaN."""
        values = np.full(len(self.grid), np.nan)
        for divisor in self._used:
            np.copyto(values, self.finished.last(divisor, name), where=self.divisors == divisor)
        return values

    def statuses(self, runs: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """Return positions in ``STATUSES``. No part holds "dropped", which halving decides."""
        dropped = self._dropped[runs] & (stored != STATUSES.index("diverged"))
        return np.where(dropped, STATUSES.index("dropped"), stored).astype(np.int8)


def open_directory(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Finished, Halving | None]:
    """Return a directory's manifest, runs and halving. This changes nothing and needs no data."""
    directory = Directory(Path(path).expanduser())
    try:
        if (manifest := directory.read_manifest()) is None:
            raise SweepError(f"{directory.path} is not a sweep: it has no manifest.json.")
        finished = Finished(directory, Grid.stored(read_bundle(directory.grid)))
    except (DamagedError, FileNotFoundError) as error:
        raise SweepError(f"{error}. Run the sweep again, which mends it.") from None
    finished.refresh()
    return manifest, finished, manifest["halving"] and Halving(**manifest["halving"])
