"""Selections from a directory, and the commands that answer from one."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbudget.sweep.results
from torchbudget.sweep import SweepError, SweepTables, best_settings, compare, read_sweep
from torchbudget.sweep.results import curves, evidence
from torchbudget.sweep.results.ranking import rank
from torchbudget.sweep.results.reading import open_runs

SAMPLERS = [
    {"name": "ss", "threshold": [0.1, 1]},
    {"name": "random-sampler", "rate": 0.3},
]


def test_tables_unpack_and_rebuild_as_in_the_first_release(sweep, spec):
    sweep(spec)
    tables = read_sweep("out")
    results, points, keys, data, planned, finished, text, versions, notes, stored = tables
    rebuilt = SweepTables(
        pd.read_parquet("out/results.parquet"),
        *(points, keys, data, planned, finished, text, versions, notes, stored),
    )
    pd.testing.assert_frame_equal(best_settings(rebuilt), best_settings(tables))
    assert set(results["learner_version"]) == set(points["learner_version"]) == {1}


def test_a_selection_is_that_part_of_the_whole(sweep, spec):
    sweep(spec | {"folds": 2})
    whole = read_sweep("out")
    for where, query in [
        ({"learner": "aer", "k": [4, 6], "seed": range(2)}, "k == 4 and seed < 2"),
        ({"k": None, "fold": None, "classes": [3, 5]}, "k != k and fold != fold"),
        ({"reg": 0.1, "status": "ok", "classes": [[3, 5], [4, 9]]}, "reg == 0.1"),
        ({"seed": 9}, "seed == 9"),
    ]:
        part = read_sweep("out", where=where)
        for ours, theirs in zip(part[:2], whole[:2], strict=True):
            wanted = theirs.query(query).reset_index(drop=True)
            pd.testing.assert_frame_equal(ours, wanted, check_dtype=False)
        assert part.n_finished == whole.n_finished

    narrow = read_sweep("out", where={"learner": "aer"}, columns=["test_mse"])
    names = ["learner", "k", "seed", "fold", "status", "test_mse"]
    assert list(narrow.results) == names
    assert list(narrow.curves) == [*names[:4], "step", *names[4:]]
    assert narrow.curves["test_mse"].equals(whole.curves.query("learner == 'aer'")["test_mse"])
    assert read_sweep("out", curves=False).curves.empty
    with pytest.warns(UserWarning, match="no column attributes_read, so spending is not checked"):
        assert len(best_settings(narrow)) == 2
    with pytest.raises(SweepError, match="needs the column attributes_read"):
        compare(narrow)
    for selection in ({"where": {"kk": 2}}, {"columns": ["kk"]}):
        with pytest.raises(SweepError, match=r"no column 'kk'\. Theirs are learner, k"):
            read_sweep("out", **selection)


def test_compare_gives_one_table_from_python_a_directory_and_a_file(sweep, spec, command):
    sweep(spec | {"validation": 0.2, "curve": 8, "learners": SAMPLERS})
    table = compare(read_sweep("out"))
    assert table["threshold"].tolist() == [0.1, 1]
    assert table["unlike_spending"].any()
    assert table["difference"].notna().all()
    pd.testing.assert_frame_equal(compare("out"), table, check_dtype=False)

    code, out, _ = command("compare", "out")
    assert code == 0
    assert "cover the luck of the seeds and of the test rows" in out
    assert "Verdict\n- At ss's threshold = 0.1, " in out
    assert command("compare", "out", "--out", "t.csv")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("t.csv", na_filter=False), table, check_dtype=False)
    assert command("compare", "out", "--format", "csv")[1] == Path("t.csv").read_text()
    command("compare", "out", "--out", "t.tex")
    assert Path("t.tex").read_text().startswith(r"\begin{tabular}")
    assert command("compare", "out", "--out", "t.docx")[0] == 2
    assert command("compare", "nowhere")[0] == 2


def test_means_and_intervals_are_the_same_however_the_points_are_cut(sweep, spec, monkeypatch):
    def read():
        runs = open_runs("out")
        ranked = curves.Ranked(rank(runs.tables)[0], runs.points)
        means = curves.mean_points(ranked, [0, 1], "test_mse")
        side = evidence.Side.at(ranked, *map(means.index.get_level_values, ("setting", "step")))
        return means, evidence.intervals("test_mse", side)

    sweep(spec | {"seeds": 2})
    sweep(spec | {"seeds": 4})  # each setting now lies in two parts
    _, whole = read()
    monkeypatch.setattr(curves, "_POINTS_A_PIECE", 1)
    monkeypatch.setattr(curves, "_MOST_POINTS_KEPT", 1)
    monkeypatch.setattr(evidence, "_SCORES_AT_A_TIME", 9)
    means, cut = read()
    points = read_sweep("out", where={"learner": "aer"}).curves.groupby(["k", "step"])
    wanted = points[["attributes_read", "test_mse"]].mean()
    np.testing.assert_allclose(means[["spent", "test_mse"]], wanted, 1e-9)
    np.testing.assert_allclose(cut["mean"], wanted["test_mse"], 1e-9)
    np.testing.assert_allclose(cut, whole, 1e-9, equal_nan=False)


def test_status_imports_neither_torch_nor_pandas(sweep, spec):
    sweep(spec | {"validation": 0.2, "halving": {}})
    command = [sys.executable, "-X", "importtime", "-m", "torchbudget", "status", "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "runs finished (100%)" in done.stdout
    assert not {"torch", "pandas", "numba"} & set(done.stderr.split())


def test_the_modules_that_read_results_import_no_circle():
    package, imports = torchbudget.sweep.results, {}
    for path in Path(package.__file__).parent.glob("*.py"):
        nodes = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom))
        imports[f"{package.__name__}.{path.stem}"] = {node.module for node in nodes}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports)
