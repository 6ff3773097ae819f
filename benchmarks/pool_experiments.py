"""Whole pool experiments beside scikit-activeml and a plain loop, and how their cost grows."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

import torchbudget as tb
from benchmarks import measure
from torchbudget.pool.strategies import STRATEGIES

Line = tuple[str, str]

_N_CLASSES, _BATCH, _N_KNOWN, _N_TEST = 10, 10, 80, 2000
_EPOCHS = 100


def embeddings(n_rows: int, width: int) -> tuple[Tensor, Tensor]:
    """Return rows whose classes overlap, and vary most along a few directions."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(_N_CLASSES, width, generator=generator) * 3 / width**0.5
    y = torch.randint(_N_CLASSES, (n_rows,), generator=generator)
    spread = 2 / torch.arange(1, width + 1) ** 0.25
    return torch.randn(n_rows, width, generator=generator).mul_(spread).add_(centres[y]), y


def lines(quick: bool) -> Iterator[Line]:
    n_rows, width, n_runs = (300, 16, 4) if quick else (5000, 384, 64)
    yield from beside_scikit_activeml(n_rows, width, n_runs, 1 if quick else 4)
    yield beside_a_loop(n_rows, width, n_runs)
    yield from growth(n_rows, width, ["margin"] if quick else [*STRATEGIES])


def _started(x: Tensor, y: Tensor, n_runs: int, **keys: Any) -> tb.PoolSampler:
    """Return a pool in which each run has been given labels of its own, at random."""
    keys.setdefault("model", "logistic")
    pool = tb.PoolSampler(x, _N_CLASSES, seed=range(n_runs), **keys)
    draws = torch.rand(n_runs, len(x), generator=torch.Generator().manual_seed(0))
    pool.tell(rows := draws.topk(_N_KNOWN).indices, y[rows])
    return pool


def beside_scikit_activeml(n_rows: int, width: int, n_runs: int, n_rounds: int) -> Iterator[Line]:
    if not find_spec("skactiveml"):
        return
    from skactiveml import pool as peers
    from skactiveml.classifier import SklearnClassifier

    x, y = embeddings(n_rows + _N_TEST, width)
    (x, x_test), (y, y_test) = x.split([n_rows, _N_TEST]), y.split([n_rows, _N_TEST])
    probe = SklearnClassifier(LogisticRegression(), classes=range(_N_CLASSES))
    queries: dict[str, tuple[Any, int]] = {  # with the runs that there is time for
        "margin": (partial(peers.UncertaintySampling("margin_sampling").query, clf=probe), 16),
        "coreset": (peers.CoreSet().query, 16),
        "badge": (partial(peers.Badge(random_state=0).query, clf=probe), 4),
        "typiclust": (peers.TypiClust(k=20, random_state=0).query, 4),
    }

    def their_run(query: Any, known: np.ndarray) -> None:
        for _ in range(n_rounds):
            rows = query(x.numpy(), known, batch_size=_BATCH)
            known[rows] = y.numpy()[rows]

    for name, (query, n_theirs) in queries.items():
        pool = _started(x, y, n_runs, strategy=name)
        runs = list(pool.labels[:n_theirs].numpy())
        ours = measure.seconds(partial(pool.learn, y, n_rounds * _BATCH, progress=False)) / n_runs
        with warnings.catch_warnings(action="ignore"):
            query(x.numpy()[:200], np.where(np.arange(200) < 40, y[:200], np.nan))  # warms it
            theirs = np.mean([measure.seconds(partial(their_run, query, known)) for known in runs])
            score = np.mean([probe.fit(x.numpy(), known).score(x_test, y_test) for known in runs])
        own = (pool.predict(x_test) == y_test[:, None])[:, : len(runs)].double().mean()
        yield (
            f"{n_runs} runs of {name} on {n_rows:,} × {width}, from {_N_KNOWN} labels: "
            "a run's round, beside scikit-activeml's",
            f"{1e3 * ours / n_rounds:.1f} ms ({theirs / ours:.1f}× as fast); "
            f"accuracy {own:.1%} and {score:.1%} in the same {len(runs)} runs",
        )


def small_network(n_features: int, n_classes: int) -> nn.Module:
    hidden = nn.Linear(n_features, 64), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*hidden, nn.Linear(64, n_classes))


def beside_a_loop(n_rows: int, width: int, n_runs: int) -> Line:
    x, y = embeddings(n_rows, width)
    pool = _started(x, y, n_runs, strategy="margin", model=small_network, epochs=_EPOCHS)
    is_known = pool.labels[0].isfinite()

    def their_round() -> Tensor:
        network, rows, labels = small_network(width, _N_CLASSES), x[is_known], y[is_known]
        optimiser = torch.optim.AdamW(network.parameters(), lr=0.01)
        for _ in range(_EPOCHS):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(rows), labels).backward()
            optimiser.step()
        with torch.no_grad():
            best = network.eval()(x).softmax(1).topk(2).values
        return (best[:, 1] - best[:, 0]).masked_fill(is_known, -2).topk(_BATCH).indices

    ours = measure.seconds(partial(pool.ask, _BATCH)) / n_runs
    theirs = measure.least_seconds(their_round)
    return (
        f"{n_runs} runs of a network {width}–64–10 with dropout, {_EPOCHS} epochs on {_N_KNOWN} "
        "labels: a run's round, beside a plain loop",
        f"{1e3 * ours:.0f} ms ({theirs / ours:.1f}× as fast)",
    )


def growth(n_rows: int, width: int, strategies: list[str]) -> Iterator[Line]:
    pools = [embeddings(n, width) for n in (n_rows, 10 * n_rows)]

    def experiment(x: Tensor, y: Tensor, strategy: str) -> None:
        _started(x, y, 4, strategy=strategy).learn(y, 2 * _BATCH, progress=False)

    for name in strategies:
        small, large = (measure.cost(partial(experiment, x, y, name)) for x, y in pools)
        ratios = large.seconds / small.seconds, large.peak_bytes / (small.peak_bytes or 1)
        yield (
            f"{name} with the probe on {10 * n_rows:,} rows over {n_rows:,}: time, peak memory",
            ", ".join(f"{ratio:.1f}×" for ratio in ratios),
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in lines(quick=False):
        print(*line, sep=": ", flush=True)
