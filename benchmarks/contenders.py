"""Time one workload in every way that it can be run."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import torch
from scipy import sparse
from torch import Tensor

from benchmarks import measure
from benchmarks.floors import floor_seconds
from benchmarks.numpy_loops import LOOPS
from benchmarks.workloads import Workload
from torchbudget.engines.engine import Engine

OURS = "torchbudget"
_PILOT_STEPS = 40
_VALIDATION_ROWS = 1500


class Timing(NamedTuple):
    workload: str
    contender: str
    runs: int
    steps: int
    rate: float  # run-steps a second
    peak_bytes: float
    accuracy: float | None = None  # of the sign on the test rows, if it saw the whole stream
    label_share: float | None = None
    floor: float | None = None  # run-steps a second


class Contest:
    """The first run of every contender has the same settings and the same order of rows."""

    def __init__(self, load: Workload, device: str, quick: bool, rates: measure.Rates) -> None:
        self.load, self.device, self.quick, self.rates = load, device, quick, rates
        self.rows = load.rows(quick).to(device)
        self.n_steps = len(self.rows.y)
        # What cannot finish the stream within this many seconds is timed on its start.
        self.patience = 0.02 if quick else 3.0

    def timings(self, with_compiled: bool = False) -> Iterator[Timing]:
        one = self.ours(1)
        yield one
        is_small = self.quick and self.device == "cpu"
        yield self.ours(16 if is_small else self.load.n_runs)
        yield self.reference("reference", 2 if is_small else self.load.plain_runs)
        if with_compiled:
            with _compiled_reference():
                yield self.reference("reference, torch.compile", self.load.plain_runs)
        if self.device == "cpu":
            yield from self.numpy_loop()
            if self.load.learner in ("SS", "RLS") and find_spec("river"):
                yield from self.peers(one.label_share or 1)

    def orders(self, seeds: Tensor) -> Tensor:
        generators = (torch.Generator().manual_seed(seed) for seed in seeds.unique().tolist())
        orders = [torch.randperm(self.n_steps, generator=generator) for generator in generators]
        return torch.stack(orders).to(self.device)

    def learn(self, runs: range, n_steps: int, backend: str = "auto") -> measure.Cost:
        order = self.orders(self.load.make(self.rows, runs)[0].seed)[:, :n_steps]

        def work() -> Any:
            learner, stream = self.load.make(self.rows, runs, backend)
            learner.learn(self.rows.x, self.rows.y, order=order, stream=stream)
            learner.weight.sum()  # where a moment learner solves
            return learner

        return measure.cost(work, self.device)

    def ours(self, n_runs: int) -> Timing:
        size = self.load.tile * (16 if self.device == "cuda" else 1)
        tiles = [range(start, min(start + size, n_runs)) for start in range(0, n_runs, size)]
        self.learn(tiles[0], _PILOT_STEPS)  # compiles
        seconds, peak, accuracies, shares = 0.0, 0, [], []
        for tile in tiles:
            tries = (self.learn(tile, self.n_steps) for _ in range(3 if n_runs == 1 else 1))
            spent, held, learner = min(tries, key=lambda cost: cost.seconds)
            seconds, peak = seconds + spent, max(peak, held)
            accuracies.append(self.accuracy(learner(self.rows.x_test) > 0))
            if hasattr(learner, "labels_queried"):
                shares.append(float(learner.labels_queried.double().mean()) / self.n_steps)
        least = floor_seconds(self.load, self.rows, learner, self.rates)
        return Timing(
            *(self.load.title, OURS, n_runs, self.n_steps, n_runs * self.n_steps / seconds, peak),
            accuracy=sum(accuracies) / len(tiles),
            label_share=sum(shares) / len(tiles) if shares else None,
            floor=1 / least if n_runs > 1 else None,
        )

    def reference(self, name: str, n_runs: int) -> Timing:
        learn = functools.partial(self.learn, range(n_runs), backend="reference")
        n_steps = self.affordable(lambda n: learn(n).seconds, self.patience / 3)
        if self.load.engine == "moments":
            n_steps = self.n_steps  # its solves would swamp the start of a stream
        learn(n_steps)  # compiles for this length
        seconds, peak, _ = learn(n_steps)
        return Timing(self.load.title, name, n_runs, n_steps, n_runs * n_steps / seconds, peak)

    def numpy_loop(self) -> Iterator[Timing]:
        if loop := LOOPS.get((self.load.engine, self.load.learner)):
            x, y, x_test = self.arrays()
            name, values = self.load.axis or ("", [])
            learn = functools.partial(loop, **self.load.options, **{name: values[0]})
            n = self.affordable(lambda n: measure.seconds(lambda: learn(x[:n], y[:n])))
            seconds, peak, weight = measure.cost(lambda: learn(x[:n], y[:n]))
            accuracy = self.accuracy(x_test @ weight > 0) if n == self.n_steps else None
            yield Timing(self.load.title, "NumPy loop", 1, n, n / seconds, peak, accuracy)

    def peers(self, share: float) -> Iterator[Timing]:
        peers = import_module("benchmarks.peers")
        x, y, x_test = self.arrays()
        supervised = self.load.learner == "RLS"
        for name, make in (peers.SUPERVISED if supervised else peers.SAMPLERS).items():
            with warnings.catch_warnings(action="ignore"):
                step_size = 1.0
                if not (supervised or self.quick):
                    start = x[:_VALIDATION_ROWS], y[:_VALIDATION_ROWS]
                    step_size = peers.best_step_size(make, share, *start)
                yield self.peer(name, functools.partial(make, step_size, share), x, y, x_test)

    def peer(self, name: str, make: Callable[[], Any], x: Any, y: Any, x_test: Any) -> Timing:
        rows, peer = make().convert(x), make()
        n = self.affordable(lambda n: measure.seconds(lambda: make().learn(rows[:n], y[:n])))
        seconds, peak, n_labels = measure.cost(lambda: peer.learn(rows[:n], y[:n]))
        accuracy = self.accuracy(peer.predict(peer.convert(x_test)))
        return Timing(self.load.title, name, 1, n, n / seconds, peak, accuracy, n_labels / n)

    def affordable(self, seconds: Callable[[int], float], patience: float | None = None) -> int:
        """Return how many steps fit in the time, judging by a few."""
        seconds(_PILOT_STEPS)
        n_steps = int((patience or self.patience) / seconds(_PILOT_STEPS) * _PILOT_STEPS)
        return min(max(n_steps, _PILOT_STEPS), self.n_steps)

    def arrays(self) -> tuple[Any, Any, Any]:
        """Return the first run's stream and the test rows, for NumPy or SciPy."""
        x, y, x_test, _ = map(_array, self.rows)
        order = self.orders(torch.zeros(1).long())[0].numpy()
        return x[order], y[order], x_test

    def accuracy(self, is_positive: Any) -> float:
        signs = torch.as_tensor(is_positive, device=self.device).reshape(len(self.rows.y_test), -1)
        return float((signs == (self.rows.y_test[:, None] > 0)).double().mean())


def _array(tensor: Tensor) -> Any:
    if tensor.layout == torch.strided:
        return tensor.double().numpy()
    parts = tensor.values().double(), tensor.col_indices().int(), tensor.crow_indices().int()
    return sparse.csr_array(tuple(part.numpy() for part in parts), shape=tensor.shape)


@contextmanager
def _compiled_reference() -> Iterator[None]:
    """Wrap an engine's reference in torch.compile, a step at a time so that no loop is unrolled."""
    torch.compiler.reset()
    find = Engine._function

    @functools.cache
    def find_compiled(engine: Engine, backend: str) -> Callable[..., None]:
        compiled = torch.compile(find(engine, backend))
        if "moments" in engine.backends[backend]:
            return compiled  # it already takes many steps at once

        def advance(block: Any, *parts: Any) -> None:
            # torch.compile cannot trace a view of a sparse tensor.
            views = ("row_start", "columns", "values")
            block = block._replace(**{name: getattr(block, name).clone() for name in views})
            for step in block.order.T.contiguous():
                compiled(block._replace(order=step[:, None].clone()), *parts)

        return advance

    with mock.patch.object(Engine, "_function", lambda *given: find_compiled(*given)):
        yield
