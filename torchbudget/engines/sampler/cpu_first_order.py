"""The perceptron and passive-aggressive updates, on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchbudget.engines import dense
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel, pasted
from torchbudget.engines.sampler import cpu_run
from torchbudget.engines.sampler.cpu_protocol import make_scan
from torchbudget.engines.sampler.window import (
    Window,
    entries,
    fill,
    inner,
    make_window,
    read_labels,
)

_CELLS_IN_WINDOW = 2**14
_RUNS_TOGETHER = 16


class Work(NamedTuple):
    window: Window
    block: Parts
    weights: Array


@inlined
def _margin(work: Work, s: Parts, index: int, head: int) -> float:
    _, n_heads, n = work.weights.shape
    return inner(work.window, work.block, index, work.weights, (s.run * n_heads + head) * n)


@inlined
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    window = work.window
    for head, step in enumerate(steps):
        weights = work.weights[s.run, head]
        if len(window.x):
            dense.add_scaled(weights, 0, step, window.x[index], 0, len(weights))
        else:
            columns, values = entries(work.block, window.row[index])
            for entry, column in enumerate(columns):
                weights[column] += step * values[entry]
        growth = step * (2 * margins[head] + step * window.norm[index]) / len(steps)
        s.weight_norm = max(s.weight_norm + growth, 0.0)


@inlined
def _no_variance(work: Parts, s: Parts, index: int) -> float:
    return 0.0


def make_walk(store: Any) -> Callable[..., None]:
    """Return the loop over runs and windows, for a form whose rule sees only ``weights``."""
    scan = make_scan(_margin, _no_variance, store)

    @helper
    def walk(
        work: Parts, scalars: Array, scratch: Array, state: Parts, record: Parts, variant: Parts
    ) -> None:
        window, block, position = work.window, work.block, np.int64(0)
        while position < block.order.shape[1]:
            count, position = fill(window, block, block.stream[scalars[0].run], position)
            for s in scalars:
                if s.live:
                    y = block.y[block.target[s.run]]
                    read_labels(window, count, y, scratch.shape[1] == 1)
                    scan(work, s, count, scratch, state, record, variant)

    @pasted
    def walk_runs(
        work: Parts, runs: Array, settings: Parts, state: Parts, record: Parts, variant: Parts
    ) -> None:
        scalars = np.zeros(_RUNS_TOGETHER, cpu_run.RUN)
        scratch, first = np.empty((2, state.weights.shape[1])), 0
        while first < len(runs):
            count = cpu_run.open_stream(scalars, runs[first:], work.block, settings, state, record)
            for s in scalars[:count]:
                s.spread = 0.0
            walk(work, scalars[:count], scratch, state, record, variant)
            for s in scalars[:count]:
                cpu_run.close_run(s, state)
            first += count

    return walk_runs


@pasted
def window_for(block: Parts, n_features: int, is_dense: bool) -> Window:
    size = min(_CELLS_IN_WINDOW // n_features + 8, block.order.shape[1])
    return make_window(size, n_features, is_dense)


_walk = make_walk(_store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    window = window_for(block, state.weights.shape[2], len(block.row_start) == 0)
    _walk(Work(window, block, state.weights), runs, settings, state, record, variant)
