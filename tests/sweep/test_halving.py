import shutil
from pathlib import Path

import pandas as pd
import pytest

from torchbudget.sweep import best_settings, load_run, read_sweep

GRID = {"name": "aer", "k": [2, 8], "radius": [1, 4, 16], "lam": [0.1, 1, 10]}


@pytest.fixture
def plain():
    data = {"source": "tsybakov", "alpha": [0.5, 4], "n_examples": 900}
    return {"seeds": 2, "validation": 0.5, "curve": [100, 300], "data": data, "learners": [GRID]}


def test_the_survivors_are_the_best_third_of_each_budget_and_task(sweep, plain, work_done):
    full, halved = sweep(plain, "full"), sweep(plain | {"halving": {}})
    keys = ["k", "alpha", "radius", "lam"]
    means = read_sweep("full").curves.groupby(["step", *keys])["validation_mse"].mean()
    second = means[100].sort_values(kind="stable").groupby(["k", "alpha"]).head(3).index
    last = means[300][second].groupby(["k", "alpha"]).idxmin()
    expected = [100 + 200 * (s in second) + 600 * (s in set(last)) for s in means[100].index]
    assert halved.groupby(keys)["examples_seen"].max().tolist() == expected
    kept = halved["examples_seen"] == 900
    assert (halved["status"] == kept.map({True: "ok", False: "dropped"})).all()
    pd.testing.assert_frame_equal(halved[kept], full[kept], rtol=1e-6)
    assert 3 * work_done(key="run_steps")[0] == work_done("full", "run_steps")[0]
    assert len(best_settings(read_sweep("out"))) == 4
    dropped = halved[~kept].iloc[0]
    assert load_run("out", dropped).examples_seen == dropped["examples_seen"]


def test_halving_resumes_grows_and_can_be_turned_off(sweep, plain, interrupt, files, work_done):
    spec = plain | {"halving": {}}
    sweep(spec, "unbroken")
    interrupt(3, spec)
    assert read_sweep("out").n_finished == 72 - 24
    sweep(spec)
    assert files() == files("unbroken")
    assert (sweep(plain)["status"] == "ok").all()
    assert work_done()[-1] == 72 - 8
    grown = spec | {"seeds": 3}
    pd.testing.assert_frame_equal(sweep(grown), sweep(grown, "fresh"), rtol=1e-6)


def test_with_folds_only_the_survivors_run_on_all_rows(sweep, spec):
    learners = [{"name": "ss", "rate": 0.1, "reg": [0.1, 1, 100]}, {"name": "perceptron"}]
    results = sweep(spec | {"folds": 2, "halving": {}, "learners": learners})
    whole = results[results["fold"].isna()]
    assert whole["learner"].tolist() == ["perceptron"] * 3 + ["ss"] * 3
    assert whole["validation_error"].notna().all()
    assert (results["status"] == "dropped").sum() == 2 * 2 * 2  # settings, seeds and folds
    assert read_sweep("out").n_planned == len(results)


def test_with_many_seeds_it_saves_on_seeds_and_repeats_no_run(sweep, plain, interrupt, work_done):
    plain["seeds"] = 18
    full, halved = sweep(plain, "full"), sweep(plain | {"halving": {}})
    keys = ["k", "alpha", "radius", "lam"]
    means = {n: full[full["seed"] < n].groupby(keys)["validation_mse"].mean() for n in (2, 6)}
    second = means[2].sort_values(kind="stable").groupby(["k", "alpha"]).head(3).index
    last = set(means[6][second].groupby(["k", "alpha"]).idxmin())
    expected = [2 + 4 * (s in second) + 12 * (s in last) for s in means[2].index]
    assert halved.groupby(keys).size().tolist() == expected
    assert set(halved[halved["status"] == "ok"].groupby(keys).groups) == last
    assert work_done(key="run_steps") == [900 * len(halved)]
    interrupt(1, plain | {"halving": {}}, "broken")
    pd.testing.assert_frame_equal(sweep(plain | {"halving": {}}, "broken"), halved)


def test_on_mnist_it_comes_within_3_percent_for_a_third_of_the_steps(sweep, work_done, data_file):
    data_file("MNIST")
    data = {"source": "mnist", "classes": [3, 5], "center": True}
    learner = {"name": "aer", "k": 4, "radius": [4, 8, 16], "lam": [8, 12, 20]}
    spec = {"seeds": 20, "curve": 1, "data": data, "learners": [learner]}
    full = sweep(spec, "full").groupby(["radius", "lam"])["test_mse"].mean()
    sweep(spec | {"validation": 0.1, "halving": {}})
    [chosen] = best_settings(read_sweep("out")).itertuples()
    assert full[chosen.radius, chosen.lam] <= 1.03 * full.min()
    assert 3 * work_done(key="run_steps")[0] <= work_done("full", "run_steps")[0]


def statuses(results):
    return results.groupby(["warmup", "reg"])["status"].first().tolist()


def test_a_released_directory_keeps_its_rule_and_a_new_one_heeds_spending(sweep):
    shutil.copytree(Path(__file__).with_name("halved-format-1"), "old")
    released, tables = pd.read_parquet("old/results.parquet"), read_sweep("old")
    assert statuses(released) == ["dropped", "dropped", "ok", "ok"]  # 60 labels beat 11
    pd.testing.assert_frame_equal(tables.results[released.columns], released)
    assert statuses(sweep(tables.spec, "old")) == statuses(released)
    assert statuses(read_sweep("old").results) == statuses(released)
    assert statuses(sweep(tables.spec, "new")) == ["dropped", "ok", "ok", "dropped"]


@pytest.mark.parametrize("holdout", [{"validation": 0.3}, {"folds": 2}])
def test_no_diverged_setting_survives(sweep, spec, holdout):
    learners = [{"name": "aer", "radius": 1e300, "lam": [1e-300, 1e-200, 1e-100]}]
    results = sweep(spec | holdout | {"halving": {}, "learners": learners})
    assert set(results["status"]) == {"diverged"}
    assert results["examples_seen"].max() < 100
    with pytest.warns(UserWarning, match="Every setting diverged"):
        assert best_settings(read_sweep("out")).empty
