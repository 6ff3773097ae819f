"""Build each learner on each task, to refuse what cannot run and to measure what can."""

from typing import Any

import numpy as np
import torch

from torchbudget.core import memory
from torchbudget.core.description import Role, footprint
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import SettingError
from torchbudget.data.source import DataError, Dataset
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.running.batch import curve_steps
from torchbudget.sweep.running.building import build, inner
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.pools import Labelling
from torchbudget.sweep.running.sizing import BLOCK_OF_SUMS, Cost, Sizer
from torchbudget.sweep.running.streams import Shape, held_out
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.catalogue import is_pool
from torchbudget.sweep.spec.grid import Grid, Split
from torchbudget.sweep.spec.metrics import NEED_CLASSES
from torchbudget.sweep.spec.parsing import Spec
from torchbudget.sweep.spec.provenance import LearnerInfo
from torchbudget.sweep.spec.settings import Settings
from torchbudget.sweep.spec.writing import shown
from torchbudget.sweep.units import size_text


class Costs:
    def __init__(self, spec: Spec, grid: Grid, load: Loader, machine: Machine) -> None:
        self._spec, self.grid, self.load, self._machine = spec, grid, load, machine
        self._costs: dict[tuple[int, int], Cost] = {}
        notes: dict[str, None] = {}
        built: dict[tuple[int, Shape], Cost] = {}
        groups = grid.batchable
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        corners = [_corners(grid.settings.take(indices)) for indices in members]
        learners = [grid.learners[settings.levels["learner"][0]] for settings in corners]
        seed = grid.seeds[:1].tolist()
        for task, source in enumerate(load.sources):
            for group, settings in enumerate(corners):
                try:
                    [data] = load.for_learner(task, seed, learners[group]).values()
                    shape = Shape.of(source, data)
                    if isinstance(data, Dataset):
                        held_out(grid.splits[-1], shape.n_rows)
                except DataError as error:
                    raise spec.error("data", str(error)) from error.__cause__
                sparse = isinstance(data, Dataset) and data.x.layout != torch.strided
                self._check_task(settings, shape, learners[group], sparse)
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

    def _check_task(
        self, settings: Settings, shape: Shape, learner: LearnerInfo, sparse: bool
    ) -> None:
        sampler = learner.family == "labels"
        if shape.generated and self._spec.options.folds:
            raise self._spec.error("folds", "generated data has no end to fold. Use `validation`.")
        if sampler and not shape.n_classes and not is_pool(learner.cls):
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
        learner = self.grid.learners[corners.levels["learner"][0]]
        for corner in range(len(corners)):
            one = corners.take(np.array([corner]))
            try:
                with memory.at_most(limit // 2):
                    module = _lone_run(learner, one, self.grid.seeds[:1], shape)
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
                sums_bytes = shared_bytes + 24 * min(shape.n_rows, BLOCK_OF_SUMS)
        weight_bytes = 8 * (shape.n_features + 1) * (shape.n_classes if shape.n_classes > 2 else 1)
        n_points = int((curve_steps(self.grid.curve, shape.n_rows) < shape.n_rows).sum()) + 1
        pool = is_pool(learner.cls)
        own_pool = pool and bool(shape.bytes_per_seed or self.grid.splits != [Split()])
        return Cost(shape, state_bytes, sums_bytes, weight_bytes, n_points, pool, own_pool)

    def _error(self, settings: Settings, fault: str) -> SweepError:
        return self._spec.error(self._place(settings), f"{settings.levels['learner'][0]} {fault}")

    def _place(self, settings: Settings, key: str = "", value: object = None) -> str:
        name, tables = settings.levels["learner"][0], self._spec.learners
        same = [index for index, axes in enumerate(tables) if axes["learner"] == [name]]
        return f"learners[{min(same, key=lambda i: value not in tables[i].get(key, ()))}]"


def _lone_run(learner: LearnerInfo, one: Settings, seed: np.ndarray, shape: Shape) -> Any:
    host = torch.device("cpu")
    if is_pool(learner.cls):  # a few rows show its faults as well, and the real ones take long
        return Labelling(learner.cls, one, seed, (torch.eye(8), torch.ones(8)), shape, host).sampler
    return build(learner.cls, one, seed, np.array([shape.n_rows]), shape, host)


def _corners(settings: Settings) -> Settings:
    """Return a few settings among which each key has its least and its greatest values."""
    chosen = set()
    for column in settings.codes.T:
        # None sorts last, so the greatest number may come just before it.
        for code in (0, max(column.max() - 1, 0), column.max()):
            chosen.add(int((column == code).argmax()))
    return settings.take(np.array(sorted(chosen)))
