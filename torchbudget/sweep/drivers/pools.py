"""A pool sampler in a sweep. Its pool is a run's training rows, and each step is one label."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.description import Parameter, footprint
from torchbudget.core.settings import Domain
from torchbudget.data.source import DataError, Dataset, Generator, Source
from torchbudget.pool.sampler import PoolSampler
from torchbudget.sweep.drivers.base import Driver, Job, Outputs, Rows, Size, curve_steps

_BATCH = Domain("must be a whole number above 0.", lambda v: v > 0, whole=True)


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
        keys = {name: key for name, key in super().keys(learner).items() if name != "n_classes"}
        return keys | {"batch": Parameter(10, None)}  # the labels asked for at a time

    @classmethod
    def load(cls, source: Source, seed: int) -> Dataset | Generator:
        with suppress(DataError):  # its labels may also be real numbers
            return source.load(seed, for_samplers=True)
        return source.load(seed, for_samplers=False)

    @classmethod
    def size(cls, job: Job) -> Size:
        # A few rows show its faults as well, and the real ones take long.
        return Size(*footprint(_build(job, torch.eye(8)), job.shape.n_rows))

    def __init__(self, job: Job, rows: Rows) -> None:
        super().__init__(job, rows)
        x, y = rows.whole()
        self.module, self._batch = _build(job, x), int(job.keywords["batch"])
        self._y = (y > 0).long() if job.shape.n_classes == 2 else y
        cap = job.keywords["max_labels"]
        self.lengths = np.full(len(job.seeds), len(y) if cap is None else min(len(y), cap))

    def stops(self, curve: int | list[int]) -> np.ndarray:
        """Round steps up: to stop inside a batch would change what is picked."""
        steps = curve_steps(curve, max(self.lengths[0], 1))
        return np.unique(-(-steps // self._batch) * self._batch)

    def block_steps(self, most: int, step: int) -> int:
        return self._batch

    def advance(self, start: int, stop: int, scored: bool) -> None:
        pool = self.module
        if all(getattr(type(pool), n) is getattr(PoolSampler, n) for n in ("ask", "tell")):
            pool.learn(self._y, stop, self._batch)
        elif n_labels := min(stop, int(self.lengths[0])) - start:  # `learn` calls neither
            rows = torch.as_tensor(pool.ask(n_labels), device=self._y.device)
            pool.tell(rows, self._y[rows.clamp_min(0)])

    def outputs(self, runs: np.ndarray, x: Tensor, y: Tensor) -> Outputs:
        margins = self.module(x).movedim(0, -1).to(x.device)[runs]
        return Outputs(margins.diff(dim=1)[:, 0] / 2 if self.job.shape.n_classes == 2 else margins)

    def counters(self) -> dict[str, Tensor]:
        """It has looked at every row, and keeps every label."""
        pool = self.module
        seen = torch.full_like(pool.seed, pool.n_rows)
        n_labelled = (~pool.labels.isnan()).sum(1)  # a user's `ask` may go round the ledger
        return {
            "examples_seen": seen,
            "attributes_read": seen * self.job.shape.n_features,
            "labels_queried": pool.labels_queried.maximum(n_labelled),
            "examples_stored": n_labelled,
        }


def _build(job: Job, x: Tensor) -> Any:
    keys = dict(job.keywords)
    _BATCH.check("batch", keys.pop("batch"))
    options = {"seed": job.seeds, "device": job.device, "backend": job.backend}
    return job.cls(x, job.shape.n_classes or None, **keys, **options)
