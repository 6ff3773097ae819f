"""Plot test error against the pixels read of each test image, for a trained linear model.

python examples/prediction_budget.py            # MNIST's 45 pairs; downloads it if absent
python examples/prediction_budget.py --quick    # one pair of scikit-learn's digits
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure

import torchbudget as tb
from torchbudget.data import Dataset, load

BUDGETS = [1, 2, 4, 8, 16, 32, 64, 128]


def measure(data: Dataset) -> Iterator[tuple[str, int, float, float]]:
    """Yield each method's budget, mean reads and percentage of wrong signs."""
    d, y_test = data.x.shape[1], data.y_test[:, None]
    model = tb.Ridge(d, reg=30)
    model.learn(data.x, data.y)
    budgets = [k for k in BUDGETS if k < d]

    # The plain alternative: read the largest weights, by their effect, and take the rest as means.
    mean, weight = data.x.mean(0), model.weight[0]
    rank = (weight.abs() * data.x.std(0)).argsort(descending=True).argsort()
    kept = weight[:, None] * (rank[:, None] < torch.tensor(budgets))
    methods = {
        "all pixels": ([d], model(data.x_test), [d]),
        "largest weights": (budgets, (data.x_test - mean) @ kept + model(mean), budgets),
    }
    for predictor in (tb.BestSubset(model, data.x, budgets), tb.EarlyExit(model, data.x, budgets)):
        margins = predictor(data.x_test)
        reads = (predictor.attributes_read / len(y_test)).tolist()
        methods[type(predictor).__name__] = budgets, margins, reads
    for method, (limits, margins, reads) in methods.items():
        wrong = 100 * ((margins > 0) != (y_test > 0)).double().mean(0)
        yield from zip(itertools.repeat(method), limits, reads, wrong.tolist())


def draw(table: pd.DataFrame, title: str, path: Path) -> None:
    figure = Figure((5.6, 3.8), layout="constrained")
    axes = figure.subplots()
    for method in ("largest weights", "BestSubset", "EarlyExit"):
        axes.plot("reads", "sign error %", "o-", data=table.loc[method], label=method, ms=4)
    floor = table.loc["all pixels", "sign error %"].item()
    axes.axhline(floor, color="black", linestyle="--", label="all pixels")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="mean pixels read of a test image", ylabel="test error, %", title=title, ylim=0)
    axes.grid(color="#e8e8e8")
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, default=Path("checkpoints/prediction-budget.png"))
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args(arguments)
    source, pairs = "mnist", list(itertools.combinations(range(10), 2))
    if given.quick:
        source, pairs = "digits", [(3, 5)]
    scores = [row for pair in pairs for row in measure(load(source, classes=list(pair)))]
    table = pd.DataFrame(scores, columns=["method", "k", "reads", "sign error %"])
    table = table.groupby(["method", "k"]).mean()
    draw(table, "Digits, 3 against 5" if given.quick else "MNIST, mean of 45 pairs", given.plot)
    return table


if __name__ == "__main__":
    print(main().to_string(float_format="{:.2f}".format))
