"""How far a sweep has come, read from its directory while it runs."""

import json
import os
from contextlib import suppress

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open

from torchbudget.sweep.results.halving import rounds
from torchbudget.sweep.results.tables import open_sweep
from torchbudget.sweep.results.wording import listed
from torchbudget.sweep.running.machine import duration_text
from torchbudget.sweep.spec.parsing import Halving
from torchbudget.sweep.storage.directory import STATUSES
from torchbudget.sweep.storage.files import is_locked


def mixed_versions(runs: pd.DataFrame) -> list[str]:
    """Return a sentence for each learner whose runs are of several versions."""
    versions = runs.groupby("learner", observed=True)["learner_version"].unique()
    return [
        f"{name} has runs of versions {listed([f'{v:g}' for v in sorted(own)])}, which compute "
        "differently. `torchbudget sweep --recompute` does the old ones again."
        for name, own in versions.items()
        if len(own) > 1
    ]


def status_text(directory: str | os.PathLike[str]) -> str:
    manifest, tables = open_sweep(directory)
    finished, work = tables.finished, tables.finished.directory.work
    n_finished, n_planned = len(tables.runs), tables.n_planned
    share = f"{100 * n_finished // n_planned}%"
    lines = [f"{manifest['spec_name']}: {n_finished:,} of {n_planned:,} runs finished ({share})"]
    runs = tables.compact(["learner", "status", "learner_version"])
    if counts := [f"{n:,} {s}" for s in STATUSES if (n := (runs["status"] == s).sum())]:
        lines.append(", ".join(counts))
    lines += mixed_versions(runs)
    halving = manifest["halving"] and Halving(**manifest["halving"])
    *_, (divisor, wanted, _, n_later) = rounds(finished, halving)
    if n_later:
        done = np.count_nonzero(finished.part(divisor)[wanted] >= 0)
        lines.append(f"halving: {done:,} of {wanted.sum():,} runs; {n_later} more round(s)")
    begun = 0.0
    for path in work.glob("*.checkpoint"):
        with suppress(OSError, SafetensorError, ValueError), safe_open(path, "numpy") as file:
            begun += json.loads(file.metadata().get("header", "{}")).get("done", 0)
    if n_finished < n_planned:
        if begun:
            lines.append(f"checkpoints hold the work of {begun:,.1f} runs more")
        n_workers = sum(map(is_locked, work.glob("*.claim")))
        idle = "no worker is on a tile; the same sweep command resumes"
        lines.append(f"{n_workers} worker(s) running" if n_workers else idle)
    if sessions := manifest["sessions"]:
        wall, kernel = (sum(s[key] for s in sessions) for key in ("wall_seconds", "kernel_seconds"))
        lines.append(f"ended processes took {duration_text(wall)}, {kernel / wall:.0%} in kernels")
    return "\n".join(lines)
