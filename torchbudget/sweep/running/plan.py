"""Cut the runs that remain into tiles, the units that workers claim and that files hold."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchbudget.core.files import Bundle
from torchbudget.sweep.running.batch import saved_runs, within
from torchbudget.sweep.running.costs import Costs
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.sizing import alike
from torchbudget.sweep.running.trial import faster_devices
from torchbudget.sweep.spec.grid import Grid, name_of
from torchbudget.sweep.storage.directory import Finished, version_of
from torchbudget.sweep.storage.locks import is_locked

_TILES_WANTED = 32  # before tiles grow past one batch
_TILES_A_WORKER = 4
_LEAST_SHARED_SECONDS = 0.05  # of a tile that is cut short so that every worker has some
_MOST_BATCHES = 16
_LEAST_RUNS = 8
_MOST_RESULT_BYTES = 2**26


@dataclass(frozen=True)
class Tile:
    grid: Grid
    runs: np.ndarray  # of one task and one kind of learner, sorted by seed, split and setting
    divisor: int
    older_version: int | None = None  # of its learner, if another release began it

    @property
    def learner(self) -> str:
        return self.grid.learner_of(self.runs[0])

    def describe(self) -> Bundle:
        described = self.grid.describe(self.runs, self.divisor)
        if self.older_version is not None:
            described.header["learners"][self.learner]["version"] = self.older_version
        return described

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.describe())


class Plan(NamedTuple):
    tiles: list[Tile]  # those already finished too, so that positions stay as they were
    memory: int
    host_memory: int
    n_workers: int
    placement: dict[str, str]  # each learner's faster device, if a trial was made

    def machine_for(self, tile: Tile, machine: Machine) -> Machine:
        resumed = machine.resuming(self.memory, self.host_memory)
        return resumed.on(self.placement.get(tile.learner))


def stored_plan(
    finished: Finished, missing: np.ndarray, divisor: int, costs: Costs, machine: Machine
) -> Plan:
    """Return the directory's plan if it still leads to the missing runs, else store a new one."""
    directory, grid = finished.directory, finished.grid
    path, grid_name = directory.work / f"plan-{divisor}.safetensors", name_of(grid.bundle())
    stored = directory.read(path, "The runs that remain are planned afresh.")
    plan = _unpack(stored, grid, divisor) if stored and stored.header["grid"] == grid_name else None
    if plan and not _still_serves(plan, finished, missing, machine):
        plan = None
    if plan and (plan.placement or not machine.may_choose):
        return plan
    runs = np.flatnonzero(missing)
    placement = faster_devices(costs, runs, divisor, machine) if machine.may_choose else {}
    if plan:
        plan = plan._replace(placement=placement)
    else:
        left = missing.copy()
        tiles = list(_begun_tiles(finished, left, divisor))
        tiles += cut(grid, np.flatnonzero(left), divisor, costs, machine, placement)
        plan = Plan(tiles, machine.memory, machine.host_memory, machine.n_workers, placement)
    directory.write(path, _pack(plan, grid_name))
    return plan


def cut(
    grid: Grid,
    runs: np.ndarray,
    divisor: int,
    costs: Costs,
    machine: Machine,
    placement: Mapping[str, str] | None = None,
) -> list[Tile]:
    """Return tiles of whole batches: few enough files, and enough tiles to share."""
    groups = alike(grid, runs)
    run_seconds = [costs.of(piece[0]).run_seconds(divisor) for piece in groups]
    total = sum(len(piece) * seconds for piece, seconds in zip(groups, run_seconds, strict=True))
    tile_seconds = max(total / (_TILES_A_WORKER * machine.n_workers), _LEAST_SHARED_SECONDS)
    pieces = []
    for piece, seconds in zip(groups, run_seconds, strict=True):
        share = math.ceil(tile_seconds / seconds) if machine.n_workers > 1 else len(piece)
        sizer = costs.sizer(piece[0], machine.on((placement or {}).get(grid.learner_of(piece[0]))))
        pieces.append((piece, share, sizer.batch_ends(grid.places(piece), divisor, share)))
    n_batches = sum(len(ends) for *_, ends in pieces)
    wanted = np.clip(n_batches // _TILES_WANTED, 1, _MOST_BATCHES)
    tiles = []
    for piece, share, ends in pieces:
        cost = costs.of(piece[0])
        room = min(machine.host_memory // 16, _MOST_RESULT_BYTES)
        most = room // (cost.result_bytes + cost.weight_bytes)
        start = count = 0
        for end, following in zip(ends, [*ends[1:], math.inf], strict=True):
            count += 1
            enough = (count >= wanted or following - start > most) and end - start >= _LEAST_RUNS
            if enough or following - start > share:
                tiles.append(Tile(grid, piece[start:end], divisor))
                start, count = end, 0
    return tiles


def _still_serves(plan: Plan, finished: Finished, missing: np.ndarray, machine: Machine) -> bool:
    unfinished = [tile for tile in plan.tiles if missing[tile.runs].all()]
    if finished.recompute and any(tile.older_version is not None for tile in unfinished):
        return False
    claims = finished.directory.work.glob("*.claim")
    if machine.n_workers > plan.n_workers and not any(map(is_locked, claims)):
        return False
    return bool(sum(len(tile.runs) for tile in unfinished) == missing.sum())


def _begun_tiles(finished: Finished, missing: np.ndarray, divisor: int) -> Iterator[Tile]:
    """Yield a tile for each checkpoint that is of use, and take its runs out of ``missing``."""
    directory, grid = finished.directory, finished.grid
    for path in sorted(directory.work.glob("*.checkpoint")):
        begun = directory.read(path, "That tile starts again.")
        if begun is None:
            path.unlink(missing_ok=True)
            continue
        runs = grid.locate(begun)
        if not is_locked(path.with_suffix(".claim")):  # the rest can be planned afresh
            runs = runs[: begun.header["n_finished"] + saved_runs(within(begun.arrays, "batch."))]
        if begun.header["divisor"] != divisor or runs.min() < 0 or not missing[runs].all():
            continue
        is_older = version_of(begun) != grid.learners[grid.learner_of(runs[0])].version
        if not (is_older and finished.recompute):
            tile = Tile(grid, runs, divisor, version_of(begun) if is_older else None)
            path.replace(directory.checkpoint(tile.name))
            missing[runs] = False
            yield tile


def _pack(plan: Plan, grid_name: str) -> Bundle:
    header: dict[str, Any] = plan._asdict() | {"grid": grid_name}
    header["older_versions"] = [tile.older_version for tile in header.pop("tiles")]
    runs = [tile.runs for tile in plan.tiles]
    return Bundle(header, {"runs": np.concatenate(runs), "ends": np.cumsum([*map(len, runs)])})


def _unpack(stored: Bundle, grid: Grid, divisor: int) -> Plan:
    header, arrays = stored
    pieces = zip(
        np.split(arrays["runs"], arrays["ends"][:-1]), header["older_versions"], strict=True
    )
    tiles = [Tile(grid, runs, divisor, version) for runs, version in pieces]
    return Plan(tiles, *(header[field] for field in Plan._fields[1:]))
