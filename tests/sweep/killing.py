"""Kill sweeps at random moments. Run as a program: ``killing.py KILLS``."""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from torchbudget.sweep import run_sweep
from torchbudget.sweep.running import tile

SPEC = {
    "seeds": 12,
    "curve": 12,
    "validation": 0.2,
    "keep_weights": True,
    "halving": {"rounds": 1},
    "data": {"source": "digits", "classes": [[3, 5], [1, 8]], "normalize": True},
    "learners": [
        {"name": "aer", "k": [2, 8], "radius": [4, 16], "lam": [0.1, 1]},
        {"name": "ss", "threshold": [0.1, 1], "form": ["primal", "dual"]},
        {"name": "ridge", "reg": [0.1, 1]},
    ],
}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def sweep(out):
    run_sweep(SPEC, out, device="cpu", threads=1, memory="16MB", progress=False)


def doomed_sweep(out):
    tile.CHECKPOINT_SECONDS = 0.01  # so that many kills land in the middle of a write
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sweep(out)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def survive(n_kills, folder):
    """Return how many sweeps it took to make that many kills."""
    torch.set_num_threads(1)
    sweep(folder / "unbroken")  # also loads the data and the kernels, for the forks to inherit
    started = time.monotonic()
    sweep(folder / "timed")
    duration, chance = time.monotonic() - started, random.Random(0)
    expected, n_sweeps = contents(folder / "unbroken", "*.parquet"), 0
    while n_kills:
        out, finished = folder / f"killed-{n_sweeps}", {}
        while n_kills:
            child = multiprocessing.get_context("fork").Process(target=doomed_sweep, args=(out,))
            child.start()
            child.join(chance.uniform(0, duration / 2))
            if child.is_alive():
                os.kill(child.pid, chance.choice(SIGNALS))
            child.join()
            assert child.exitcode in (0, *(-number for number in SIGNALS))
            before, finished = finished, contents(out, "parts/*")
            assert before.items() <= finished.items(), "a finished part was lost or changed"
            if child.exitcode == 0:
                break
            n_kills -= 1
        sweep(out)
        assert contents(out, "*.parquet") == expected, "the tables differ from an unbroken sweep's"
        assert not [*out.glob("work/*.checkpoint"), *out.glob("work/.tmp*")]
        n_sweeps += 1
    return n_sweeps


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count = survive(int(sys.argv[1]), Path(scratch))
    print(f"{sys.argv[1]} kills over {count} sweeps: each wrote an unbroken sweep's tables.")
