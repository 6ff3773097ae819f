"""Choose a sweep's run, and join what it learnt to the preparation of its data."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbudget.core.description import coefficients
from torchbudget.data.file import File
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.options import printable
from torchbudget.data.source import DataError, Dataset, Source
from torchbudget.model.margins import Linear, Radial
from torchbudget.model.model import Model, Origin
from torchbudget.model.pooled import Pooled
from torchbudget.pool import PoolSampler
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.frames import varying
from torchbudget.sweep.results.ranking import best_run
from torchbudget.sweep.results.replay import StoredSweep, matching
from torchbudget.sweep.results.tables import SweepTables, summarise
from torchbudget.sweep.results.wording import describe
from torchbudget.sweep.running.batch import inner
from torchbudget.sweep.spec.parsing import SpecLike

log = logging.getLogger("torchbudget")


def model_of_sweep(
    directory: Path, run: Any, spec: SpecLike | None, columns: dict[str, Any]
) -> Model:
    sweep = StoredSweep(directory, spec)
    summary = summarise(sweep.manifest, sweep.tables, sweep.tables.results(), None)
    position, reason = _choose(sweep, summary, run, columns)
    row, number = summary.results.iloc[position], int(sweep.tables.runs[position])
    if row["status"] == "diverged":
        warnings.warn("This run diverged, so its predictions mean little.", stacklevel=3)
    source, family = sweep.source(number), sweep.tables.grid.learners[row["learner"]].family
    for_samplers = family == "labels" and _has_classes(source)
    preparation, class_names = _preparation(source, int(row["seed"]), for_samplers)
    margins = _margins(sweep, number)

    results, keys = summary.results, [*summary.learner_columns, *summary.data_columns]
    shown = [*varying(results[results["learner"] == row["learner"]], keys), "seed", "fold"]
    description = printable(f"{row['learner']} with {describe(row, shown)}{reason}")
    if reason:
        log.warning("The model is %s.", description)
    named = row[["learner", *keys, "seed", "fold"]].dropna().items()
    values = {str(key): v.item() if isinstance(v, np.generic) else v for key, v in named}
    return Model(preparation, margins, class_names, Origin(values, description))


def _margins(sweep: StoredSweep, number: int) -> Linear | Radial | Pooled:
    if (kept := sweep.kept(number)) is not None:
        return Linear.of(*kept.exact())
    learner = inner(sweep.replayed(number, "cpu"))
    if isinstance(learner, PoolSampler):
        return Pooled.of(learner)
    return Linear.of(*linear) if (linear := coefficients(learner)) else Radial.of(learner)


def _choose(
    sweep: StoredSweep, summary: SweepTables, run: Any, columns: dict[str, Any]
) -> tuple[int, str]:
    """Return a run's position in the results and, if it was chosen by its score, why."""
    if isinstance(run, int | np.integer):
        return sweep.position(run, columns), ""
    keys = ["learner", *summary.learner_columns, *summary.data_columns]
    given = sweep.keys_of(run, columns)
    which_run = {"fold": None} | {key: given.pop(key) for key in ("seed", "fold") if key in given}
    rows, reason = matching(summary.results, given), ""
    if tasks := varying(rows, summary.data_columns):
        raise SweepError(f"the sweep has several tasks. Choose their {', '.join(tasks)}.")
    if varying(rows, keys):
        rows, aside = _with_one_task(sweep, rows)
        best = best_run(summary._replace(results=rows.reset_index(drop=True)))
        rows = matching(rows, dict(best.row[keys]))
        reason = f", the setting with the best mean {best.ranked_by}, {best.score:.4g}{aside}"
        if not best.ranked_by.startswith("validation"):
            reason += "; the sweep has no validation rows, so that score flatters it"
    return int(matching(rows, which_run)["seed"].idxmin()), reason


def _with_one_task(sweep: StoredSweep, rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Leave out the attribute learners where only the samplers tell a table's classes apart."""
    learners = sweep.tables.grid.learners
    is_sampler = rows["learner"].isin([n for n in learners if learners[n].family == "labels"])
    if is_sampler.all() or not is_sampler.any():
        return rows, ""
    source = sweep.source(int(sweep.tables.runs[rows.index[0]]))
    if not isinstance(source, File) or not _has_classes(source):
        return rows, ""
    if source.task_and_classes(False) == source.task_and_classes(True):
        return rows, ""
    return rows[is_sampler], " among the samplers, which alone tell all the classes apart"


def _has_classes(source: Source) -> bool:
    """A pool also takes a real target, and then gets the rows that attribute learners get."""
    try:
        source.load(0, for_samplers=True)
    except DataError:
        return False
    return True


def _preparation(
    source: Source, seed: int, for_samplers: bool
) -> tuple[Preparation, tuple[str, ...]]:
    if isinstance(source, File):
        return source.preparation(seed, for_samplers), source.task_and_classes(for_samplers)[1]
    data = source.load(seed, for_samplers=for_samplers)
    signs = ("-1", "1") if data.task == "binary" else ()
    if not isinstance(data, Dataset):
        return Preparation(data.n_features), signs
    return Preparation(data.x.shape[1], is_sparse=data.x.is_sparse_csr), data.class_names or signs
