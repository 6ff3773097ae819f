"""`reproduce pool`, and the figures that docs/pools.md gives, on fewer runs."""

import pandas as pd
import pytest

from torchbudget.experiments import reproduce
from torchbudget.experiments.pool import curves, quality, tasks
from torchbudget.pool import PoolSampler

FILES = {
    "MNIST": "MNIST/raw",
    "Reuters": "reuters/reuters21578.tar.gz",
    "a9a": "tabular/a9a",
    "Spambase": "tabular/spambase.data",
    "red wine": "tabular/winequality-red.csv",
}


@pytest.fixture
def task(data_file):
    def task(name, n_runs):
        data_file(FILES[name])
        return tasks.load(name).first(n_runs)

    return task


def means(points):
    return pd.DataFrame(points).groupby("labels")["score"].mean()


def test_the_quick_form_draws_the_curves_and_writes_every_table(tmp_path, monkeypatch):
    page = reproduce("pool", tmp_path, quick=True, device="cpu", progress=False)
    assert "quick form" in page.read_text("utf-8")
    assert (tmp_path / "pool.png").read_bytes().startswith(b"\x89PNG")
    text = (tmp_path / "tables.md").read_text("utf-8")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    first = {row[0]: row[1:] for row in reversed(rows) if row}
    assert float(first["PoolSampler"][1]) > float(first["scikit-learn, random"][1]) + 5
    assert float(first["DriftSampler"][3]) > float(first["SS"][3]) + 15
    assert all(words in text for words in ("log loss", "covered", "runs that stop"))

    monkeypatch.delattr(PoolSampler, "learn")  # a second call has every measurement already
    reproduce("pool", tmp_path, quick=True, device="cpu", progress=False)
    assert (tmp_path / "tables.md").read_text("utf-8") == text


def test_data_that_is_not_at_hand_is_named_and_left_out(monkeypatch):
    def absent(name):
        raise tasks.data.DataError("there is no such file.")

    monkeypatch.setattr(tasks, "load", absent)
    warnings = []
    assert [task.name for task in tasks.at_hand(False, warnings.append)] == ["digits"]
    assert [line.partition(" is left out")[0] for line in warnings] == list(FILES)


@pytest.mark.long
def test_mnist_from_raw_pixels(task):
    found = means(curves.pool_curve(task("MNIST", 4)._replace(budgets=(50, 100, 300))))
    assert (found >= [90, 94, 96]).all()


@pytest.mark.long
def test_rare_topics_beside_logistic_regression(task):
    topics = task("Reuters", 10)
    points = curves.pool_curve(topics)
    assert (means(points) > means(curves.linear_curve(topics, "margin"))).all()
    assert min(point.score for point in points) > 0


@pytest.mark.long
@pytest.mark.parametrize(("name", "n_runs"), [("a9a", 10), ("Spambase", 10), ("red wine", 60)])
def test_unscaled_tables_beside_a_linear_model(task, name, n_runs, monkeypatch):
    # On red wine the lead at 100 labels is about one standard error of ten runs.
    monkeypatch.setattr(tasks, "_N_RUNS", n_runs)
    table = task(name, n_runs)._replace(budgets=(20, 100))
    lead = means(curves.pool_curve(table)) - means(curves.linear_curve(table, "random"))
    lead *= 1 if table.n_classes else -1
    assert lead[100] > 0
    assert lead[20] > -1 if table.n_classes else lead[20] > 0


@pytest.mark.long
@pytest.mark.parametrize(("name", "n_runs"), [("Spambase", 20), ("Reuters", 5)])
def test_probabilities_on_real_rows(task, name, n_runs):
    # On Spambase one run's gap has a deviation of over three points.
    found = pd.DataFrame(quality.probabilities(task(name, n_runs)))
    found = found[found["labels"] >= 100]
    assert (found["log loss"] < found["a constant's"]).all()
    off = found[found["gap"].abs() > 3]
    assert off.empty
