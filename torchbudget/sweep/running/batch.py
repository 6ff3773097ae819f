"""One job's driver, with its rows and the scores of its runs so far."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchbudget.data.source import Generator
from torchbudget.sweep.drivers.base import Job, Predictor, Shape
from torchbudget.sweep.running.blocks import Scores, row_means
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.scores import (
    blocked_measures,
    linear_margins,
    over_its_floor,
    scored,
)
from torchbudget.sweep.running.streams import GeneratedStreams, Holdout, StoredStreams, Streams
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.metrics import ALWAYS_SCORED, NEED_CLASSES
from torchbudget.sweep.spec.settings import Settings
from torchbudget.sweep.storage.directory import BLOCKS, STATUSES


def job_of(
    grid: Grid, settings: Settings, seeds: np.ndarray, shape: Shape, machine: Machine, divisor: int
) -> Job:
    """Return the job of one run for each of the settings."""
    name = settings.levels["learner"][0]
    learner = grid.learners[name]
    keys = {
        key: values[0] if len(values) == 1 else [values[i] for i in settings.column(key).tolist()]
        for key, values in settings.levels.items()
        if key != "learner"
    }
    keys |= learner.contestants_in(keys)
    lists = {key: keys[key] for key in learner.list_keys}
    keys |= prices.as_arguments(lists, dict(shape.columns), shape.n_features)
    resources = machine.device, machine.backend, machine.memory
    return Job(name, learner.cls, keys, seeds, shape, *resources, divisor, grid.edition)


class Batch:
    """Runs of one task that differ only in per-run parameters, seed and split."""

    def __init__(
        self, grid: Grid, load: Loader, runs: np.ndarray, divisor: int, machine: Machine
    ) -> None:
        places, device = grid.places(runs), machine.device
        task, settings = int(places.task[0]), grid.settings.take(places.setting)
        self.seeds = grid.seeds[places.seed]
        splits = [grid.splits[index] for index in places.split.tolist()]
        family = grid.learners[settings.levels["learner"][0]].driver
        self._overlap = load.test_overlap(task, grid.seeds, family)
        loaded: dict[int, Any] = load(task, self.seeds.tolist(), family)
        data = loaded[int(self.seeds[0])]
        self._shape, self._rank_by = load.shape(task, data, family), grid.rank_by
        self._metrics = [
            m for m in grid.metrics if m.code or self._shape.n_classes or m.name not in NEED_CLASSES
        ]
        self._streams: Streams = (
            GeneratedStreams(data, self.seeds, splits[0].share, device)
            if isinstance(data, Generator)
            else StoredStreams([loaded[s] for s in self.seeds.tolist()], self.seeds, splits, device)
        )
        job = job_of(grid, settings, self.seeds, self._shape, machine, divisor)
        self.driver = family(job, self._streams)
        self._ends = np.maximum(self.driver.lengths // divisor, 1)
        if not family.takes_rows_whole:
            self._streams.end_at(self._ends)
        self._is_fold = np.array([split.n_folds > 0 for split in splits])
        self.n_steps, self.step = int(self._ends.max()), 0
        early = self.driver.stops(grid.curve)
        self.stops = [*early[early < self._ends[~self._is_fold].max(initial=0)].tolist()]
        self.stops.append(self.n_steps)
        self.kernel_seconds = 0.0
        self._linear_tests: list[Holdout] | None = None
        # [runs, stops] each, or for blocks [runs, stops, blocks]; NaN where not scored.
        self._scores: dict[str, np.ndarray] = {}

    @property
    def run_steps(self) -> int:
        return int(np.minimum(self._ends, self.step).sum())

    def advance(self, most_steps: int, scored: bool = True) -> None:
        """Learn up to the end of a block, or to the next point of the curve."""
        point = int(np.searchsorted(self.stops, self.step, side="right"))
        block_steps = self.driver.block_steps(most_steps, self.step)
        stop = min(self.stops[point], (self.step // block_steps + 1) * block_steps)
        started = time.perf_counter()
        self.driver.advance(self.step, stop, scored)
        self.kernel_seconds += time.perf_counter() - started
        self.step = stop
        if scored and stop == self.stops[point]:
            self.score(point)

    def score(self, point: int) -> None:
        is_last = point == len(self.stops) - 1
        due = is_last | ((self.step < self._ends) & ~self._is_fold)
        for name, values in self._measures(due, is_last):
            if name not in self._scores:
                shape = len(due), len(self.stops), *values.shape[1:]
                dtype = values.dtype if values.ndim > 1 else np.float64
                self._scores[name] = np.full(shape, np.nan, dtype)
            self._scores[name][due, point] = values

    def points(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each measure at every point, run after run, and each run's number of points."""
        scored = ~np.isnan(self._scores["step"])
        return {name: values[scored] for name, values in self._scores.items()}, scored.sum(1)

    def weights(self) -> dict[str, np.ndarray]:
        predictor = self.driver.predictor(np.arange(len(self.seeds)))
        if predictor is None or predictor.linear is None:
            return {}
        # In float64: beside a column with a large offset, the bias cancels most of the product.
        weight, bias = (part.cpu().numpy() for part in predictor.linear)
        return {"weight": weight, "bias": bias}

    def state(self) -> dict[str, np.ndarray]:
        """Return views of everything that ``restore`` needs."""
        tensors = self.driver.state()
        return (
            {f"learner.{name}": tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
            | {f"score.{name}": values for name, values in self._scores.items()}
            | {"step": np.array(self.step), "seeds": self.seeds}
        )

    def restore(self, state: dict[str, np.ndarray]) -> None:
        arrays = within(state, "learner.")
        if "regret" in state and "regret" in self.driver.state():  # formats 1 and 2 held it apart
            arrays["regret"] = state["regret"]
        self.driver.restore({name: torch.from_numpy(array) for name, array in arrays.items()})
        self._scores, self.step = within(state, "score."), int(state["step"])

    def _measures(self, due: np.ndarray, is_last: bool) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each measure of the runs that are due."""
        chosen = np.flatnonzero(due)
        predictor = self.driver.predictor(chosen)
        linear = predictor and predictor.linear
        before = np.concatenate([[0], due.cumsum()])  # turns a span of the batch into one of chosen
        found: dict[str, np.ndarray] = {}
        diverged = np.zeros(len(chosen), bool)
        blocked = blocked_measures(self._metrics, self._rank_by, is_last)
        for rows, holdouts, wanted in (
            ("validation", self._streams.validations(due), np.ones(len(chosen), bool)),
            ("test", self._tests_for(predictor), ~self._is_fold[due]),
        ):
            for holdout in holdouts:
                first, stop = before[[holdout.runs.start, holdout.runs.stop]]
                if not len(runs := first + np.flatnonzero(wanted[first:stop])):
                    continue
                in_blocks = blocked if rows == "test" else []
                for name, values in self._scored(predictor, chosen, runs, holdout, rows, in_blocks):
                    if name not in found:
                        found[name] = np.full(
                            (len(chosen), *values.shape[1:]), np.nan, values.dtype
                        )
                    found[name][runs] = values
                diverged[runs] |= ~np.isfinite(found[f"{rows}_mse"][runs])
        yield from found.items()
        for name, counts in self.driver.counters().items():
            yield name, counts.cpu().numpy()[chosen]
        if linear and (risk := self._streams.risk(self.seeds[chosen], *linear)) is not None:
            yield "risk", risk.cpu().numpy()
        status = np.array([STATUSES.index(status) for status in self.driver.status()])[chosen]
        yield "status", np.where(diverged, STATUSES.index("diverged"), status)
        yield "step", np.minimum(self._ends[due], self.step)

    def _scored(
        self,
        predictor: Predictor | None,
        chosen: np.ndarray,
        runs: np.ndarray,
        holdout: Holdout,
        rows: str,
        blocked: list[str],
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the scores of ``chosen[runs]`` on one set of held-out rows."""
        per_row: dict[str, Scores] = {}
        if predictor:
            margins = linear_margins(*predictor, torch.from_numpy(runs), holdout)
        else:
            outputs = self.driver.outputs(chosen[runs], holdout.x, holdout.y)
            per_row = {n: row_means(v, holdout.numbers) for n, v in outputs.per_row.items()}
            margins = iter([outputs.margins])
        asked = self._metrics, blocked, self._shape.positive
        usual = scored(margins, holdout.y, *asked, numbers=holdout.numbers)
        names = [*ALWAYS_SCORED, *(metric.name for metric in self._metrics), *per_row]
        scores = Scores.joined([usual, *per_row.values()])
        for name, whole, blocks in zip(names, *scores, strict=True):
            if self._shape.n_classes or name != "error":
                yield f"{rows}_{name}", whole
                if blocked and name in (*blocked, *per_row):
                    yield f"{BLOCKS}{rows}_{name}", blocks
        if rows == "test":
            yield "test_rows", np.full(len(runs), float(len(holdout.y)))
            yield "test_overlap", np.full(len(runs), self._overlap)
            yield "test_rows_numbered", np.full(len(runs), float(holdout.numbers is not None))

    def _tests_for(self, predictor: Predictor | None) -> list[Holdout]:
        tests = list(self._streams.tests())
        if not (predictor and predictor.linear and predictor.module.dtype == torch.float32):
            return tests  # a learner may cease to be linear as it learns
        if self._linear_tests is None:
            n_scorings = len(self.seeds) * len(self.stops) // max(len(tests), 1)
            self._linear_tests = [over_its_floor(holdout, n_scorings) for holdout in tests]
        return self._linear_tests


def saved_runs(state: dict[str, np.ndarray]) -> int:
    """Return the number of runs in what ``Batch.state`` gave, or 0 for no state."""
    return len(state.get("seeds", state.get("learner.seed", ())))  # the second, before format 3


def within(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
