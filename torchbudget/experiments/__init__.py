"""The papers' experiments: each is a few sweeps, and a page that compares their results."""

import os
from pathlib import Path
from typing import Any

from torchbudget.core.files import write_whole
from torchbudget.experiments import (
    acquisition,
    active_learning,
    attribute_limits,
    low_noise,
    mnist_pairs,
    newswire,
    pool,
    ten_class,
)
from torchbudget.experiments.study import Measurement, Spec, Study, Sweep, forget_kept
from torchbudget.report.page import Page
from torchbudget.sweep import SweepError, read_sweep, run_sweep
from torchbudget.sweep.results.outputs import PAGE, check_replaceable
from torchbudget.sweep.running.machine import choose_device
from torchbudget.sweep.running.workers import is_leader, parse_shard

__all__ = ["NAMES", "reproduce", "sweeps"]

_STUDIES: dict[str, Study] = {
    "mnist-pairs": mnist_pairs,
    "attribute-limits": attribute_limits,
    "low-noise": low_noise,
    "newswire": newswire,
    "ten-class": ten_class,
    "active-learning": active_learning,
}
_MEASUREMENTS: dict[str, Measurement] = {"pool": pool, "acquisition": acquisition}
NAMES = (*_STUDIES, *_MEASUREMENTS)


def sweeps(
    name: str, out: str | os.PathLike[str] | None = None, quick: bool = False
) -> dict[Path, Spec]:
    """Return the spec of each of a study's sweeps, by its directory."""
    folder, specs = (
        _folder(name, out, quick),
        _STUDIES[name].specs(quick) if name in _STUDIES else {},
    )
    return {folder / part: spec for part, spec in specs.items()}


def reproduce(
    name: str, out: str | os.PathLike[str] | None = None, quick: bool = False, **sweep_options: Any
) -> Path | None:
    """Run or resume a study's sweeps under ``out``, and return the path of its page.

    The figures and ``tables.md`` lie beside the page. There is none until every shard is finished.
    """
    specs, folder = sweeps(name, out, quick), _folder(name, out, quick)
    for name_of_file in (PAGE, "tables.md"):
        check_replaceable(folder / name_of_file)
    for directory, spec in specs.items():
        run_sweep(spec, directory, **sweep_options)
    if not is_leader():
        return None
    if sweep_options.get("recompute"):
        forget_kept(folder)
    if name in _MEASUREMENTS:
        if parse_shard(sweep_options.get("shard")).number:
            return None
        device = str(choose_device(sweep_options.get("device")))
        page = _new_page(folder, _MEASUREMENTS[name].TITLE, quick)
        _MEASUREMENTS[name].measure(page, quick, device)
    else:
        done = {directory.name: Sweep(directory, read_sweep(directory)) for directory in specs}
        if any(tables.n_finished < tables.n_planned for _, tables in done.values()):
            return None
        page = _new_page(folder, _STUDIES[name].TITLE, quick)
        _STUDIES[name].write(page, done)
        _add_sweeps(page, done)
    written = page.write()  # first, since it shows that the tables beside it are ours
    write_whole(folder / "tables.md", page.tables_as_markdown().encode())
    return written


def _folder(name: str, out: str | os.PathLike[str] | None, quick: bool) -> Path:
    if name not in NAMES:
        raise SweepError(f"there is no reproduction {name!r}. Choose from {', '.join(NAMES)}.")
    return Path(out or Path("checkpoints", name + "-quick" * quick)).expanduser()


def _new_page(folder: Path, title: str, quick: bool) -> Page:
    page = Page(folder, title)
    if quick:
        page.warning("This is the quick form, on far fewer runs and rows. Do not cite its figures.")
    return page


def _add_sweeps(page: Page, done: dict[str, Sweep]) -> None:
    page.heading("The sweeps")
    for note in dict.fromkeys(note for _, tables in done.values() for note in tables.notes):
        page.text(note)
    for part, (_, tables) in done.items():
        counts = tables.results["status"].value_counts()
        page.text(f"{part}: {', '.join(f'{n:,} runs {status}' for status, n in counts.items())}.")
        page.listing(tables.spec_text)
