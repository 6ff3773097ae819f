"""What a sweep would take, found without writing anything."""

import numpy as np

from torchbudget.sweep.results.halving import outcomes, rounds
from torchbudget.sweep.running.plan import cut
from torchbudget.sweep.running.run import Sweep
from torchbudget.sweep.running.sizing import alike
from torchbudget.sweep.running.trial import expected_seconds, faster_devices, placement_text
from torchbudget.sweep.units import duration_text, size_text

# Parts take 8 bytes for each of about twelve measures and 160 for blocks, and the tables 30 more.
_DISK_BYTES_A_POINT = 290


def dry_run(sweep: Sweep) -> str:
    """Return the runs, memory, disk and time that remain. The time comes from a short trial."""
    grid, costs, machine = sweep.grid, sweep.costs, sweep.machine
    halving = sweep.spec.options.halving
    *_, current = rounds(sweep.finished, halving)
    divisor = current.divisor
    runs = np.flatnonzero(current.wanted & (sweep.finished.part(divisor) < 0))
    with machine.in_use(), sweep.spec.names.in_reach():
        placement = faster_devices(costs, runs, divisor, machine) if machine.may_choose else {}
        seconds = sum(
            expected_seconds(costs, own, divisor, machine.on(placement.get(name)))
            for name, own in grid.by_learner(runs).items()
        )
    seconds *= 1 + current.n_later  # each later round takes about as long as this one
    peak = disk = 0
    for piece in alike(grid, runs):
        sizer = costs.sizer(piece[0], machine.on(placement.get(grid.learner_of(piece[0]))))
        cost, places = sizer.cost, grid.places(piece)
        size = sizer.batch_ends(places, divisor)[0]
        n_seeds = len(np.unique(places.seed[:size]))
        peak = max(peak, size * cost.run_bytes + n_seeds * cost.shape.bytes_per_seed)
        n_points = np.where(places.split > 0, 1, cost.n_points).sum()
        kept = len(piece) * cost.weight_bytes * sweep.spec.options.keep_weights
        disk += int(n_points) * _DISK_BYTES_A_POINT + kept
    n_finished = np.count_nonzero(outcomes(sweep.finished, halving).divisors)
    n_tiles = len(cut(grid, runs, divisor, costs, machine, placement))
    where = f" on {machine.device}"
    where += f", {machine.threads} threads" * (machine.device.type == "cpu")
    where = f". {placement_text(placement)}" if placement else where
    return (
        f"runs    {len(grid):,}, of which {n_finished:,} are finished; {n_tiles:,} tiles to do\n"
        f"memory  about {size_text(peak)} of the {size_text(machine.memory)} allowed\n"
        f"disk    about {size_text(disk)} more in {sweep.directory.path}\n"
        f"time    about {duration_text(seconds)}{where}"
    )
