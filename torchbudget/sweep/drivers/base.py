"""What a family of learners provides to run in a sweep, and what it is given."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.description import Parameter, Role, describe
from torchbudget.data.source import Dataset, Generator, Source

_FIRST_POINT = 10
_WIDEST_CURVE = 1000  # the last point over the first


class Shape(NamedTuple):
    """What is known of a task, apart from its rows."""

    n_rows: int
    n_features: int
    n_classes: int  # 0 for regression
    generated: bool
    bytes_per_seed: int  # of the rows that seeds do not share
    columns: tuple[tuple[str, range], ...] = ()  # a table's own, each with its features
    has_gaps: bool = False
    is_sparse: bool = False
    scale_is_unpaid: bool = False  # by whole rows, which the spec did not ask for
    row_shape: tuple[int, ...] = ()  # of a user's images. Rows always arrive flat
    positive: int = 1  # the one of two classes, +1 or -1, whose F1 is taken


class Job(NamedTuple):
    """Runs of one task that differ only in per-run parameters, seed and split."""

    name: str  # of the learner, as the spec has it
    cls: Any
    # Each key's one value, or a list of one a run. A user's contestant is the class or function
    # itself. Prices, panels and free columns go by the features' numbers.
    keywords: dict[str, Any]
    seeds: np.ndarray  # [runs]
    shape: Shape
    device: torch.device
    backend: str
    memory: int  # bytes, on the device, for these runs and all that they work in
    divisor: int = 1  # in an early round of halving, runs end after 1/divisor of their steps
    edition: int = 2  # 1 in a directory that keeps the defaults of release 0.1


class Size(NamedTuple):
    """The memory of one run, in bytes, and a rough bound on its time."""

    state_bytes: int
    sums_bytes: int = 0  # of state that the runs of one stream and budget share
    rows_bytes: int = 0  # of a copy of the rows that those runs share, and that is not saved
    seconds: float | None = None  # on one thread. Default: from its state and the number of rows


class Rows(Protocol):
    """The training rows of a job. Targets are ±1, class numbers or values."""

    data: Dataset | Generator  # of the first run, for the names of its columns and classes
    lengths: np.ndarray  # [runs]: the rows that each may learn from

    def block(self, start: int, stop: int) -> dict[str, Tensor]:
        """Return the arguments of a stream learner's ``learn`` for these steps."""

    def whole(self) -> tuple[Tensor, Tensor]:
        """Return the first run's x and y in their stored order, less those held out."""

    def best_margins(self, block: dict[str, Tensor]) -> Tensor | None:
        """Return E[y|x] [streams, steps], where the source knows it."""


class Predictor(NamedTuple):
    """Some runs as a module whose call gives [rows, runs] or [rows, runs, classes]."""

    module: Any
    linear: tuple[Tensor, Tensor] | None  # float64 weights and intercepts, which then stand for it


class Outputs(NamedTuple):
    """What some runs give on held-out rows."""

    margins: Tensor  # about ±1: [runs, classes, rows], or [runs, rows] for two classes or values
    # [runs, rows] each. The mean becomes test_<name> or validation_<name>.
    per_row: Mapping[str, Tensor] = {}


class Driver:
    """Builds one job's runs, advances them and gives their outputs.

    The runner stops at the points of the curve to score, and between blocks to save. What a step
    is, a row or a label or a read, is the driver's own affair. A fault in a key is a
    ``SettingError``, and any other that a user can mend is a ``UsageError``.
    """

    # All the runs of a job then have the same training rows, and are as many as memory allows.
    takes_rows_whole: ClassVar[bool] = False
    # Per-run parameters in which the runs of one job must not differ.
    shared: ClassVar[tuple[str, ...]] = ()

    module: Any  # holds the state, and is what `load_run` returns
    lengths: np.ndarray  # [runs]: the steps that each takes to its end

    # What a spec may say.

    @classmethod
    def built_in(cls) -> list[Any]:
        """Return the library's own classes."""
        raise NotImplementedError

    @classmethod
    def takes(cls, learner: type) -> bool:
        raise NotImplementedError

    @classmethod
    def keys(cls, learner: Any) -> dict[str, Parameter]:
        """Return the keys that tell a learner's settings apart. The data gives the rest."""
        parameters = describe(learner).parameters
        return {name: key for name, key in parameters.items() if key.role is not Role.LENGTH}

    @classmethod
    def contestants_keys(cls, learner: Any, chosen: dict[str, Any]) -> dict[str, Parameter]:
        """Return the further keys that come with one value for each of its contestant keys."""
        return {}

    # Before anything is written.

    @classmethod
    def load(cls, source: Source, seed: int) -> Dataset | Generator:
        """Return a seed's data, prepared for this family."""
        raise NotImplementedError

    @classmethod
    def size(cls, job: Job) -> Size:
        """Refuse what cannot run, and measure what can. The job has one run, on the host."""
        raise NotImplementedError

    # Running.

    def __init__(self, job: Job, rows: Rows) -> None:
        self.job, self.rows = job, rows

    def stops(self, curve: int | list[int]) -> np.ndarray:
        """Return the steps at which runs are scored. The runner adds their ends."""
        return curve_steps(curve, self.job.shape.n_rows)

    def block_steps(self, most: int, step: int) -> int:
        """Return the steps of about half a second. No result may depend on a clock."""
        return most

    def advance(self, start: int, stop: int, scored: bool) -> None:
        raise NotImplementedError

    def predictor(self, runs: np.ndarray) -> Predictor | None:
        """Return these runs for the runner to score its quickest way, or None for ``outputs``."""
        return None

    def outputs(self, runs: np.ndarray, x: Tensor, y: Tensor) -> Outputs:
        """At each point, this is called on the validation rows and then on the test rows."""
        raise NotImplementedError

    def counters(self) -> dict[str, Tensor]:
        """Return what each run has seen and paid, [runs]. It is called after ``outputs``."""
        raise NotImplementedError

    def status(self) -> list[str]:
        return self.module.status

    def state_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.module.buffers())

    def state(self) -> dict[str, Tensor]:
        """Return views of everything that ``restore`` needs."""
        return self.module.state_dict(keep_vars=True)

    def restore(self, state: dict[str, Tensor]) -> None:
        self.module.load_state_dict(state)

    def replayed(self) -> Any:
        """Return the finished runs as a module that takes the task's rows."""
        return self.module


def curve_steps(curve: int | list[int], n_steps: int) -> np.ndarray:
    """Return a spec's steps, or that many less one, log-spaced, before the end."""
    if isinstance(curve, list):
        return np.array(curve)
    first = min(max(_FIRST_POINT, n_steps / _WIDEST_CURVE), n_steps)
    return np.unique(np.geomspace(first, n_steps, curve)[:-1].round().astype(np.int64))
