"""Random labels in the same numbers, for a sweep of samplers that did not ask for this control."""

from typing import Any

import numpy as np
import pandas as pd

from torchbudget.data import DataError
from torchbudget.labels.least_squares import WIDEST_PRIMAL
from torchbudget.report.curves import Ranked, shown_tasks
from torchbudget.report.page import Page
from torchbudget.report.ranking import LABELS, Ranking, rank
from torchbudget.report.summary import CONTROL_NAME, matching
from torchbudget.sweep import SweepError, SweepTables, read_sweep, run_sweep
from torchbudget.sweep.results.tables import open_sweep

MOST_OPERATIONS = 3e10  # some tens of seconds
_OPERATIONS_A_RUN = 2e7
_MOST_RATES = 4
_MOST_SEEDS = 10
_MODEL_KEYS = ("reg", "kernel", "gamma", "warmup")


def random_labels(page: Page, tables: SweepTables, ranking: Ranking) -> Ranked | None:
    """Run RandomSampler on the sweep's data, in the report's folder, or say why not."""
    runs = matching(tables.results, shown_tasks(ranking), ranking.keys)
    shares = runs["labels_queried"] / runs["examples_seen"]
    shares = shares.groupby([runs[key] for key in ranking.keys], dropna=False).mean()
    shares = shares[(shares > 0) & (shares < 1)]
    if shares.empty:
        return None
    rates = _rates(shares)
    # The control is the samplers' own model with other labels.
    usual = {key: runs[key].mode().tolist() for key in _MODEL_KEYS if key in runs}
    model = {key: values[0] for key, values in usual.items() if values}
    n_tasks = len(open_sweep(page.folder.parent)[1].grid.tasks)
    work = n_tasks * sum(_operations(runs, rate, model) for rate in rates)
    seeds = np.unique(runs["seed"])[: min(int(MOST_OPERATIONS / work), _MOST_SEEDS)].tolist()
    advice = (
        f'To draw it, add a [[learners]] table with name = "{CONTROL_NAME}" and rate = {rates}.'
    )
    if not seeds:
        page.warning(f"The control, random labels, is too long a job for a report. {advice}")
        return None

    spec = {key: v for key, v in tables.spec.items() if key in ("data", "curve", "validation")}
    spec |= {"seeds": seeds, "learners": [{"name": CONTROL_NAME, "rate": rates, **model}]}
    try:
        run_sweep(spec, page.folder / "control", progress=False)
    except (SweepError, DataError) as error:
        page.warning(f"The control, random labels, could not be run here ({error}). {advice}")
        return None
    page.text(
        f"The spec has no control, so the report ran {CONTROL_NAME} on the same data, at the "
        f"samplers' counts of labels, with {len(seeds)} of the seeds. It is drawn dashed."
    )
    control = read_sweep(page.folder / "control")
    results, curves = (
        matching(table, runs, tables.data_columns) for table in (control.results, control.curves)
    )
    random = rank(results, LABELS, control.data_columns, control.learner_columns)
    return Ranked(random, curves) if random else None


def _rates(shares: pd.Series) -> list[float]:
    rates = shares.unique()
    if len(rates) > _MOST_RATES:
        rates = np.geomspace(rates.min(), rates.max(), _MOST_RATES)
    return sorted({float(f"{rate:.3g}") for rate in rates})


def _operations(runs: pd.DataFrame, rate: float, model: dict[str, Any]) -> float:
    """Return roughly the arithmetic of one run of the control."""
    n_steps = float(runs["examples_seen"].max())
    n_features = float((runs["attributes_read"] / runs["examples_seen"]).max())
    n_labels, is_rbf = rate * n_steps, model.get("kernel") == "rbf"
    side = n_labels if is_rbf or n_features > WIDEST_PRIMAL else n_features
    a_margin = np.clip(n_features, 200, 1000) * (n_labels / 4 if is_rbf else 1)
    return _OPERATIONS_A_RUN + n_labels * side**2 + n_steps * a_margin
