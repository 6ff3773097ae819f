"""Ratios between our own timings on the CPU: threads, growth, and what a sweep adds."""

import functools
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

import torchbudget as tb
from benchmarks import measure
from benchmarks.workloads import WORKLOADS, Rows, Workload, generated
from torchbudget.engines.engine import Engine

Line = tuple[str, str]

_SCALED = ("AER, k = 4, MNIST", "SS, d = 16", "SS, MNIST")


def lines(quick: bool) -> Iterator[Line]:
    yield from threads_and_growth(quick)
    yield from width(quick)
    yield from every_label(quick, measure.machine_rates("cpu", quick))
    yield from sweep_overhead(quick)


def _seconds(load: Workload, rows: Rows, n_runs: int, n_steps: int, n_threads: int = 1) -> float:
    generator = torch.Generator().manual_seed(0)
    order = torch.randint(len(rows.y), (n_runs, n_steps), generator=generator)

    def work() -> None:
        learner, stream = load.make(rows, range(n_runs))
        learner.learn(rows.x, rows.y, order=order[: int(stream[-1]) + 1], stream=stream)

    torch.set_num_threads(n_threads)
    try:
        return measure.least_seconds(work)
    finally:
        torch.set_num_threads(1)


def threads_and_growth(quick: bool) -> Iterator[Line]:
    for load in (load for load in WORKLOADS if load.title in _SCALED):
        rows = load.rows(quick)
        runs, steps = (1 if quick else min(load.tile // 32, 32)), len(rows.y)
        seconds = functools.partial(_seconds, load, rows)
        # In turns, so that a busy spell of the machine does not fall on one side alone.
        turns = [[seconds(8 * runs, steps, n) for n in (1, 2)] for _ in range(1 if quick else 2)]
        one, two = map(min, zip(*turns, strict=True))
        yield f"{load.title}: speed of two threads over one", f"{one / two:.2f}×"
        base = seconds(2 * runs, steps)
        more = seconds(20 * runs, steps) / base, seconds(2 * runs, 10 * steps) / base
        yield (
            f"{load.title}: time of 10× the runs; of 10× the steps",
            "{:.1f}×; {:.1f}×".format(*more),
        )


def width(quick: bool) -> Iterator[Line]:
    load, n_steps = WORKLOADS[0], 100 if quick else 200_000
    narrow, wide = (
        _seconds(load, generated(10 if quick else 500, d), 16, n_steps) for d in (1000, 100_000)
    )
    yield "AER: time of a step at d = 100,000 over d = 1,000", f"{wide / narrow:.1f}×"


def every_label(quick: bool, rates: measure.Rates) -> Iterator[Line]:
    """RLS on rows with no zeros, against the 4d² operations of Px and a rank-one update."""
    rows = generated(50 if quick else 10_000, 784)
    seconds = measure.least_seconds(lambda: tb.RLS(784).learn(rows.x, rows.y))
    share = 4 * 784**2 * len(rows.y) / seconds / rates.operations
    yield "RLS, every label, dense d = 784: share of the matrix-multiply rate", f"{share:.0%}"


def sweep_overhead(quick: bool) -> Iterator[Line]:
    lams = [6, 8, 12, 20, 30]
    spec = {
        "seeds": 2 if quick else 200,
        "validation": 0,
        "data": {"source": "digits" if quick else "mnist", "classes": [3, 5], "center": True},
        "learners": [{"name": "aer", "k": [2, 4, 8], "radius": [4, 6, 8, 12, 16], "lam": lams}],
    }
    in_kernels, call = 0.0, Engine.__call__

    def timed(*arguments: Any) -> None:
        nonlocal in_kernels
        start = time.perf_counter()
        call(*arguments)
        in_kernels += time.perf_counter() - start

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Engine, "__call__", timed):
        whole = measure.seconds(lambda: tb.run_sweep(spec, out, device="cpu", progress=False))
    what = f"A whole AER sweep over its {in_kernels:.0f} s of kernels, tested at 8 points a run"
    yield what, f"{whole / in_kernels:.2f}×"
