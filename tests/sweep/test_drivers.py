"""What the runner does for every family."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchbudget as tb
from torchbudget.core.description import Role
from torchbudget.sweep import SweepError, load_run
from torchbudget.sweep.drivers import streams
from torchbudget.sweep.results.opening import Records, open_directory
from torchbudget.sweep.running.batch import Batch

LAYERS = ["drivers", "spec", "storage", "results", "running", "replay"]
STRATEGY = """
import torchbudget as tb

class Tall(tb.PoolStrategy):
    defaults = {"power": 1.0}

    @staticmethod
    def scores(features, power):
        return features[:, 0].abs() ** power
"""
WITHOUT_LOCKS = """
import sys
import torch, pandas, torchbudget as tb  # they, and Python's own, know which system they are on
sys.modules["fcntl"] = None
from torchbudget.sweep.results.status import status_text
assert "2 of 2" in status_text("out") and tb.sweep.read_sweep("out").n_finished == 2
assert len(tb.load_model("out").predict("table.csv")) == 60
assert tb.write_report("out").exists()
tb.run_sweep(tb.sweep.read_sweep("out").spec, "new")
"""


class Slow(tb.AttributeLearner):
    @staticmethod
    def start(n_features):
        return {"w": torch.zeros(n_features)}

    @staticmethod
    def choose(uniform, n_features):
        return (uniform * n_features).long()

    @staticmethod
    def update(w, columns, values, y):
        return {"w": w.scatter_add(0, columns, 0.01 * values * (y - w[columns] @ values))}

    @staticmethod
    def linear(w):
        return w, 0.0


def blocks(monkeypatch, seconds_a_step=0.0):
    """Record the steps of each block, under a clock that each step moves."""
    found, advance, learn, now = [], Batch.advance, streams.AttributeDriver._learn, [0.0]

    def recorded(batch, *arguments):
        before = batch.step
        advance(batch, *arguments)
        found.append(batch.step - before)

    def timed(driver, start, stop, scored):
        now[0] += seconds_a_step * (stop - start)
        learn(driver, start, stop, scored)

    monkeypatch.setattr(Batch, "advance", recorded)
    monkeypatch.setattr(streams.AttributeDriver, "_learn", timed)
    monkeypatch.setattr(streams, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    return found


def test_a_users_learner_is_cut_by_the_clock_and_its_results_are_not(sweep, monkeypatch):
    data = {"source": "dense-mean", "n_examples": 300}
    spec = {"seeds": 2, "curve": 1, "data": data, "learners": [Slow]}
    expected, steps = sweep(spec, "quick"), blocks(monkeypatch, 0.02)
    pd.testing.assert_frame_equal(sweep(spec), expected, check_exact=True)
    assert 0.3 < 0.02 * max(steps) < 1


def test_plain_torch_gets_shorter_blocks_than_a_kernel(sweep, monkeypatch):
    data = {"source": "dense-mean", "n_examples": 1500}
    spec, steps = {"curve": 1, "data": data, "learners": [tb.AER]}, blocks(monkeypatch)
    sweep(spec, "kernel")
    sweep(spec, backend="reference")
    assert steps[0] == 1500
    assert max(steps[1:]) <= 1024


def test_contestants_bring_their_own_keys_and_their_own_code(sweep, work_done, monkeypatch):
    monkeypatch.delitem(sys.modules, "tall", raising=False)
    Path("tall.py").write_text(STRATEGY)
    pool = {"name": "pool-sampler", "model": "logistic", "max_labels": 20, "power": 2}
    pool["strategy"] = ["tall:Tall", "random"]
    spec = {"data": {"source": "digits", "classes": [3, 5]}, "learners": [pool]}
    results = sweep(spec)
    assert results["strategy"].tolist() == ["random", "tall:Tall"]
    assert results["power"].fillna(0).tolist() == [0, 2]
    assert results["validation_error"].isna().all()
    grid = open_directory("out")[1].grid
    assert set(grid.learners["pool-sampler"].having(Role.CONTESTANT)) == {"strategy", "model"}
    assert load_run("out", 1).labels_queried == 20

    Path("tall.py").write_text(STRATEGY.replace("0]", "9]"))
    sweep(spec)
    assert work_done() == [2, 1]
    del sys.modules["tall"]
    assert load_run("out", 0).strategy == "random"
    for keys, message in (
        ({"strategy": "random"}, r"\.power: pool-sampler has no such key"),
        ({"strategy": "randon"}, r'\.strategy = "randon"'),
    ):
        with pytest.raises(SweepError, match=message):
            sweep(spec | {"learners": [pool | keys]})


def test_images_reach_a_network_in_their_shape(sweep):
    def network(n_features, n_classes):
        layers = torch.nn.Conv2d(n_features[0], 2, 3), torch.nn.Flatten()
        return torch.nn.Sequential(*layers, torch.nn.Linear(8, n_classes))

    x = torch.rand(40, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    data = (x, x[:, 0, 0, 0] > 0.5) * 2
    pool = {"name": "pool-sampler", "strategy": "random", "model": network, "epochs": 2}
    results = sweep({"curve": 1, "data": data, "learners": [pool | {"max_labels": 10}, tb.SS]})
    assert results["model"][0].endswith(":network")
    assert results["test_error"].notna().all()


@pytest.mark.parametrize(("keys", "overlap"), [({}, 1), ({"test_fraction": 0.25}, 0.25)])
def test_a_part_holds_each_point_by_blocks_of_its_test_rows(sweep, spec, interrupt, keys, overlap):
    spec["data"] |= keys
    interrupt(2, spec)
    sweep(spec)
    records = Records(*open_directory("out")[1:])
    names = ["test_error", "test_overlap"]
    for _, _, values in records.on_disk().points(records.runs, names, "test_error"):
        assert values[2:].mean(0) == pytest.approx(values[0], abs=1e-6)
        assert values[1] == pytest.approx(np.full(values.shape[1], overlap), abs=0.01)


@pytest.mark.long
def test_without_posix_locks_all_but_running_works(sweep, table):
    data = {"source": "file", "path": table(), "target": "label"}
    sweep({"seeds": 2, "data": data, "learners": [{"name": "ss", "rate": 0.3}]})
    done = subprocess.run([sys.executable, "-c", WITHOUT_LOCKS], capture_output=True, text=True)
    assert "SweepError: running a sweep needs POSIX file locks" in done.stderr.splitlines()[-1]
    assert not Path("new").exists()


def test_each_layer_imports_only_those_below_it():
    root = Path(tb.sweep.__file__).parent
    for height, layer in enumerate(LAYERS):
        above = tuple(f"torchbudget.sweep.{name}" for name in LAYERS[height + 1 :])
        for path in [*root.glob(f"{layer}/*.py"), *root.glob(f"{layer}.py")]:
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            imports = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            assert not [name for name in imports if name.startswith(above)], path
