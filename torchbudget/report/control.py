"""Random labels in the same numbers, for samplers or pools that were swept without this control."""

import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbudget.core.errors import UsageError
from torchbudget.core.files import read_bundle
from torchbudget.report.curves import shown_winners
from torchbudget.sweep.measures import AREA
from torchbudget.sweep.results.controls import RANDOM, RANDOM_LABELS, controls_of, rule_key
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.frames import plain, spread
from torchbudget.sweep.results.ranking import Ranking, rank
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.storage.directory import Directory

MOST_OPERATIONS = 3e10  # some tens of seconds
_OPERATIONS_A_RUN = 2e7
_MOST_BUDGETS = 4
_MOST_SEEDS = 10
_MOST_LOOKED_AT = 200  # of the best settings, for those that lack a control
_MODEL_KEYS = ("reg", "kernel", "gamma", "warmup")
_POOL_KEYS = ("model", "reg", "max_labels", "batch", "audit")
_SAME_KEYS = ("data", "curve", "edition")


class _Control(NamedTuple):
    table: dict[str, Any]  # a spec's [[learners]] table
    operations: float  # roughly, for one seed on one task
    advice: str


def random_labels(directory: Path, ranking: Ranking, wanted: bool) -> tuple[Ranked | None, str]:
    """Run random labels on the sweep's data and models, in the report's folder, and say so."""
    winners = shown_winners(ranking)
    winners = winners[spread(len(winners), _MOST_LOOKED_AT)]
    lacking = np.array([s for s in winners if not len(controls_of(ranking, s))], int)
    is_pool = np.array([bool(rule_key(ranking, setting)) for setting in lacking], bool)
    controls = _for_streams(ranking, lacking[~is_pool]) + _for_pools(ranking, lacking[is_pool])
    if not controls:
        return None, ""
    tables = ranking.tables

    def skipped(why: str) -> tuple[None, str]:
        advice = " and ".join(dict.fromkeys(control.advice for control in controls))
        return None, f"The control, random labels, {why}. To draw it, add {advice}."

    if not wanted:
        return skipped("was skipped, as asked")
    from torchbudget.data import SOURCES
    from torchbudget.sweep.running.run import run_sweep

    if any(name not in SOURCES for table in _data(tables.spec) for name in _axis(table["source"])):
        return skipped("was skipped: the data is from your own source, which a report never runs")
    learners = [control.table for control in controls]
    if any(":" in str(value) for table in learners for value in table.values()):
        return skipped("was skipped: the model is your own, which a report never runs")
    grid = Grid.stored(read_bundle(Directory(directory).grid))
    work = len(grid.tasks) * sum(control.operations for control in controls)
    seeds = np.unique(tables.results["seed"])[: min(int(MOST_OPERATIONS / work), _MOST_SEEDS)]
    if not len(seeds):
        return skipped("is too long a job for a report")

    spec = {key: value for key, value in tables.spec.items() if key in _SAME_KEYS}
    spec |= {"seeds": seeds.tolist(), "learners": learners}
    spec |= {"validation": tables.spec.get("validation") or 0}
    spec |= {"rank_by": AREA} if ranking.by_area else {}
    # Naming a user's metric would import it.
    spec["metrics"] = [metric.name for metric in grid.metrics if not metric.code]
    n_settings = sum(len(_axis(table.get("rate"))) for table in learners)
    folder, n_runs = directory / "report" / "control", len(grid.tasks) * n_settings * len(seeds)
    print(
        f"Training the control, random labels: {n_runs:,} runs, kept in {folder}. "
        "--no-control skips it.",
        file=sys.stderr,
    )
    try:
        run_sweep(spec, folder, progress=False)
    except UsageError as error:
        return skipped(f"could not be run here ({error})")
    runs = open_runs(folder)
    control = rank(runs.tables)[0]
    control.standings["task"] = _task_numbers(ranking, control)
    return Ranked(control, runs.points), (
        "The spec has no control, so the report ran random labels on the same data and model, at "
        f"the same counts of labels, with {len(seeds)} of the seeds. It is drawn dashed."
    )


def _for_streams(ranking: Ranking, settings: np.ndarray) -> list[_Control]:
    seen = ranking.mean("examples_seen")[settings]
    shares = ranking.mean("labels_queried")[settings] / seen
    if not len(shares := shares[(shares > 0) & (shares < 1)]):
        return []
    keys, rates = plain(ranking.keys.iloc[settings]), _rates(shares)
    usual = {k: keys[k].mode().tolist() for k in _MODEL_KEYS if k in ranking.tables.learner_columns}
    model = {key: values[0] for key, values in usual.items() if values}
    width = (ranking.mean("attributes_read")[settings] / seen).max()
    work = sum(_operations(seen.max(), width, rate, model) for rate in rates)
    advice = f'a [[learners]] table with name = "{RANDOM_LABELS}" and rate = {rates}'
    return [_Control({"name": RANDOM_LABELS, "rate": rates, **model}, work, advice)]


def _for_pools(ranking: Ranking, settings: np.ndarray) -> list[_Control]:
    columns = ["learner", *(key for key in _POOL_KEYS if key in ranking.tables.learner_columns)]
    keys = plain(ranking.keys[columns].iloc[settings]).set_axis(settings).drop_duplicates()
    n_cells, n_labels, n_rows = map(
        ranking.mean, ("attributes_read", "labels_queried", "examples_seen")
    )
    controls = []
    for setting, row in keys.iloc[spread(len(keys), _MOST_BUDGETS)].iterrows():
        table = {key: _whole(value) for key, value in row.dropna().items()}
        table = {"name": table.pop("learner"), "strategy": RANDOM, **table}
        # Preparing the pool, and then in each round a fit and a pass over the rows.
        n_rounds, share = (
            n_labels[setting] / table.get("batch", 1),
            n_labels[setting] / n_rows[setting],
        )
        work = 200 * n_cells[setting] + n_rounds * (
            _OPERATIONS_A_RUN + (10 + 200 * share) * n_cells[setting]
        )
        controls.append(_Control(table, work, f'"{RANDOM}" to the pool\'s strategies'))
    return controls


def _whole(value: Any) -> Any:
    """Return a cell as a spec has it: a column with gaps holds its whole numbers as reals."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _task_numbers(ranking: Ranking, control: Ranking) -> np.ndarray:
    """Return the sweep's number for the task of each of the control's settings, or -1."""
    keys = [key for key in ranking.tables.data_columns if key in control.tables.data_columns]
    firsts, paths = ranking.standings["task"].drop_duplicates(), _absolute_paths(ranking.tables)
    ours = ranking.keys[keys].iloc[firsts.index].astype(object)
    for key in paths.keys() & set(keys):
        ours[key] = ours[key].replace(paths[key])
    numbered = pd.concat([ours, pd.Series(firsts.array, ours.index, name=0)], axis=1)
    found = control.keys[keys].astype(object).merge(numbered.drop_duplicates(keys), "left", keys)
    return found[0].fillna(-1).to_numpy(int)


def _absolute_paths(tables: SweepTables) -> dict[str, dict[str, str]]:
    """Return, by key, each path as the sweep's spec writes it and as the control's does."""
    paths: dict[str, dict[str, str]] = {}
    for old, new in zip(_data(tomllib.loads(tables.spec_text)), _data(tables.spec), strict=True):
        for key in (key for key in old if old[key] != new[key]):
            paths.setdefault(key, {}).update(zip(_axis(old[key]), _axis(new[key]), strict=True))
    return paths


def _data(spec: dict[str, Any]) -> list[dict[str, Any]]:
    return _axis(spec["data"])


def _axis(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _rates(shares: np.ndarray) -> list[float]:
    rates = np.unique(shares)
    if len(rates) > _MOST_BUDGETS:
        rates = np.geomspace(rates.min(), rates.max(), _MOST_BUDGETS)
    return sorted({float(f"{rate:.3g}") for rate in rates})


def _operations(n_steps: float, n_features: float, rate: float, model: dict[str, Any]) -> float:
    """Return roughly the arithmetic of one run of the control."""
    from torchbudget.labels.least_squares import WIDEST_PRIMAL

    n_labels, is_rbf = rate * n_steps, model.get("kernel") == "rbf"
    side = n_labels if is_rbf or n_features > WIDEST_PRIMAL else n_features
    a_margin = np.clip(n_features, 200, 1000) * (n_labels / 4 if is_rbf else 1)
    return _OPERATIONS_A_RUN + n_labels * side**2 + n_steps * a_margin
