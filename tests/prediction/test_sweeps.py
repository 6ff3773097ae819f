"""The predictors in a sweep."""

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import torchbudget as tb
from torchbudget.cli import app

LOSSES = [[0, 400], [100, 0]]  # the classes are ill, then well
PRICES = {"age": 1, "ward": 2, "blood": 10, "scan": 500}


class Dear(tb.ReadPolicy):
    defaults = {"power": 1.0}

    @staticmethod
    def scores(prices, power):
        return prices**power


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(0)
    is_ill = random.random(300) < 0.4
    frame = pd.DataFrame({name: random.normal(size=300) for name in ("age", "blood", "scan")})
    frame["blood"] = (frame["blood"] + 3 * is_ill).where(random.random(300) > 0.05)
    frame["ward"] = np.where(
        is_ill & (random.random(300) < 0.6), "north", random.choice(["east", "west"], 300)
    )
    path = tmp_path_factory.mktemp("patients") / "patients.csv"
    frame.assign(state=np.where(is_ill, "ill", "well")).round(3).to_csv(path, index=False)
    return path


def spec(table, *learners, **data):
    data = {"source": "file", "path": str(table), "target": "state"} | data
    return {"data": data, "seeds": 1, "learners": list(learners)}


@pytest.fixture(scope="module")
def swept(table):
    priced = {"prices": PRICES, "losses": LOSSES, "budget": [3, 20]}
    learners = (
        {"name": "acquirer", "policy": ["auto", Dear], **priced},
        {"name": "best-subset", **priced},
        {"name": "early-exit", **priced},
    )
    return tb.run_sweep(
        spec(table, *learners), table.parent / "out", device="cpu"
    ), table.parent / "out"


def test_each_run_keeps_its_budget_and_its_scores_are_its_predictor_s(swept, table):
    results = swept[0]
    assert (results["status"] == "ok").all()
    assert (results["cost"] <= results["budget"]).all()
    assert {name.rpartition(":")[2] for name in results["policy"].dropna()} == {"auto", "Dear"}
    assert (results.query("budget == 20")["test_error"] < 0.2).all()
    data = tb.data.SOURCES["file"](path=table, target="state").load_columns(0)
    for learner in ("acquirer", "best-subset"):
        keys = {"learner": learner, "budget": 20} | (
            {"policy": "auto"} if learner == "acquirer" else {}
        )
        row = results.loc[(results[list(keys)] == pd.Series(keys)).all(axis=1)].iloc[0]
        found, truth = tb.load_run(swept[1], **keys).outcome(data.x_test), (data.y_test > 0).long()
        total = found.costs[:, 0] + torch.tensor(LOSSES)[truth, found.predictions[:, 0]]
        assert row["test_total_cost"] == pytest.approx(total.mean().item())
        assert row["test_error"] == pytest.approx(
            (found.predictions[:, 0] != truth).double().mean()
        )
        assert row["attributes_read"] == pytest.approx(found.reads.double().mean())


@pytest.mark.parametrize("learner", ["acquirer", "best-subset", "early-exit"])
def test_its_saved_model_predicts_and_asks_by_name(swept, table, tmp_path, learner):
    keys = {"learner": learner, "budget": 20} | (
        {"policy": "auto"} if learner == "acquirer" else {}
    )
    model, path, frame = tb.load_model(swept[1], **keys), tmp_path / "model", pd.read_csv(table)
    model.save(path)
    again = tb.load_model(path)
    assert (again.predict(frame) == model.predict(frame)).all()
    assert (again.predict(frame) == frame["state"]).mean() > 0.8
    assert again.predict_proba(frame[:3]).shape == (3, 2)

    def asked(*known):
        result = CliRunner().invoke(app, ["ask", str(path), *known], catch_exceptions=False)
        return result.stdout

    assert asked("age=0").startswith("Next: ")
    assert "scan" not in asked()
    assert asked("age=0", "ward=north", "blood=4").startswith("Decision: ill")
    assert asked("age=", "ward=east", "blood=-1").startswith("Decision: well")
    with pytest.raises(ValueError, match='no column "bloods"'):
        asked("bloods=1")


@pytest.mark.long
def test_a_quantity_is_swept(table, tmp_path):
    learners = ({"name": name, "k": [0, 1]} for name in ("acquirer", "best-subset"))
    frame = pd.read_csv(table).dropna()
    frame.to_csv(tmp_path / "whole.csv", index=False)
    given = spec(tmp_path / "whole.csv", *learners, target="blood")
    errors = tb.run_sweep(given, tmp_path / "out", device="cpu").pivot(
        index="k", columns="learner", values="test_mse"
    )
    assert (errors.loc[1] < errors.loc[0] / 2).all()


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"name": "acquirer", "k": -5}, "k = -5"),
        ({"name": "acquirer", "policy": "best"}, "policy"),
        ({"name": "acquirer", "losses": [[0, 1, 1], [1, 0, 1]]}, "2 × 2"),
        ({"name": "best-subset", "prices": {"age": 1}}, "blood"),
    ],
)
def test_a_bad_key_is_named_before_anything_runs(table, tmp_path, learner, message):
    with pytest.raises(ValueError, match=message):
        tb.run_sweep(spec(table, learner), tmp_path / "out", device="cpu")
    assert not (tmp_path / "out").exists()
