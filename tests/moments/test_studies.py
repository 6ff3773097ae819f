"""The examples behind the documented figures, in their quick forms."""

import runpy
from pathlib import Path


def run(script, *arguments):
    path = Path(__file__).parents[2] / "examples" / script
    return runpy.run_path(str(path))["main"](list(map(str, arguments)))


def test_mnist_pairs(data_file):
    data_file("MNIST")
    table = run("adaptive_moments.py", "mnist", "--quick")
    assert (table["squared error"] < 0.21).all()
    assert (table["sign error %"] < 3).all()


def test_regression():
    early, late = run("adaptive_moments.py", "regression", "--quick").loc["d = 20"]
    assert 1 < late < min(early, 1.3)


def test_tables(data_file):
    root = data_file("tabular/breast-cancer-wisconsin.data").parent
    error = run("adaptive_moments.py", "tables", "--quick", "--root", root)["squared error"]
    assert len(error) == 4
    assert error.max() < 0.3


def test_heart_prices(data_file):
    root = data_file("tabular/heart-disease.cost").parent
    table = run("heart_prices.py", "--splits", 3, "--root", root)
    assert (table["ours %"] < [30, 25, 25]).all()
    assert table["difference"].abs().max() < 5


def test_prediction_budget(tmp_path):
    table = run("prediction_budget.py", "--quick", "--plot", tmp_path / "new" / "plot.png")
    assert table.loc[("EarlyExit", 32), "reads"] < table.loc[("BestSubset", 32), "reads"] == 32
    assert table.loc[("EarlyExit", 32), "sign error %"] < 5
    assert (tmp_path / "new" / "plot.png").read_bytes().startswith(b"\x89PNG")
