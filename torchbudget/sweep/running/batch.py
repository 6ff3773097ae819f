"""One learner object, with its streams and the scores of its runs so far."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchbudget.core.description import coefficients
from torchbudget.data.source import Generator
from torchbudget.sweep.running.building import build, inner
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.pools import Labelling
from torchbudget.sweep.running.scores import holdout_scores, over_its_floor, regret, scores_of
from torchbudget.sweep.running.streams import (
    GeneratedStreams,
    Holdout,
    Shape,
    StoredStreams,
    Streams,
)
from torchbudget.sweep.spec.catalogue import is_pool
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.spec.metrics import ALWAYS_SCORED, NEED_CLASSES
from torchbudget.sweep.storage.directory import STATUSES

_FIRST_POINT = 10
_WIDEST_CURVE = 1000  # the last point over the first


def curve_steps(curve: int | list[int], n_rows: int) -> np.ndarray:
    """Return the steps, before the end, at which runs on this many rows are scored."""
    if isinstance(curve, list):
        return np.array(curve)
    first = min(max(_FIRST_POINT, n_rows / _WIDEST_CURVE), n_rows)
    return np.unique(np.geomspace(first, n_rows, curve)[:-1].round().astype(np.int64))


class Batch:
    """Runs of one task that differ only in per-run parameters, seed and split."""

    def __init__(
        self,
        grid: Grid,
        load: Loader,
        runs: np.ndarray,
        divisor: int,
        device: torch.device,
        backend: str = "auto",
    ) -> None:
        places = grid.places(runs)
        task, settings = int(places.task[0]), grid.settings.take(places.setting)
        self.seeds = grid.seeds[places.seed]
        splits = [grid.splits[index] for index in places.split.tolist()]
        info = grid.learners[settings.levels["learner"][0]]
        self._is_sampler = info.family == "labels"
        self._is_priced = any(
            v for key in ("prices", "panels") for v in settings.levels.get(key, ())
        )
        loaded: dict[int, Any] = load.for_learner(task, self.seeds.tolist(), info)
        data = loaded[int(self.seeds[0])]
        self._shape = Shape.of(load.sources[task], data)
        self._metrics = [
            m for m in grid.metrics if m.code or self._shape.n_classes or m.name not in NEED_CLASSES
        ]
        self._streams: Streams = (
            GeneratedStreams(data, self.seeds, splits[0].share, device)
            if isinstance(data, Generator)
            else StoredStreams([loaded[s] for s in self.seeds.tolist()], self.seeds, splits, device)
        )
        self._labelling, lengths = None, self._streams.lengths
        about = self._shape, device, backend
        if is_pool(info.cls):
            self._labelling = Labelling(
                info.cls, settings, self.seeds, self._streams.pool(), *about
            )
            self.module = self._labelling.sampler
            lengths = np.full(len(runs), self._labelling.n_labels)
            early = self._labelling.whole_batches(curve_steps(grid.curve, max(lengths[0], 1)))
        else:
            self.module = build(info.cls, settings, self.seeds, lengths, *about)
            early = curve_steps(grid.curve, self._shape.n_rows)
        self.learner = inner(self.module)
        self._ends = np.maximum(lengths // divisor, 1)
        self._streams.end_at(self._ends)
        self._is_fold = np.array([split.n_folds > 0 for split in splits])
        self.n_steps, self.step = int(self._ends.max()), 0
        self.stops = [*early[early < self._ends[~self._is_fold].max(initial=0)].tolist()]
        self.stops.append(self.n_steps)
        self.kernel_seconds = 0.0
        self._tests: list[Holdout] | None = None
        self._scores: dict[str, np.ndarray] = {}  # [runs, stops] each; NaN where not scored
        self._regret = torch.zeros(len(runs), dtype=torch.float64, device=device)
        self._has_regret = False

    @property
    def run_steps(self) -> int:
        return int(np.minimum(self._ends, self.step).sum())

    def advance(self, block_steps: int, scored: bool = True) -> None:
        """Learn up to the next multiple of ``block_steps``, or the next point of the curve."""
        point = int(np.searchsorted(self.stops, self.step, side="right"))
        block_steps = self._labelling.batch if self._labelling else block_steps
        stop = min(self.stops[point], (self.step // block_steps + 1) * block_steps)
        if self._labelling:
            started = time.perf_counter()
            self._labelling.advance_to(stop)
            self.kernel_seconds += time.perf_counter() - started
        else:
            self._learn(self._streams.block(self.step, stop), scored)
        self.step = stop
        if scored and stop == self.stops[point]:
            self.score(point)

    def score(self, point: int) -> None:
        is_last = point == len(self.stops) - 1
        due = is_last | ((self.step < self._ends) & ~self._is_fold)
        chosen = np.flatnonzero(due)
        module = self.module if due.all() else self.module.select(torch.from_numpy(chosen))
        for name, values in self._measures(module, due):
            if name not in self._scores:
                self._scores[name] = np.full((len(due), len(self.stops)), np.nan)
            self._scores[name][chosen, point] = values

    def points(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each measure at every point, run after run, and each run's number of points."""
        scored = ~np.isnan(self._scores["step"])
        return {name: values[scored] for name, values in self._scores.items()}, scored.sum(1)

    def weights(self) -> dict[str, np.ndarray]:
        if (linear := coefficients(self.learner)) is None:
            return {}
        # In float64: beside a column with a large offset, the bias cancels most of the product.
        weight, bias = (part.cpu().numpy() for part in linear)
        return {"weight": weight, "bias": bias}

    def state(self) -> dict[str, np.ndarray]:
        """Return views of everything that ``restore`` needs."""
        tensors = self.learner.state_dict(keep_vars=True)
        return (
            {f"learner.{name}": tensor.cpu().numpy() for name, tensor in tensors.items()}
            | {f"score.{name}": values for name, values in self._scores.items()}
            | {"step": np.array(self.step), "regret": self._regret.cpu().numpy()}
        )

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tensors = {name: torch.from_numpy(a) for name, a in within(state, "learner.").items()}
        self.learner.load_state_dict(tensors)
        self._scores, self.step = within(state, "score."), int(state["step"])
        self._regret.copy_(torch.from_numpy(state["regret"]))

    def _learn(self, block: dict[str, torch.Tensor], scored: bool) -> None:
        best = None
        if scored and self._is_sampler and isinstance(self._streams, GeneratedStreams):
            best = self._streams.generator.best_margin(self._streams.seeds, block["x"])
        started = time.perf_counter()
        trace = self.module.learn(**block, trace=best is not None)
        self.kernel_seconds += time.perf_counter() - started
        if best is not None:
            self._regret += regret(trace.margin, best, block["stream"])
            self._has_regret = True

    def _tests_for(self, linear: object) -> list[Holdout]:
        if self._tests is None:
            self._tests = list(self._streams.tests())
            if linear and self.learner.dtype == torch.float32:
                n_scorings = len(self.seeds) * len(self.stops) // max(len(self._tests), 1)
                self._tests = [over_its_floor(holdout, n_scorings) for holdout in self._tests]
        return self._tests

    def _scored(self, module: Any, linear: Any, runs: np.ndarray, holdout: Holdout) -> np.ndarray:
        if self._labelling:
            margins = self._labelling.margins(holdout.x)[runs]
            return scores_of([margins], holdout.y, self._metrics)
        return holdout_scores(module, linear, torch.from_numpy(runs), holdout, self._metrics)

    def _counters(self, learner: Any) -> dict[str, torch.Tensor]:
        seen = learner.examples_seen
        if not self._is_sampler:
            found = {"attributes_read": learner.attributes_read, "labels_queried": seen}
            return found | {"examples_seen": seen}
        if self._labelling:  # it has looked at every row, and keeps every label
            found, seen = {"examples_stored": seen}, torch.full_like(seen, learner.n_rows)
        else:
            found = {
                "examples_stored": learner.examples_stored,
                "online_error": learner.online_mistakes.double() / seen,
                "online_f1": learner.online_f1,
            }
        return found | {
            "examples_seen": seen,
            "attributes_read": seen * self._shape.n_features,
            "labels_queried": learner.labels_queried,
        }

    def _measures(self, module: Any, due: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        learner: Any = inner(module)
        linear, found = coefficients(learner), self._counters(learner)
        if self._is_priced:
            found["cost"] = learner.cost
        if self._has_regret:
            found["regret"] = self._regret
        if linear and isinstance(self._streams, GeneratedStreams):
            risk = self._streams.generator.risk(self.seeds.tolist(), *linear)
            found |= {} if risk is None else {"risk": risk}
        status = np.array([STATUSES.index(status) for status in learner.status])
        before = np.concatenate([[0], due.cumsum()])  # turns a span of the batch into one of module
        measures = [*ALWAYS_SCORED, *(metric.name for metric in self._metrics)]
        for name, holdouts, wanted in (
            ("test", self._tests_for(linear), ~self._is_fold[due]),
            ("validation", self._streams.validations(due), np.ones(len(status), bool)),
        ):
            scores = np.full((len(measures), len(status)), np.nan)
            for holdout in holdouts:
                first, stop = before[[holdout.runs.start, holdout.runs.stop]]
                if len(runs := first + np.flatnonzero(wanted[first:stop])):
                    scores[:, runs] = self._scored(module, linear, runs, holdout)
                    status[runs[~np.isfinite(scores[0, runs])]] = STATUSES.index("diverged")
            if not np.isnan(scores[1]).all():
                for measure, values in zip(measures, scores, strict=True):
                    if self._shape.n_classes or measure != "error":
                        yield f"{name}_{measure}", values
        yield from ((name, values.cpu().numpy()) for name, values in found.items())
        yield "step", np.minimum(self._ends[due], self.step)
        yield "status", status


def saved_runs(state: dict[str, np.ndarray]) -> int:
    """Return the number of runs in what ``Batch.state`` gave, or 0 for no state."""
    return len(state.get("learner.seed", ()))


def within(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
