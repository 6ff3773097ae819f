"""Train a classifier on a budget in money, beside buying random tests and filling in with means.

    python examples/heart_prices.py --root FOLDER
    python examples/heart_prices.py --root FOLDER --table a9a --splits 10

FOLDER holds processed.cleveland.data (R. Detrano, Cleveland Clinic Foundation) and
heart-disease.cost (P. Turney), from the UCI repository. The larger tables have made-up prices of
1, 3 and 10 in turn. The budget is for training: test rows have every column.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import torchbudget as tb
from torchbudget.data import load

TABLES = {
    "processed.cleveland.data": {"target": -1, "positive": [1, 2, 3, 4], "missing": "median"},
    "a9a": {"test_fraction": 0.2},
    "spambase.data": {"target": -1},
}
HEART = next(iter(TABLES))


def buy_at_random(x: np.ndarray, prices: np.ndarray, budget: float, seed: int) -> np.ndarray:
    """Go through each row's tests in random order, buying those that fit. The rest are NaN."""
    orders = np.random.default_rng(seed).random(x.shape).argsort(1)
    rows, bills, bought = np.arange(len(x)), np.zeros(len(x)), np.full_like(x, np.nan)
    for tests in orders.T:
        fits = bills + prices[tests] <= budget
        bills += prices[tests] * fits
        bought[rows[fits], tests[fits]] = x[rows[fits], tests[fits]]
    return bought


def fill_and_fit(bought: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(bought).all(0)
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=500))
    return model.fit(bought[:, seen], y).predict(x_test[:, seen])


def one_split(data: tb.data.Dataset, prices: np.ndarray, budgets: list[int], seed: int) -> list:
    rows = np.random.default_rng(seed).permutation(len(data.x))
    x, x_test = data.x[rows].double().numpy(), data.x_test.double().numpy()
    y, y_test = (data.y[rows] > 0).long().numpy(), (data.y_test > 0).numpy()
    buyer = tb.AdaptiveMoments(x.shape[1], None, len(x), prices, budgets, bend=True, seed=seed)
    learner = tb.OneVsRest(buyer, 2)
    learner.learn(x, y)
    scores = []
    for budget, ours in zip(budgets, learner.predict(x_test).T.numpy(), strict=True):
        plain = fill_and_fit(buy_at_random(x, prices, budget, seed), y, x_test)
        scores.append((budget, 100 * np.mean(ours != y_test), 100 * np.mean(plain != y_test)))
    return scores


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--table", choices=TABLES, default=HEART)
    parser.add_argument("--root", type=Path, default=Path(), help="the folder of the files")
    parser.add_argument("--splits", type=int, default=200, help="random 80/20 splits to average")
    given = parser.parse_args(arguments)
    keys = TABLES[given.table] | {"path": given.root / given.table, "standardize": False}
    if given.table == HEART:
        prices, budgets = np.loadtxt(given.root / "heart-disease.cost", usecols=1), [35, 125, 225]
    else:
        prices, budgets = np.resize([1.0, 3.0, 10.0], load("file", **keys).x.shape[1]), [10, 20, 40]
    splits = ((load("file", seed, **keys), seed) for seed in range(given.splits))
    scores = [row for data, seed in splits for row in one_split(data, prices, budgets, seed)]
    wrong = pd.DataFrame(scores, columns=["budget", "ours %", "random tests %"]).set_index("budget")
    wrong["difference"] = wrong["ours %"] - wrong["random tests %"]
    by_budget = wrong.groupby("budget")
    return by_budget.mean().assign(**{"its standard error": by_budget["difference"].sem()})


if __name__ == "__main__":
    print(main().to_string(float_format="{:.2f}".format))
