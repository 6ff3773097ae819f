"""A pool sampler in a sweep. Its pool is a run's training rows, and each step is one label."""

import time
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import memory
from torchbudget.core.description import Parameter
from torchbudget.data.source import DataError, Dataset, Generator, Source
from torchbudget.pool.models.base import ABOVE_ZERO
from torchbudget.pool.sampler import PoolSampler
from torchbudget.sweep.drivers.base import Driver, Job, Outputs, Rows, Size, curve_steps

_NOT_IN_SPECS = ("n_classes", "classes", "class_rows", "more_classes", "cache")
_BLOCK_SECONDS = 1.0
_CELL_SECONDS = 3e-9  # of a run's round, for each cell of the pool
_DESCRIBED_BYTES = 5000  # of a row, under model="auto"


class PoolDriver(Driver):
    """Runs that share one pool, one budget and one size of batch."""

    takes_rows_whole = True
    shared = ("max_labels",)  # the end of its curve

    @classmethod
    def built_in(cls) -> list[Any]:
        return [PoolSampler]

    @classmethod
    def takes(cls, learner: type) -> bool:
        return issubclass(learner, PoolSampler)

    @classmethod
    def keys(cls, learner: Any) -> dict[str, Parameter]:
        keys = {
            name: key for name, key in super().keys(learner).items() if name not in _NOT_IN_SPECS
        }
        return keys | {"batch": Parameter(10, None)}  # the labels asked for at a time

    @classmethod
    def contestants_keys(cls, learner: Any, chosen: dict[str, Any]) -> dict[str, Parameter]:
        return {name: Parameter(*key) for name, key in learner.parameters_for(**chosen).items()}

    @classmethod
    def load(cls, source: Source, seed: int) -> Dataset | Generator:
        with suppress(DataError):  # its labels may also be real numbers
            return source.load(seed, for_samplers=True)
        return source.load(seed, for_samplers=False)

    @classmethod
    def size(cls, job: Job) -> Size:
        # A few rows show its faults as well, and the real ones take long.
        n_rows, width = job.shape.n_rows, job.shape.n_features
        is_ours = job.keywords.get("model", "auto") == "auto"
        pool = _build(job, torch.eye(8, 8 if is_ours else width))
        n_labels, width = min(n_rows, int(pool.max_labels)), min(width, 1000)
        seconds = -(-n_labels // job.keywords["batch"]) * n_rows * width * _CELL_SECONDS
        rows_bytes = n_rows * (_DESCRIBED_BYTES if is_ours else 4 * width)
        return Size(pool.footprint(n_labels).run_bytes, 0, rows_bytes, seconds)

    def __init__(self, job: Job, rows: Rows) -> None:
        super().__init__(job, rows)
        x, y = rows.whole()
        self.module, self._batch = _build(job, x), int(job.keywords["batch"])
        self.module.edition = job.edition
        self._y = (y > 0).long() if job.shape.n_classes == 2 else y
        cap = job.keywords["max_labels"]
        self.lengths = np.full(len(job.seeds), len(y) if cap is None else min(len(y), cap))
        self._end, self._points = max(int(self.lengths[0]) // job.divisor, 1), [0]
        self._own = {
            n
            for n in ("ask", "tell", "learn")
            if getattr(job.cls, n) is not getattr(PoolSampler, n)
        }
        self._block = self._batch if self._own else 1

    def stops(self, curve: int | list[int]) -> np.ndarray:
        """Round steps up: to stop inside a batch would change what is picked."""
        length = max(int(self.lengths[0]), 1)
        if isinstance(curve, int) and self.job.edition > 1:
            steps = np.arange(1, curve) * length // curve
        else:
            steps = curve_steps(curve, length)
        stops = np.unique(-(-steps.clip(1) // self._batch) * self._batch)
        self._points = [*stops.tolist(), self._end]
        return stops

    def block_steps(self, most: int, step: int) -> int:
        """No size bounds a user's code, so this goes by the clock. No result depends on it."""
        return self._block

    def advance(self, start: int, stop: int, scored: bool) -> None:
        pool, started = self.module, time.perf_counter()
        with self._within_memory():
            if not self._own:
                self._take_turns(start, stop, scored)
                share = _BLOCK_SECONDS / (time.perf_counter() - started + 1e-6)
                self._block = int(np.clip((stop - start) * share, 1, self._batch))
            elif self._own == {"learn"}:
                pool.learn(self._y, stop, self._batch)
            elif n_labels := min(stop, int(self.lengths[0])) - start:  # `learn` calls neither
                rows = torch.as_tensor(pool.ask(n_labels), device=self._y.device)
                pool.tell(rows, self._y[rows.clamp_min(0)])

    def outputs(self, runs: np.ndarray, x: Tensor, y: Tensor) -> Outputs:
        with self._within_memory():
            margins = self.module(_shaped(self.job, x))
        if self.job.shape.n_classes and self.module.model != "auto":
            margins = 2 * margins.softmax(-1) - 1
        margins = margins.movedim(0, -1).to(x.device)[runs]
        return Outputs(margins.diff(dim=1)[:, 0] / 2 if self.job.shape.n_classes == 2 else margins)

    def status(self) -> list[str]:
        with self._within_memory():
            return super().status()

    def counters(self) -> dict[str, Tensor]:
        """It has looked at every row, and keeps every label."""
        pool = self.module
        seen = torch.full_like(pool.seed, pool.n_rows)
        return {
            "examples_seen": seen,
            "attributes_read": seen * self.job.shape.n_features,
            # A user's `ask` may go round the ledger.
            "labels_queried": pool.labels_queried.maximum(pool.examples_seen),
            "examples_stored": pool.examples_seen,
        }

    def _take_turns(self, start: int, stop: int, scored: bool) -> None:
        """A block that ends inside a round takes that share of the runs through the whole round."""
        pool, runs = self.module, np.arange(len(self.lengths))
        for first in range(start // self._batch * self._batch, stop, self._batch):
            last = min(first + self._batch, self._end)
            before, now = (len(runs) * (step - first) // (last - first) for step in (start, stop))
            pool.learn(self._y, np.where(runs < now, last, first), self._batch, progress=False)
            if scored and last in self._points:
                pool.prepare(runs[max(before, 0) : now])

    def _within_memory(self) -> AbstractContextManager[None]:
        return memory.at_most(self.job.memory // 2)


def _shaped(job: Job, x: Tensor) -> Tensor:
    is_network = callable(job.keywords.get("model"))
    return x.unflatten(1, job.shape.row_shape) if is_network and job.shape.row_shape else x


def _build(job: Job, x: Tensor) -> Any:
    keys = dict(job.keywords)
    ABOVE_ZERO.check("batch", keys.pop("batch"))
    options = {"seed": job.seeds, "device": job.device, "backend": job.backend}
    return job.cls(_shaped(job, x), job.shape.n_classes or None, **keys, **options)
