"""How far a sweep has come, read from its directory while it runs."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError, safe_open

from torchbudget.sweep.results.halving import rounds
from torchbudget.sweep.results.opening import Records, open_directory
from torchbudget.sweep.storage.directory import STATUSES
from torchbudget.sweep.storage.locks import is_locked
from torchbudget.sweep.units import duration_text


def mixed_versions(versions: Mapping[str, Collection[float]]) -> list[str]:
    """Return a sentence for each learner whose runs are of several versions."""
    return [
        f"{name} has runs of versions {' and '.join(f'{v:g}' for v in sorted(own))}, which compute "
        "differently. `torchbudget sweep --recompute` does the old ones again."
        for name, own in versions.items()
        if len(own) > 1
    ]


def status_text(directory: str | os.PathLike[str]) -> str:
    manifest, finished, halving = open_directory(directory)
    records, work, grid = Records(finished, halving), finished.directory.work, finished.grid
    n_finished, n_planned = len(runs := records.runs), records.n_planned
    share = f"{100 * n_finished // n_planned}%"
    lines = [f"{manifest['spec_name']}: {n_finished:,} of {n_planned:,} runs finished ({share})"]
    counts = np.bincount(
        records.statuses(runs, records.last("status")[runs]), minlength=len(STATUSES)
    )
    if n_finished:
        lines.append(", ".join(f"{n:,} {s}" for s, n in zip(STATUSES, counts, strict=True) if n))
    learner = grid.settings.column("learner")[grid.places(runs).setting]
    names, versions = grid.settings.levels["learner"], records.last("learner_version")[runs]
    lines += mixed_versions(
        {name: np.unique(versions[learner == n]) for n, name in enumerate(names)}
    )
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
