"""Choose a sweep's run, and join what it learnt to the preparation of its data."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbudget.attributes import AdaptiveMoments
from torchbudget.core.calibration import Confidence
from torchbudget.data.builtin.images import ImageSource
from torchbudget.data.file import File
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.options import printable
from torchbudget.data.source import DataError, Dataset, Source
from torchbudget.model import from_pool
from torchbudget.model.acquiring import AcquiringModel
from torchbudget.model.margins import Bent, Linear, Margins, Radial
from torchbudget.model.model import MarginModel, Model, Origin
from torchbudget.sweep.drivers.streams import inner
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.replay import StoredSweep, matching
from torchbudget.sweep.results.best import best_run
from torchbudget.sweep.results.frames import varying
from torchbudget.sweep.results.tables import SweepTables, summarise
from torchbudget.sweep.results.wording import describe
from torchbudget.sweep.spec.parsing import SpecLike

log = logging.getLogger("torchbudget")


def model_of_sweep(
    directory: Path, run: Any, spec: SpecLike | None, columns: dict[str, Any]
) -> Model:
    sweep = StoredSweep(directory, spec)
    summary = summarise(sweep.manifest, sweep.tables, sweep.tables.results(), None)
    position, reason = _choose(sweep, summary, run, columns)
    row, number = summary.results.iloc[position], int(sweep.tables.runs[position])
    if row["status"] != "ok":
        warnings.warn(f"This run {row['status']}, so its predictions mean little.", stacklevel=3)

    results, keys = summary.results, [*summary.learner_columns, *summary.data_columns]
    shown = [*varying(results[results["learner"] == row["learner"]], keys), "seed", "fold"]
    description = printable(f"{row['learner']} with {describe(row, shown)}{reason}")
    if reason:
        log.warning("The model is %s.", description)
    named = row[["learner", *keys, "seed", "fold"]].dropna().items()
    values = {str(key): v.item() if isinstance(v, np.generic) else v for key, v in named}

    source, family = sweep.source(number), sweep.tables.grid.learners[row["learner"]].family
    for_samplers = family == "labels" and _has_classes(source)
    source = source.for_columns() if family == "prediction" and isinstance(source, File) else source
    about = *_preparation(source, int(row["seed"]), for_samplers), Origin(values, description)
    model: Model
    if family == "prediction":
        model = AcquiringModel(*about, sweep.replay(number, "cpu").module)
    else:
        model = MarginModel(*about, *_learnt(sweep, number, has_classes=bool(about[1])))
    model.data_files = tuple(filter(None, (getattr(source, key) for key in source.path_keys)))
    return model


def _learnt(
    sweep: StoredSweep, number: int, has_classes: bool
) -> tuple[Margins, Confidence | None]:
    kept = sweep.kept(number)
    if kept is not None and not has_classes:
        return Linear.of(*kept.exact()), None
    try:
        driver = sweep.replay(number, "cpu")
    except SweepError:  # kept weights need no user's code, but their probabilities do
        if kept is None:
            raise
        return Linear.of(*kept.exact()), None
    if (predictor := driver.predictor(np.array([0]))) is None:
        return from_pool.learnt(driver.module)
    module, linear = predictor.module, predictor.linear if kept is None else kept.exact()
    margins: Margins
    if linear:
        margins = Linear.of(*linear)
    elif isinstance(learner := inner(module), AdaptiveMoments):
        margins = Bent.of(*learner.bent_coefficients())
    else:
        margins = Radial.of(learner)
    return margins, module.confidence() if has_classes else None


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
        rows, reason = matching(rows, dict(best.row[keys])), f", {best.reason}{aside}"
    rows = matching(rows, which_run)
    if (is_ok := rows["status"] == "ok").any():
        rows = rows[is_ok]
    elif "seed" not in which_run and (rows["status"] == "stalled").all():
        raise SweepError(
            "every such run stalled before it had seen every class, so none is the model. "
            "Give it more labels, or name a run by its seed."
        )
    return int(rows["seed"].idxmin()), reason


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
        return source.load(0, for_samplers=True).task != "regression"
    except DataError:
        return False


def _preparation(
    source: Source, seed: int, for_samplers: bool
) -> tuple[Preparation, tuple[str, ...]]:
    if isinstance(source, File):
        return source.preparation(seed, for_samplers), source.task_and_classes(for_samplers)[1]
    data = source.load(seed, for_samplers=for_samplers)
    signs = ("-1", "1") if data.task == "binary" else ()
    if not isinstance(data, Dataset):
        return Preparation(data.n_features), signs
    if isinstance(source, ImageSource):
        return source.preparation(seed, for_samplers), data.class_names or signs
    return Preparation(data.x.shape[1], is_sparse=data.x.is_sparse_csr), data.class_names or signs
