"""The learners that take a stream of rows. Each step is one row."""

import math
import time
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.description import Role, describe
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import Learner
from torchbudget.data.source import Dataset, Generator, Source
from torchbudget.labels import OneVsRest
from torchbudget.registry import learner_classes
from torchbudget.sweep.drivers.base import Driver, Job, Predictor, Rows, Size
from torchbudget.sweep.drivers.pilot import Pilot

BLOCK_OF_SUMS = 2**15  # steps; folds that overlap within one call share their products
_BLOCK_SECONDS = 0.6
_FIRST_TIMED_BLOCK = 4
_REGRET_GRAIN = 2.0**-28


class StreamDriver(Driver):
    family: ClassVar[str]

    @classmethod
    def built_in(cls) -> list[Any]:
        return [learner for learner in learner_classes().values() if cls.takes(learner)]

    @classmethod
    def takes(cls, learner: type) -> bool:
        is_learner = issubclass(learner, Learner) and learner is not Learner
        return is_learner and describe(learner).family == cls.family

    @classmethod
    def load(cls, source: Source, seed: int) -> Dataset | Generator:
        return source.load(seed, for_samplers=cls.family == "labels")

    @classmethod
    def size(cls, job: Job) -> Size:
        if job.shape.has_gaps and job.keywords.get("empty") != "skip":
            raise UsageError(
                f'{job.name} cannot learn from the gaps that missing = "keep" leaves. '
                'Use adaptive-moments with empty = "skip".'
            )
        n_rows = job.shape.n_rows
        state_bytes, sums_bytes = _build(job, np.array([n_rows])).footprint(n_rows)
        return Size(state_bytes, sums_bytes and sums_bytes + 24 * min(n_rows, BLOCK_OF_SUMS))

    def __init__(self, job: Job, rows: Rows) -> None:
        super().__init__(job, rows)
        self.lengths = rows.lengths
        self.module = self._built()
        self.learner: Any = inner(self.module)
        self._timed_steps = _FIRST_TIMED_BLOCK

    def block_steps(self, most: int, step: int) -> int:
        # No size bounds a step of a user's code, and its results are the same however it is cut.
        if self.learner.runs_users_code:
            return min(most, self._timed_steps)
        x = None if self.job.shape.generated else self.rows.block(step, step + 1)["x"]
        return min(most, _power_of_two(_BLOCK_SECONDS / self.learner.step_seconds(x)))

    def advance(self, start: int, stop: int, scored: bool) -> None:
        started = time.perf_counter()
        self._learn(start, stop, scored)
        in_time = (stop - start) * _BLOCK_SECONDS / max(time.perf_counter() - started, 1e-6)
        self._timed_steps = _power_of_two(min(in_time, 4 * self._timed_steps, 2**30))

    def predictor(self, runs: np.ndarray) -> Predictor:
        is_whole = len(runs) == len(self.lengths)
        module = self.module if is_whole else self.module.select(torch.from_numpy(runs))
        return Predictor(module, module.coefficients())

    def state(self) -> dict[str, Tensor]:
        return self.learner.state_dict(keep_vars=True)

    def restore(self, state: dict[str, Tensor]) -> None:
        self.learner.load_state_dict(state)

    def _built(self) -> Any:
        return _build(self.job, self.lengths)

    def _learn(self, start: int, stop: int, scored: bool) -> None:
        raise NotImplementedError


class SamplerDriver(StreamDriver):
    family = "labels"

    @classmethod
    def size(cls, job: Job) -> Size:
        if not job.shape.n_classes:
            raise UsageError(f"{job.name} asks for class labels, but the data is a regression.")
        return super().size(job)

    def __init__(self, job: Job, rows: Rows) -> None:
        super().__init__(job, rows)
        self._regret = torch.zeros(len(job.seeds), dtype=torch.float64, device=job.device)
        self._has_regret = False

    def _learn(self, start: int, stop: int, scored: bool) -> None:
        block = self.rows.block(start, stop)
        best = self.rows.best_margins(block) if scored else None
        trace = self.module.learn(**block, trace=best is not None)
        if best is not None:
            if self.learner.runs_users_code:  # these sums are exact, wherever the clock cuts them
                best = (best.double() / _REGRET_GRAIN).round_().mul_(_REGRET_GRAIN)
            self._regret += _regret(trace.margin, best, block["stream"])
            self._has_regret = True

    def counters(self) -> dict[str, Tensor]:
        learner, shape = self.learner, self.job.shape
        seen, f1 = learner.examples_seen, learner.online_f1
        if shape.positive < 0:  # which is the first class of the confusion
            hits, mistakes = learner.confusion[:, 0, 0].double(), learner.online_mistakes
            f1 = (2 * hits / (2 * hits + mistakes).clamp_min(1)).where(~f1.isnan(), f1)
        return {
            "examples_seen": seen,
            "attributes_read": seen * shape.n_features,
            "labels_queried": learner.labels_queried,
            "examples_stored": learner.examples_stored,
            "online_error": learner.online_mistakes.double() / seen,
            "online_f1": f1,
        } | ({"regret": self._regret} if self._has_regret else {})

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"regret": self._regret}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._regret.copy_(state.pop("regret"))
        super().restore(state)


class AttributeDriver(StreamDriver):
    family = "attributes"
    _pilot: Pilot | None = None
    _step = 0

    @classmethod
    def size(cls, job: Job) -> Size:
        if job.shape.is_sparse:
            raise UsageError(f"{job.name} reads dense rows, but the data is sparse.")
        size, shape = super().size(job), job.shape
        if not shape.scale_is_unpaid or _build(job, np.array([shape.n_rows])).scales_itself:
            return size
        if shape.has_gaps or _is_priced(job):  # a pilot knows neither
            raise UsageError(
                f"{job.name} cannot scale this table by the cells that it pays for. Add "
                "standardize = true under [data], to scale by whole rows, or false for no scaling."
            )
        return size._replace(rows_bytes=8 * shape.n_rows * (shape.n_features + 2))

    def _learn(self, start: int, stop: int, scored: bool) -> None:
        self.module.learn(**(self._pilot or self.rows).block(start, stop))
        self._step = stop

    def predictor(self, runs: np.ndarray) -> Predictor:
        module, linear = super().predictor(runs)
        if self._pilot and linear:
            linear = self._pilot.unscaled(*linear, runs)
        return Predictor(module, linear)

    def counters(self) -> dict[str, Tensor]:
        seen, read = self.learner.examples_seen, self.learner.attributes_read
        if self._pilot:
            n_rows, n_cells = self._pilot.spent(self._step)
            seen, read = seen + n_rows, read + n_cells
        found = {"examples_seen": seen, "attributes_read": read, "labels_queried": seen}
        return found | ({"cost": self.learner.cost} if _is_priced(self.job) else {})

    def replayed(self) -> Any:
        return self._pilot.around(self.module, self._step) if self._pilot else self.module

    def _built(self) -> Any:
        job, module = self.job, super()._built()
        is_unbounded = "k" not in job.keywords and job.keywords.get("max_attributes") is None
        buys_all = is_unbounded and (self.lengths // job.divisor == job.shape.n_rows).all()
        if not job.shape.scale_is_unpaid or module.scales_itself or buys_all:
            return module
        self._pilot = Pilot(job, self.rows)
        job = job._replace(keywords=job.keywords | {"max_attributes": self._pilot.caps_left})
        return _build(job, self.lengths - self._pilot.n_rows)


def inner(module: Any) -> Learner:
    return module.sampler if isinstance(module, OneVsRest) else module


def _power_of_two(n: float) -> int:
    return 2 ** max(round(math.log2(n)), 0)


def _is_priced(job: Job) -> bool:
    return any(job.keywords.get(key) for key in ("prices", "panels"))


def _build(job: Job, lengths: np.ndarray) -> Any:
    """Return a learner, or a OneVsRest, whose runs will see these many rows."""
    keys, shape = dict(job.keywords), job.shape
    for length_key in describe(job.cls).having(Role.LENGTH):
        caps, reads = (np.array(keys.get(key), float) for key in ("max_attributes", "k"))
        keys[length_key] = np.fmin(lengths, caps // reads).clip(1).astype(np.int64)
    options = {"seed": job.seeds, "device": job.device, "backend": job.backend}
    learner = job.cls(shape.n_features, **keys, **options)
    if shape.n_classes <= 2:
        return learner
    if not learner.takes_classes:
        raise UsageError(
            f"{job.name} predicts one number, but the data has {shape.n_classes} classes. Choose "
            "two, with `classes` or `positive` under [data], or use adaptive-moments."
        )
    return OneVsRest(learner, shape.n_classes)


def _regret(margin: Tensor, best: Tensor, stream: Tensor) -> Tensor:
    """Return the sum of ``|best|`` [seeds, steps] where a margin [runs, steps] has another sign.

    The runs of a seed are side by side. ``margin`` is overwritten.
    """
    if (stream.bincount() * len(best) != len(stream)).any():
        best = best[stream]
    predicted = margin.gt_(0).unflatten(0, (len(best), -1))
    overshoot = predicted.sub_(best.clone().gt_(0)[:, None])
    return -(overshoot @ best[:, :, None]).flatten()
