"""A sweep's run as a model for raw rows."""

import io
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file
from sklearn.datasets import dump_svmlight_file

import torchbudget as tb
from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle, read_bundle
from torchbudget.data import DataError, load
from torchbudget.data.split import split_rows
from torchbudget.model import load_model
from torchbudget.sweep import SweepError, load_run

HERE = Path(__file__).parent
N = 150
BOTH = [{"name": "ridge"}, {"name": "ss", "rate": [0.05, 0.5]}]


def patients(classes=("no", "yes")):
    random = np.random.default_rng(0)
    weight, dose = random.integers(50, 100, N), random.normal(size=N).round(3)
    ward, day = random.choice(["east", "west", "=icu"], N), random.integers(0, 300, N)
    risk = (weight - 75) / 15 + dose + (ward == "west") + day / 200 + random.normal(size=N) / 2
    cuts = np.quantile(risk, np.linspace(0, 1, len(classes) + 1)[1:-1]) if classes else None
    return pd.DataFrame(
        {
            "id": range(N),
            "weight": [f"{w} kg" for w in weight],
            "dose": np.where(np.arange(N) % 11, dose, np.nan),
            "ward": ward,
            "smokes": day % 2 == 0,
            "seen": (pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y"),
            "sick": np.array(classes)[np.digitize(risk, cuts)] if classes else risk,
        }
    )


@pytest.fixture
def swept(sweep):
    """Sweep a frame, and return the results."""

    def run(frame, learners=BOTH, data=None, out="out", **options):
        frame.to_csv("patients.csv", index=False)
        keys = {"drop": "id", "units": "weight", "dates": "seen", "missing": "median"}
        data = {"source": "file", "path": "patients.csv", "target": "sick"} | keys | (data or {})
        spec = {"seeds": [3, 4], "curve": 1, "validation": 0.25, "data": data, "learners": learners}
        return sweep(spec | options, out)

    return run


def held_out(frame, seed):
    rows = split_rows(np.zeros(N, bool), seed, test_fraction=0.2, n_examples=None, shuffle=True)[1]
    return frame.iloc[rows]


def quietly(model, rows):
    with warnings.catch_warnings(action="ignore"):
        return model.predict(rows)


@pytest.mark.parametrize(
    ("classes", "learner", "options"),
    [
        (("no", "yes"), {"name": "ridge"}, {"keep_weights": True}),
        ((), {"name": "ridge"}, {}),
        ((False, True), {"name": "ss"}, {}),
        ((7, 20, 100), {"name": "ss"}, {"keep_weights": True}),
        (("low", "mid", "=high"), {"name": "ss", "kernel": "rbf"}, {"keep_weights": True}),
        ((0.5, 1.5), {"name": "ss", "kernel": "rbf"}, {}),
    ],
)
def test_a_saved_model_gives_the_tables_score(swept, classes, learner, options):
    frame = patients(classes)
    row = swept(frame, [learner], **options).iloc[-1]
    load_model("out", seed=4).save("model.safetensors", with_rows="kernel" in learner)
    shutil.rmtree("out")
    Path("patients.csv").unlink()
    model, test = load_model("model.safetensors"), held_out(frame, 4)
    predicted = quietly(model, test.drop(columns=["sick", "id"]).iloc[:, ::-1])
    if classes:
        assert (predicted != test["sick"]).mean() == pytest.approx(row["test_error"])
        assert set(predicted) == set(model.classes) == set(classes)
    else:
        assert np.mean((predicted - test["sick"]) ** 2) == pytest.approx(row["test_mse"])
    assert (model.run["learner"], model.run["seed"]) == (learner["name"], 4)


def test_the_best_setting_is_taken_and_named(swept, caplog):
    results = swept(patients())
    means = results.groupby(["learner", "rate"], dropna=False)["validation_error"].mean()
    model = load_model("out")
    assert (model.run["learner"], model.run["seed"]) == (means.idxmin()[0], 3)
    assert f"validation_error, {means.min():.4g}" in repr(model)
    assert model.run["learner"] in caplog.text
    assert load_model("out", learner="ss", seed=4).run["rate"] == means["ss"].idxmin()
    assert load_model("out", results.iloc[2]).run == load_model("out", 2).run
    with pytest.raises(SweepError, match="no finished run has rate"):
        load_model("out", rate=0.3)


@pytest.mark.long
def test_every_class_is_kept_and_tasks_need_a_keyword(swept):
    frame = patients(("a", "b", "c"))
    swept(frame, [{"name": "adaptive-moments", "k": 4}])
    assert load_model("out").classes.tolist() == ["a", "b", "c"]
    swept(frame, data={"positive": [["a"], ["b"]]}, out="two")
    with pytest.raises(SweepError, match=r"several tasks.*positive"):
        load_model("two")
    assert load_model("two", positive="b").classes.tolist() == ["a, c", "b"]


def test_rows_come_in_any_form(swept):
    frame = patients()
    swept(frame, [{"name": "ridge"}], {"task": "regression", "target": "id", "drop": "sick"})
    model, rows = load_model("out"), frame[1:9]
    expected = model.predict(rows)
    typed = rows.assign(
        weight=rows["weight"].str[:-3].astype("Int64"),
        ward=rows["ward"].str.upper().astype("category"),
        smokes=rows["smokes"].astype("boolean"),
        seen=pd.to_datetime(rows["seen"], dayfirst=True),
    ).rename(columns=str.title)
    typed.to_parquet("a.parquet")
    typed.assign(ward=rows["ward"].replace("=icu", "'=icu")).to_excel("a.xlsx", startrow=2)
    Path("a.csv").write_text("New\n" + rows.to_csv(sep=";", decimal=",") + "Source: us")
    forms = [typed, rows.to_dict("records"), rows.to_dict("list"), rows.to_numpy()]
    for form in (*forms, "a.parquet", "a.xlsx", Path("a.csv")):
        np.testing.assert_allclose(quietly(model, form), expected)
    assert (
        model.predict(rows.iloc[0])
        == model.predict(dict(rows.iloc[0]))
        == pytest.approx(expected[:1])
    )
    assert model.predict(rows[:0]).shape == (0,)
    # The order of day and month was settled in training.
    days = (
        model.predict(rows.assign(seen="02/03/2021")),
        model.predict(rows.assign(seen="2021-03-02")),
    )
    np.testing.assert_array_equal(*days)


def test_what_a_row_lacks_is_counted_or_named(swept):
    frame = patients()
    swept(frame.replace({"ward": {"east": "None"}}))
    model, rows = load_model("out"), frame[1:6].assign(ward="west")
    with pytest.warns(UserWarning, match='2 cell.*"ward".*unseen.*"north"'):
        assert len(model.predict(rows.assign(ward=["north", "west", "north", "west", "west"]))) == 5
    with pytest.warns(UserWarning, match='5 gap.*median.*"weight"'):
        model.predict(rows.assign(weight=None))
    with pytest.warns(UserWarning, match='taken for the category "None"'):
        model.predict(rows.assign(ward=None))
    for bad, message in (
        (rows.drop(columns="dose"), 'needs "dose"'),
        (rows.assign(weight="160 lb"), 'row 1, column "weight".*"kg"'),
        (rows.assign(dose=[1, 2, "much", 4, 5]), 'row 3, column "dose"'),
        (rows.assign(dose=np.inf), "limit"),
        (np.ones((2, 3)), "3 columns"),
    ):
        with pytest.raises(DataError, match=message):
            model.predict(bad)


@pytest.mark.parametrize("kind", ["headless", "libsvm", "sparse", "npz", "lists", "one column"])
def test_other_files(sweep, kind):
    x = np.random.default_rng(0).normal(size=(N, 1 if kind == "one column" else 3)).round(2)
    y, data = 3 * (x.sum(1) > 0), {"source": "file", "test_fraction": 0}
    if kind == "headless":
        np.savetxt(path := "a.data", np.c_[y, x], delimiter=",")
        np.savetxt(new := "b.data", x, delimiter=",")
        data["target"] = 0
    elif kind == "npz":
        np.savez(path := "a.npz", x=x, y=y)
        np.savez(new := "b.npz", x=x)
    elif kind == "lists":
        pd.DataFrame({"v": list(x), "y": y}).to_parquet(path := "a.parquet")
        new, data["target"] = pd.DataFrame({"v": x.tolist()}), "y"
    elif kind == "one column":
        pd.DataFrame({"the x": x[:, 0], "y": y}).to_csv(path := "a.csv", index=False)
        pd.DataFrame({"the x": x[:, 0]}).to_csv(new := "b.csv", index=False)
        data["target"] = "y"
    else:
        dump_svmlight_file(x, y, path := "a.svm", zero_based=False)
        dump_svmlight_file(np.c_[x, y], y, new := "b.svm", zero_based=False)
        data["sparse"] = kind == "sparse"
    sweep({"curve": 1, "data": data | {"path": path}, "learners": [{"name": "ss"}]})
    load_model("out").save("model")
    margins = load_run("out", 0)(load(**data, path=path, for_samplers=True, shuffle=False).x)[:, 0]
    for rows in (path, new, x, torch.from_numpy(x)):
        assert quietly(load_model("model"), rows).tolist() == (3 * (margins > 0)).tolist()


def test_a_built_in_source_gives_its_class_names(sweep, spec):
    results = sweep(spec | {"learners": [{"name": "ss"}]})
    data = load("digits", classes=[3, 5], normalize=True)
    wrong = load_model("out").predict(data.x_test) != 4 + data.y_test.numpy()
    assert wrong.mean() == pytest.approx(results["test_error"][0])


@pytest.mark.parametrize("absolute", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_folder_moves_as_a_whole(swept, monkeypatch, tmp_path, absolute):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    frame = patients()
    swept(frame, data={"path": str(home / "patients.csv")} if absolute else {}, out="a/b")
    expected = quietly(load_model("a/b"), frame)
    monkeypatch.chdir(tmp_path)
    home.rename("moved")
    assert (quietly(load_model("moved/a/b"), frame) == expected).all()
    assert load_run("moved/a/b", learner="ridge", seed=3).examples_seen == 90
    frame[1:].to_csv("moved/patients.csv", index=False)
    with pytest.raises(SweepError, match=r"patients\.csv\) has changed"):
        load_model("moved/a/b")


def test_a_table_swept_by_the_first_release(sweep):
    shutil.copytree(HERE / "table-format-1", "old")
    frame, results = pd.read_csv("old/wards.csv"), pd.read_parquet("old/out/results.parquet")
    rows = split_rows(
        np.zeros(len(frame), bool), 0, test_fraction=0.2, n_examples=None, shuffle=True
    )
    for position, row in results.iterrows():
        wrong = quietly(load_model("old/out", position), frame) != frame["sick"]
        assert wrong[rows[1]].mean() == pytest.approx(row["test_error"])
    parts = set(Path("old/out/parts").iterdir())
    assert sweep("old/wards.toml", "old/out")["test_error"].equals(results["test_error"])
    assert set(Path("old/out/parts").iterdir()) == parts


MINE = """
import torchbudget as tb

class Band(tb.RuleSampler):
    @staticmethod
    def asks(margin):
        return margin.abs() <= 0.3
"""


@pytest.mark.long
def test_a_users_module_is_never_imported(swept, command, monkeypatch):
    Path("model_rules.py").write_text(MINE)
    frame, band = patients(), {"name": "model_rules:Band", "kernel": ["linear", "rbf"]}
    results = swept(frame, [band, {"name": "ridge"}], keep_weights=True)
    load_model("out", kernel="rbf").save("rbf.safetensors", with_rows=True)
    monkeypatch.delitem(sys.modules, "model_rules")
    test = held_out(frame, 3)
    for kind, model in (
        ("rbf", load_model("rbf.safetensors")),
        ("linear", load_model("out", kernel="linear")),
    ):
        score = results["test_error"][(results["kernel"] == kind) & (results["seed"] == 3)].item()
        assert (quietly(model, test) != test["sick"]).mean() == pytest.approx(score)
    assert isinstance(load_run("out", learner="ridge", seed=3, replay=True).learner, tb.Ridge)
    code, _, err = command("predict", "out", "patients.csv", "--where", "kernel=rbf")
    assert (code, "model_rules" in err, "model_rules" in sys.modules) == (2, True, False)


def test_a_replay_by_a_newer_version_warns(swept, monkeypatch):
    swept(patients(), [{"name": "ridge"}])
    monkeypatch.setattr(tb.Ridge, "_algorithm_version", 99)
    with pytest.warns(UserWarning, match="replayed by version 99"):
        load_run("out", 0)


def test_long_tails_are_bent_in_a_saved_model_too(swept):
    frame = patients().assign(dose=lambda frame: np.exp(3 * frame["dose"]))
    swept(frame, [{"name": "adaptive-moments", "k": 8}])
    load_model("out").save("model")
    assert read_bundle("model").header["margins"] == "bent"
    data = {"path": "patients.csv", "target": "sick", "missing": "median"}
    x = load("file", 3, **data, drop="id", units="weight", dates="seen").x_test
    with warnings.catch_warnings(action="ignore"):
        chances = load_model("model").predict_proba(held_out(frame, 3))
    np.testing.assert_allclose(chances, load_run("out", 0).predict_proba(x)[:, 0], atol=1e-6)


def test_no_training_row_is_saved_unless_asked(swept):
    swept(frame := patients(), [{"name": "ss", "kernel": ["linear", "rbf"]}])
    load_model("out", kernel="linear").save("model")
    figures = np.concatenate([array.ravel() for array in read_bundle("model").arrays.values()])
    assert np.isin(frame["dose"], figures).sum() <= 2  # the median, which the spec asks for
    for model in (
        load_model("out", kernel="rbf"),
        load_model(HERE / "model-format-1/pool.safetensors"),
    ):
        with pytest.raises(UsageError, match="with_rows=True"):
            model.save("other")
        assert not Path("other").exists()


def test_only_earlier_predictions_are_replaced(swept, command):
    swept(frame := patients(), [{"name": "ridge"}])
    frame.drop(columns="sick").to_csv("new.csv", index=False)
    Path("labels.csv").write_text("row,sick\n0,yes\n")
    for _ in range(2):
        assert command("predict", "out", "new.csv", "--out", "a.csv", "--save", "m")[0] == 0
    written = pd.read_csv("a.csv", dtype=str)
    written.assign(checked="yes").to_csv("after.csv", index=False)
    written.insert(1, "sick", "yes")
    written.to_csv("filled.csv", index=False)
    for name in "patients.csv", "labels.csv", "after.csv", "filled.csv":
        before = Path(name).read_bytes()
        for flag in "--out", "--save":
            assert command("predict", "m", "new.csv", flag, name)[0] == 2
        assert Path(name).read_bytes() == before


def test_an_empty_row_keeps_its_place(swept, command):
    swept(frame := patients(), [{"name": "ridge"}])
    frame.reindex([1, -1, 2]).to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(command("predict", "out", "new.csv")[1]))
    assert found["prediction"].isna().tolist() == found["probability"].isna().tolist()
    assert [label is None for label in quietly(load_model("out"), "new.csv")] == [0, 1, 0]


def test_a_pools_model_of_format_1_keeps_opening():
    model = load_model(HERE / "model-format-1" / "pool.safetensors")
    rows = pd.read_csv(HERE / "model-format-1" / "pool-rows.csv")
    assert model.predict(rows).tolist() == rows["prediction"].tolist()
    with pytest.raises(UsageError, match="without its probabilities"):
        model.predict_proba(rows)


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_format_1_keeps_opening(name):
    model = load_model(HERE / "model-format-1" / f"{name}.safetensors")
    rows = pd.read_csv(HERE / "model-format-1" / "rows.csv")
    assert quietly(model, rows).tolist() == pytest.approx(rows[name].tolist())


def test_a_file_that_is_no_sound_model_is_refused():
    header, arrays = read_bundle(path := HERE / "model-format-1" / "linear.safetensors")
    for name, changed in (("newer", header | {"format": 99}), ("other", {})):
        metadata = {"header": json.dumps(changed), "crc32": Bundle(changed, arrays).checksum()}
        save_file(arrays, name, metadata)
    Path("cut").write_bytes(path.read_bytes()[:-4] + b"1234")
    Path("pickle").write_bytes(b"\x80\x04N.")
    faults = {"newer": "Upgrade", "other": "not a saved", "cut": "damaged", "pickle": "not a model"}
    for name, message in (faults | {"absent": "not there"}).items():
        with pytest.raises(UsageError, match=message):
            load_model(name)


def test_three_commands(command):
    frame = patients(("=no", "yes"))
    Path(name := "my ward\x1b.csv").write_bytes(
        frame.to_csv(index=False).replace("east", "é").encode("cp1252")
    )
    code, _, err = command("init", name, "--target", "sick")
    assert (code, "--encoding" in err) == (2, True)
    code, out, _ = command("init", name, "--target", "sick", "--encoding", "cp1252")
    assert code == 0
    assert 'drop = ["id"]' in out
    assert out.endswith("torchbudget sweep $'my ward\\x1b.toml'\n")
    assert command("sweep", "my ward\x1b.toml", "--out", "out")[0] == 0
    assert command("predict", "out", name, "--out", "a.csv", "--save", "m")[0] == 0
    written = pd.read_csv("a.csv")
    chances = ["probability", "probability_=no", "probability_yes"]
    assert list(written) == ["row", *frame, "prediction", *chances]
    assert written["probability"].equals(written[chances[1:]].max(axis=1))
    assert set(written["prediction"]) == {"'=no", "yes"}
    assert (written["prediction"] == written["sick"]).mean() > 0.75
    code, out, err = command("predict", "m", "a.csv")
    again = pd.read_csv(io.StringIO(out))
    assert again["prediction"].equals(again["prediction (given)"])
    assert "unseen" not in err
    assert command("predict", "m", "a.csv", "--out", "./a.csv")[0] == 2


@pytest.mark.parametrize(
    ("name", "shown"), [("a b.csv", "'a b.toml'"), ("...", "table.toml"), ("./-a.csv", "./-a.toml")]
)
def test_init_prints_a_command_that_runs(command, table, name, shown):
    assert command("init", table(name), "--target", "label")[1].endswith(f"sweep {shown}\n")


@pytest.mark.parametrize("form", ["linear", "bent", "groups"])
def test_format_2_keeps_opening(form):
    path, rows = HERE / f"model-format-2/{form}.safetensors", HERE / "model-format-2/rows.csv"
    assert read_bundle(path).header["margins"] == form
    chances = load_model(path).predict_proba(rows)[:, 0]
    np.testing.assert_allclose(chances, pd.read_csv(rows)[form], atol=1e-6)
