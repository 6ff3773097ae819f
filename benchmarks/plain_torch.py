"""The kernels beside the batched torch that a user would write by hand, on the same device."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torchbudget as tb
from benchmarks import measure, workloads
from benchmarks.output import rounded


def aer(x: Tensor, y: Tensor, order: Tensor, radius: Tensor, lam: Tensor) -> Tensor:
    """Return the mean iterates of AER with k = 4. ``order`` is [runs, steps]."""
    n_runs, d = len(order), x.shape[1]
    weight, weight_sum = x.new_zeros(2, n_runs, d)
    places = torch.arange(1, d + 1, device=x.device)
    for step, rows in enumerate(order.T[..., None], 1):
        sums = weight.abs().cumsum(1)
        points = sums[:, -1:] * torch.rand(n_runs, 2, device=x.device)
        drawn = torch.searchsorted(sums, points).clamp_max(d - 1)
        margin = sums[:, -1:] * (weight.gather(1, drawn).sign() * x[rows, drawn]).mean(1, True)
        read = torch.randint(d, (n_runs, 2), device=x.device)
        moves = (y[rows] - margin) * x[rows, read] * d / (lam[:, None] * step)
        size = weight.mul_(1 - 1 / step).scatter_add_(1, read, moves).abs()
        excess = size.sort(1, descending=True).values.cumsum(1) - radius[:, None]
        weight = weight.sign() * (size - (excess / places).amax(1, True).relu()).relu()
        weight_sum += weight
    return weight_sum / order.shape[1]


def ss(x: Tensor, y: Tensor, order: Tensor, threshold: Tensor) -> Tensor:
    """Return the weights of SS, for rows of unit length."""
    n_runs, d = len(order), x.shape[1]
    weight, n_stored = x.new_zeros(n_runs, d), x.new_zeros(n_runs)
    inverse = x.new_ones(n_runs, d).diag_embed()
    for step, rows in enumerate(order.T, 1):
        row = x[rows]
        gain = inverse.bmm(row[..., None]).squeeze(2)
        spread, margin = 1 + (gain * row).sum(1), (weight * row).sum(1)
        asks = n_stored * (margin / spread).square() <= threshold * math.log(step)
        move = gain * (asks / spread)[:, None]
        weight += (y[rows] - margin)[:, None] * move
        inverse.baddbmm_(move[..., None], gain[:, None], alpha=-1)
        n_stored += asks
    return weight


def lines(quick: bool, device: str = "cpu") -> Iterator[tuple[str, str]]:
    is_small = quick and device == "cpu"
    seeds = range(1 if is_small else 16 if device == "cpu" else 512)

    def race(cls: Any, plain: Any, rows: Any, n_steps: int, n_plain: int, **axes: Any) -> str:
        dtype = torch.float32 if cls is tb.AER else torch.float64
        x, y = rows.x.to(device, dtype), rows.y.to(device, dtype)
        n_steps, n_plain = (50, 2) if is_small else (n_steps, n_plain)
        grid, generator = tb.grid(**axes, seed=seeds), torch.Generator().manual_seed(0)
        order = torch.stack([torch.randperm(n_steps, generator=generator) for _ in seeds])
        order, stream = (order % len(y)).to(device), torch.as_tensor(grid["seed"], device=device)
        settings = {name: torch.as_tensor(grid[name]).to(x) for name in axes}
        start = order[stream, :n_plain]

        def ours() -> Callable[[], Any]:
            learner = cls(x.shape[1], **grid, device=device)
            return partial(learner.learn, x, y, order=order, stream=stream)

        ours()()  # compiles
        works = ours, lambda: partial(plain, x, y, start, **settings)
        # In turns, so that a busy spell of the machine does not fall on one side alone.
        turns = [[measure.seconds(work(), device) for work in works] for _ in range(3)]
        fast, slow = map(min, zip(*turns, strict=True))
        rate, plain_rate = len(stream) * n_steps / fast, start.numel() / slow
        return f"{rate / plain_rate:.0f}×: {rounded(rate)} against {rounded(plain_rate)}"

    what = "over plain torch, in run-steps a second"
    axes = {"radius": [4.0, 6.0, 8.0, 12.0], "lam": [8.0, 12.0, 20.0, 30.0]}
    yield f"AER, d = 784, {what}", race(tb.AER, aer, workloads.centred(quick), 11_552, 200, **axes)
    rows, thresholds = workloads.low_noise(quick), torch.logspace(-1, 0.3, 16).tolist()
    yield "SS, d = 16, the same", race(tb.SS, ss, rows, 50_000, 400, threshold=thresholds)
    rows = workloads.unit(quick)
    yield "SS, d = 784, the same", race(tb.SS, ss, rows, 11_552, 40, threshold=[1.0])
