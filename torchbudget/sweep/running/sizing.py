"""How many runs go in a batch, and how many steps in a block.

These follow from sizes alone and never from a clock, so equal sweeps round alike.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchbudget.sweep.drivers.base import Shape, Size
from torchbudget.sweep.drivers.streams import BLOCK_OF_SUMS
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.spec.grid import Grid, Places

_BATCH_SECONDS = 1.0
_BLOCK_SECONDS = 0.5
_LEAST_BLOCK = 256  # steps; a call costs a pass over the state
_RUNS_A_LANE = 16, 4096  # the least and the most in a batch, for each thread
_BYTES_A_LANE = 2**28  # of a batch: more would gain nothing
_STREAM_BYTES_A_LANE = 2**23  # of a generated block, which then stays in the cache
# torchrun kills a worker 30 s after SIGTERM. By then it must end its block and save its batch.
_SAVING_SECONDS = 10
_MOST_SAVED_BYTES = 2**31
_SLOW_CARD_LANES = 32  # what a card with little float64 is worth
SAVED_BYTES_A_SECOND = 400_000_000  # by all the workers of a host together
_SCORE_BYTES = 16 * 8 + 2 * 80  # of a point of a curve: its measures, and two of them by blocks


class Cost(NamedTuple):
    """What one run of a learner takes on one task."""

    shape: Shape
    size: Size
    weight_bytes: int
    n_points: int
    takes_rows_whole: bool
    streams_differ: bool  # its seeds or splits differ in their training rows

    @property
    def run_bytes(self) -> int:
        # Loading a checkpoint holds the state twice; scoring makes two copies of the weights.
        return 2 * self.size.state_bytes + 2 * self.weight_bytes + 2 * self.result_bytes + 1024

    @property
    def result_bytes(self) -> int:
        return self.n_points * _SCORE_BYTES

    @property
    def step_seconds(self) -> float:
        """A rough upper bound for one thread: a step touches some share of the state."""
        return (30 + min(self.size.state_bytes / 64, 50_000)) * 1e-9

    def run_seconds(self, divisor: int) -> float:
        return 2e-5 + (self.size.seconds or self.step_seconds * self.shape.n_rows) / divisor


@dataclass(frozen=True)
class Sizer:
    cost: Cost
    machine: Machine
    budgets: np.ndarray  # [settings]: equal for equal budgets

    def batch_ends(self, places: Places, divisor: int, most: int | None = None) -> list[int]:
        """Cut runs, sorted by seed and split, into batches, between streams where it can."""
        cost, machine, n_runs = self.cost, self.machine, len(places.seed)
        new_seed = np.diff(places.seed, prepend=-1) != 0
        new_stream = new_seed | (np.diff(places.split, prepend=-1) != 0)
        if cost.takes_rows_whole and cost.streams_differ:
            most = min(most or n_runs, max(machine.memory // 2 // cost.run_bytes, 1))
            since = np.arange(n_runs) - np.maximum.accumulate(np.arange(n_runs) * new_stream)
            cut = since % most == 0
            return [*np.flatnonzero(cut)[1:].tolist(), n_runs]
        bounds, lanes = self._bounds(places, new_seed, new_stream), machine.lanes
        size = int(np.clip(_BATCH_SECONDS / cost.run_seconds(divisor), *_RUNS_A_LANE)) * lanes
        size = n_runs if cost.takes_rows_whole else size  # each batch would prepare them again
        most = min(most or n_runs, _RUNS_A_LANE[1] * lanes)
        own_rows = cost.shape.bytes_per_seed and not cost.shape.generated
        seeds = np.append(np.flatnonzero(new_seed), n_runs)
        streams = np.append(np.flatnonzero(new_stream), n_runs)
        ends, start = [], 0
        while start < n_runs:
            # A seed's runs share rows, and some learners share more, so they may exceed `size`.
            seed_end = seeds[np.searchsorted(seeds, start, side="right")]
            wanted = min(max(start + size, seed_end), start + most)
            if own_rows and seed_end - start >= 4 * lanes:
                wanted = min(wanted, seed_end)  # joining the rows of seeds costs a copy
            fits = min(np.searchsorted(t, t[start] + room - t[0], "right") for t, room in bounds)
            end = max(min(wanted, fits, n_runs), start + 1)
            for cuts in (seeds, streams):
                if (cut := cuts[np.searchsorted(cuts, end, side="right") - 1]) > start:
                    end = cut
                    break
            ends.append(start := int(end))
        return ends

    def block_steps(self, n_runs: int, n_seeds: int) -> int:
        machine, shape = self.machine, self.cost.shape
        lanes = _SLOW_CARD_LANES if machine.device.type == "cuda" else machine.lanes
        lane_runs = -(-n_runs // lanes)
        steps = max(int(_BLOCK_SECONDS / (lane_runs * self.cost.step_seconds)), _LEAST_BLOCK)
        if self.cost.size.sums_bytes:
            steps = BLOCK_OF_SUMS
        if not shape.generated:
            return steps
        step_bytes = 8 * n_seeds * (shape.n_features + 6) + 16 * n_runs
        cached = max(_STREAM_BYTES_A_LANE * machine.lanes // step_bytes, _LEAST_BLOCK)
        room = min(machine.memory, machine.host_memory) // 8  # the host draws the rows
        return max(min(steps, cached, room // step_bytes), 1)

    def _bounds(
        self, places: Places, new_seed: np.ndarray, new_stream: np.ndarray
    ) -> list[tuple[np.ndarray, int]]:
        """Return the bytes taken up to each run, and the room: on the device, host and disk."""
        cost, machine = self.cost, self.machine
        stream_bytes = 0 if cost.shape.generated else 24 * cost.shape.n_rows
        rows = stream_bytes * new_stream + cost.shape.bytes_per_seed * new_seed
        leads = np.zeros(len(rows), np.int64)  # the first run of each stream and budget
        if cost.size.sums_bytes or cost.size.rows_bytes:
            groups = new_stream.cumsum() * len(self.budgets) + self.budgets[places.setting]
            leads[np.unique(groups, return_index=True)[1]] = 1
        sums, rows = leads * cost.size.sums_bytes, rows + leads * cost.size.rows_bytes
        saved = cost.size.state_bytes + cost.result_bytes + sums
        in_time = _SAVING_SECONDS * SAVED_BYTES_A_SECOND // machine.n_local
        on_device = min(machine.memory // 2, _BYTES_A_LANE * machine.lanes)
        bounds = [
            (cost.run_bytes + rows + 3 * sums, on_device),
            (2 * saved + rows, machine.host_memory // 2),  # saving copies the state, twice
            (saved, min(in_time, _MOST_SAVED_BYTES)),
        ]
        return [(added.cumsum(), room) for added, room in bounds]


def alike(grid: Grid, runs: np.ndarray) -> list[np.ndarray]:
    """Group runs that can share a learner object, with those of one stream side by side."""
    if not len(runs):
        return []
    setting, task, seed, split = grid.places(runs)
    kind = task * (grid.batchable.max() + 1) + grid.batchable[setting]
    order = np.argsort((kind * len(grid.seeds) + seed) * len(grid.splits) + split, kind="stable")
    return np.split(runs[order], np.flatnonzero(np.diff(kind[order])) + 1)
