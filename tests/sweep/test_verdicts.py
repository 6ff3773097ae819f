"""Verdicts of real sweeps, new and of earlier releases."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import torchbudget as tb
from torchbudget.core.files import read_bundle, write_bundle
from torchbudget.sweep import SweepError, best_settings, compare, read_sweep

SAMPLERS = [{"name": "ss", "rate": 0.3}, {"name": "random-sampler", "rate": 0.3}]


def rows(n_rows, seed, noise=1.0):
    x = np.random.default_rng(seed).normal(size=(n_rows, 6))
    return x[:, :5], np.sign(x[:, 0] + noise * x[:, 5])


def is_told_apart(row):
    assert (row["low"] > 0 or row["high"] < 0) == (row["p"] < 0.05)
    return row["p"] < 0.05


def forget_blocks(directory):
    """Leave what format 2 stored."""
    for path in Path(directory, "parts").iterdir():
        part = read_bundle(path)
        for name in [name for name in part.arrays if name.startswith("blocks")]:
            del part.arrays[name]
        measures = part.header["measures"]
        kept = [
            n
            for n, name in enumerate(measures)
            if not name.startswith(("test_rows", "test_overlap"))
        ]
        part.header["measures"] = [measures[n] for n in kept]
        part.arrays["points"] = part.arrays["points"][:, kept]
        write_bundle(path, part)


def test_test_labels_choose_no_setting_and_no_model(sweep):
    (x, y), (x_test, y_test), chosen = rows(100, 0), rows(100, 1), []
    for sign in (1, -1):
        learners = [{"name": "ridge", "reg": [0.01, 10, 10_000]}]
        sweep({"seeds": 2, "data": (x, y, x_test, sign * y_test), "learners": learners}, f"{sign}")
        chosen += best_settings(read_sweep(f"{sign}"))["reg"].tolist()
    assert chosen[0] == chosen[1] < 10_000


def test_learners_that_differ_on_one_test_row_are_not_told_apart(sweep):
    x = np.array([[1.0, 0], [-1, 0]] * 50)
    x_test, y_test = np.tile(x, (2, 1)), np.tile(x[:, 0], 2)
    # Only a learner with a penalty gives the second column a weight, which turns the first row.
    x[:, 1], x_test[0] = 0.1 * x[:, 0] * (np.arange(100) < 10), (-0.002, 1)
    learners = [{"name": "rls", "reg": 1}, {"name": "random-sampler", "rate": 1, "reg": 1e-6}]
    sweep({"seeds": 40, "curve": 1, "data": (x, x[:, 0], x_test, y_test), "learners": learners})
    row = compare("out").iloc[0]
    assert abs(row["difference"]) == pytest.approx(1 / 200)
    assert not is_told_apart(row)
    forget_blocks("out")
    assert not is_told_apart(compare("out").iloc[0])


def test_an_interval_is_the_same_from_tables_and_their_directory(sweep):
    sweep({"seeds": 6, "data": (*rows(300, 0), *rows(200, 1)), "learners": SAMPLERS})
    tables, wanted = read_sweep("out"), compare("out")
    narrow = read_sweep("out", columns=["test_error", "labels_queried"], curves=False)
    shuffled = tables._replace(results=tables.results.sort_values("seed", kind="stable"))
    for same in (tables, narrow, shuffled):
        figures = ["difference", "low", "high", "p"]
        pd.testing.assert_frame_equal(compare(same)[figures], wanted[figures])
    errors = tables.results.pivot(index="seed", columns="learner", values="test_error")
    by_seeds = stats.ttest_rel(*errors.to_numpy().T).confidence_interval()
    assert wanted["low"][0] < by_seeds.low < by_seeds.high < wanted["high"][0]
    shutil.rmtree("out")  # with no blocks, the worst case stands in for them
    assert compare(tables)["high"][0] > wanted["high"][0]


def test_without_blocks_a_verdict_is_bounded_or_withheld(sweep, command):
    learners = [{"name": "rls"}, {"name": "random-sampler", "max_labels": 2}]
    learners += [{"name": "ridge", "reg": 1}, {"name": "lasso"}]
    data = *rows(200, 0, 0.1), *rows(400, 1, 0.1)
    sweep({"seeds": 8, "curve": [2, 3], "data": data, "learners": learners})
    assert compare("out")["p"].notna().all()
    forget_blocks("out")
    table = compare("out").set_index("measure")
    assert table["p"].isna().to_dict() == {"test_mse": True, "test_error": False}
    assert "their luck is unknown" in table["note"]["test_mse"]
    assert "but that may be luck" in command("compare", "out")[1]


@pytest.mark.parametrize(
    "fixture", sorted(Path(__file__).parent.glob("format-[12]*/**/manifest.json"))
)
def test_directories_of_earlier_releases_give_verdicts(fixture, command):
    shutil.copytree(fixture.parent, "old")
    for _, row in compare("old").iterrows():
        is_told_apart(row)
    code, out, _ = command("compare", "old")
    assert (code, "\nVerdict\n- " in out) == (0, True)


def test_compare_replaces_only_what_it_wrote(sweep, command):
    sweep({"seeds": 2, "data": (*rows(50, 0), *rows(50, 1)), "learners": SAMPLERS})
    for name in ("t.csv", "t.tex", "t.txt"):
        assert [command("compare", "out", "--out", name)[0] for _ in range(2)] == [0, 0]
        Path(name).write_text(edited := "My notes\n" + Path(name).read_text())
        code, _, error = command("compare", "out", "--out", name)
        assert (code, Path(name).read_text()) == (2, edited)
        assert "did not write it" in error


@pytest.mark.parametrize(
    ("keys", "cause"), [({"folds": 2}, "folds are"), ({"curve": 1}, "only the end")]
)
def test_an_area_needs_curves(keys, cause):
    spec = {"data": (*rows(50, 0), *rows(50, 1)), "learners": SAMPLERS, "rank_by": "area"}
    with pytest.raises(SweepError, match=cause):
        tb.run_sweep(spec | keys, "out")
