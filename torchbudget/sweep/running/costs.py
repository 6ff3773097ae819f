"""Build each learner on each task, to refuse what cannot run and to measure what can."""

import numpy as np
import torch

from torchbudget.core import memory
from torchbudget.core.description import Role
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import SettingError
from torchbudget.data.source import DataError, Dataset
from torchbudget.sweep.drivers.base import Shape, Size, curve_steps
from torchbudget.sweep.running.batch import job_of
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.sizing import Cost, Sizer
from torchbudget.sweep.running.streams import held_out
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.grid import Grid, Split
from torchbudget.sweep.spec.metrics import NEED_CLASSES
from torchbudget.sweep.spec.parsing import Spec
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
        drivers = [grid.learners[settings.levels["learner"][0]].driver for settings in corners]
        seed = grid.seeds[:1].tolist()
        for task in range(len(load.sources)):
            for group, settings in enumerate(corners):
                try:
                    [data] = load(task, seed, drivers[group]).values()
                    shape = load.shape(task, data, drivers[group])
                    if isinstance(data, Dataset):
                        held_out(grid.splits[-1], shape.n_rows)
                except DataError as error:
                    raise spec.error("data", str(error)) from error.__cause__
                if shape.generated and spec.options.folds:
                    raise spec.error(
                        "folds", "generated data has no end to fold. Use `validation`."
                    )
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
        host = self._machine._replace(device=torch.device("cpu"), backend="auto", memory=limit)
        name, sizes = corners.levels["learner"][0], []
        driver = self.grid.learners[name].driver
        for corner in range(len(corners)):
            one = corners.take(np.array([corner]))
            try:
                with memory.at_most(limit // 2):
                    sizes.append(
                        driver.size(job_of(self.grid, one, self.grid.seeds[:1], shape, host, 1))
                    )
            except SettingError as error:
                place = self._place(corners, error.name, error.value)
                written = one.levels[error.name][0] if callable(error.value) else error.value
                value = "" if error.name in prices.KEYS else f" = {shown(written)}"
                where = f"{place}.{error.name}{value}"
                raise self._spec.error(where, error.reason) from None
            except MemoryError as error:
                size = str(error).partition(", and")[0]
                fault = (
                    f"{name} needs more memory than {size_text(limit)} for a single run: {size}."
                )
                raise self._spec.error(self._place(corners), f"{fault} Raise --memory.") from None
            except UsageError as error:
                raise self._spec.error(self._place(corners), str(error)) from error.__cause__
        largest = Size(*(max(part or 0 for part in parts) for parts in zip(*sizes, strict=True)))
        weight_bytes = 8 * (shape.n_features + 1) * (shape.n_classes if shape.n_classes > 2 else 1)
        n_points = int((curve_steps(self.grid.curve, shape.n_rows) < shape.n_rows).sum()) + 1
        differ = bool(shape.bytes_per_seed or self.grid.splits != [Split()])
        return Cost(shape, largest, weight_bytes, n_points, driver.takes_rows_whole, differ)

    def _place(self, settings: Settings, key: str = "", value: object = None) -> str:
        name, tables = settings.levels["learner"][0], self._spec.learners
        same = [index for index, axes in enumerate(tables) if axes["learner"] == [name]]
        return self._spec.places[min(same, key=lambda i: value not in tables[i].get(key, ()))]


def _corners(settings: Settings) -> Settings:
    """Return a few settings among which each key has its least and its greatest values."""
    chosen = set()
    for column in settings.codes.T:
        # None sorts last, so the greatest number may come just before it.
        for code in (0, max(column.max() - 1, 0), column.max()):
            chosen.add(int((column == code).argmax()))
    return settings.take(np.array(sorted(chosen)))
