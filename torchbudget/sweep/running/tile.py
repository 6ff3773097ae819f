"""Run one tile, batch after batch, from its checkpoint to its part."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from torchbudget.core import memory
from torchbudget.core.files import Bundle
from torchbudget.core.learner import PaidValueError
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.running.batch import Batch, saved_runs, within
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.plan import Tile
from torchbudget.sweep.running.signals import HeldSignals
from torchbudget.sweep.running.sizing import SAVED_BYTES_A_SECOND, Sizer
from torchbudget.sweep.storage.directory import BLOCKS, Directory, log
from torchbudget.sweep.units import size_text

CHECKPOINT_SECONDS = 1.5
_WORK_TO_SAVING = 20  # a large state is saved less often


@dataclass
class Tally:
    """What one process has done."""

    runs: int = 0
    run_steps: int = 0
    kernel_seconds: float = 0.0


@dataclass
class Results:
    """The finished runs of a tile, which are its first ones."""

    n_runs: int = 0
    measures: dict[str, np.ndarray] = field(default_factory=dict)  # [points] or [points, blocks]
    per_run: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, batch: Batch, keep_weights: bool) -> None:
        measures, n_points = batch.points()
        before, after = len(self.measures.get("step", ())), len(measures["step"])
        old, self.measures = self.measures, {}
        for name, like in sorted((old | measures).items()):
            parts = (
                found.get(name, np.full((n, *like.shape[1:]), np.nan, like.dtype))
                for found, n in ((old, before), (measures, after))
            )
            self.measures[name] = np.concatenate(list(parts))
        new = {"n_points": n_points} | (batch.weights() if keep_weights else {})
        if self.n_runs:
            new = {k: np.concatenate([old, new[k]]) for k, old in self.per_run.items() if k in new}
        self.per_run = new
        self.n_runs += len(n_points)


@dataclass
class TileRun:
    tile: Tile
    directory: Directory
    load: Loader
    sizer: Sizer
    keep_weights: bool
    tally: Tally
    report: Callable[[float], None]  # takes the number of runs done, a part of one included

    def run(self) -> None:
        self._results, self._state = Results(), dict[str, np.ndarray]()
        self._most: int | None = None  # runs in a batch, after running out of memory
        self._resume()
        self._saved_at = time.monotonic()
        runs, tile = self.tile.runs, self.tile
        with HeldSignals() as self._signals:
            while (start := self._results.n_runs) < len(runs):
                places = tile.grid.places(runs[start:])
                size = self.sizer.batch_ends(places, tile.divisor, self._most)[0]
                size = saved_runs(self._state) or size
                try:
                    self._run_batch(runs[start : start + size])
                except (MemoryError, RuntimeError) as error:
                    self._shrink(size, error)
                except PaidValueError as error:
                    raise SweepError(f"the data cannot be learnt from: {error}") from error
            header, arrays = tile.describe()
            found = self._results.measures
            arrays |= {name: found.pop(name) for name in list(found) if name.startswith(BLOCKS)}
            header["measures"], arrays["points"] = list(found), np.stack(list(found.values()), 1)
            part = Bundle(header, arrays | self._results.per_run)
            self.directory.write(self.directory.part(tile.name), part)
            self.directory.checkpoint(tile.name).unlink(missing_ok=True)

    def _run_batch(self, runs: np.ndarray) -> None:
        machine, (state, self._state) = self.sizer.machine, (self._state, {})
        grid, divisor = self.tile.grid, self.tile.divisor
        batch = Batch(grid, self.load, runs, divisor, machine)
        if state:
            batch.restore(state)
        del state
        block_steps = self.sizer.block_steps(len(runs), len(np.unique(batch.seeds)))
        while batch.step < batch.n_steps:
            steps, seconds = batch.run_steps, batch.kernel_seconds
            with memory.at_most(machine.memory // 4):  # bounds state that grows
                batch.advance(block_steps)
            self.tally.run_steps += batch.run_steps - steps
            self.tally.kernel_seconds += batch.kernel_seconds - seconds
            self.report(self._results.n_runs + len(runs) * batch.step / batch.n_steps)
            if batch.step < batch.n_steps:
                self._save_if_due(batch)
        self._results.add(batch, self.keep_weights)
        self.tally.runs += len(runs)
        if self._results.n_runs < len(self.tile.runs):
            self._save_if_due(None)

    def _save_if_due(self, batch: Batch | None) -> None:
        n_bytes = batch.driver.state_bytes() if batch else 0
        # Between batches there is no state to write, so that is the better moment.
        wait = CHECKPOINT_SECONDS if batch else CHECKPOINT_SECONDS / 3
        wait = max(wait, _WORK_TO_SAVING * n_bytes / SAVED_BYTES_A_SECOND)
        if self._signals.pending or time.monotonic() - self._saved_at >= wait:
            self._save(batch)
            self._signals.deliver()

    def _save(self, batch: Batch | None) -> None:
        header, arrays = self.tile.describe()
        results = self._results
        done = results.n_runs + (len(batch.seeds) * batch.step / batch.n_steps if batch else 0)
        header |= {"n_finished": results.n_runs, "done": done, "most_runs": self._most}
        for prefix, group in (
            ("measure.", results.measures),
            ("per_run.", results.per_run),
            ("batch.", batch.state() if batch else {}),
        ):
            arrays |= {prefix + name: array for name, array in group.items()}
        self.directory.write(self.directory.checkpoint(self.tile.name), Bundle(header, arrays))
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        path = self.directory.checkpoint(self.tile.name)
        if checkpoint := self.directory.read(path, "That tile alone starts again."):
            header, arrays = checkpoint
            measures, per_run = within(arrays, "measure."), within(arrays, "per_run.")
            self._results = Results(header["n_finished"], measures, per_run)
            self._most, self._state = header["most_runs"], within(arrays, "batch.")
            n_begun = saved_runs(self._state)
            if n_begun > 1 and n_begun * self.sizer.cost.run_bytes > self.sizer.machine.memory:
                self._state = {}  # begun with more memory than there is now

    def _shrink(self, size: int, error: Exception) -> None:
        # torch's CPU allocator raises a plain RuntimeError.
        known = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not known and "can't allocate memory" not in str(error):
            raise error
        if size == 1:
            cause = str(error).partition(", and")[0].partition("\n")[0]
            raise SweepError(
                f"a single run is out of memory, with {size_text(self.sizer.machine.memory)} "
                f"allowed: {cause}. Finished runs are safe. Raise --memory, or cap the run."
            ) from None
        self._most = size // 2
        log.warning("Out of memory with %d runs at a time; going on with %d.", size, self._most)
