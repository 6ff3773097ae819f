"""What is timed: a learner of each engine, on a stream with a test set."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

import torchbudget as tb


class Rows(NamedTuple):
    x: Tensor
    y: Tensor
    x_test: Tensor
    y_test: Tensor

    def to(self, device: str) -> "Rows":
        return Rows(*(part.to(device) for part in self))


@dataclass(frozen=True)
class Workload:
    title: str
    engine: str
    learner: str
    rows: Callable[[bool], Rows]  # real data, or generated rows of its shape for a quick run
    options: dict[str, Any] = field(default_factory=dict)
    # A parameter and its values. The runs that share a seed differ in it, as they do in a sweep.
    axis: tuple[str, list[float]] | None = None
    n_runs: int = 2048
    tile: int = 2048  # the runs that are held at once
    plain_runs: int = 256  # the batch of the reference backend

    def make(self, rows: Rows, runs: range, backend: str = "auto") -> tuple[Any, Tensor]:
        """Return a learner of these runs, and the stream that each follows, counted from 0."""
        name, values = self.axis or ("", [0.0])
        seeds = [run // len(values) for run in runs]
        swept = {name: [values[run % len(values)] for run in runs]} if name else {}
        options = {**self.options, **swept, "seed": seeds, "backend": backend}
        learner = getattr(tb, self.learner)(rows.x.shape[1], **options, device=rows.x.device)
        return learner, learner.seed - seeds[0]


def generated(n_rows: int, n_features: int, density: float = 1.0) -> Rows:
    """Unit rows with a linear label. Below a density of 1% they are sparse."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2 * n_rows, n_features, generator=generator)
    x = normalize(x * (torch.rand(x.shape, generator=generator) < density))
    y = (x @ torch.randn(n_features, generator=generator) > 0) * 2.0 - 1
    train, test = (part.to_sparse_csr() if density < 0.01 else part for part in x.split(n_rows))
    return Rows(train, y[:n_rows], test, y[n_rows:])


def _loaded(source: str, **keys: Any) -> Rows:
    data: Any = tb.data.load(source, **keys)
    return Rows(data.x, data.y, data.x_test, data.y_test)


def mnist(quick: bool, **keys: Any) -> Rows:
    return generated(300, 784, 0.2) if quick else _loaded("mnist", classes=[3, 5], **keys)


def low_noise(quick: bool) -> Rows:
    if quick:
        return generated(2000, 16)
    source: Any = tb.data.load("tsybakov", alpha=2, n_features=16, n_examples=50_000)
    x, y = source.rows([0], 0, source.n_examples)
    return Rows(x[0], y[0], *source.test_rows(0))


def newswire(quick: bool) -> Rows:
    if quick:
        return generated(300, 4000, 0.005)
    return _loaded("reuters21578", topics=["acq"], test_fraction=0.2)


def _around(middle: float) -> list[float]:
    """Sixteen values from half to twice the first, which is the one that a single run takes."""
    return [middle * 2 ** (step / 8) for step in (0, *range(-7, 0), *range(1, 9))]


centred = functools.partial(mnist, center=True)
unit = functools.partial(mnist, normalize=True)

WORKLOADS = [
    Workload("AER, k = 4, MNIST", "gradient", "AER", centred, {"radius": 6}, ("lam", _around(12))),
    Workload(
        "AERR, k = 4, MNIST", "gradient", "AERR", centred, {"radius": 1}, ("eta", _around(3e-5))
    ),
    Workload(
        "AELR, k = 4, MNIST", "gradient", "AELR", centred, {"radius": 6}, ("eta", _around(3e-3))
    ),
    Workload(
        "AdaptiveMoments, k = 4, MNIST",
        "moments",
        "AdaptiveMoments",
        mnist,
        n_runs=512,
        tile=128,
        plain_runs=16,
    ),
    Workload("SS, d = 16", "primal", "SS", low_noise, axis=("threshold", _around(0.5))),
    Workload(
        "SS, MNIST",
        "primal",
        "SS",
        unit,
        axis=("threshold", _around(1)),
        n_runs=128,
        tile=32,
        plain_runs=16,
    ),
    Workload(
        "RLS, every label, MNIST",
        "primal",
        "RLS",
        unit,
        axis=("reg", _around(1)),
        n_runs=16,
        tile=16,
        plain_runs=16,
    ),
    Workload(
        "SS, sparse Reuters",
        "dual",
        "SS",
        newswire,
        axis=("threshold", _around(0.3)),
        n_runs=256,
        tile=64,
        plain_runs=16,
    ),
    Workload("PAA, MNIST", "first-order", "PAA", unit, axis=("beta", _around(0.1))),
]
