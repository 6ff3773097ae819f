"""What a sweep does when its spec does not say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchbudget as tb
from torchbudget.sweep import SweepError, best_settings, load_run, read_sweep


def rows(n_rows=500, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 4))
    return pd.DataFrame(x * [1, 1000, 0.01, 1] + [0, 5000, 0, 3], columns=list("abcd")).assign(
        y=(x[:, :3].sum(1) + 0.1 * random.normal(size=n_rows)) / 4
    )


def in_files(train, test):
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return {"source": "file", "path": "train.csv", "test_path": "test.csv", "target": "y"}


def test_test_rows_never_choose_a_setting(sweep):
    x = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    y, learners = x.sum(1), [{"name": "ridge", "reg": [0.01, 100, 10_000]}]
    for sign in (1, -1):
        sweep({"data": (x[:200], y[:200], x[200:], sign * y[200:]), "learners": learners})
        assert best_settings(read_sweep("out"))["reg"].tolist() == [0.01]


def test_rows_are_held_out_only_for_a_choice_and_then_stay_so(sweep, work_done):
    data = {"source": "digits", "classes": [3, 5], "n_examples": 100}

    def seen(out, **keys):
        results = sweep({"data": data, "learners": [{"name": "aer", "k": [2, 4], **keys}]}, out)
        return set(results["examples_seen"])

    assert seen("budgets") == {100}
    assert seen("out", lam=[1, 2]) == seen("out", lam=1) == {80}
    assert (work_done(), read_sweep("out").spec["validation"]) == ([4], 0.2)


@pytest.mark.parametrize(
    ("learner", "a_row", "most_error"),
    [
        ({"name": "baseline", "k": 2}, 2, 0.06),
        ({"name": "aerr", "k": 2, "eta": 0.02}, 2, 0.15),
        ({"name": "ridge"}, 4, 0.01),
        ({"name": "adaptive-moments", "k": 2}, 2, 0.03),
    ],
)
def test_unpaid_rows_shape_no_model(sweep, learner, a_row, most_error):
    train, test, found = rows(), rows(100, seed=1), []
    learner = learner | {"max_attributes": 400 * a_row}
    for factor in (1, 100):
        train.iloc[400:, :4] *= factor
        data = in_files(train, test) | {"shuffle": False}
        [run] = sweep({"data": data, "learners": [learner]}, f"{factor}").itertuples()
        assert 399 * a_row < run.attributes_read <= 400 * a_row
        found.append(run.test_mse)
    assert found[1] == pytest.approx(found[0], 1e-4)
    assert found[0] < most_error  # predicting 0 gives 0.19
    loaded = tb.data.load(**data)
    assert load_run("100", 0).attributes_read == run.attributes_read
    for predicted in (load_run("100", 0)(loaded.x_test), tb.load_model("100").predict(test)):
        error = np.square(np.asarray(predicted).ravel() - test["y"]).mean()
        assert error == pytest.approx(found[1], 1e-3)
    if learner["name"] == "baseline":
        asked = sweep({"data": data | {"standardize": True}, "learners": [learner]}, "asked")
        assert asked["test_mse"][0] > 2 * found[0]


def test_a_pilot_resumes_and_is_each_runs_own(sweep, interrupt):
    data, learner = in_files(rows(), rows(50, 1)), {"name": "aerr", "eta": 0.02, "k": [2, 3]}
    spec = {"seeds": 2, "data": data, "learners": [learner | {"max_attributes": [90, "none"]}]}
    interrupt(4, spec)
    pd.testing.assert_frame_equal(results := sweep(spec), sweep(spec, "unbroken"))
    alone = sweep(spec | {"seeds": [1], "learners": [learner | {"k": 3}]}, "alone")
    assert alone["test_mse"][0] == pytest.approx(results["test_mse"].iloc[-1])
    curves = read_sweep("out").curves
    assert (curves["attributes_read"] == curves["k"] * curves["examples_seen"]).all()


def test_all_classes_are_kept_or_the_learner_says_that_it_cannot(sweep):
    table = rows().assign(y=lambda t: np.select([t.a < -0.5, t.a > 0.5], ["cat", "dog"], "fox"))
    data = in_files(table[:400], table[400:])
    sweep({"data": data, "learners": [{"name": "adaptive-moments"}]})
    assert set(tb.load_model("out").predict(table)) == {"cat", "dog", "fox"}
    with pytest.raises(SweepError, match="aer predicts one number, but the data has 3 classes"):
        sweep({"data": data, "learners": [{"name": "aer"}]})


def test_a_sources_whole_numbers_are_no_quantity_unless_it_says_so(sweep):
    data = {"source": (torch.eye(30), torch.arange(30) % 3) * 2}
    spec = {"learners": [{"name": "adaptive-moments"}]}
    with pytest.raises(SweepError, match='task = "multiclass" or task = "regression"'):
        sweep(spec | {"data": data})
    results = sweep(spec | {"data": data | {"task": ["multiclass", "regression"]}})
    assert results["test_error"].notna().tolist() == [True, False]


def test_a_source_may_name_its_classes(sweep):
    x = torch.eye(3).repeat(10, 1)
    y = np.array(["cat", "dog", "fox"] * 10)
    spec = {"learners": [{"name": "rls"}], "data": {"source": (x, y, x[:3], pd.Series(y[:3]))}}
    assert sweep(spec)["test_error"].tolist() == [0]
    assert tb.load_model("out").predict(x[:3]).tolist() == ["cat", "dog", "fox"]
    sweep(spec | {"data": spec["data"] | {"positive": "dog"}})
    assert load_run("out", 0)(x[:3]).sign().flatten().tolist() == [-1, 1, -1]


def test_f1_is_of_the_rarer_class(sweep):
    table = rows(600).assign(y=np.where(np.arange(600) % 20, "ok", "fraud"))
    data = in_files(table[:400], table[400:])
    spec = {"metrics": ["f1"], "learners": [{"name": "rls"}]}
    assert sweep(spec | {"data": data})[["test_f1", "online_f1"]].max().max() < 0.3
    named = sweep(spec | {"data": data | {"positive": "ok"}})
    assert named[["test_f1", "online_f1"]].min().min() > 0.9


@pytest.mark.parametrize("name", ["manifest.json", "grid.safetensors", "work/notes.claim"])
def test_a_folder_of_other_files_is_left_alone(sweep, spec, name):
    for folder in ("out/parts", "out/work"):
        Path(folder).mkdir(parents=True)
    Path("out", name).write_text("{}")
    with pytest.raises(SweepError, match="is not a sweep"):
        sweep(spec)
    assert Path("out", name).read_text() == "{}"
