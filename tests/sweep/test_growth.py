import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchbudget as tb
from torchbudget.core.description import Parameter, describe
from torchbudget.core.settings import POSITIVE
from torchbudget.data import SOURCES, DataError
from torchbudget.data.builtin.digits import Digits
from torchbudget.data.file import File
from torchbudget.sweep import SweepError, load_run, read_sweep
from torchbudget.sweep.drivers.streams import AttributeDriver
from torchbudget.sweep.results.tables import open_sweep
from torchbudget.sweep.spec import grid as grids
from torchbudget.sweep.spec.parsing import read_spec
from torchbudget.sweep.storage.directory import Directory, Finished

FORMAT_1 = Path(__file__).with_name("format-1")


def test_a_grown_spec_computes_only_its_new_runs(sweep, spec, work_done):
    sweep(spec)
    grown = {
        "seeds": [4, 2, 1, 0],
        "validation": 0,
        "curve": 4,
        "data": spec["data"] | {"classes": [[1, 7], [3, 5]], "center": False},
        "learners": [
            {"name": "perceptron"},
            {"name": "ss", "reg": [1.0, 0.1], "warmup": 10},
            {"name": "aer", "k": [2, 4.0, 6], "radius": 8.0},
        ],
    }
    results = sweep(grown)
    assert work_done() == [12, 2 * 4 * 6 - 12]
    pd.testing.assert_frame_equal(results, sweep(grown, "fresh"), rtol=1e-5)
    pd.testing.assert_frame_equal(read_sweep("out").curves, read_sweep("fresh").curves, rtol=1e-5)


def test_taking_runs_out_deletes_nothing(sweep, spec, work_done, files):
    sweep(spec)
    whole = files()
    assert len(sweep(spec | {"seeds": [1], "learners": spec["learners"][1:]})) == 2
    assert len(pd.read_parquet("out/results.parquet")) == 2
    sweep(spec)
    assert files() == whole
    assert work_done() == [12]


def test_growing_keeps_the_checkpoint_of_a_tile_under_way(sweep, spec, interrupt, work_done):
    interrupt(3, spec)
    sweep(spec | {"seeds": 4})
    sweep(spec | {"seeds": 4}, "fresh")
    assert sum(work_done(key="run_steps")) == work_done("fresh", "run_steps")[0]


def test_adding_folds_keeps_the_runs_on_all_rows_and_another_curve_does_not(sweep, spec, work_done):
    sweep(spec), sweep(spec | {"folds": 2}), sweep(spec | {"curve": [7]})
    assert work_done() == [12, 24, 12]


def test_keys_that_a_later_release_adds_leave_runs_as_they_were(
    sweep, spec, work_done, monkeypatch
):
    class LaterDigits(Digits):
        blur: float = 0.0

    sweep(spec)
    keys = AttributeDriver.keys
    later = lambda learner: keys(learner) | {"momentum": Parameter(0.5, POSITIVE)}  # noqa: E731
    monkeypatch.setitem(SOURCES, "digits", LaterDigits)
    monkeypatch.setattr(grids, "_defaults", grids._defaults.__wrapped__)
    monkeypatch.setattr("torchbudget.sweep.storage.directory.__version__", "9.0")
    assert sweep(spec)["blur"].tolist() == [0] * 12
    assert (work_done(), read_sweep("out").n_finished) == ([12], 12)

    monkeypatch.setattr(AttributeDriver, "keys", later)
    spec["learners"][0]["momentum"] = [0.1, 0.5]
    finished = Finished(Directory(Path("out")), grids.expand(read_spec(spec))[0])
    finished.refresh()
    found = (finished.part(1) >= 0).reshape(-1, 3).all(1)
    assert found.tolist() == [False, True, False, True, True, True]


def test_changed_data_is_refused_with_nothing_overwritten(sweep, table, files, work_done):
    data = {"source": "file", "path": table(), "target": "label"}
    spec = {"data": data, "learners": [{"name": "ss"}]}
    sweep(spec)
    sweep(spec | {"data": data | {"path": table("copy.csv")}})
    assert work_done() == [1]
    before = files(pattern="**/*")
    table(seed=1)
    with pytest.raises(SweepError, match=r"data .* has changed .* Nothing was overwritten"):
        sweep(spec | {"seeds": 2})
    assert files(pattern="**/*") == before


def test_a_directory_of_format_1_is_read_resumed_and_grown(sweep, work_done):
    """The fixture was written by release 0.1.0, and stopped inside its second tile."""
    shutil.copytree(FORMAT_1, "out")
    old = read_sweep("out")
    assert (old.n_finished, old.n_planned) == (4, 8)
    assert load_run("out", k=4, seed=1).weight.shape == (1, 4)
    resumed = sweep(old.spec)
    assert work_done(key="run_steps") == [4 * 200 + 4 * 50, 4 * 150]
    pd.testing.assert_frame_equal(resumed, sweep(old.spec, "fresh"), rtol=1e-5)
    sweep(old.spec | {"seeds": 3})
    assert work_done()[-1] == 4


def test_a_directory_of_format_2_is_read_and_resumed(sweep, work_done):
    """It holds the runs of a user's rule, whose module is gone, and stopped in its last tile."""
    shutil.copytree(FORMAT_1.with_name("format-2"), "out")
    old = read_sweep("out")
    assert old.results["learner"].tolist() == ["aer"] * 4 + ["mine:Band"] * 2
    assert old.results["validation_auc"].notna().all()
    assert load_run("out", k=4, seed=1).weight.shape == (1, 4)
    ours = old.spec | {"learners": old.spec["learners"][::2]}
    resumed = sweep(ours)
    assert work_done(key="run_steps") == [6 * 200 + 4 * 50, 4 * 150]
    pd.testing.assert_frame_equal(resumed, sweep(ours, "fresh"), rtol=1e-5)


def test_a_directory_of_format_3_is_read_and_resumed(sweep, work_done):
    """It held rows out by default, has contestants, and stopped in its last tile."""
    shutil.copytree(FORMAT_1.with_name("format-3"), "out")
    old = read_sweep("out")
    assert old.results["strategy"].dropna().tolist() == ["margin"] * 2 + ["random"] * 2
    assert old.results["validation_area"].notna().all()
    assert len(tb.sweep.compare(old)) == 1
    resumed = sweep(old.spec)
    assert work_done() == [4, 4]
    pd.testing.assert_frame_equal(resumed, sweep(old.spec, "fresh"), rtol=1e-4)


@pytest.mark.parametrize("put_back_at_once", [False, True])
def test_data_replaced_under_a_sweep_reaches_no_run(
    sweep, table, at_block, monkeypatch, put_back_at_once
):
    data = {"source": "file", "path": table(), "target": "label"}
    spec = {"seeds": 6, "curve": 1, "data": data, "learners": [{"name": "ss"}, {"name": "aer"}]}
    expected, load = sweep(spec, "undisturbed"), File.load

    def load_the_other_file_once(*arguments, **options):
        monkeypatch.setattr(File, "load", load)
        table(seed=1)
        loaded = load(*arguments, **options)
        table(seed=0)
        return loaded

    if put_back_at_once:
        at_block(1, lambda _: monkeypatch.setattr(File, "load", load_the_other_file_once))
    else:
        at_block(1, lambda _: table(seed=1))
        with pytest.raises(DataError, match=r"table\.csv\) has changed since the sweep began"):
            sweep(spec)
        assert read_sweep("out").n_finished == 6
        table(seed=0)
    pd.testing.assert_frame_equal(sweep(spec), expected)


@pytest.fixture
def release(monkeypatch):
    """Stand for a later release, in which SS computes something else."""

    def install():
        monkeypatch.setattr(tb.SS, "_algorithm_version", tb.SS._algorithm_version + 1)
        return describe(tb.SS).version

    return install


def stored_versions():
    finished = open_sweep("out")[1].finished
    versions = finished.last(1, "learner_version")
    return versions[finished.grid.by_learner(np.arange(len(versions)))["ss"]].tolist()


def test_runs_of_an_older_version_stay_until_they_are_recomputed(
    sweep, spec, release, work_done, caplog
):
    first, new = sweep(spec), release()
    pd.testing.assert_frame_equal(read_sweep("out").results, first)
    grown = spec | {"seeds": 4}
    sweep(grown)
    assert f"version {new - 1} of ss, and this release computes version {new}" in caplog.text
    assert stored_versions() == ([new - 1] * 3 + [new]) * 2
    sweep(grown, recompute=True)
    caplog.clear()
    sweep(grown), sweep(grown, recompute=True)
    assert (work_done(), stored_versions(), caplog.text) == ([12, 4, 6], [new] * 8, "")


@pytest.mark.parametrize("recompute", [False, True])
def test_a_checkpoint_of_an_older_version_goes_on_as_that_version(
    sweep, spec, release, interrupt, work_done, caplog, recompute
):
    spec["learners"] = spec["learners"][1:]
    interrupt(2, spec)
    new = release()
    n_steps = sweep(spec, recompute=recompute)["examples_seen"].sum()
    assert ("--recompute" in caplog.text) == (not recompute)
    assert stored_versions() == [new if recompute else new - 1] * 6
    assert sum(work_done(key="run_steps")[recompute:]) == n_steps
    sweep(spec, recompute=True)
    assert stored_versions() == [new] * 6


def test_kept_weights_survive_a_large_offset(sweep):
    x = torch.randn(400, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x, y = x + torch.tensor([1.7e9, 0]), x.sum(1)
    learners = [{"name": "ridge", "reg": 1e-3}]
    results = sweep({"keep_weights": True, "data": (x, y, x, y), "learners": learners})
    kept_error = (load_run("out", 0)(x)[:, 0] - y).square().mean()
    assert max(kept_error, results["test_mse"][0]) < 1e-6
