"""Kill MNIST sweeps in mid-stream, resume them, and compare their tables with unbroken ones."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

from torchbudget.data.builtin import mnist
from torchbudget.data.disk import data_root
from torchbudget.data.source import DataError
from torchbudget.sweep import run_sweep
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.tile import TileRun

LEARNERS: dict[str, dict[str, object]] = {
    "aer": {"k": [2, 4, 8], "radius": [4, 16, 64], "lam": [0.1, 1]},
    "ss": {"threshold": [0.1, 0.3]},
}
_DOWNLOAD_PATIENCE = 10  # seconds


def mnist_root(folder: Path) -> Path:
    """Return the root of MNIST, or on a machine that cannot get it, of noise in its format."""
    try:
        mnist.mnist_images(data_root(None))
    except DataError as error:
        print(f"{error}\nGoing on with random images IN PLACE OF MNIST.")
        return write_noise(folder, 60_000)
    return data_root(None)


def write_noise(folder: Path, n_images: int) -> Path:
    generator = np.random.default_rng(0)
    shapes = [shape for n in (n_images, n_images // 6) for shape in ((n, 28, 28), (n,))]
    for name, shape in zip(mnist.FILES, shapes, strict=True):
        header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
        cells = generator.integers(256 if len(shape) > 1 else 10, size=shape, dtype=np.uint8)
        (folder / name.removesuffix(".gz")).write_bytes(header + cells.tobytes())
    return folder


def check(learner: str, root: Path, n_seeds: int, device: str, folder: Path) -> None:
    data = {"source": "mnist", "root": str(root), "classes": [3, 5], "normalize": True}
    spec = {"seeds": n_seeds, "data": data, "learners": [{"name": learner, **LEARNERS[learner]}]}
    whole, broken = folder / f"{learner}-whole", folder / f"{learner}-broken"
    # A spawned process has its own number of threads, on which a product's last bits depend.
    flags = {"device": device, "threads": torch.get_num_threads()}
    victim = multiprocessing.get_context("spawn").Process(target=_die, args=(spec, broken, flags))
    victim.start()
    victim.join()
    if victim.exitcode != -signal.SIGKILL or not any(broken.glob("work/*.checkpoint")):
        sys.exit(f"The {learner} sweep did not get as far as being killed with a checkpoint.")
    for out in (broken, whole):
        n_runs = _sweep(spec, out, flags)
    for table in ("results.parquet", "curves.parquet"):
        tables = (pd.read_parquet(out / table) for out in (broken, whole))
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    print(f"Killed and resumed, {n_runs:,} runs of {learner} wrote the same tables.")


def _sweep(spec: dict[str, Any], out: Path, flags: dict[str, Any]) -> int:
    return len(run_sweep(spec, out, memory="4GB", progress=False, **flags))


def _die(*arguments: Any) -> None:
    # A card may finish before a checkpoint is due, so the step decides here and not the clock.
    def save_and_die(tile: TileRun, batch: Batch | None) -> None:
        if batch and batch.step >= batch.n_steps // 10:
            tile._save(batch)
            os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch.object(TileRun, "_save_if_due", save_and_die):
        _sweep(*arguments)


def main(device: str) -> None:
    socket.setdefaulttimeout(_DOWNLOAD_PATIENCE)
    with tempfile.TemporaryDirectory() as folder:
        root = mnist_root(Path(folder))
        for learner in LEARNERS:
            check(learner, root, 2 if device == "cpu" else 200, device, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
