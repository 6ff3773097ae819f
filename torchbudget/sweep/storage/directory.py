"""A sweep's directory: its layout, its manifest, and which runs its parts have finished."""

import json
import logging
import platform
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchbudget import __version__
from torchbudget.core.files import Bundle, DamagedError, read_bundle, replacing, write_bundle
from torchbudget.sweep.errors import SweepError, explained
from torchbudget.sweep.measures import AREA, areas
from torchbudget.sweep.spec.grid import HALVING_RULE, Grid
from torchbudget.sweep.storage.locks import Lock

FORMAT = 3
BLOCKS = "blocks."  # begins the name of a part's array of one score on each block of test rows
STATUSES = ("ok", "diverged", "stalled", "dropped")  # a part holds the position
log = logging.getLogger("torchbudget")


class Past(NamedTuple):
    """What a directory has settled, for whichever spec next runs in it."""

    edition: int | None  # None until it is begun
    halving_rule: int
    holds_out: bool  # though its spec did not say so
    former_digests: dict[str, str]


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts, self.work = path / "parts", path / "work"
        self.manifest, self.grid = path / "manifest.json", path / "grid.safetensors"

    def part(self, tile: str) -> Path:
        return self.parts / f"{tile}.safetensors"

    def checkpoint(self, tile: str) -> Path:
        return self.work / f"{tile}.checkpoint"

    def write(self, path: Path, bundle: Bundle) -> None:
        with explained(path):
            write_bundle(path, bundle, scratch=self.work)

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        with explained(path), replacing(path, scratch=self.work) as draft:
            yield draft

    def read(self, path: Path, consequence: str) -> Bundle | None:
        """Return a file's content, or None if it is absent or damaged. Damage is reported."""
        try:
            return read_bundle(path)
        except FileNotFoundError:
            return None
        except DamagedError as error:
            log.warning("%s. %s", error, consequence)
            return None

    def read_manifest(self) -> dict[str, Any] | None:
        """Return the manifest, or None if there is none. Raise DamagedError if it is damaged."""
        try:
            manifest = json.loads(self.manifest.read_bytes())
            version = int(manifest["format"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedError(f"{self.manifest} is damaged ({error})") from error
        if version > FORMAT:
            raise SweepError(
                f"{self.path} has format {version}, from a newer torchbudget; this release reads "
                f"formats up to {FORMAT}. Nothing was changed. Upgrade torchbudget."
            )
        if manifest.pop("crc32", None) != _checksum(manifest):
            raise DamagedError(f"{self.manifest} is damaged (its checksum does not match)")
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        with self.replacing(self.manifest) as temporary:
            temporary.write_text(json.dumps(manifest | {"crc32": _checksum(manifest)}, indent=1))

    def spec_folder(self, manifest: dict[str, Any]) -> Path:
        """Return what the spec's paths are relative to now, if it has moved with the sweep."""
        from torchbudget.sweep.spec.data_tables import finds_its_data  # imports torch

        here, first = self.path.resolve(), Path(manifest["spec_folder"])
        if relative := manifest.get("spec_folder_relative"):
            folders = [(here / relative).resolve(), first]
        else:  # format 1. The data's fingerprint keeps a wrong guess from doing harm
            folders = [first, here.parent.parent, here.parent, Path.cwd()]
        folders.sort(key=lambda folder: not (folder / manifest["spec_name"]).is_file())
        return next((f for f in folders if finds_its_data(manifest["spec"], f)), first)

    def past(self) -> Past:
        """Refuse a newer format."""
        header = None
        with suppress(DamagedError):
            header = self.read_manifest()
        with suppress(DamagedError, OSError):
            header = header or read_bundle(self.grid).header
        if header is None:
            return Past(None, HALVING_RULE, False, {})
        rules = header.get("edition", 1), header.get("halving_rule", 1)
        return Past(*rules, header.get("holds_out", False), header.get("former_digests", {}))

    def check_is_ours(self) -> None:
        """Refuse a directory in which a sweep would overwrite what it did not write."""
        names = ("manifest.json", "grid.safetensors", "results.parquet", "curves.parquet")
        taken = [name for name in names if (self.path / name).exists()]
        taken += [folder.name for folder in (self.parts, self.work) if any(folder.glob("*"))]
        if not taken or (self.work / "workers").is_file():  # which a sweep makes first
            return
        for path in [self.grid, *self.parts.glob("*.safetensors")]:
            with suppress(DamagedError, OSError):
                if "levels" in read_bundle(path).header:
                    return
        with suppress(DamagedError, OSError):
            if self.read_manifest():
                return
        raise SweepError(
            f"{self.path} holds {taken[0]} but is not a sweep. Choose another directory."
        )

    @contextmanager
    def gate(self) -> Iterator[None]:
        """Keep out every other process that would change the manifest, a plan or the tables."""
        with Lock(self.work / "gate") as lock:
            lock.take(wait=True)
            yield

    @contextmanager
    def joined(self, grid: Grid, about: dict[str, Any]) -> Iterator[None]:
        """Work here on this grid, beside any other process that works on the same."""
        with explained(self.path):
            self.parts.mkdir(parents=True, exist_ok=True)
            self.work.mkdir(exist_ok=True)
        with Lock(self.work / "workers") as workers:
            with self.gate():
                try:
                    old = self.read_manifest() or {}
                except DamagedError as error:
                    log.warning("%s. It is written afresh; only past timings are lost.", error)
                    old = {}
                if workers.take():
                    for leftover in [*self.work.glob(".tmp*"), *self.work.glob("*.claim")]:
                        (shutil.rmtree if leftover.is_dir() else Path.unlink)(leftover)
                    stored = self.read(self.grid, "It is written afresh.")
                    if not stored or stored.checksum() != grid.bundle().checksum():
                        self.write(self.grid, grid.bundle())
                    new = {"format": FORMAT, "sessions": []} | old | about | {"format": FORMAT}
                    if new != old:
                        self.write_manifest(new)
                elif old.get("sweep") != about["sweep"]:
                    raise SweepError(
                        f"another process is running a different spec in {self.path}. "
                        "Wait for it to end, stop it, or choose another directory."
                    )
                workers.take(shared=True, wait=True)
            yield


class Finished:
    """What the parts hold of a grid's runs, on 1/divisor of their streams for each divisor.

    Where two parts hold a run, that of the grid's version of its learner counts. With
    ``recompute`` no other version counts at all.
    """

    def __init__(self, directory: Directory, grid: Grid, recompute: bool = False) -> None:
        self.directory, self.grid, self.recompute = directory, grid, recompute
        self.tiles: list[str] = []  # the parts read so far
        self.damaged: set[str] = set()
        self._part: dict[int, np.ndarray] = {}
        self._last: dict[tuple[int, str], np.ndarray] = {}
        self._known: set[str] = set()

    def part(self, divisor: int) -> np.ndarray:
        """Return each run's part as a position in ``tiles``, or -1 where it has none."""
        if divisor not in self._part:
            self._part[divisor] = np.full(len(self.grid), -1, np.int32)
        return self._part[divisor]

    def last(self, divisor: int, measure: str) -> np.ndarray:
        """Return a measure of each run at its last point, or NaN."""
        return self._last.get((divisor, measure), np.broadcast_to(np.nan, len(self.grid)))

    def divisors(self) -> list[int]:
        return list(self._part)

    def measures(self) -> set[str]:
        return {name for _, name in self._last}

    def refresh(self) -> None:
        for path in sorted(self.directory.parts.glob("*.safetensors")):
            self.has(path.stem)

    def has(self, tile: str) -> bool:
        """Return whether a tile's part is there and sound, and take its runs in if it is new."""
        if tile in self._known:
            return True
        path = self.directory.part(tile)
        try:
            part = read_bundle(path)
        except FileNotFoundError:
            return False
        except DamagedError as error:
            if tile not in self.damaged:
                log.warning("%s. A sweep recomputes the runs of that part alone.", error)
            self.damaged.add(tile)
            return False
        self._take(tile, part)
        return True

    def _take(self, tile: str, part: Bundle) -> None:
        runs, divisor = self.grid.locate(part), part.header["divisor"]
        self._known.add(tile)
        self.damaged.discard(tile)
        if runs.max() < 0:
            return
        version = version_of(part)
        held = self.last(divisor, "learner_version")[runs]
        learner = self.grid.learners[part.header["levels"]["learner"][0]]
        if version == learner.version:
            new = (runs >= 0) & (held != version)
        else:
            new = (runs >= 0) & np.isnan(held) & (not self.recompute)
        if not new.any():
            return
        for (its_divisor, _), values in self._last.items():
            if its_divisor == divisor:
                values[runs[new]] = np.nan
        self.part(divisor)[runs[new]] = len(self.tiles)
        self.tiles.append(tile)
        n_points = part.arrays["n_points"]
        last = part.arrays["points"][(n_points.cumsum() - 1)[new]]
        columns = dict(zip(part.header["measures"], last.T, strict=True))
        theirs = {metric["name"] for metric in part.header.get("metrics", ())}
        for name in theirs - {metric.name for metric in self.grid.metrics}:
            for rows in ("test", "validation"):
                columns.pop(f"{rows}_{name}", None)
        if self.grid.rank_by and self.grid.rank_by.name == AREA:
            found = areas(part.header["measures"], part.arrays["points"], n_points, learner.family)
            columns |= {name: values[new] for name, values in found.items()}
        columns |= {"n_points": n_points[new], "learner_version": np.array(version)}
        for name, values in columns.items():
            if (divisor, name) not in self._last:
                self._last[divisor, name] = np.full(len(self.grid), np.nan)
            self._last[divisor, name][runs[new]] = values


def version_of(tile: Bundle) -> int:
    """Return the version of the learner that made a part or a checkpoint."""
    return next((learner["version"] for learner in tile.header.get("learners", {}).values()), 1)


def versions() -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("torch", "numba", "numpy")}
    return {"torchbudget": __version__, "python": platform.python_version()} | found


def _checksum(manifest: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(manifest).encode()):08x}"
