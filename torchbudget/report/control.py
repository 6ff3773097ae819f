"""Random labels in the same numbers, for a sweep of samplers that did not ask for this control."""

import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbudget.core.errors import UsageError
from torchbudget.report.curves import shown_winners
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.frames import plain
from torchbudget.sweep.results.ranking import Ranking, rank
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.verdict import RANDOM_LABELS
from torchbudget.sweep.spec.grid import Grid
from torchbudget.sweep.storage.directory import Directory
from torchbudget.sweep.storage.files import read_bundle

MOST_OPERATIONS = 3e10  # some tens of seconds
_OPERATIONS_A_RUN = 2e7
_MOST_RATES = 4
_MOST_SEEDS = 10
_MODEL_KEYS = ("reg", "kernel", "gamma", "warmup")


def random_labels(directory: Path, ranking: Ranking, wanted: bool) -> tuple[Ranked | None, str]:
    """Run RandomSampler on the sweep's data, in the report's folder, and say what was done."""
    winners = shown_winners(ranking)
    seen = ranking.mean("examples_seen")[winners]
    shares = ranking.mean("labels_queried")[winners] / seen
    if not len(shares := shares[(shares > 0) & (shares < 1)]):
        return None, ""
    rates, tables = _rates(shares), ranking.tables

    def skipped(why: str) -> tuple[None, str]:
        table = f'a [[learners]] table with name = "{RANDOM_LABELS}" and rate = {rates}'
        return None, f"The control, random labels, {why}. To draw it, add {table}."

    if not wanted:
        return skipped("was skipped, as asked")
    from torchbudget.data import SOURCES
    from torchbudget.sweep.running.run import run_sweep

    if any(name not in SOURCES for table in _data(tables.spec) for name in _axis(table["source"])):
        return skipped("was skipped: the data is from your own source, which a report never runs")
    # The control is the samplers' own model with other labels.
    keys = plain(ranking.keys.iloc[winners])
    usual = {key: keys[key].mode().tolist() for key in _MODEL_KEYS if key in tables.learner_columns}
    model = {key: values[0] for key, values in usual.items() if values}
    width = (ranking.mean("attributes_read")[winners] / seen).max()
    n_tasks = len(Grid.stored(read_bundle(Directory(directory).grid)).tasks)
    work = n_tasks * sum(_operations(seen.max(), width, rate, model) for rate in rates)
    seeds = np.unique(tables.results["seed"])[: min(int(MOST_OPERATIONS / work), _MOST_SEEDS)]
    if not len(seeds):
        return skipped("is too long a job for a report")

    spec = {key: v for key, v in tables.spec.items() if key in ("data", "curve", "validation")}
    spec |= {"seeds": seeds.tolist(), "learners": [{"name": RANDOM_LABELS, "rate": rates, **model}]}
    # Naming a user's metric would import it.
    if built_in := [name for name in _axis(tables.spec.get("metrics", [])) if ":" not in name]:
        spec["metrics"] = built_in
    folder, n_runs = directory / "report" / "control", n_tasks * len(rates) * len(seeds)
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
        f"The spec has no control, so the report ran {RANDOM_LABELS} on the same data, at the "
        f"samplers' counts of labels, with {len(seeds)} of the seeds. It is drawn dashed."
    )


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
    if len(rates) > _MOST_RATES:
        rates = np.geomspace(rates.min(), rates.max(), _MOST_RATES)
    return sorted({float(f"{rate:.3g}") for rate in rates})


def _operations(n_steps: float, n_features: float, rate: float, model: dict[str, Any]) -> float:
    """Return roughly the arithmetic of one run of the control."""
    from torchbudget.labels.least_squares import WIDEST_PRIMAL

    n_labels, is_rbf = rate * n_steps, model.get("kernel") == "rbf"
    side = n_labels if is_rbf or n_features > WIDEST_PRIMAL else n_features
    a_margin = np.clip(n_features, 200, 1000) * (n_labels / 4 if is_rbf else 1)
    return _OPERATIONS_A_RUN + n_labels * side**2 + n_steps * a_margin
