"""Users' learners, sources and metrics in specs."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn import metrics as oracle

import torchbudget as tb
from torchbudget.data.split import stream_order
from torchbudget.sweep import SweepError, load_run, read_sweep
from torchbudget.sweep.results.status import status_text
from torchbudget.sweep.spec.grid import expand
from torchbudget.sweep.spec.parsing import read_spec
from torchbudget.user_code import finding
from torchbudget.user_code.values import value_digest as digest

MINE = '''
import torch
import torchbudget as tb
from helpers import SCALE

class Band(tb.RuleSampler):
    """A band."""

    defaults = {"width": 1.0}

    @staticmethod
    def asks(margin, width):
        return margin.abs() <= 1 * width

def rows(seed, noise=0.5, n: int = 80):
    x = SCALE * torch.randn(n + 40, 3)
    y = (x[:, 0] + noise * torch.randn(n + 40) > 0).long()
    return x[:n], y[:n], x[n:], y[n:]

def gap(outputs, y):
    return 2 * (outputs * y[:, None]).mean(0)
'''
SPEC = """
seeds = 2
curve = 2
validation = 0.25
metrics = ["auc", "mine:gap"]
[data]
source = "mine:rows"
noise = [0.1, 1.0]
[[learners]]
name = "mine:Band"
width = [0.2, 1]
[[learners]]
name = "ss"
"""


def write(folder="project", mine=MINE, spec=SPEC):
    Path(folder).mkdir(exist_ok=True)
    for name, text in {"mine.py": mine, "helpers.py": "SCALE = 1", "spec.toml": spec}.items():
        Path(folder, name).write_text(text)
    return f"{folder}/spec.toml"


def edit(name, old, new):
    path = Path("project", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def forget_modules():
    for name in ("mine", "helpers"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def _fresh_modules():
    yield
    forget_modules()


def tensors(n_rows=60):
    x = torch.randn(n_rows + 30, 4, generator=torch.Generator().manual_seed(0))
    y = x[:, 0].sign()
    return x[:n_rows], y[:n_rows], x[n_rows:], y[n_rows:]


def test_named_code_gives_what_it_gives_by_hand(sweep):
    results = sweep(write())
    mine = sys.modules["mine"]
    assert results["learner"].tolist() == ["mine:Band"] * 8 + ["ss"] * 4
    for row in results[:8].itertuples():
        with torch.random.fork_rng():
            torch.manual_seed(row.seed)
            x, y, x_test, y_test = mine.rows(row.seed, row.noise)
        learner = mine.Band(3, width=row.width, seed=row.seed)
        learner.learn(x, 2 * y - 1, order=stream_order(80, row.seed)[:60])
        outputs = learner(x_test)
        assert row.labels_queried == learner.labels_queried
        assert row.test_auc == pytest.approx(oracle.roc_auc_score(y_test, outputs[:, 0]))
        assert row.test_gap == pytest.approx(mine.gap(outputs, 2 * y_test - 1).item(), 1e-5)
    assert results["validation_gap"].notna().all()


@pytest.mark.parametrize(
    ("file", "old", "new", "n_again"),
    [
        ("mine.py", "<= 1 *", "<= 3 *", 12),
        ("mine.py", "return 2 *", "return 3 *", 12),
        ("mine.py", "x[:, 0] +", "x[:, 1] +", 12),
        ("helpers.py", "1", "2", 12),
        ("mine.py", '"""A band."""', '"""A narrow band."""\n    # for now', 0),
    ],
    ids=["learner", "metric", "source", "helper", "comment"],
)
def test_edited_code_is_computed_again(sweep, work_done, caplog, file, old, new, n_again):
    first = sweep(spec := write())
    edit(file, old, new)
    second = sweep(spec)
    assert sum(work_done()) == 12 + n_again
    assert first.equals(second) == (not n_again) == ("has changed" not in caplog.text)
    forget_modules()
    pd.testing.assert_frame_equal(second, sweep(spec, "fresh"))
    write()
    pd.testing.assert_frame_equal(first, sweep(spec))
    assert sum(work_done()) == 12 + n_again


def test_a_checkpoint_of_edited_code_is_not_resumed(sweep, interrupt):
    interrupt(1, spec := write())
    edit("mine.py", "<= 1 *", "<= 3 *")
    pd.testing.assert_frame_equal(sweep(spec), sweep(spec, "fresh"))


def test_each_spec_takes_the_module_beside_it_before_the_path(monkeypatch):
    def code(spec):
        return read_spec(spec).classes["mine:Band"].code

    first, second = write("first"), write("second", MINE.replace("<= 1 *", "<= 3 *"))
    Path("alone.toml").write_text(SPEC)
    monkeypatch.syspath_prepend(Path("first").absolute())
    assert code("alone.toml") == code(first) != code(second)
    assert str(Path("second").absolute()) not in sys.path


def test_a_module_that_the_user_imported_is_run_again_once_edited(monkeypatch):
    monkeypatch.syspath_prepend(Path(write()).parent.absolute())
    mine = __import__("mine")
    edit("mine.py", "return 2 *", "return 3 *")
    assert finding.resolve("mine:gap") is mine.gap
    assert mine.gap(torch.ones(1, 1), torch.ones(1)) == 3


def test_reading_imports_nothing(sweep):
    sweep(write())
    assert type(load_run("out", 0)).__name__ == "Band"
    forget_modules()
    Path("project/mine.py").write_text("open('imported', 'w')")
    assert read_sweep("out").n_finished == 12
    assert "12 of 12" in status_text("out")
    with pytest.raises(SweepError, match="Import mine first"):
        load_run("out", 0)
    assert not Path("imported").exists()


def test_a_dict_takes_classes_functions_and_tensors(sweep, work_done):
    class Wary(tb.SS):
        pass

    def spread(outputs, y):
        return outputs.numpy().std(0)

    data = tensors()
    spec = {"metrics": [spread], "data": data, "learners": [{"name": Wary}, {"name": tb.SS}]}
    results = sweep(spec)
    assert sorted(results["learner"]) == sorted([f"{__name__}:Wary", "ss"])
    assert results["test_spread"].nunique() == 1
    replayed = load_run("out", learner="ss")
    assert results["test_spread"][0] == pytest.approx(spread(replayed(data[2]), None).item())
    sweep(spec | {"data": {"source": tuple(part.numpy() for part in data)}})
    assert work_done() == [2]
    data[0][5, 0] += 10
    assert not sweep(spec).equals(results)
    assert work_done() == [2, 2]


def test_sources_of_one_name_stay_apart_and_seeds_may_differ_in_length(sweep):
    def rows(seed, scale):
        x, y, x_test, y_test = tensors(40 + 10 * seed)
        return scipy.sparse.csr_array(scale * x.numpy()), y, scale * x_test, y_test

    sources = [functools.partial(rows, scale=scale) for scale in (1, 2)]
    results = sweep({"seeds": 2, "data": {"source": sources}, "learners": [tb.SS]})
    assert results["source"].str.partition(":")[2].tolist() == ["rows"] * 2 + ["rows_2"] * 2
    assert results["examples_seen"].tolist() == [40, 50] * 2


@pytest.mark.parametrize(
    ("labels", "keys", "task"),
    [
        ([0, 1], {}, "binary"),
        ([1, 2, 5], {}, "multiclass"),
        ([0.5, 1, 2], {}, "regression"),
        ([0, 1], {"task": "regression"}, "regression"),
    ],
)
def test_the_task_follows_the_targets(labels, keys, task):
    y = torch.tensor(labels * 4)
    data = {"source": (torch.eye(len(y)), y)} | keys
    [source] = expand(read_spec({"data": data, "learners": [tb.SS]}))[1]
    loaded = source.load(for_samplers=True)
    coded = {"binary": [-1, 1], "multiclass": [0, 1, 2], "regression": labels}[task]
    assert (loaded.task, loaded.y.tolist(), loaded.x_test) == (task, coded * 4, None)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("spec.toml", "mine:Band", "yours:Band", r"learners\[0\].name.*no module yours in"),
        ("spec.toml", "mine:Band", "mine:Bend", "mine.py has no Bend"),
        ("spec.toml", "mine:Band", "mine:gap", "must be a subclass of"),
        ("spec.toml", "mine:Band", "../mine.py:Band", 'must be written "module:name"'),
        ("spec.toml", "width", "widht", "Did you mean width"),
        ("spec.toml", "noise", "nose", "mine:rows takes no nose. Did you mean noise"),
        ("spec.toml", '"auc"', '"aux"', "no such metric. Did you mean auc"),
        ("spec.toml", "seeds = 2", 'rank_by = "-auc"', "a higher auc is better"),
        ("mine.py", "import torch\n", "import absent\n", r"'absent' \(mine.py, line 2\)"),
        ("mine.py", "def gap(", "def gap((", "SyntaxError"),
        ("mine.py", "margin, width", "margn, width", "Band.asks .* unknown argument 'margn'"),
        ("mine.py", "n: int", "width=1, n: int", "mine:rows and mine:Band both have 'width'"),
        ("mine.py", "SCALE * t", "1 / 0 * t", r"rows\(seed=0, .*ZeroDivision.*mine.py, line"),
        ("mine.py", "y[:n], x", "y, x", r"y \[rows\], but they are \[80, 3\] and \[120\]"),
        ("mine.py", ", y[n:]\n", "\n", "but gave 3 things"),
        ("mine.py", "SCALE * t", "__import__('time').time_ns() % 997 * t", "the same rows"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(sweep, file, old, new, message):
    spec = write()
    edit(file, old, new)
    with pytest.raises(SweepError, match=f"^spec.toml.*{message}"):
        sweep(spec)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("new", "message"), [("mean()", r"one value a run, \[2\]"), ("men(0)", "AttributeError")]
)
def test_a_wrong_metric_is_named(sweep, new, message):
    with pytest.raises(SweepError, match=f"the metric gap.*{message}"):
        sweep(write(mine=MINE.replace("mean(0)", new)))


def test_class_metrics_are_refused_for_a_regression(sweep):
    with pytest.raises(SweepError, match="rank_by: auc scores classes"):
        sweep({"rank_by": "auc", "data": {"source": "dense-mean"}, "learners": [tb.Ridge]})


@pytest.mark.parametrize(
    ("rank_by", "expected"),
    [("f1", ("f1", True)), ("mae", ("mae", False)), ("gap", ("gap", True))]
    + [(name, ("gap", False)) for name in ("-gap", "-mine:gap")],
)
def test_rank_by_has_a_direction_and_is_scored(rank_by, expected):
    spec = read_spec(write(spec=f'rank_by = "{rank_by}"' + SPEC))
    assert (spec.rank_by.name, spec.rank_by.higher_is_better) == expected
    assert expected in [(metric.name, metric.higher_is_better) for metric in spec.metrics]


def test_an_added_metric_is_computed_and_a_removed_one_costs_nothing(sweep, spec, work_done):
    sweep(spec)
    assert sweep(spec | {"metrics": ["f1", "mae"]})["test_f1"].notna().all()
    assert "test_f1" not in sweep(spec | {"metrics": ["mae"]})
    assert work_done() == [12, 12]


def test_a_digest_follows_what_code_reads_and_not_what_it_writes():
    calls, weights, options = [], torch.ones(3), {"power": 2}

    def function(seed):
        calls.append(seed)
        return weights ** options["power"]

    digests = [digest(function)]
    function(0)
    assert digest(function) == digests[0]
    for change in (weights.zero_, functools.partial(options.update, power=3)):
        change()
        digests.append(digest(function))
    assert len(set(digests)) == 3


def test_a_project_that_was_moved_finds_its_data_and_has_nothing_to_do(sweep, table, work_done):
    data = f'[data]\nsource = "file"\npath = "{table()}"\ntarget = "label"\n'
    spec = write(spec=data + '[[learners]]\nname = "mine:Band"')
    shutil.move("table.csv", "project")
    sweep(spec, "project/runs/first")
    shutil.move("project", "moved")
    assert read_sweep("moved/runs/first").spec["data"]["path"] == str(
        Path("moved/table.csv").absolute()
    )
    sweep("moved/spec.toml", "moved/runs/first")
    assert work_done("moved/runs/first") == [1]


@pytest.mark.long
def test_torchrun_runs_named_code(sweep, files, work_done):
    sweep(spec := write(), "alone")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = ["-m", "torchbudget", "sweep", spec, "--out=out", "--device=cpu"]
    subprocess.run([*launcher, *place, *program], check=True, capture_output=True, timeout=400)
    assert files() == files("alone")
    sweep(spec)
    assert sum(work_done()) == 12
