"""A run counts only while the code that made it can be shown to be the same."""

import importlib
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import torchbudget as tb
from torchbudget.sweep import SweepError, load_run, read_sweep
from torchbudget.sweep.spec.parsing import read_spec

PROJECTS = Path(__file__).with_name("projects-format-2")
SPEC = {"data": {"source": "dense-mean", "n_examples": 20}, "learners": [{"name": "ridge"}]}
NAMED = SPEC | {"metrics": ["mine:level"]}
BODY = "def level(outputs, y):\n    {}\n    return outputs.new_full(outputs.shape[1:], {})\n"
# The constant counts only on more rows than the probe has, so the files alone must show the edit.
HIDDEN = "({}) * (len(y) > 24)"


@pytest.fixture(autouse=True)
def _own_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    forget()


def forget():
    for name in list(sys.modules):
        if name.partition(".")[0] in ("mine", "cfg", "lib", "helpers"):
            del sys.modules[name]


def write(**files):
    for name, text in files.items():
        path = Path(*name.split("__")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def metric(top, value, first="pass"):
    return f"{top}\n{BODY.format(first, HIDDEN.format(value))}"


@pytest.mark.parametrize("restarts", [False, True], ids=["notebook", "script"])
@pytest.mark.parametrize(
    ("file", "mine"),
    [
        ("lib__cfg", metric("import lib.cfg", "lib.cfg.LEVEL")),
        ("lib__deep__cfg", metric("from lib.deep import cfg", "cfg.LEVEL")),
        ("cfg", metric("import cfg\ndef helper(it): return it.LEVEL", "helper(cfg)")),
        ("cfg", metric("import cfg", "getattr(cfg, 'level'.upper())")),
        ("lib__cfg", metric("", "cfg.LEVEL", "from lib import cfg")),
        ("cfg", metric("import importlib", "importlib.import_module('c' + 'fg').LEVEL")),
        ("cfg", metric("from cfg import *\nD = {'a': LEVEL}", "D['a']", "D['n'] = len(y)")),
    ],
    ids=["namespace", "deep", "argument", "getattr", "inside", "dynamic", "written"],
)
def test_an_edited_constant_is_seen_however_it_is_reached(sweep, work_done, file, mine, restarts):
    write(mine=mine)
    for level in (1, 1, 2, 1):
        write(**{file: f"LEVEL = {level}"})
        assert sweep(NAMED)["test_level"].tolist() == [level]
        if restarts:
            forget()
    assert work_done() == [1, 1]


def test_a_helper_that_is_added_after_the_first_sweep(sweep):
    write(mine=metric("", 1))
    sweep(NAMED)
    write(mine=metric("from helpers import LEVEL", "LEVEL"))
    for level in (2, 3):
        write(helpers=f"LEVEL = {level}")
        assert sweep(NAMED)["test_level"].tolist() == [level]


@pytest.mark.parametrize("by_name", [True, False])
def test_a_helpers_helper_after_the_users_own_import(sweep, monkeypatch, by_name):
    write(mine=metric("from helpers import LEVEL", "LEVEL"), helpers="from cfg import LEVEL")
    write(cfg="LEVEL = 1")
    monkeypatch.syspath_prepend(Path.cwd())
    level = importlib.import_module("mine").level
    for value in (1, 2, 3):
        write(cfg=f"LEVEL = {value}")
        results = sweep(NAMED if by_name else SPEC | {"metrics": [level]})
        assert results["test_level"].tolist() == [value]


def test_a_file_that_a_metric_or_a_rule_reads_counts(sweep):
    rule = "class Band(tb.RuleSampler):\n    @staticmethod\n    def asks(margin):\n        return "
    read = "float(Path('level.txt').read_text())"
    top = f"from pathlib import Path\nimport torchbudget as tb\n{rule}margin.abs() < {read}\n"
    write(mine=top + BODY.format("pass", read))
    codes = set()
    for level in (1, 2):
        Path("level.txt").write_text(str(level))
        assert sweep(NAMED)["test_level"].tolist() == [level]
        codes.add(read_spec(SPEC | {"learners": [{"name": "mine:Band"}]}).classes["mine:Band"].code)
    assert len(codes) == 2


def test_a_notebooks_dict_counts_but_not_what_its_code_writes_there(sweep, work_done):
    cell = {"__name__": "__main__"}
    exec(metric("D = {'level': 1, 'calls': 0}", "D['level']", "D['calls'] += 1"), cell)
    for level in (1, 1, 2):
        cell["D"]["level"] = level
        assert sweep(SPEC | {"metrics": [cell["level"]]})["test_level"].tolist() == [level]
    assert work_done() == [1, 1]


@pytest.mark.parametrize("value", [torch.nn.Linear, torch.nn.Linear(1, 1), print, tb.OneVsRest])
def test_what_is_no_learner_is_refused(sweep, value):
    with pytest.raises(SweepError, match="must be a subclass of"):
        sweep(SPEC | {"learners": [{"name": value}]})


def test_a_released_directory_keeps_its_defaults_and_its_users_runs(sweep, work_done):
    """It collapses three classes, has a choice and no validation rows, and stopped in a batch."""
    shutil.copytree(PROJECTS, ".", dirs_exist_ok=True)
    assert load_run("pets", 0)(torch.ones(1, 2)).shape == (1, 1)
    results, expected = sweep("pets.toml", "pets"), pd.read_csv("pets-unbroken.csv")
    pd.testing.assert_frame_equal(results[expected.columns], expected, check_dtype=False, rtol=1e-4)
    assert sum(work_done("pets")) == len(results)
    assert sum(work_done("pets", "run_steps")) == results["examples_seen"].sum()
    assert type(load_run("pets", -1)).__name__ == "OneVsRest"
    assert read_sweep("pets").spec["edition"] == 1

    forget()
    sweep("pets.toml", "pets")
    assert sum(work_done("pets")) == len(results)
    write(helpers="SCALE = 2.0")  # which the release's digest did not see
    assert sweep("pets.toml", "pets")["test_size"].tolist() == pytest.approx(
        2 * results["test_size"]
    )
    with pytest.raises(SweepError, match="begun with edition 1"):
        sweep(SPEC | {"edition": 2}, "pets")
