"""What a pool costs, beside scikit-activeml's pool strategies: ``python -m benchmarks.pool``."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import torchbudget as tb
from benchmarks import measure
from torchbudget.experiments.moving_targets import stream

Line = tuple[str, str]

_N_CLASSES, _N_KNOWN, _BATCH = 10, 300, 10


def clusters(n_rows: int, d: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(_N_CLASSES, (n_rows,), generator=generator)
    x = torch.randn(n_rows, d, generator=generator).div_(torch.arange(1, d + 1).sqrt())
    x[:, :_N_CLASSES] += torch.eye(_N_CLASSES)[y]
    return x[:, torch.randperm(d, generator=generator)], y


def lines(quick: bool) -> Iterator[Line]:
    yield from beside_peers(*((400, 16) if quick else (5000, 784)))
    if not quick:
        yield from growth()
    yield from drift(quick)


def _rounds(pool: tb.PoolSampler, y: Tensor) -> float:
    """Return the mean seconds of an ``ask``, which fits the labels and then picks."""
    pool.tell(range(_N_KNOWN), y[:_N_KNOWN])
    return measure.seconds(partial(pool.learn, y, 5 * _BATCH, _BATCH)) / 5


def beside_peers(n_rows: int, d: int) -> Iterator[Line]:
    x, y = clusters(n_rows, d)
    ready = measure.cost(partial(tb.PoolSampler, x, _N_CLASSES))
    ours = _rounds(ready.result, y)
    what = f"A batch of {_BATCH} from a pool of {n_rows:,} × {d}, with {_N_KNOWN} labels"
    yield f"{what}: PoolSampler", f"{ours:.3f} s, after {ready.seconds:.1f} s to prepare"
    if not find_spec("skactiveml"):
        return
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import Badge, CoreSet, UncertaintySampling

    rows, known = x.numpy(), np.where(np.arange(n_rows) < _N_KNOWN, y, np.nan)
    model = SklearnClassifier(LogisticRegression(), classes=range(_N_CLASSES))
    queries: dict[str, Any] = {
        "margin": partial(UncertaintySampling("margin_sampling").query, clf=model),
        "CoreSet": CoreSet().query,
        "Badge": partial(Badge(random_state=0).query, clf=model),
    }
    for name, query in queries.items():
        with warnings.catch_warnings(action="ignore"):
            theirs = measure.least_seconds(partial(query, rows, known, batch_size=_BATCH), tries=2)
        yield f"The same: scikit-activeml's {name}", f"{theirs:.3f} s ({theirs / ours:.1f}× ours)"


def growth() -> Iterator[Line]:
    for n_rows, d in ((60_000, 784), (60_000, 64), (600_000, 64)):
        yield _size(n_rows, d)


def _size(n_rows: int, d: int) -> Line:
    x, y = clusters(n_rows, d)
    ready = measure.cost(partial(tb.PoolSampler, x, _N_CLASSES))
    return (
        f"A pool of {n_rows:,} × {d}: to prepare, its peak memory, and a batch",
        f"{ready.seconds:.0f} s, {ready.peak_bytes / 1e9:.2f} GB, {_rounds(ready.result, y):.2f} s",
    )


def drift(quick: bool) -> Iterator[Line]:
    x, y = stream("turning", 0, 1000 if quick else 50_000, n_features=16)
    drifting, ss = (
        measure.least_seconds(lambda cls=cls: cls(16, rate=0.05, seed=range(64)).learn(x, y))  # type: ignore[misc]
        for cls in (tb.DriftSampler, tb.SS)
    )
    yield "DriftSampler over SS, d = 16, `rate` 0.05", f"{drifting / ss:.1f}×"


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in lines(quick=False):
        print(*line, sep=": ", flush=True)
