"""The perceptron and passive-aggressive updates, on the CPU."""

from typing import NamedTuple

import numpy as np

from torchbudget.engines import dense
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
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
def _variance(work: Work, s: Parts, index: int) -> float:
    return 0.0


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


_scan = make_scan(_margin, _variance, _store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    _, n_heads, n = state.weights.shape
    size = min(_CELLS_IN_WINDOW // n + 8, block.order.shape[1])
    work = Work(make_window(size, n, len(block.row_start) == 0), block, state.weights)
    scalars, scratch = np.zeros(_RUNS_TOGETHER, cpu_run.RUN), np.empty((2, n_heads))
    first = 0
    while first < len(runs):
        count = cpu_run.open_stream(scalars, runs[first:], block, settings, state, record)
        for s in scalars[:count]:
            s.spread = 0.0
        _walk(work, scalars[:count], scratch, state, record, variant)
        for s in scalars[:count]:
            cpu_run.close_run(s, state)
        first += count


@helper
def _walk(
    work: Work, scalars: Array, scratch: Array, state: Parts, record: Parts, variant: Parts
) -> None:
    window, block, position = work.window, work.block, np.int64(0)
    while position < block.order.shape[1]:
        count, position = fill(window, block, block.stream[scalars[0].run], position)
        for s in scalars:
            if s.live:
                read_labels(window, count, block.y[block.target[s.run]], scratch.shape[1] == 1)
                _scan(work, s, count, scratch, state, record, variant)
