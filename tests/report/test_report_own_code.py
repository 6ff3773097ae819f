"""Users' learners, sources and metrics in rankings and reports, which never import them."""

import sys
import warnings

import pytest

from torchbudget import AER, run_sweep, write_report
from torchbudget.sweep import best_settings, compare, read_sweep
from torchbudget.sweep.results.status import status_text

MODULE = """
import torch
import torchbudget as tb

class Band(tb.RuleSampler):
    defaults = {"width": 1.0}

    @staticmethod
    def asks(margin, level, width):
        return margin.abs() <= level * width

def rows(seed):
    x = torch.randn(400, 5, generator=torch.Generator().manual_seed(seed))
    y = (x[:, 0] + x[:, 1] * x[:, 2]).sign()
    return x[:300], y[:300], x[300:], y[300:]

def gap(outputs, y):
    return (outputs * y[:, None]).mean(0)
"""
SPEC = """
seeds = 3
validation = 0.3
metrics = ["auc", "reported:gap"]
rank_by = "{rank_by}"
{halving}
[data]
{data}
[[learners]]
name = "reported:Band"
rate = 1
warmup = 300
reg = [0.1, 100, 1000]
[[learners]]
name = "ss"
rate = 0.2
"""
OWN_ROWS, DIGITS = 'source = "reported:rows"', 'source = "digits"\nclasses = [3, 5]'


@pytest.fixture
def swept(tmp_path):
    def run(data, rank_by, halving=""):
        (tmp_path / "reported.py").write_text(MODULE)
        spec = tmp_path / "spec.toml"
        spec.write_text(SPEC.format(data=data, rank_by=rank_by, halving=halving))
        run_sweep(spec, tmp_path / "out", device="cpu", progress=False)
        del sys.modules["reported"]
        (tmp_path / "reported.py").write_text("raise AssertionError('reading imported this')")
        return tmp_path / "out"

    return run


@pytest.mark.parametrize(("data", "rank_by"), [(OWN_ROWS, "gap"), (DIGITS, "-gap")])
def test_reading_follows_a_users_metric_and_imports_nothing(
    swept, parse, panels, monkeypatch, data, rank_by
):
    out = swept(data, rank_by, "[halving]\nrounds = 1")
    monkeypatch.syspath_prepend(out.parent)
    tables = read_sweep(out)
    assert tables.results[["test_auc", "validation_gap"]].notna().all(axis=None)
    assert tables.curves["test_gap"].notna().all()
    # A weaker penalty gives wider margins.
    reg = 0.1 if rank_by == "gap" else 1000
    assert set(tables.results.query("learner != 'ss' and status == 'ok'")["reg"]) == {reg}
    best = best_settings(tables).iloc[0]
    assert (best["learner"], best["reg"], best["ranked_by"]) == (
        "reported:Band",
        reg,
        "validation_gap",
    )
    assert compare(out)["measure"].tolist() == ["test_gap"]
    assert "runs finished (100%)" in status_text(out)
    page = parse(write_report(out).read_text("utf-8"))
    assert "by mean validation gap" in page.text
    assert {"name": "reported:Band", "version": "1"} in page.rows("version")
    assert ("the data is from your own source" in page.text) == (data == OWN_ROWS)
    assert (out / "report" / "control").exists() == (data == DIGITS)
    assert "reported" not in sys.modules


def test_status_and_the_report_name_mixed_versions(tmp_path, monkeypatch, parse, panels):
    spec = {"data": {"source": "dense-mean", "n_examples": 20}, "learners": [{"name": "aer"}]}
    run_sweep(spec, tmp_path, progress=False)
    monkeypatch.setattr(AER, "_algorithm_version", 2)
    with warnings.catch_warnings(action="ignore"):
        run_sweep(spec | {"seeds": 2}, tmp_path, progress=False)
    assert read_sweep(tmp_path).results["learner_version"].tolist() == [1, 2]
    page = parse(write_report(tmp_path).read_text("utf-8"))
    for text in (status_text(tmp_path), page.text):
        assert "aer has runs of versions 1 and 2" in text
