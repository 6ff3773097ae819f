"""Time the candidate launch shapes. The fastest belong in the functions that are named."""

import sys
import time
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import torch

from scripts.gpu_check.workloads import Workload
from torchbudget.engines import gpu_trust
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


# The headline workloads come first, since time may run out.
TRIALS = [
    _gradient("AER", 784, 8192, (True, 1, 64), (True, 1, 80), (False, 2), (False, 4)),
    _sampler(16, 8192, 20_000, (16, 1), (32, 2), (64, 2), (128, 4)),
    _sampler(784, 512, 2048, (32, 1), (32, 2), (64, 8), (128, 16)),
    _gradient("AER", 128, 8192, (True, 1)),
    _gradient("AERR", 4096, 8192, (True, 1), (True, 1, 128)),
    _gradient("AER", 256, 8192, (False, 1)),
    _gradient("AER", 100_000, 1024, (True, 1), (True, 2)),
    _gradient("AELR", 784, 8192, (True, 1, 80), (False, 4)),
    _gradient("AELR", 128, 8192, (True, 1)),
    _sampler(64, 4096, 4000, (16, 4), (64, 8)),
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


def main(device: str) -> int:
    failed = False
    for trial in TRIALS:
        print(f"{trial.workload}; {trial.n_runs:,} runs; {trial.chooser}")
        present = rate(trial, device)
        rates = {"as it is": present}
        print(f"  {present:9.3g} as it is", flush=True)
        for shape in trial.shapes:
            name = str(tuple(shape))
            try:
                with (
                    mock.patch.object(trial.module, trial.chooser, return_value=shape),
                    mock.patch.dict(gpu_trust._FAULTS),  # a shape that fails bars no other
                ):
                    rates[name] = rate(trial, device)
                print(f"  {rates[name]:9.3g} {name}", flush=True)
            except Exception as error:  # the other shapes are still worth the visit to a card
                print(f"     FAILED {name}: {error!r:.200}", flush=True)
                failed = True
        best = max(rates, key=rates.__getitem__)
        print(f"  fastest: {best}, {rates[best] / present:.2f}x")
    print("Run-steps a second, by (grouped, warps, registers) or (rows in a window, warps).")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
