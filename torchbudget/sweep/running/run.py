"""Run a sweep: check it, join its directory, work through its tiles, write its tables."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from tqdm import tqdm

from torchbudget.sweep.results.halving import Round, rounds
from torchbudget.sweep.results.tables import Tables
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.plan import Plan, Tile, stored_plan
from torchbudget.sweep.running.sizing import Costs
from torchbudget.sweep.running.streams import Loader
from torchbudget.sweep.running.tile import Tally, TileRun
from torchbudget.sweep.running.workers import is_leader, parse_shard, tickets
from torchbudget.sweep.spec.grid import expand, name_of
from torchbudget.sweep.spec.parsing import SpecLike, read_spec
from torchbudget.sweep.storage.directory import Directory, Finished, versions
from torchbudget.sweep.storage.files import Bundle, DamagedError, Lock, file_checksum, read_bundle

_POLL_SECONDS = 0.2
_MOST_KEPT_DATA = 2**29


def run_sweep(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    *,
    device: torch.device | str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    shard: str | tuple[int, int] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run every run of a spec that ``out`` does not hold yet, and return the table of results.

    Args:
        spec: A TOML file, the name of an example spec, or the same keys as a dict.
        out: The sweep's directory. Default: ``checkpoints/<spec name>``.
        device: Default: CUDA where there is one, else the CPU.
        threads: Default: torch's number of threads.
        memory: A bound, in bytes or like "2GB", on the memory of the runs in hand.
        shard: ``(i, n)`` or "i/n" runs every n-th tile, and returns the rows finished so far.
        progress: Show a progress bar.
    """
    sweep = Sweep(spec, out, device=device, threads=threads, memory=memory, shard=shard)
    return sweep.run(progress)[0].to_pandas()


class Sweep:
    """A spec that has been checked against its data and its directory. Nothing is written yet."""

    def __init__(
        self,
        spec: SpecLike,
        out: str | os.PathLike[str] | None,
        *,
        shard: str | tuple[int, int] | None = None,
        **resources: Any,
    ) -> None:
        self._started = time.perf_counter()
        self.spec, self._shard = read_spec(spec), parse_shard(shard)
        self.machine = machine = Machine.of(**resources)
        default = Path("checkpoints", Path(self.spec.name).stem)
        self.directory = Directory(default if out is None else Path(out).expanduser())
        self.directory.check_is_ours()
        halving_rule = self.directory.halving_rule()
        grid, sources = expand(self.spec)
        self.grid = replace(grid, halving_rule=halving_rule)
        self.load = Loader(sources, min(machine.memory // 8, _MOST_KEPT_DATA))
        self.costs = Costs(self.spec, self.grid, self.load, machine)
        self.finished = Finished(self.directory, self.grid)
        self.finished.refresh()
        self.tally = Tally()

    def about(self) -> dict[str, Any]:
        """Return what the manifest says of the spec."""
        halving = self.spec.options.halving and self.spec.options.halving.model_dump()
        return {
            "sweep": name_of(Bundle({"grid": name_of(self.grid.bundle()), "halving": halving}, {})),
            "spec_name": self.spec.name,
            "spec_folder": str(self.spec.folder),
            "spec_folder_relative": os.path.relpath(
                self.spec.folder.resolve(), self.directory.path.resolve()
            ),
            "spec": self.spec.text,
            "halving": halving,
            "halving_rule": self.grid.halving_rule,
            "notes": self.costs.notes,
            "versions": versions(),
        }

    def run(self, progress: bool) -> tuple[pa.Table, Tables]:
        with self.directory.joined(self.grid, self.about()), self.machine.in_use():
            try:
                for current in rounds(self.finished, self.spec.options.halving):
                    self._run_round(current, progress and is_leader())
                with self.directory.gate():
                    self.finished.refresh()
                    tables = Tables(self.finished, self.spec.options.halving)
                    results = tables.results()
                    if len(tables.runs) == tables.n_planned:
                        self._finish(tables, results)
            except BaseException:
                with suppress(Exception):  # the first fault is the one to report
                    self._record_session()
                raise
            self._record_session()
        return results, tables

    def _run_round(self, current: Round, progress: bool) -> None:
        divisor, wanted = current.divisor, current.wanted
        with self.directory.gate():
            self.finished.refresh()
            missing = wanted & (self.finished.part(divisor) < 0)
            if not missing.any():
                return
            plan = stored_plan(self.finished, missing, divisor, self.costs, self.machine)
        own = plan.tiles[self._shard.number :: self._shard.n_shards]
        # The next round of halving needs all of this one, so a shard then helps with the rest.
        needed = [t for t in (plan.tiles if current.n_later else own) if missing[t.runs].all()]
        steps = {id(t): max(self.costs.of(t.runs[0]).shape.n_rows // divisor, 1) for t in needed}
        n_wanted = int(wanted.sum()) if self._shard.n_shards == 1 else None
        with _Bar(needed, steps, n_wanted, divisor, progress) as bar:
            queue = f"{self.directory.path.resolve()}/{plan.tiles[0].name}/{len(own)}"
            for ticket in tickets(queue, len(own)):
                if id(own[ticket]) in steps:
                    self._try(own[ticket], plan, bar)
                for tile in own[bar.checked : ticket]:  # those that went to other workers
                    if progress and id(tile) in steps and self.finished.has(tile.name):
                        bar.show(tile, len(tile.runs))
                bar.checked = max(ticket - 4 * int(os.environ.get("WORLD_SIZE", 1)), 0)
            while needed := [tile for tile in needed if not self._try(tile, plan, bar)]:
                time.sleep(_POLL_SECONDS)

    def _try(self, tile: Tile, plan: Plan, bar: "_Bar") -> bool:
        """Run a tile unless another process has it. Return whether it is finished."""
        if not self.finished.has(tile.name):
            with Lock(self.directory.work / f"{tile.name}.claim") as claim:
                if not claim.take():
                    return False
                if not self.finished.has(tile.name):
                    TileRun(
                        tile,
                        self.directory,
                        self.load,
                        self.costs.sizer(tile.runs[0], self.machine.resuming(plan.memory)),
                        self.spec.options.keep_weights,
                        self.tally,
                        lambda done: bar.show(tile, done),
                    ).run()
                claim.path.unlink(missing_ok=True)
        bar.show(tile, len(tile.runs))
        return self.finished.has(tile.name)

    def _finish(self, tables: Tables, results: pa.Table) -> None:
        """Write the tables unless they are there already, and clear away spent files."""
        directory, manifest = self.directory, self.directory.read_manifest() or {}

        def stamp() -> dict[str, str | None]:
            made_of = Bundle({"sweep": manifest["sweep"], "parts": sorted(self.finished.tiles)}, {})
            names = ("results.parquet", "curves.parquet")
            return {"of": name_of(made_of)} | {n: file_checksum(directory.path / n) for n in names}

        if manifest.get("tables") != stamp():
            tables.write(results, self.machine.memory)
            directory.write_manifest(manifest | {"tables": stamp()})
        for tile in self.finished.damaged:
            directory.part(tile).replace(directory.work / f"{tile}.damaged")
        for path in directory.work.glob("*.checkpoint"):
            with suppress(DamagedError, FileNotFoundError):
                if self.grid.locate(read_bundle(path)).min() < 0:
                    continue  # its runs were taken out of the spec, and may come back
            path.unlink(missing_ok=True)

    def _record_session(self) -> None:
        if not self.tally.run_steps:
            return
        session = asdict(self.tally) | {
            "wall_seconds": time.perf_counter() - self._started,
            "ended": datetime.now(UTC).isoformat(timespec="seconds"),
            "device": str(self.machine.device),
            "threads": self.machine.threads,
            "memory": self.machine.memory,
            "versions": versions(),
        }
        with self.directory.gate():
            manifest = self.directory.read_manifest() or {}
            self.directory.write_manifest(manifest | {"sessions": [*manifest["sessions"], session]})


class _Bar(tqdm):
    """Counts steps, which gives a fair time left, and shows runs."""

    def __init__(
        self,
        tiles: list[Tile],
        steps: dict[int, int],
        n_runs: int | None,
        divisor: int,
        shown: bool,
    ) -> None:
        remaining = sum(len(tile.runs) for tile in tiles)
        self._steps, self._done, self.checked = steps, dict[int, float](), 0
        self._n_runs = n_runs or remaining
        self._runs_done = float(self._n_runs - remaining)
        self._label = f" on 1/{divisor} of the rows" * (divisor > 1)
        super().__init__(
            total=sum(len(tile.runs) * steps[id(tile)] for tile in tiles),
            desc=self._description(),
            unit=" steps",
            unit_scale=True,
            bar_format="{desc} |{bar}| {rate_noinv_fmt}, {remaining} left",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not shown,
        )

    def show(self, tile: Tile, done: float) -> None:
        more, self._done[id(tile)] = done - self._done.get(id(tile), 0), done
        self._runs_done += more
        self.desc = self._description()
        self.update(min(round(more * self._steps[id(tile)]), self.total - self.n))

    def _description(self) -> str:
        return f"{round(self._runs_done):,}/{self._n_runs:,} runs{self._label}"
