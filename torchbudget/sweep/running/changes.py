"""Tell the user where stored runs were made by other code than today's."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from torchbudget.core.files import DamagedError, read_bundle
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.storage.directory import Finished, version_of


def edits(finished: Finished) -> Iterator[str]:
    """Name the user's code and tensors that have changed since the directory was last used."""
    try:
        old, new = Grid.stored(read_bundle(finished.directory.grid)), finished.grid
    except (DamagedError, OSError):
        return
    before, now = (_digests(grid) for grid in (old, new))
    for name in dict.fromkeys(key[0] for key in now if before.get(key, now[key]) != now[key]):
        yield f"{name} has changed. Runs that it made before do not count, and are computed again."
    if old.splits[0] != new.splits[0]:
        shares = f"{new.splits[0].share:g}, and was {old.splits[0].share:g}"
        yield f"The share of validation rows is {shares}. Runs with the other share do not count."
    if added := [m.name for m in new.metrics if (m.name,) not in before]:
        yield f"Stored runs that lack {', '.join(added)} are computed again."


def other_versions(finished: Finished) -> Iterator[str]:
    grid, found = finished.grid, set()
    for divisor in finished.divisors():
        versions = finished.last(divisor, "learner_version")
        for name, runs in grid.by_learner(np.flatnonzero(~np.isnan(versions))).items():
            found |= {(name, int(version)) for version in np.unique(versions[runs])}
    for path in [] if finished.recompute else finished.directory.work.glob("*.checkpoint"):
        with suppress(DamagedError, FileNotFoundError):
            if (run := grid.locate(begun := read_bundle(path))[0]) >= 0:
                found.add((grid.learner_of(run), version_of(begun)))
    for name, version in sorted(found):
        if version != (current := grid.learners[name].version):
            yield (
                f"Some stored runs are of version {version} of {name}, and this release computes "
                f"version {current}. They stay as they are, beside any new ones; the column "
                "learner_version tells them apart. --recompute does the old runs again."
            )


def _digests(grid: Grid) -> dict[tuple[object, ...], str]:
    tasks = (task for task in grid.tasks if task.is_users)
    return (
        {(name,): learner.code for name, learner in grid.learners.items()}
        | {(n,): code for it in grid.learners.values() for n, code in it.contestants.items()}
        | {(metric.name,): metric.code for metric in grid.metrics}
        | {(task.columns["source"], *task.columns.items()): task.fingerprint for task in tasks}
    )
