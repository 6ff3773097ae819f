"""What a sweep would take, found without writing anything."""

import time
from contextlib import suppress

import numpy as np

from torchbudget import memory
from torchbudget.sweep.results.halving import outcomes, rounds
from torchbudget.sweep.results.ranking import rivals
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.machine import duration_text, size_text
from torchbudget.sweep.running.plan import alike, cut
from torchbudget.sweep.running.run import Sweep
from torchbudget.sweep.running.sizing import Cost, Sizer

_SAMPLE_SECONDS = 0.5
_MOST_SAMPLES = 20
# Parts take 8 bytes for each of about ten measures, and the tables about half as much again.
_DISK_BYTES_A_POINT = 110


def dry_run(sweep: Sweep) -> str:
    """Return the runs, memory, disk and time that remain. The time comes from a short trial."""
    grid, machine, halving = sweep.grid, sweep.machine, sweep.spec.options.halving
    *_, (divisor, wanted, _, n_later) = rounds(sweep.finished, halving)
    runs = np.flatnonzero(wanted & (sweep.finished.part(divisor) < 0))
    seconds, peak, disk = 0.0, 0, 0
    trials: dict[int, tuple[float, Cost]] = {}
    with machine.in_use():
        for piece in alike(grid, runs):
            cost = sweep.costs.of(piece[0])
            sizer, places = sweep.costs.sizer(piece[0], machine), grid.places(piece)
            size = sizer.batch_ends(places, divisor)[0]
            kind = min(int(grid.batchable[places.setting[0]]), _MOST_SAMPLES)
            if kind not in trials:
                trials[kind] = _trial(sweep, sizer, piece[:size], divisor), cost
            per_run, tried = trials[kind]
            seconds += len(piece) * per_run * cost.shape.n_rows / tried.shape.n_rows
            n_seeds = len(np.unique(places.seed[:size]))
            peak = max(peak, size * cost.run_bytes + n_seeds * cost.shape.bytes_per_seed)
            n_points = np.where(places.split > 0, 1, cost.n_points).sum()
            kept = len(piece) * cost.weight_bytes * sweep.spec.options.keep_weights
            disk += int(n_points) * _DISK_BYTES_A_POINT + kept
    if n_later:  # each later round takes about as long as this one
        contested = np.bincount(rivals(grid.settings)).max() > 1
        seconds *= 1 + contested * n_later
    n_finished = np.count_nonzero(outcomes(sweep.finished, halving).divisors)
    n_tiles = len(cut(grid, runs, divisor, sweep.costs, machine))
    where = f"{machine.device}" + f", {machine.threads} threads" * (machine.device.type == "cpu")
    return (
        f"runs    {len(grid):,}, of which {n_finished:,} are finished; {n_tiles:,} tiles to do\n"
        f"memory  about {size_text(peak)} of the {size_text(machine.memory)} allowed\n"
        f"disk    about {size_text(disk)} more in {sweep.directory.path}\n"
        f"time    about {duration_text(seconds)} on {where}"
    )


def _trial(sweep: Sweep, sizer: Sizer, runs: np.ndarray, divisor: int) -> float:
    """Return the seconds that one run takes, from the first steps of one batch."""
    # A first step, untimed, loads the data and the kernels.
    Batch(sweep.grid, sweep.load, runs[:1], divisor, sweep.machine.device).advance(1)
    started = time.perf_counter()
    batch = Batch(sweep.grid, sweep.load, runs, divisor, sweep.machine.device)
    block_steps = sizer.block_steps(len(runs), len(np.unique(batch.seeds)))
    built = now = time.perf_counter()
    with suppress(MemoryError), memory.at_most(sweep.machine.memory // 4):
        while batch.step < batch.n_steps and now - built < _SAMPLE_SECONDS:
            batch.advance(block_steps, scored=False)
            now = time.perf_counter()
    batch.score(len(batch.stops) - 1)
    scoring = (time.perf_counter() - now) * len(batch.stops)
    learning = (now - built) * batch.n_steps / max(batch.step, 1)
    return (built - started + learning + scoring) / len(runs)
