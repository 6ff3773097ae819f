"""Time the first steps of a batch: to estimate a sweep, and to choose each learner's device."""

import math
import time
from contextlib import suppress

import numpy as np

from torchbudget.core import memory
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.costs import Costs
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.sizing import Cost, Sizer, alike
from torchbudget.sweep.storage.directory import log

_TRIAL_SECONDS = 0.5
_WORTH_A_TRIAL = 1.0  # seconds on the host; a card would save less than its trial took
_TRIAL_SIZES = 1, 32, 256, 2048, 16384
_FIRST_BLOCK = 64
_MOST_TRIALS = 4  # of one learner on one device


def faster_devices(
    costs: Costs, runs: np.ndarray, divisor: int, machine: Machine
) -> dict[str, str]:
    """Return "cpu" or "cuda" for the learner of each of these runs."""
    placement = {}
    for name, own in costs.grid.by_learner(runs).items():
        on_host = on_card = math.inf
        with suppress(MemoryError):
            on_host = expected_seconds(costs, own, divisor, machine.on("cpu"))
        try:
            if on_host > _WORTH_A_TRIAL:
                on_card = expected_seconds(costs, own, divisor, machine)
        except (MemoryError, RuntimeError) as error:  # a card that is full, or that torch lacks
            log.warning("%s cannot run on the card: %s", name, str(error).partition("\n")[0])
        placement[name] = "cuda" if on_card < on_host else "cpu"
    return placement


def placement_text(placement: dict[str, str]) -> str:
    places = [
        f"{', '.join(names)} on {device}"
        for device in ("cuda", "cpu")
        if (names := [name for name, its in placement.items() if its == device])
    ]
    return f"By a short trial of each device: {'; '.join(places)}. --device overrides this."


def expected_seconds(costs: Costs, runs: np.ndarray, divisor: int, machine: Machine) -> float:
    """Return the time that some runs of one learner would take on this machine."""
    seconds = 0.0
    trials: dict[int, tuple[float, Cost]] = {}
    for piece in alike(costs.grid, runs):
        sizer, places = costs.sizer(piece[0], machine), costs.grid.places(piece)
        kind = int(costs.grid.batchable[places.setting[0]])
        if kind not in trials and len(trials) < _MOST_TRIALS:
            first = piece[: sizer.batch_ends(places, divisor)[0]]
            trials[kind] = _seconds_a_run(costs, sizer, first, divisor), sizer.cost
        per_run, tried = trials.get(kind) or next(iter(trials.values()))
        seconds += len(piece) * per_run * sizer.cost.shape.n_rows / tried.shape.n_rows
    return seconds


def _seconds_a_run(costs: Costs, sizer: Sizer, runs: np.ndarray, divisor: int) -> float:
    machine = sizer.machine

    def begun(n_runs: int) -> Batch:
        some = runs[:n_runs]
        return Batch(costs.grid, costs.load, some, divisor, machine)

    def scoring_seconds(batch: Batch) -> float:
        started = time.perf_counter()
        batch.score(len(batch.stops) - 1)
        return time.perf_counter() - started

    # First steps load the data and the kernels, which on a card depend on the number of runs.
    # Where scoring means solving, a whole batch would be no short trial.
    for n_runs in np.unique(np.minimum(_TRIAL_SIZES, len(runs))).tolist():
        batch = begun(n_runs)
        batch.advance(1, scored=False)
        if scoring_seconds(batch) > _TRIAL_SECONDS and n_runs > 1:
            break
    del batch
    started = time.perf_counter()
    batch = begun(n_runs)
    block_steps = sizer.block_steps(n_runs, len(np.unique(batch.seeds)))
    built = now = time.perf_counter()
    with suppress(MemoryError), memory.at_most(machine.memory // 4):
        while batch.step < batch.n_steps and now - built < _TRIAL_SECONDS:
            batch.advance(min(block_steps, max(4 * batch.step, _FIRST_BLOCK)), scored=False)
            now = time.perf_counter()
    learning = (now - built) * batch.n_steps / max(batch.step, 1)
    return (built - started + learning + scoring_seconds(batch) * len(batch.stops)) / n_runs
