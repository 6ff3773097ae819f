import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from torchbudget import grid, run_sweep, write_report
from torchbudget.core.errors import UsageError
from torchbudget.report import sweep_page
from torchbudget.report.heat_maps import cells
from torchbudget.sweep import SweepTables, read_sweep
from torchbudget.sweep.results.ranking import rank
from torchbudget.sweep.results.reading import open_runs

DIGITS = {"source": "digits", "classes": [3, 8], "center": True}


def runs(learner="aer", **axes):
    counts = {"examples_seen": 100, "attributes_read": 400, "labels_queried": 100}
    table = pd.DataFrame(grid(**axes))
    return table.assign(learner=learner, status="ok", fold=np.nan, learner_version=1, **counts)


def tables(results, keys, data=(), spec_text="", notes=()):
    curves = pd.concat(results.assign(step=step, examples_seen=step) for step in (10, 100))
    size = len(results)
    return SweepTables(results, curves, keys, list(data), size, size, spec_text, {}, notes, {})


@pytest.fixture
def page_of(tmp_path, monkeypatch, panels):
    def write(made, **options):
        monkeypatch.setattr(sweep_page, "open_runs", lambda _: open_runs(made))
        return write_report(tmp_path, **options)

    return write


def test_a_heat_map_takes_the_best_of_other_parameters_and_the_mean_of_other_budgets():
    table = runs(k=[2, 4], radius=[1, 10], lam=[0.5, 7], eta=[1, 2], seed=0)
    table["test_mse"] = table["k"] + table["radius"] * table["lam"] + 100 * table["eta"]
    [ranking] = rank(tables(table, ["k", "radius", "lam", "eta"]))
    assert cells(ranking, np.ones(16, bool), "radius", "lam").to_dict("index") == {
        "1": {"0.5": 103.5, "7": 110},
        "10": {"0.5": 108, "7": 173},
    }


def test_a_random_search_fills_its_heat_map():
    radius, lam = np.random.default_rng(0).random((2, 400))
    table = runs(seed=[0] * 400).assign(radius=radius, lam=lam, test_mse=radius)
    [ranking] = rank(tables(table, ["radius", "lam"]))
    found = cells(ranking, np.ones(400, bool), "radius", "lam")
    assert found.shape == (8, 8)
    assert found.notna().to_numpy().mean() > 0.9
    assert found.min(axis=1).is_monotonic_increasing


def test_a_huge_grid_gives_a_small_page(page_of, parse):
    table = runs(alpha=range(50), k=range(2, 42, 2), lam=range(1, 101), seed=range(2))
    table["test_mse"] = np.random.default_rng(0).random(len(table))
    notes = [f"note {n}" for n in range(5000)]
    path = page_of(tables(table, ["k", "lam"], ["alpha"], "#" * 10**7, notes))
    assert path.stat().st_size < 100_000
    assert len(list(path.parent.glob("*.png"))) == 9
    assert "Only the first 200 of 1,000 rows" in parse(path.read_text("utf-8")).text


def test_no_band_is_cut_off_and_no_two_lines_need_colour(page_of, panels):
    names = ["aer", "aerr", "_mine:../Own"]
    table = pd.concat((runs(name, k=[2, 4], seed=range(2)) for name in names), ignore_index=True)
    table["test_mse"] = np.random.default_rng(0).lognormal(0, 3, len(table))
    path = page_of(tables(table, ["k"]), figures="svg")
    assert len(list(path.parent.glob("*.svg"))) == 3
    for panel in panels:
        low, high = panel.get_ylim()
        edges = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in panel.collections])
        assert low <= edges.min() < 0 < edges.max() <= high
        styles = {(line.get_marker(), line.get_linestyle()) for line in panel.lines}
        assert len(styles) == len(panel.lines) > 2
    assert any("_mine" in text.get_text() for text in panels[-1].figure.legends[0].texts)


def test_figures_for_a_paper_are_a_column_wide_with_their_fonts(tmp_path):
    spec = {"seeds": 2, "data": {"source": "dense-mean", "n_examples": 50}}
    run_sweep(spec | {"learners": [{"name": "aer"}]}, tmp_path, progress=False)
    folder = write_report(tmp_path, figures="pdf").parent
    content = (folder / "curves-attributes-1-test_mse-spending.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) == 3.25 * 72
    assert b"/FontFile2" in content
    assert b"/Type3" not in content
    with pytest.raises(UsageError, match="choose from pdf, svg"):
        write_report(tmp_path, figures="../x")


def test_a_report_replaces_and_clears_only_its_own_files(page_of, tmp_path):
    table = pd.concat(
        runs(name, seed=range(2)).assign(test_mse=[1, 2.0]) for name in ("aer", "aerr")
    )
    folder = page_of(made := tables(table, [])).parent
    for name in ("curves-final.png", "pairs-mine.tex"):
        (folder / name).write_text("mine")
    page_of(made)
    assert {path.read_text() for path in folder.glob("*-[fm]*")} == {"mine"}
    for name in ("pairs-attributes.tex", "curves-attributes-1.png", "index.html"):
        (folder / name).write_text("mine")
        with pytest.raises(UsageError, match=f"{name} exists, and torchbudget did not write it"):
            page_of(made)
        assert (folder / name).read_text() == "mine"
        (folder / name).unlink()
        if name.endswith(".tex"):  # the stand-ins for pictures are known only by the page
            page_of(made)


@pytest.mark.long
def test_pools_get_curves_areas_and_wins_with_no_legend_over_a_curve(tmp_path, parse, monkeypatch):
    def save(figure, path, **options):
        plain_save(figure, path, **options)
        for legend in figure.legends:
            box = legend.get_window_extent()
            assert not any(box.overlaps(panel.get_tightbbox()) for panel in figure.axes)
            assert 0 <= box.x0 < box.x1 <= figure.bbox.width * 1.001
        assert not any(panel.get_legend() for panel in figure.axes)

    plain_save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", save)
    pool = {"name": "pool-sampler", "strategy": ["margin", "entropy"], "model": "logistic"}
    spec = {"seeds": 3, "rank_by": "area", "data": DIGITS, "learners": [pool | {"max_labels": 30}]}
    run_sweep(spec, tmp_path, progress=False)
    page = write_report(tmp_path, figures="pdf")
    parsed = parse(page.read_text("utf-8"))
    control = read_sweep(page.parent / "control").results
    assert control[["strategy", "model"]].drop_duplicates().to_numpy().tolist() == [
        ["random", "logistic"]
    ]
    assert "random" in parsed.text[: parsed.text.index("runs are finished")]
    areas = read_sweep(tmp_path).results.groupby("strategy")["test_area"].mean()
    shown = {row["contestant"]: float(row["area"].split()[0]) for row in parsed.rows("area")}
    assert shown == pytest.approx(areas.to_dict(), abs=0.005)
    names = {path.name for path in page.parent.iterdir()}
    assert {
        f"{kind}-labels-1.{end}" for kind in ("areas", "wins") for end in ("pdf", "tex")
    } < names
    assert "curves-labels-1-test_error-spending.pdf" in names
    write_report(tmp_path, figures="pdf")  # it knows its own figures again
