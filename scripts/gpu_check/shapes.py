"""Time the candidate launch shapes. The fastest belong in the functions that are named."""

import sys
import time
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import torch

from scripts.gpu_check.workloads import Workload
from torchbudget.engines.gradient import gpu as gradient
from torchbudget.engines.sampler import gpu as sampler


class Trial(NamedTuple):
    workload: Workload
    n_runs: int
    n_steps: int
    module: ModuleType
    chooser: str
    shapes: Sequence[Any]


def _gradient(name: str, d: int, n_runs: int, *shapes: tuple[Any, ...]) -> Trial:
    workload = Workload(name, d, {"radius": 8, "lam": 0.1} if name == "AER" else {})
    return Trial(
        workload, n_runs, 4000, gradient, "launch_shape", [gradient.Shape(*s) for s in shapes]
    )


def _sampler(d: int, n_runs: int, n_steps: int, *shapes: tuple[int, int]) -> Trial:
    chooser = "fused_shape" if d <= sampler.WIDEST_FUSED else "scan_shape"
    candidates = [sampler.Shape(*shape) for shape in shapes]
    return Trial(
        Workload("SS", d, {"threshold": 0.1}), n_runs, n_steps, sampler, chooser, candidates
    )


TRIALS = [
    _gradient("AER", 784, 8192, (True, 1, 64), (True, 1, 80), (False, 2), (False, 4)),
    _gradient("AER", 128, 8192, (True, 1)),
    _gradient("AER", 256, 8192, (False, 1)),
    _gradient("AER", 100_000, 1024, (True, 1), (True, 2)),
    _gradient("AELR", 784, 8192, (True, 1, 80), (False, 4)),
    _gradient("AELR", 128, 8192, (True, 1)),
    _sampler(16, 8192, 20_000, (16, 1), (32, 2), (64, 2), (128, 4)),
    _sampler(64, 4096, 4000, (16, 4), (64, 8)),
    _sampler(784, 512, 2048, (32, 1), (32, 2), (64, 8), (128, 16)),
]


def rate(trial: Trial, device: str) -> float:
    """Return run-steps a second: the better of two calls, the first of which may compile."""
    size = (trial.n_runs, trial.n_steps) if device != "cpu" else (1, 1)
    seconds = []
    for _ in range(2):
        learn = trial.workload.prepare(*size, device)
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        learn()  # ends by reading the faults back, so the work is done
        seconds.append(time.perf_counter() - start)
    return size[0] * size[1] / min(seconds)


def main(device: str) -> None:
    for trial in TRIALS:
        print(f"{trial.workload}, {trial.n_runs} runs: {trial.module.__name__}.{trial.chooser}")
        print(f"  {rate(trial, device):10.3g} run-steps/s  as it is", flush=True)
        for shape in trial.shapes:
            with mock.patch.object(trial.module, trial.chooser, return_value=shape):
                print(f"  {rate(trial, device):10.3g} run-steps/s  {shape}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
