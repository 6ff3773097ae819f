"""The tables against single learners, run and scored by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx  # noqa: PT013

import torchbudget as tb
from torchbudget.data.split import stream_order
from torchbudget.sweep import SweepError, best_settings, load_run, read_sweep


def scores(learner, x, y):
    margin = learner(x)[:, 0].double()
    squared, wrong = (margin - y).square(), ((margin > 0) != (y > 0)).double()
    return approx([squared.mean().item(), wrong.mean().item()], 1e-5)


def digits(**keys):
    return stored("digits", **{"classes": [3, 5], "normalize": True} | keys)


def stored(source, seed=0, for_samplers=False, **keys):
    return tb.data.SOURCES[source](**keys).load(seed, for_samplers=for_samplers)


def test_every_point_of_every_curve_is_what_a_lone_learner_gives(sweep, spec):
    results, data = sweep(spec | {"seeds": [7, -1, 2**62], "curve": [50, 5, 10**6]}), digits()
    curves = pd.read_parquet("out/curves.parquet")
    assert curves["step"].tolist() == [5, 50, len(data.y)] * 12
    for row in curves.itertuples():
        learner = (
            tb.AER(64, int(row.k), 8.0, seed=row.seed)
            if row.learner == "aer"
            else tb.SS(64, reg=row.reg)
        )
        learner.learn(data.x, data.y, order=stream_order(len(data.y), row.seed)[: row.step])
        assert [row.test_mse, row.test_error] == scores(learner, data.x_test, data.y_test)
        if row.learner == "aer":
            assert (row.attributes_read, row.labels_queried) == (row.k * row.step, row.step)
        else:
            assert row.labels_queried == learner.labels_queried
            assert row.online_f1 == learner.online_f1
            assert row.online_error == learner.online_mistakes.item() / row.step
    last = curves[curves["step"] == len(data.y)].drop(columns="step").reset_index(drop=True)
    pd.testing.assert_frame_equal(results, last)
    pd.testing.assert_frame_equal(results, pd.read_parquet("out/results.parquet"))
    pd.testing.assert_frame_equal(results, results.sort_values(["learner", "k", "reg", "seed"]))


@pytest.mark.parametrize("shuffle", [True, False])
def test_folds_are_scored_on_the_rows_that_they_did_not_learn_from(sweep, spec, shuffle):
    keys = {"test_fraction": 0.3, "shuffle": shuffle}
    learners = [{"name": "two-phase-aerr", "eta": 0.01}, {"name": "ridge", "reg": [1, 3]}]
    results = sweep(spec | {"folds": 3, "data": spec["data"] | keys, "learners": learners})
    assert len(results) == 3 * 3 * 4
    for row in results.itertuples():
        data = digits(seed=row.seed, **keys)
        order = stream_order(len(data.y), row.seed)
        held = order[:0] if pd.isna(row.fold) else order[int(row.fold) :: 3]
        kept = order[~np.isin(order, held)]
        learner = (
            tb.Ridge(64, reg=row.reg)
            if row.learner == "ridge"
            else tb.TwoPhaseAERR(64, eta=0.01, n_examples=len(kept), seed=row.seed)
        )
        learner.learn(data.x, data.y, order=kept if shuffle else np.sort(kept))
        if pd.isna(row.fold):
            assert [row.test_mse, row.test_error] == scores(learner, data.x_test, data.y_test)
            folds = results["validation_mse"][row.Index + 1 : row.Index + 4]
            assert row.validation_mse == approx(folds.mean())
        else:
            found = [row.validation_mse, row.validation_error]
            assert found == scores(learner, data.x[held], data.y[held])


def test_sparse_rows_with_a_validation_share_and_a_split_for_each_seed(sweep):
    random = np.random.default_rng(0)
    columns = np.sort(random.permuted(np.tile(np.arange(1, 9), (50, 1)), axis=1)[:, :3]) * 6000
    Path("wide.svm").write_text(
        "".join(f"{1 if c[0] == 6000 else -1} {c[0]}:1 {c[1]}:2 {c[2]}:3\n" for c in columns)
    )
    keys = {"source": "file", "path": "wide.svm"}
    spec = {"seeds": 3, "validation": 0.25, "data": keys, "learners": [{"name": "ss"}]}
    for row in sweep(spec).itertuples():
        data = stored(seed=row.seed, for_samplers=True, **keys)
        assert data.x.layout == torch.sparse_csr
        order, learner = stream_order(40, row.seed), tb.SS(data.x.shape[1])
        learner.learn(data.x, data.y, order=order[:30])
        held = data.x.to_dense()[order[30:]], data.y[order[30:]]
        assert [row.validation_mse, row.validation_error] == scores(learner, *held)
        assert [row.test_mse, row.test_error] == scores(learner, data.x_test, data.y_test)
    with pytest.raises(SweepError, match="reads dense rows"):
        sweep(spec | {"learners": [{"name": "aer"}]})


def test_regret_and_risk_are_exact_however_the_seeds_share_a_batch(sweep):
    keys = {"source": "tsybakov", "alpha": 0.5, "n_examples": 700}
    spec = {"seeds": 2, "data": keys, "learners": [{"name": "ss", "threshold": [0.1, 1]}]}
    sweep(spec)
    grown = spec | {"seeds": 3, "learners": [{"name": "ss", "threshold": [0.1, 1, 4]}]}
    generator = tb.data.load(**keys)
    for row in sweep(grown).itertuples():
        x, y = generator.rows([row.seed], 0, 700)
        best, learner = generator.best_margin([row.seed], x), tb.SS(8, row.threshold)
        margin = learner.learn(x, y, trace=True).margin
        assert row.regret == approx(best.abs()[(margin > 0) != (best > 0)].sum().item())
        assert row.risk == approx(generator.risk([row.seed], learner.weight, learner.bias).item())
        assert [row.test_mse, row.test_error] == scores(learner, *generator.test_rows(row.seed))


def test_several_classes_run_one_against_the_rest(sweep):
    keys = {"classes": [1, 4, 7], "n_examples": 80}
    data = {"source": "digits", "normalize": True} | keys
    learners = [{"name": "ss", "kernel": ["linear", "rbf"]}]
    for row in sweep(
        {"seeds": 2, "validation": 0, "data": data, "learners": learners}
    ).itertuples():
        rows, module = digits(seed=row.seed, **keys), tb.OneVsRest(tb.SS(64, kernel=row.kernel), 3)
        module.learn(rows.x, rows.y, order=stream_order(80, row.seed))
        margins, signs = module(rows.x_test)[:, 0], 2 * torch.eye(3)[rows.y_test] - 1
        assert row.test_error == approx((margins.argmax(1) != rows.y_test).double().mean().item())
        assert row.test_mse == approx((margins - signs).square().mean().item())
        assert row.labels_queried == module.labels_queried


def test_without_test_rows_samplers_are_ranked_by_their_online_score(sweep, spec):
    data = spec["data"] | {"test_fraction": 0}
    results = sweep(spec | {"data": data})
    assert results["test_mse"].isna().all()
    best = best_settings(read_sweep("out"))
    assert best["ranked_by"].tolist() == ["online_f1"]
    assert best["score"][0] == approx(results.groupby("reg")["online_f1"].mean().max())


def test_the_best_settings_are_chosen_on_validation_rows_for_each_budget(sweep, spec):
    learners = [
        {"name": "aer", "k": [2, 4], "radius": [1, 8], "lam": [0.1, 10]},
        {"name": "ss", "threshold": [0.1, 1], "rate": [0.1, None]},
    ]
    results = sweep(spec | {"validation": 0.3, "learners": learners})
    best = best_settings(read_sweep("out"))
    means = results.groupby(["k", "radius", "lam"])["validation_mse"].mean()
    chosen = best[best["learner"] == "aer"][["k", "radius", "lam"]]
    assert list(chosen.itertuples(index=False)) == means.groupby("k").idxmin().tolist()
    # With no rate, the threshold is the budget.
    assert sorted(best[best["learner"] == "ss"]["rate"].fillna(0)) == [0, 0, 0.1]


def test_phases_fit_a_cap_on_the_reads(sweep, spec):
    sweep(spec | {"learners": [{"name": "two-phase-aelr", "max_attributes": [400, None]}]})
    assert load_run("out", seed=0, max_attributes=400).n_examples == 100
    assert load_run("out", seed=0, max_attributes=None).n_examples == len(digits().y)


def test_a_run_that_overflows_is_marked_and_harms_no_other(sweep, spec):
    calm = sweep(spec | {"learners": [{"name": "aer", "radius": 8}]}, "calm")
    learners = [{"name": "aer", "radius": [8, 1e300], "lam": [1e-40, 1e-300, 1]}]
    results = sweep(spec | {"learners": learners})
    assert (results.query("radius > 8 and lam < 1")["status"] == "diverged").all()
    same = results.query("radius == 8 and lam == 1").reset_index(drop=True)
    pd.testing.assert_frame_equal(same, calm)
    assert best_settings(read_sweep("out"))["lam"].tolist() == [1]


@pytest.mark.parametrize("keep_weights", [False, True])
def test_any_run_loads_back_and_predicts_as_it_was_scored(sweep, spec, keep_weights):
    learners = [*spec["learners"], {"name": "ss", "kernel": "rbf"}]
    results, data = sweep(spec | {"learners": learners, "keep_weights": keep_weights}), digits()
    for index, row in results[results["seed"] == 1].iterrows():
        for module in (load_run("out", index), load_run("out", row)):
            assert [row.test_mse, row.test_error] == scores(module, data.x_test, data.y_test)
            assert isinstance(module, tb.Learner) == (not keep_weights or row.kernel == "rbf")
    assert isinstance(load_run("out", k=2, seed=0, classes=[3, 5], replay=True), tb.AER)
    for columns, message in [
        ({"k": 2}, "3 runs match. Choose their seed"),
        ({"k": 6}, "no finished run has k = 6"),
        ({"kk": 2}, "no parameter 'kk'"),
    ]:
        with pytest.raises(SweepError, match=message):
            load_run("out", **columns)


def test_kept_weights_need_no_data_and_moved_data_can_be_pointed_to(sweep, table):
    data = {"source": "file", "path": table(), "target": "label"}
    spec = {"keep_weights": True, "data": data, "learners": [{"name": "ss"}]}
    sweep(spec)
    Path("table.csv").rename("moved.csv")
    replayed = load_run("out", 0, replay=True, spec=spec | {"data": data | {"path": "moved.csv"}})
    torch.testing.assert_close(load_run("out", 0).weight, replayed.weight)
