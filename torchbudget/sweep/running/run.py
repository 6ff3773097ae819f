"""Run a sweep: check it, join its directory, work through its tiles, write its tables."""

import os
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchbudget.core.files import Bundle, DamagedError, read_bundle
from torchbudget.sweep.results.halving import Round, rivals, rounds
from torchbudget.sweep.results.tables import Tables
from torchbudget.sweep.running.changes import edits, other_versions
from torchbudget.sweep.running.costs import Costs
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.plan import Plan, Tile, stored_plan
from torchbudget.sweep.running.progress import Bar
from torchbudget.sweep.running.tile import Tally, TileRun
from torchbudget.sweep.running.trial import placement_text
from torchbudget.sweep.running.workers import dealt_positions, is_leader, n_launched, parse_shard
from torchbudget.sweep.spec.grid import EDITION, Split, expand, name_of
from torchbudget.sweep.spec.options import DEFAULT_VALIDATION
from torchbudget.sweep.spec.parsing import SpecLike, parse_spec, spec_text
from torchbudget.sweep.storage.directory import Directory, Finished, Past, log, versions
from torchbudget.sweep.storage.locks import Lock, require_flock

_POLL_SECONDS = 0.2
_MOST_KEPT_DATA = 2**29
_EDITION_NOTE = (
    "This sweep keeps the defaults of torchbudget 0.1 (edition = 1), which the changelog lists. "
    "A new directory has today's."
)


def run_sweep(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    *,
    device: torch.device | str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    memory: int | str | None = None,
    shard: str | tuple[int, int] | None = None,
    recompute: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Run every run of a spec that ``out`` does not hold yet, and return the table of results.

    Args:
        spec: A TOML file, the name of an example spec, or the same keys as a dict.
        out: The sweep's directory. Default: ``checkpoints/<spec name>``.
        device: Default: for each learner, the CPU or a card, whichever a short trial finds faster.
        backend: The learners' backend: "auto", "reference", "cpu" or "triton".
        threads: Default: torch's number of threads.
        memory: A bound, in bytes or like "2GB", on the memory of the runs in hand.
        shard: ``(i, n)`` or "i/n" runs every n-th tile, and returns the rows finished so far.
        recompute: Compute again the runs that another version of their learner made.
        progress: Show a progress bar.
    """
    resources = {"device": device, "backend": backend, "threads": threads, "memory": memory}
    sweep = Sweep(spec, out, shard=shard, recompute=recompute, **resources)
    return sweep.run(progress).results().to_pandas()


class Sweep:
    """A spec that has been checked against its data and its directory. Nothing is written yet."""

    def __init__(
        self,
        spec: SpecLike,
        out: str | os.PathLike[str] | None,
        *,
        shard: str | tuple[int, int] | None = None,
        recompute: bool = False,
        **resources: Any,
    ) -> None:
        self._started = time.perf_counter()
        text, self._shard = spec_text(spec), parse_shard(shard)
        self.machine = Machine.of(**resources, n_shards=self._shard.n_shards)
        stem = Path(text.name).stem
        default = Path("checkpoints", stem if stem.strip(".") else text.name)
        self.directory = Directory(default if out is None else Path(out).expanduser())
        self.directory.check_is_ours()
        past = self.directory.past()
        self._former_digests = dict(past.former_digests)
        self.spec = parse_spec(text, past.edition, self._former_digests)
        with self.spec.names.in_reach():
            self._check(past, recompute)
        self.tally = Tally()
        self._placement: dict[str, str] = {}

    def _check(self, past: Past, recompute: bool) -> None:
        grid, sources = expand(self.spec)
        machine = self.machine
        options, contests = self.spec.options, rivals(grid)
        # It goes on once begun, so that taking settings out computes nothing again.
        has_choice = past.holds_out or contests.max() + 1 < len(contests)
        is_unsaid = options.validation is None and not options.folds
        self._holds_out = is_unsaid and bool(has_choice) and grid.edition > 1
        if options.halving and not (self._holds_out or options.validation or options.folds):
            raise self.spec.error("halving", "it ranks by validation scores. Add validation = 0.2.")
        splits = [Split(share=DEFAULT_VALIDATION)] if self._holds_out else grid.splits
        self.grid = replace(grid, splits=splits, halving_rule=past.halving_rule)
        self.load = Loader(sources, min(machine.host_memory // 8, _MOST_KEPT_DATA), self.grid)
        self.costs = Costs(self.spec, self.grid, self.load, machine)
        self.finished = Finished(self.directory, self.grid, recompute)
        self.finished.refresh()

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
            "edition": self.grid.edition,
            "holds_out": self._holds_out,
            "former_digests": self._former_digests,
            "notes": [*self.costs.notes, *[_EDITION_NOTE] * (self.grid.edition != EDITION)],
            "versions": versions(),
        }

    def run(self, progress: bool) -> Tables:
        require_flock()
        if is_leader():
            for warning in (*edits(self.finished), *other_versions(self.finished)):
                log.warning(warning)
        with (
            self.directory.joined(self.grid, self.about()),
            self.machine.in_use(),
            self.spec.names.in_reach(),
        ):
            try:
                for current in rounds(self.finished, self.spec.options.halving):
                    self._run_round(current, progress and is_leader())
                with self.directory.gate():
                    self.finished.refresh()
                    tables = Tables(self.finished, self.spec.options.halving)
                    if len(tables.runs) == tables.n_planned:
                        self._finish(tables)
            except BaseException:
                with suppress(Exception):  # the first fault is the one to report
                    self._record_session()
                raise
            self._record_session()
        return tables

    def _run_round(self, current: Round, progress: bool) -> None:
        divisor, wanted = current.divisor, current.wanted
        with self.directory.gate():
            self.finished.refresh()
            missing = wanted & (self.finished.part(divisor) < 0)
            if not missing.any():
                return
            plan = stored_plan(self.finished, missing, divisor, self.costs, self.machine)
        if self.machine.may_choose and not plan.placement.items() <= self._placement.items():
            self._placement |= plan.placement
            if is_leader():
                log.warning(placement_text(plan.placement))
        own = plan.tiles[self._shard.number :: self._shard.n_shards]
        # The next round of halving needs all of this one, so a shard then helps with the rest.
        needed = [t for t in (plan.tiles if current.n_later else own) if missing[t.runs].all()]
        steps = {id(t): max(self.costs.of(t.runs[0]).shape.n_rows // divisor, 1) for t in needed}
        n_wanted = int(wanted.sum()) if self._shard.n_shards == 1 else None
        with Bar(needed, steps, n_wanted, divisor, progress) as bar:
            queue = f"{self.directory.path.resolve()}/{plan.tiles[0].name}/{len(own)}"
            for position in dealt_positions(queue, len(own)):
                if id(own[position]) in steps:
                    self._try(own[position], plan, bar)
                for tile in own[bar.checked : position]:  # those that went to other workers
                    if progress and id(tile) in steps and self.finished.has(tile.name):
                        bar.show(tile, len(tile.runs))
                bar.checked = max(position - 4 * n_launched(), 0)
            while needed := [tile for tile in needed if not self._try(tile, plan, bar)]:
                time.sleep(_POLL_SECONDS)

    def _try(self, tile: Tile, plan: Plan, bar: Bar) -> bool:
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
                        self.costs.sizer(tile.runs[0], plan.machine_for(tile, self.machine)),
                        self.spec.options.keep_weights,
                        self.tally,
                        lambda done: bar.show(tile, done),
                    ).run()
                claim.path.unlink(missing_ok=True)
        bar.show(tile, len(tile.runs))
        return self.finished.has(tile.name)

    def _finish(self, tables: Tables) -> None:
        """Write the tables unless they are there already, and clear away spent files."""
        directory, manifest = self.directory, self.directory.read_manifest() or {}

        def stamp() -> dict[str, str | None]:
            made_of = Bundle({"sweep": manifest["sweep"], "parts": sorted(self.finished.tiles)}, {})
            names = ("results.parquet", "curves.parquet")
            return {"of": name_of(made_of)} | {n: _checksum(directory.path / n) for n in names}

        if manifest.get("tables") != stamp():
            tables.write(tables.results(), self.machine.host_memory)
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
            "placement": self._placement,
            "backend": self.machine.backend,
            "threads": self.machine.threads,
            "memory": self.machine.memory,
            "versions": versions(),
        }
        with self.directory.gate():
            manifest = self.directory.read_manifest() or {}
            self.directory.write_manifest(manifest | {"sessions": [*manifest["sessions"], session]})


def _checksum(path: Path) -> str | None:
    if not path.exists():
        return None
    total = 0
    with path.open("rb") as file:
        while piece := file.read(2**22):
            total = zlib.crc32(piece, total)
    return f"{total:08x}"
