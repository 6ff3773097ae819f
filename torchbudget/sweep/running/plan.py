"""Cut the runs that remain into tiles, the units that workers claim and that files hold."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.sizing import Costs
from torchbudget.sweep.spec.grid import Grid, name_of
from torchbudget.sweep.storage.directory import Finished
from torchbudget.sweep.storage.files import Bundle

_TILES_WANTED = 32  # to share among workers, before tiles grow past one batch
_MOST_BATCHES = 16
_LEAST_RUNS = 8
_MOST_RESULT_BYTES = 2**26


@dataclass(frozen=True)
class Tile:
    grid: Grid
    runs: np.ndarray  # of one task and one kind of learner, sorted by seed, split and setting
    divisor: int

    def describe(self) -> Bundle:
        return self.grid.describe(self.runs, self.divisor)

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.describe())


class Plan(NamedTuple):
    tiles: list[Tile]  # those already finished too, so that positions stay as they were
    memory: int


def stored_plan(
    finished: Finished, missing: np.ndarray, divisor: int, costs: Costs, machine: Machine
) -> Plan:
    """Return the directory's plan if it still leads to the missing runs, else store a new one."""
    directory, grid = finished.directory, finished.grid
    path, grid_name = directory.work / f"plan-{divisor}.safetensors", name_of(grid.bundle())
    stored = directory.read(path, "The runs that remain are planned afresh.")
    if stored and stored.header["grid"] == grid_name:
        pieces = np.split(stored.arrays["runs"], stored.arrays["ends"][:-1])
        unfinished = [runs for runs in pieces if missing[runs].all()]
        if sum(map(len, unfinished)) == missing.sum():
            return Plan([Tile(grid, runs, divisor) for runs in pieces], stored.header["memory"])
    tiles, missing = [], missing.copy()
    for checkpoint in sorted(directory.work.glob("*.checkpoint")):
        begun = directory.read(checkpoint, "That tile starts again.")
        if begun is None:
            checkpoint.unlink(missing_ok=True)
        elif begun.header["divisor"] == divisor:
            runs = grid.locate(begun)
            if runs.min() >= 0 and missing[runs].all():
                tiles.append(Tile(grid, runs, divisor))
                checkpoint.replace(directory.checkpoint(tiles[-1].name))
                missing[runs] = False
    tiles += cut(grid, np.flatnonzero(missing), divisor, costs, machine)
    runs = np.concatenate([tile.runs for tile in tiles])
    ends = np.cumsum([len(tile.runs) for tile in tiles])
    header = {"grid": grid_name, "memory": machine.memory}
    directory.write(path, Bundle(header, {"runs": runs, "ends": ends}))
    return Plan(tiles, machine.memory)


def cut(grid: Grid, runs: np.ndarray, divisor: int, costs: Costs, machine: Machine) -> list[Tile]:
    """Return tiles of whole batches: few enough files, and enough tiles to share."""
    pieces = [
        (piece, costs.sizer(piece[0], machine).batch_ends(grid.places(piece), divisor))
        for piece in alike(grid, runs)
    ]
    n_batches = sum(len(ends) for _, ends in pieces)
    wanted = np.clip(n_batches // _TILES_WANTED, 1, _MOST_BATCHES)
    tiles = []
    for piece, ends in pieces:
        cost = costs.of(piece[0])
        room = min(machine.memory // 16, _MOST_RESULT_BYTES)
        most = room // (cost.result_bytes + cost.weight_bytes)
        start = count = 0
        for end, following in zip(ends, [*ends[1:], None], strict=True):
            count += 1
            enough = count >= wanted or (following or end) - start > most
            if following is None or (enough and end - start >= _LEAST_RUNS):
                tiles.append(Tile(grid, piece[start:end], divisor))
                start, count = end, 0
    return tiles


def alike(grid: Grid, runs: np.ndarray) -> list[np.ndarray]:
    """Group runs that can share a learner object, with those of one stream side by side."""
    if not len(runs):
        return []
    setting, task, seed, split = grid.places(runs)
    groups = grid.batchable
    kind = task * (groups.max() + 1) + groups[setting]
    order = np.argsort((kind * len(grid.seeds) + seed) * len(grid.splits) + split, kind="stable")
    return np.split(runs[order], np.flatnonzero(np.diff(kind[order])) + 1)
