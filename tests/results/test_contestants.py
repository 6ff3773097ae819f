"""Strategies, models and policies as contestants, on curves whose areas and crossings are known."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

from torchbudget.sweep import best_settings, compare
from torchbudget.sweep.measures import areas
from torchbudget.sweep.results.best import best_run
from torchbudget.sweep.results.comparing import comparisons
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.verdict import verdict

LABELS = np.array([10, 20, 40, 80])
# Halving the error takes four times the labels. "mine:Late" ends best, and starts worst.
ERRORS = {
    "random": 0.8 / np.sqrt(LABELS / 10),
    "margin": 0.4 / np.sqrt(LABELS / 10),
    "mine:Late": np.array([0.9, 0.9, 0.9, 0.05]),
}


def lines(made):
    return verdict(comparisons(open_runs(made))).lines


def with_roles(made, learner, *roles):
    made.results.attrs["torchbudget"] = {"learners": {learner: list(roles)}}
    return made


@pytest.fixture
def pools(runs, tables):
    def make(strategies=ERRORS, models=("auto",), others=(), **spec):
        pieces, random = [], np.random.default_rng(0)
        for strategy in strategies:
            for scale, model in enumerate(models, 1):
                keys = {"strategy": [strategy], "model": [model], "max_labels": 80}
                table = runs("pool-sampler", **keys, seed=range(6), step=LABELS)
                error = np.tile(ERRORS[strategy], 6) / scale + random.normal(0, 0.002, len(table))
                pieces.append(table.assign(labels_queried=table["step"], test_error=error))
        curves = pd.concat([*pieces, *others], ignore_index=True)
        results, names = (
            curves.query("step == 80").drop(columns="step"),
            ["labels_queried", "test_error"],
        )
        results = results.assign(
            **areas(names, curves[names].to_numpy(), np.full(len(results), 4), "labels")
        )
        made = tables(results, keys=["strategy", "model", "max_labels"], curves=curves, **spec)
        return with_roles(made, "pool-sampler", "labels", ["max_labels"], [], ["strategy", "model"])

    return make


def test_each_strategy_and_model_has_its_own_row_and_meets_every_other(pools):
    made = pools(models=["auto", "logistic"])
    best = best_settings(made)
    assert len(best) == len(best.drop_duplicates(["strategy", "model"])) == 6
    assert not best["note"].any()  # nothing was chosen, so no choice saw the test rows
    table = compare(made)
    assert len(table) == 15
    assert table.loc[1, ["learner", "other", "other_setting"]].tolist() == [
        "pool-sampler (random, model = auto)",
        "pool-sampler (margin, model = auto)",
        "strategy = margin, model = auto",
    ]


def test_the_control_is_random_picks_on_the_same_model(pools, runs):
    stream = runs("random-sampler", max_labels=80, seed=range(6), step=LABELS)
    stream = stream.assign(labels_queried=stream["step"], test_error=0.9 - stream["seed"] / 1000)
    line, field = lines(pools(["random", "margin"], ["auto", "logistic"], [stream]))
    winner, control = (f"pool-sampler ({s}, model = logistic)" for s in ("margin", "random"))
    assert f"{winner} beats {control}" in line
    assert int(re.search(rf"and {re.escape(control)} 80: it saves (\d+)%", line)[1]) == approx(
        75, abs=1
    )
    assert field.endswith("are better.")
    assert "saves" not in lines(pools(["margin"], others=[stream]))[0]


def test_the_area_ranks_by_the_whole_curve(pools):
    assert lines(pools())[0].startswith("At max_labels = 80, mine:Late beats random")
    made = pools(rank_by="area")
    line, field = lines(made)
    assert line.startswith("At max_labels = 80, margin beats random")
    assert field == "Against random on the same model there, margin is better; mine:Late is worse."
    area = {name: np.trapezoid(errors, LABELS) / 70 for name, errors in ERRORS.items()}
    best = best_settings(made).set_index("strategy")
    assert best["score"].to_dict() == approx(area, abs=0.002)
    row = compare(made).iloc[0]
    assert (row["measure"], row["seeds_won"], row["seeds_lost"]) == ("test_area", 0, 6)
    assert row["difference"] == approx(best["score"]["random"] - best["score"]["margin"])
    assert best_run(made).row["strategy"] == "mine:Late"  # a model is used as it ends


@pytest.fixture
def predictors(runs, tables):
    def make(**more):
        table = runs("acquirer", policy=["auto", "fixed"], k=[2, 4, 8, 16], seed=range(6), **more)
        is_auto, noise = (
            table["policy"] == "auto",
            np.random.default_rng(0).normal(0, 0.001, len(table)),
        )
        table["attributes_read"] = table["k"] / (1 + is_auto)  # it stops early, at no loss
        table["test_error"] = 0.5 - 0.1 * np.log2(table["k"]) + noise
        if more:
            table["test_total_cost"] = table["attributes_read"] + 100 * table["test_error"]
        made = tables(table, keys=["policy", "k", *more], curves=table.assign(step=1))
        return with_roles(made, "acquirer", "prediction", ["k", "losses"], [], ["policy"])

    return make


def test_predictors_meet_at_their_caps_and_save_across_budgets(predictors):
    table = compare(predictors())
    assert table["k"].tolist() == [2, 4, 8, 16]
    assert not table["unlike_spending"].any()
    assert (table["p"] > 0.05).all()
    savings = re.findall(
        r"reads a row and fixed [^:]+: it saves (?:over )?(\d+)%", " ".join(lines(predictors()))
    )
    assert len(savings) >= 3
    assert list(map(int, savings)) == approx([50] * len(savings), abs=1)


def test_with_losses_tests_and_mistakes_are_compared_in_money(predictors):
    made = predictors(losses=["0,1,3,0", "0,1,9,0"])
    table = compare(made)
    assert set(table["measure"]) == {"test_total_cost"}
    assert table["difference"].tolist() == approx([-1, -2, -4, -8] * 2, abs=0.2)
    assert "auto beats fixed" in lines(made)[1]
    with pytest.raises(ValueError, match="Choose their losses"):
        best_run(made)
