"""How many runs go in a batch, and how many steps in a block.

These follow from sizes alone and never from a clock, so equal sweeps round alike.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from torchbudget import memory
from torchbudget.data.source import DataError, Dataset
from torchbudget.description import Role, footprint
from torchbudget.errors import UsageError
from torchbudget.settings import SettingError
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.running.batch import curve_steps
from torchbudget.sweep.running.building import build, inner
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.streams import Shape, held_out
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.grid import Grid, Places
from torchbudget.sweep.spec.metrics import NEED_CLASSES
from torchbudget.sweep.spec.parsing import Spec
from torchbudget.sweep.spec.settings import Settings
from torchbudget.sweep.spec.writing import shown
from torchbudget.sweep.units import size_text

_BATCH_SECONDS = 1.0
_BLOCK_SECONDS = 0.5
_LEAST_BLOCK = 256  # steps; a call costs a pass over the state
_BLOCK_OF_SUMS = 2**15  # steps; folds that overlap within one call share their products
_RUNS_A_LANE = 16, 4096  # the least and the most in a batch, for each thread
_BYTES_A_LANE = 2**28  # of a batch: more would gain nothing
_STREAM_BYTES_A_LANE = 2**23  # of a generated block, which then stays in the cache
# torchrun kills a worker 30 s after SIGTERM. By then it must end its block and save its batch.
_SAVING_SECONDS = 10
_MOST_SAVED_BYTES = 2**31
_SLOW_CARD_LANES = 32  # what a card with little float64 is worth
SAVED_BYTES_A_SECOND = 400_000_000  # by all the workers of a host together
_SCORE_BYTES = 16 * 8  # of a point of a curve


class Cost(NamedTuple):
    """What one run of a learner takes on one task."""

    shape: Shape
    state_bytes: int
    sums_bytes: int  # of the moments that the runs of one stream and budget share
    weight_bytes: int
    n_points: int

    @property
    def run_bytes(self) -> int:
        # Loading a checkpoint holds the state twice; scoring makes two copies of the weights.
        return 2 * self.state_bytes + 2 * self.weight_bytes + 2 * self.result_bytes + 1024

    @property
    def result_bytes(self) -> int:
        return self.n_points * _SCORE_BYTES

    @property
    def step_seconds(self) -> float:
        """A rough upper bound for one thread: a step touches some share of the state."""
        return (30 + min(self.state_bytes / 64, 50_000)) * 1e-9

    def run_seconds(self, divisor: int) -> float:
        return 2e-5 + self.step_seconds * self.shape.n_rows / divisor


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
        bounds, lanes = self._bounds(places, new_seed, new_stream), machine.lanes
        size = int(np.clip(_BATCH_SECONDS / cost.run_seconds(divisor), *_RUNS_A_LANE)) * lanes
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
        if self.cost.sums_bytes:
            steps = _BLOCK_OF_SUMS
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
        sums = np.zeros(len(rows), np.int64)
        if cost.sums_bytes:
            groups = new_stream.cumsum() * len(self.budgets) + self.budgets[places.setting]
            sums[np.unique(groups, return_index=True)[1]] = cost.sums_bytes
        saved = cost.state_bytes + cost.result_bytes + sums
        in_time = _SAVING_SECONDS * SAVED_BYTES_A_SECOND // machine.n_local
        on_device = min(machine.memory // 2, _BYTES_A_LANE * machine.lanes)
        bounds = [
            (cost.run_bytes + rows + 3 * sums, on_device),
            (2 * saved + rows, machine.host_memory // 2),  # saving copies the state, twice
            (saved, min(in_time, _MOST_SAVED_BYTES)),
        ]
        return [(added.cumsum(), room) for added, room in bounds]


class Costs:
    """Builds each learner on each task, to refuse what cannot run and to measure what can."""

    def __init__(self, spec: Spec, grid: Grid, load: Loader, machine: Machine) -> None:
        self._spec, self.grid, self.load, self._machine = spec, grid, load, machine
        self._costs: dict[tuple[int, int], Cost] = {}
        notes: dict[str, None] = {}
        built: dict[tuple[int, Shape], Cost] = {}
        groups = grid.batchable
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        corners = [_corners(grid.settings.take(indices)) for indices in members]
        samplers = [grid.learners[c.levels["learner"][0]].family == "labels" for c in corners]
        for task, source in enumerate(load.sources):
            for group, settings in enumerate(corners):
                try:
                    [data] = load(task, grid.seeds[:1].tolist(), samplers[group]).values()
                    shape = Shape.of(source, data)
                    if isinstance(data, Dataset):
                        held_out(grid.splits[-1], shape.n_rows)
                except DataError as error:
                    raise spec.error("data", str(error)) from error.__cause__
                sparse = isinstance(data, Dataset) and data.x.layout != torch.strided
                self._check_task(settings, shape, samplers[group], sparse)
                if (group, shape) not in built:
                    built[group, shape] = self._measure(settings, shape)
                self._costs[task, group] = built[group, shape]
                notes |= dict.fromkeys(data.notes)
        self._check_metrics()
        self.notes = list(notes)
        budgets = {key for info in grid.learners.values() for key in info.having(Role.BUDGET)}
        self._budgets = grid.settings.groups(dict.fromkeys(sorted(budgets), np.array(True)))

    def sizer(self, run: int, machine: Machine) -> Sizer:
        return Sizer(self.of(run), machine, self._budgets)

    def of(self, run: int) -> Cost:
        setting, task, _, _ = self.grid.places(np.array(run))
        return self._costs[int(task), int(self.grid.batchable[setting])]

    def _check_task(self, settings: Settings, shape: Shape, sampler: bool, sparse: bool) -> None:
        if shape.generated and self._spec.options.folds:
            raise self._spec.error("folds", "generated data has no end to fold. Use `validation`.")
        if sampler and not shape.n_classes:
            raise self._error(settings, "asks for class labels, but the data is a regression.")
        if shape.has_gaps and settings.levels.get("empty") != ["skip"]:
            fault = 'cannot learn from the gaps that missing = "keep" leaves.'
            raise self._error(settings, f'{fault} Use adaptive-moments with empty = "skip".')
        if not sampler and sparse:
            raise self._error(settings, "reads dense rows, but the data is sparse.")

    def _check_metrics(self) -> None:
        have_classes = [bool(cost.shape.n_classes) for cost in self._costs.values()]
        own = {metric.name for metric in self.grid.metrics if metric.code}
        for place, metrics, applies in (
            ("rank_by", filter(None, [self.grid.rank_by]), all(have_classes)),
            ("metrics", self.grid.metrics, any(have_classes)),
        ):
            for name in [m.name for m in metrics if m.name in NEED_CLASSES and m.name not in own]:
                if not applies:
                    fault = f"{name} scores classes, but the data is a regression."
                    raise self._spec.error(place, fault)

    def _measure(self, corners: Settings, shape: Shape) -> Cost:
        limit = max(self._machine.memory, self._machine.on("cpu").memory)
        state_bytes = sums_bytes = 0
        learner, host = self.grid.learners[corners.levels["learner"][0]], torch.device("cpu")
        for corner in range(len(corners)):
            one = corners.take(np.array([corner]))
            lengths = np.array([shape.n_rows])
            try:
                with memory.at_most(limit // 2):
                    module = build(learner.cls, one, self.grid.seeds[:1], lengths, shape, host)
            except SettingError as error:
                place = self._place(corners, error.name, error.value)
                value = "" if error.name in prices.KEYS else f" = {shown(error.value)}"
                where = f"{place}.{error.name}{value}"
                raise self._spec.error(where, error.reason) from None
            except MemoryError as error:
                size = str(error).partition(", and")[0]
                fault = f"needs more memory than {size_text(limit)} for a single run: {size}."
                raise self._error(corners, f"{fault} Raise --memory.") from None
            except UsageError as error:
                raise self._spec.error(self._place(corners), str(error)) from error.__cause__
            run_bytes, shared_bytes = footprint(inner(module), shape.n_rows)
            state_bytes = max(state_bytes, run_bytes)
            if shared_bytes:
                sums_bytes = shared_bytes + 24 * min(shape.n_rows, _BLOCK_OF_SUMS)
        weight_bytes = 8 * (shape.n_features + 1) * (shape.n_classes if shape.n_classes > 2 else 1)
        n_points = int((curve_steps(self.grid.curve, shape.n_rows) < shape.n_rows).sum()) + 1
        return Cost(shape, state_bytes, sums_bytes, weight_bytes, n_points)

    def _error(self, settings: Settings, fault: str) -> SweepError:
        return self._spec.error(self._place(settings), f"{settings.levels['learner'][0]} {fault}")

    def _place(self, settings: Settings, key: str = "", value: object = None) -> str:
        name, tables = settings.levels["learner"][0], self._spec.learners
        same = [index for index, axes in enumerate(tables) if axes["learner"] == [name]]
        return f"learners[{min(same, key=lambda i: value not in tables[i].get(key, ()))}]"


def alike(grid: Grid, runs: np.ndarray) -> list[np.ndarray]:
    """Group runs that can share a learner object, with those of one stream side by side."""
    if not len(runs):
        return []
    setting, task, seed, split = grid.places(runs)
    kind = task * (grid.batchable.max() + 1) + grid.batchable[setting]
    order = np.argsort((kind * len(grid.seeds) + seed) * len(grid.splits) + split, kind="stable")
    return np.split(runs[order], np.flatnonzero(np.diff(kind[order])) + 1)


def _corners(settings: Settings) -> Settings:
    """Return a few settings among which each key has its least and its greatest values."""
    chosen = set()
    for column in settings.codes.T:
        # None sorts last, so the greatest number may come just before it.
        for code in (0, max(column.max() - 1, 0), column.max()):
            chosen.add(int((column == code).argmax()))
    return settings.take(np.array(sorted(chosen)))
