"""Users' own learners beside ours and beside hand-written torch: ``python -m benchmarks.own``."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

import torchbudget as tb
from benchmarks.measure import seconds


class OwnSS(tb.RuleSampler):
    defaults = {"threshold": 1.0}

    @staticmethod
    def asks(
        margin: Any, variance: Any, norm: Any, step: Any, stored: Any, level: Any, threshold: Any
    ) -> Any:
        return stored * (margin / (1 + variance)) ** 2 <= level * threshold * norm * step.log()


class UniformSGD(tb.AttributeLearner):
    defaults = {"eta": 0.01}

    @staticmethod
    def start(n_features: int) -> dict[str, Tensor]:
        return {"w": torch.zeros(n_features)}

    @staticmethod
    def choose(uniform: Tensor, n_features: int) -> Tensor:
        return (uniform * n_features).long()

    @staticmethod
    def update(w: Tensor, columns: Tensor, values: Tensor, y: Tensor, eta: Tensor) -> Any:
        return {"w": w.scatter_add(0, columns, eta * values * (y - w[columns] @ values))}

    @staticmethod
    def linear(w: Tensor) -> tuple[Tensor, float]:
        return w, 0.0


def sgd_by_hand(x: Tensor, y: Tensor, n_runs: int) -> None:
    w = x.new_zeros(n_runs, x.shape[1])
    for row, target in zip(x, y, strict=True):
        columns = torch.randint(len(row), (n_runs, 4))
        values = row[columns]
        residual = target - (w.gather(1, columns) * values).sum(1, keepdim=True)
        w = w.scatter_add(1, columns, 0.01 * values * residual)


def rows(n_rows: int, d: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(n_rows, d, generator=generator, dtype=torch.float64)
    x = normalize(x / torch.arange(1, d + 1).sqrt())
    return x, (x[:, 0] + 0.05 * torch.randn(n_rows, generator=generator)).sign()


def lines(quick: bool) -> Iterator[tuple[str, str]]:
    """Yield a measure and its result. Each time is the least of three, taken in turns."""
    shrink = 50 if quick else 1
    tb.SS(2).learn(*rows(2, 2))
    started = time.perf_counter()
    OwnSS(2).learn(*rows(2, 2))
    yield "A new rule's first use", f"{time.perf_counter() - started:.2f} s"
    for d, n_runs, n_rows in ((16, 256, 50_000), (784, 8, 10_000)):
        data = rows(n_rows // shrink, d)
        times = [
            [seconds(partial(cls(d, seed=range(n_runs)).learn, *data)) for cls in (OwnSS, tb.SS)]
            for _ in range(3)
        ]
        own, ours = map(min, zip(*times, strict=True))
        yield f"SS as a `RuleSampler`, over SS, d = {d}", f"{own / ours:.2f}×"
    for d, n_rows in ((16, 2000), (784, 100)):
        data, n_runs = rows(n_rows // shrink, d), 2048
        times = [
            [
                seconds(partial(UniformSGD(d, seed=range(n_runs)).learn, *data)),
                seconds(partial(sgd_by_hand, *data, n_runs)),
            ]
            for _ in range(1 if quick else 3)
        ]
        own, by_hand = map(min, zip(*times, strict=True))
        measure = f"An `AttributeLearner`, over batched torch by hand, 2,048 runs, d = {d}"
        yield measure, f"{own / by_hand:.2f}×"


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in lines(quick=False):
        print(*line, sep=": ")
