"""The main job: a sweep of both families that is killed twice, resumes, and ends in a report.

Its tables must be exactly those of an unbroken sweep. On the simulated card it is a small copy.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch
from tqdm import tqdm

import torchbudget as tb
from scripts.gpu_check import cards
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.tile import TileRun

_KILLED_IN = ("AER", "SS")


def job(is_small: bool) -> dict[str, Any]:
    """Return 4,212 runs on MNIST, or 78 on scikit-learn's digits."""
    source = "digits" if is_small else "mnist"
    budgets, rates = [2, 4, 8], [0.01, 0.03, 0.1]
    return {
        "seeds": 2 if is_small else 108,
        "data": {"source": source, "classes": [3, 5], "center": True, "normalize": True},
        "learners": [
            {"name": "aer", "k": budgets, "radius": [28, 56, 112], "lam": [0.15, 0.25, 0.4]},
            {"name": "adaptive-moments", "k": budgets},
            {"name": "ss", "rate": rates, "reg": [0.3, 1]},
            {"name": "random-sampler", "rate": rates},
        ],
    }


def check(spec: dict[str, Any], device: str, folder: Path) -> None:
    whole, broken = folder / "whole", folder / "resumed"
    # A spawned process has its own number of threads, on which a product's last bits depend.
    flags = device, torch.get_num_threads()
    for learner in _KILLED_IN:
        arguments = learner, spec, broken, *flags
        victim = multiprocessing.get_context("spawn").Process(target=_die, args=arguments)
        victim.start()
        victim.join()
        if victim.exitcode != -signal.SIGKILL or not any(broken.glob("work/*.checkpoint")):
            sys.exit(f"The sweep did not get as far as being killed in {learner}.")
        print(f"Killed in the middle of {learner}'s stream.", flush=True)
    _sweep(spec, broken, *flags)
    start = time.perf_counter()
    results = _sweep(spec, whole, *flags)
    seconds, n_steps = time.perf_counter() - start, results["examples_seen"].sum()
    for table in ("results.parquet", "curves.parquet"):
        tables = (pd.read_parquet(out / table) for out in (broken, whole))
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    place = {"cpu": f"{flags[1]} threads of the CPU", "simulated": "the simulated card"}.get(device)
    print(
        f"Resumed, {len(results):,} runs on {spec['data']['source']} wrote the same tables.\n"
        f"Unbroken, they took {seconds:.0f} s on {place or torch.cuda.get_device_name()}: "
        f"{len(results) / seconds:,.1f} runs and {n_steps / seconds:,.0f} run-steps a second.\n"
        f"The report is {tb.write_report(broken)}",
        flush=True,
    )


def _sweep(spec: dict[str, Any], out: Path, device: str, threads: int) -> pd.DataFrame:
    with cards.in_place(device):
        device = "cpu" if device == "cpu" else "cuda"
        return tb.run_sweep(spec, out, device=device, threads=threads, memory="4GB", progress=False)


def _die(learner: str, *arguments: Any) -> None:
    # A card may finish before a checkpoint is due, so the step decides here and not the clock.
    def save_and_die(tile: TileRun, batch: Batch | None) -> None:
        is_victim = batch and type(batch.driver.module).__name__ == learner
        if batch and is_victim and batch.step >= batch.n_steps // 10:
            tile._save(batch)
            os.kill(os.getpid(), signal.SIGKILL)

    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which the kill would leak
    with mock.patch.object(TileRun, "_save_if_due", save_and_die):
        _sweep(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/main-job", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu", "simulated"],
        help="by default a card if there is one; else the CPU, and then the simulated card",
    )
    parser.add_argument("--out", type=Path, default=Path("checkpoints"), help="gets a new folder")
    options = parser.parse_args()
    usual = ["cuda"] if torch.cuda.is_available() else ["cpu", "simulated"]
    options.out.mkdir(parents=True, exist_ok=True)
    for device in [options.device] if options.device else usual:
        folder = tempfile.mkdtemp(prefix=f"main-job-{device}-", dir=options.out)
        check(job(is_small=device == "simulated"), device, Path(folder))


if __name__ == "__main__":
    main()
