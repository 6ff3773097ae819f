import base64
import re
import shutil

import pytest
from scipy import stats

from torchbudget import run_sweep, write_report
from torchbudget.report import control
from torchbudget.sweep import SweepError, best_settings, read_sweep
from torchbudget.sweep.results.comparing import comparisons
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.verdict import verdict

DIGITS = {"source": "digits", "classes": [3, 8], "center": True}
AER = {"name": "aer", "k": [2, 8], "radius": [2, 8], "lam": [1, 4]}
SS = {"name": "ss", "rate": [0.05, 0.2], "warmup": 2}


@pytest.fixture
def report(tmp_path, parse, panels):
    def run(spec, **options):
        run_sweep({"seeds": 3, "data": DIGITS} | spec, tmp_path, progress=False, **options)
        return parse(write_report(tmp_path).read_text("utf-8"))

    return run


def test_page_is_whole_and_stands_alone(report, tmp_path, panels):
    page = report({"validation": 0.2, "learners": [AER, SS]})
    assert "30 of 30 runs are finished" in page.text
    assert "ranked on validation data, by" in page.text
    assert "not ranked" not in page.text
    assert "outside the attribute budget" in page.text
    assert 'name = "aer"' in page.text
    assert "torch" in [row["name"] for row in page.rows("version")]

    files = {path.name: path.read_bytes() for path in (tmp_path / "report").glob("*.png")}
    assert set(files) == {"curves-attributes-1.png", "curves-labels-1.png", "heat-map-aer.png"}
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    embedded = {base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in links}
    assert embedded == set(files.values())

    by_title = {panel.get_xlabel(): panel for panel in panels}
    for title in ("examples", "attributes read", "labels asked for"):
        assert len(by_title[title].collections) == len(by_title[title].lines) > 1


@pytest.mark.parametrize("holdout", [{"validation": 0.2}, {"folds": 3}])
def test_best_settings_are_the_sweeps_with_intervals_over_seeds_and_rows(report, tmp_path, holdout):
    page = report(holdout | {"learners": [AER]})
    tables = read_sweep(tmp_path)
    firsts = [row for row in page.rows("place") if row["place"] == "1"]
    for row, (_, best) in zip(firsts, best_settings(tables).iterrows(), strict=True):
        keys = ["k", "radius", "lam"]
        assert [float(row[key]) for key in keys] == best[keys].tolist()
        runs = tables.results[tables.results["fold"].isna()]
        scores = runs.loc[(runs[keys] == best[keys]).all(axis=1), "test_mse"]
        low, high = stats.ttest_1samp(scores, 0).confidence_interval()
        mean, half = map(float, row["test squared error"].split(" ± "))
        assert 0.95 * (high - low) / 2 < half < 3 * (high - low) + 0.3
        assert mean == pytest.approx(scores.mean(), abs=half / 20)
        assert row["seeds"] == "3"


def test_page_says_when_it_ranked_on_test_data(report):
    page = report({"seeds": 1, "validation": 0, "learners": [{"name": "aer", "lam": [1, 4]}]})
    assert "not ranked on validation data" in page.text


def test_partial_sweep_and_one_with_nothing_finished(report, tmp_path, parse):
    page = report({"learners": [AER, {"name": "aerr"}, {"name": "aelr"}]}, shard=(0, 2))
    tables = read_sweep(tmp_path)
    assert 0 < tables.n_finished < tables.n_planned
    assert f"{tables.n_finished} of 30 runs" in page.text
    assert "This sweep is partial" in page.text
    assert list((tmp_path / "report").glob("*.png"))

    shutil.rmtree(tmp_path / "parts")
    (tmp_path / "parts").mkdir()
    assert "0 of 30 runs" in parse(write_report(tmp_path).read_text("utf-8")).text
    assert not list((tmp_path / "report").glob("*.png"))


def test_failed_and_stalled_runs_are_counted(report, tmp_path):
    wild = {"name": "aer", "radius": [1, 1e300], "lam": [1, 1e-300]}
    page = report({"learners": [wild, {"name": "ss", "max_labels": [1, 50]}]})
    counts = read_sweep(tmp_path).results.groupby(["learner", "status"]).size()
    aer, ss = page.rows("diverged")
    assert int(aer["diverged"]) == counts["aer", "diverged"] > 0
    assert int(ss["stalled"]) == counts["ss", "stalled"] == 3
    assert any("max_labels = 1" in row["setting"] for row in page.rows("setting"))


@pytest.mark.parametrize("own_control", [[], [{"name": "random-sampler", "rate": [0.05, 0.2]}]])
def test_every_plot_against_labels_has_random_labels_at_the_same_count(
    report, tmp_path, panels, own_control
):
    report({"learners": [SS, *own_control]})
    assert (tmp_path / "report" / "control").exists() == (not own_control)
    against_labels = [panel for panel in panels if panel.get_xlabel().startswith("labels")]
    assert len(against_labels) == 4
    for panel in against_labels:
        ends = {True: [], False: []}
        for line in panel.lines:
            ends[line.get_linestyle() == "--"].append(max(line.get_xdata()))
        assert max(ends[True]) == pytest.approx(max(ends[False]), rel=0.2)


def test_a_costly_control_is_left_to_the_spec(report, tmp_path, monkeypatch):
    monkeypatch.setattr(control, "MOST_OPERATIONS", 1)
    page = report({"seeds": 1, "learners": [SS]})
    assert 'name = "random-sampler" and rate = [0.0' in page.text
    assert not (tmp_path / "report" / "control").exists()


def test_report_needs_no_data(tmp_path, parse, panels):
    table = tmp_path / "rows.csv"
    table.write_text("a,b,y\n" + "".join(f"{i % 7},{i % 2},{i % 2}\n" for i in range(100)))
    rows = {"source": "file", "path": str(table), "target": "y"}
    run_sweep({"data": rows, "learners": [SS]}, tmp_path / "out", progress=False)
    table.unlink()
    page = parse(write_report(tmp_path / "out").read_text("utf-8"))
    assert "random labels, could not be run here" in page.text
    assert "img" in [tag for tag, _ in page.tags]


def test_a_folder_that_is_no_sweep_is_left_alone(tmp_path):
    with pytest.raises(SweepError, match="is not a sweep"):
        write_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_page_opens_with_the_verdict_that_the_command_prints(report, tmp_path):
    page = report({"validation": 0.2, "learners": [SS, SS | {"name": "random-sampler"}]})
    lines, caveats = verdict(comparisons(open_runs(tmp_path)))
    assert [line[:14] for line in lines] == ["At rate = 0.05", "At rate = 0.2,"]
    opening = page.text[: page.text.index("runs are finished")]
    assert all(line in opening for line in [*lines, *caveats])
    assert [row["other"] for row in page.rows("other")] == ["ss", "ss"]
    assert {"name": "ss", "version": "1"} in page.rows("version")


def test_the_control_is_announced_joins_the_verdict_and_can_be_skipped(tmp_path, capsys, panels):
    spec = {"seeds": 3, "data": DIGITS, "learners": [SS]}
    run_sweep(spec, tmp_path, progress=False)
    skipped = write_report(tmp_path, control=False).read_text("utf-8")
    assert "was skipped, as asked" in skipped
    assert "ss has no rival" in skipped
    assert not (tmp_path / "report" / "control").exists()
    assert not capsys.readouterr().err
    page = write_report(tmp_path).read_text("utf-8")
    assert "Training the control, random labels: 6 runs" in capsys.readouterr().err
    assert re.search(r"At rate = 0.2, (ss|random-sampler) (beats|leads|and) ", page)


def test_the_control_finds_tasks_that_differ_in_a_relative_path(tmp_path, monkeypatch, panels):
    monkeypatch.chdir(tmp_path)
    for n in (5, 7):
        rows = "".join(f"{i % n},{i % 2},{i % 2}\n" for i in range(100))
        (tmp_path / f"{n}.csv").write_text(f"a,b,y\n{rows}")
    data = {"source": "file", "path": ["5.csv", "7.csv"], "target": "y"}
    run_sweep({"data": data, "learners": [SS]}, "out", progress=False)
    write_report("out")
    assert all("--" in [line.get_linestyle() for line in axes.lines] for axes in panels[:12])


def test_a_sweep_in_which_all_diverged_says_so(report):
    page = report({"learners": [{"name": "aer", "radius": 1e300, "lam": [1e-300, 1e-200]}]})
    assert "Verdict\nEvery setting diverged, so none is best: aer (k = 4)." in page.text
