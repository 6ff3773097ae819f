"""How often two equal learners are called different. ``pytest --long -s`` prints the rates.

Each trial is a task of its own in one table, so a single call makes them all.
"""

import numpy as np
import pandas as pd
import pytest

from torchbudget import run_sweep
from torchbudget.sweep import read_sweep
from torchbudget.sweep.results.comparing import correct, differences
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.pairing import pairs_within
from torchbudget.sweep.results.ranking import rank
from torchbudget.sweep.results.reading import open_runs

N_TRIALS, N_SEEDS = 2000, 10
DIGITS = {"source": "digits", "classes": [3, 8], "center": True, "normalize": True}


def false_alarms(tables, what):
    """Return the share of trials with any p below 0.05, each trial being corrected on its own."""
    [ranking] = rank(tables)
    ranked = Ranked(ranking, open_runs(tables).points)
    pairs = differences(ranked, ranked, pairs_within(ranking))
    assert (pairs["seeds"] == N_SEEDS).all()
    trials = [pd.DataFrame({"p": p}) for p in pairs["p"].to_numpy().reshape(N_TRIALS, -1)]
    for trial in trials:
        correct([trial])
    rate = np.mean([min(trial["p"]) < 0.05 for trial in trials])
    print(f"{what}: {rate:.1%}")
    return rate


def in_trials(spec, folder, learner_of):
    """Run a sweep, and deal its seeds out to trials and its runs to two names."""
    run_sweep(spec | {"data": DIGITS}, folder, device="cpu", progress=False)
    tables = read_sweep(folder)
    results, curves = (
        table.assign(
            learner=learner_of(table),
            trial=table["seed"] // N_SEEDS % N_TRIALS,
            seed=table["seed"] % N_SEEDS,
        )
        for table in tables[:2]
    )
    return tables._replace(results=results, curves=curves, data_columns=["trial"])


@pytest.mark.parametrize(("names", "ks"), [(["aer", "aerr"], 2), (["aer", "aerr", "aelr"], [2, 4])])
def test_on_normal_scores(runs, tables, names, ks):
    axes = {"k": ks, "radius": [1, 2], "trial": range(N_TRIALS), "seed": range(N_SEEDS)}
    table = pd.concat(runs(name, **axes) for name in names)
    validation, test = np.random.default_rng(0).normal(size=(2, len(table)))
    table = table.assign(validation_mse=validation, test_mse=test + table["seed"])
    made = tables(table, keys=["k", "radius"], data=["trial"])
    assert 0.035 < false_alarms(made, f"normal scores, {len(names)} learners") < 0.065


@pytest.mark.long
def test_on_one_learner_under_two_names(tmp_path):
    learner = {"name": "aer", "radius": 8, "lam": [0.15, 0.5]}
    spec = {"seeds": 2 * N_TRIALS * N_SEEDS, "curve": 1, "validation": 0.2, "learners": [learner]}
    made = in_trials(
        spec, tmp_path, lambda t: np.where(t["seed"] < N_TRIALS * N_SEEDS, "aer", "b:B")
    )
    assert 0.035 < false_alarms(made, "AER against itself") < 0.065


@pytest.mark.long
def test_along_the_curves_of_random_labels_at_two_rates(tmp_path):
    learner = {"name": "random-sampler", "rate": [0.1, 0.25]}
    spec = {"seeds": N_TRIALS * N_SEEDS, "learners": [learner]}
    made = in_trials(spec, tmp_path, lambda t: np.where(t["rate"] == 0.1, "random-sampler", "b:B"))
    assert 0.035 < false_alarms(made, "random labels at two rates") < 0.065
