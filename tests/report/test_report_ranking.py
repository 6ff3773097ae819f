import numpy as np
import pandas as pd
import pytest

from torchbudget import grid, write_report
from torchbudget.report import sweep_page
from torchbudget.report.heat_maps import cells
from torchbudget.report.ranking import ATTRIBUTES, LABELS, rank
from torchbudget.sweep import SweepTables


def runs(learner="aer", **axes):
    counts = {"examples_seen": 100, "attributes_read": 400, "labels_queried": 100}
    return pd.DataFrame(grid(**axes)).assign(learner=learner, status="ok", fold=np.nan, **counts)


def test_validation_decides_where_the_test_rows_disagree():
    table = runs(lam=[1, 2, 3], seed=range(2))
    table = table.assign(test_mse=table["lam"], validation_mse=-table["lam"])
    assert rank(table, ATTRIBUTES, [], ["lam"]).settings["lam"].tolist() == [3, 2, 1]


@pytest.mark.parametrize("status", ["diverged", "dropped"])
def test_a_setting_with_an_unfinished_run_ranks_last(status):
    table = runs(lam=[1, 2], seed=range(2)).assign(test_mse=[0.1, 0.1, 0.5, 0.5])
    table.loc[0, "status"] = status
    assert rank(table, ATTRIBUTES, [], ["lam"]).settings["lam"].tolist() == [2, 1]


def test_thresholds_compete_only_under_a_stated_budget():
    table = runs("ss", rate=[np.nan, 0.1], threshold=[1, 2], seed=0)
    ranking = rank(table.assign(online_f1=table["threshold"]), LABELS, [], ["rate", "threshold"])
    best = ranking.best.fillna({"rate": 0})[["rate", "threshold"]]
    assert sorted(best.to_numpy().tolist()) == [[0, 1], [0, 2], [0.1, 2]]


def test_a_heat_map_takes_the_best_of_other_parameters_and_the_mean_of_other_budgets():
    table = runs(k=[2, 4], radius=[1, 10], lam=[0.5, 7], eta=[1, 2], seed=0)
    table["test_mse"] = table["k"] + table["radius"] * table["lam"] + 100 * table["eta"]
    ranking = rank(table, ATTRIBUTES, [], ["k", "radius", "lam", "eta"])
    assert cells(ranking.settings, ranking, "radius", "lam").to_dict("index") == {
        "1": {"0.5": 103.5, "7": 110},
        "10": {"0.5": 108, "7": 173},
    }


def test_a_huge_grid_gives_a_small_page(tmp_path, monkeypatch, parse, panels):
    table = runs(alpha=range(50), k=range(2, 42, 2), lam=range(1, 101), seed=range(2))
    table["test_mse"] = np.random.default_rng(0).random(len(table))
    curves = pd.concat(table.assign(step=step, examples_seen=step) for step in (10, 100))
    size, notes = len(table), [f"note {n}" for n in range(5000)]
    tables = SweepTables(
        table, curves, ["k", "lam"], ["alpha"], size, size, "#" * 10**7, {}, notes, {}
    )
    monkeypatch.setattr(sweep_page, "read_sweep", lambda _: tables)
    path = write_report(tmp_path)
    assert path.stat().st_size < 100_000
    assert len(list(path.parent.glob("*.png"))) == 9
    assert "Only the first 200 of 1,000 rows" in parse(path.read_text("utf-8")).text
