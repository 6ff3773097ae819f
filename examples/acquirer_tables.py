"""The Acquirer on real tables, each beside the plain alternative.

    python examples/acquirer_tables.py heart-losses --root FOLDER

FOLDER holds these files of the UCI repository: spambase.data (Hopkins, Reeber, Forman and
Suermondt), processed.cleveland.data (R. Detrano, Cleveland Clinic Foundation), ann-train.data and
ann-test.data (the Garavan Institute and J. R. Quinlan) and winequality-red.csv (Cortez, Cerdeira,
Almeida, Matos and Reis). The prices are P. Turney's.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import torchbudget as tb

HEART = "processed.cleveland.data"
HEART_PRICES = {
    "prices": [1, 1, 1, 1, 5.17, 3.1, 15.5, 1, 1, 1, 1, 100.9, 1],
    "panels": [([4, 5], 2.1), ([7, 12], 101.9), ([8, 9, 10], 86.3)],
}
# The last column is worked out from the two before it, and so has both their prices.
THYROID_PRICES = np.array([1] * 16 + [22.78, 11.41, 14.51, 11.41, 25.92])
THYROID_LOSSES = [(500, 100), (2000, 500), (10_000, 1000)]  # a miss, and any other mistake


def split(table: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Return x, y, x_test and y_test of a random 80/20 split. The target is the last column."""
    test, train = np.split(np.random.default_rng(seed).permutation(table), [round(len(table) / 5)])
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def filled(x: np.ndarray, *tables: np.ndarray) -> list[np.ndarray]:
    return [np.where(np.isnan(table), np.nanmedian(x, 0), table) for table in (x, *tables)]


def share_wrong(file: str, limits: dict[str, Any], root: Path, seed: int) -> pd.DataFrame:
    """Return the percentage wrong at each limit, beside ridge on the best fixed subset."""
    x, y, x_test, y_test = split(np.genfromtxt(root / file, delimiter=","), seed)
    whole, whole_test = filled(x, x_test)
    ridge = tb.Ridge(x.shape[1])
    ridge.learn(whole, y > 0)
    found = {
        "Acquirer": tb.Acquirer(x, y > 0, **limits).predict(x_test),
        "BestSubset": tb.BestSubset(ridge, whole, **limits).predict(whole_test),
    }
    wrong = {name: 100 * (v.numpy() != (y_test > 0)[:, None]).mean(0) for name, v in found.items()}
    name, values = next(iter(limits.items()))
    return pd.DataFrame(wrong, pd.Index(values, name=name))


def money(tool: tb.Acquirer, x: np.ndarray, y: np.ndarray) -> float:
    """Return the mean of tests and mistakes together."""
    predictions, _, _, costs = tool.outcome(x)
    return float((costs[:, 0] + tool.losses[y, predictions[:, 0]]).mean())


def heart_losses(root: Path, seed: int) -> pd.DataFrame:
    """The best fixed set is the four cheapest tests, under logistic regression."""
    x, y, x_test, y_test = split(np.genfromtxt(root / HEART, delimiter=","), seed)
    y, y_test, losses = (y > 0) * 1, (y_test > 0) * 1, np.array([[0, 1000], [3000, 0]])
    found = {"Acquirer": money(tb.Acquirer(x, y, **HEART_PRICES, losses=losses), x_test, y_test)}
    whole, whole_test = filled(x, x_test)
    everything = sum(HEART_PRICES["prices"]) + sum(fee for _, fee in HEART_PRICES["panels"])
    for name, n, price in (("best fixed set", 4, 4), ("everything", 13, everything)):
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(whole[:, :n], y)
        decisions = (model.predict_proba(whole_test[:, :n]) @ losses).argmin(1)
        found[name] = price + losses[y_test, decisions].mean()
    return pd.DataFrame(found | {"no test": losses[y_test, 1].mean()}, ["a miss at 3,000"])


def thyroid(root: Path, seed: int) -> pd.DataFrame:
    """The fixed set is the best on the test rows, under a decision tree, which suits this table."""
    train, test = (np.loadtxt(root / f"ann-{part}.data") for part in ("train", "test"))
    (x, y), (x_test, y_test) = ((t[:, :-1], t[:, -1].astype(int) - 1) for t in (train, test))
    telling = [2, 7, *range(16, 21)]  # thyroxine, surgery, and the laboratory's
    sets = [list(some) for n in range(1, 8) for some in itertools.combinations(telling, n)]
    tree, found = DecisionTreeClassifier(min_samples_leaf=3, random_state=seed), {}
    sets.append(list(range(21)))
    chances = [tree.fit(x[:, some], y).predict_proba(x_test[:, some]) for some in sets]
    for miss, other in THYROID_LOSSES:
        losses = np.array([[0, other, miss], [other, 0, miss], [other, other, 0]])
        fixed = [
            THYROID_PRICES[some].sum() + losses[y_test, (own @ losses).argmin(1)].mean()
            for some, own in zip(sets, chances, strict=True)
        ]
        ours = money(tb.Acquirer(x, y, prices=THYROID_PRICES, losses=losses), x_test, y_test)
        found[miss] = ours, min(fixed), fixed[-1], losses[y_test].mean(0).min()
    return pd.DataFrame(found, ["Acquirer", "best fixed set", "everything", "no test"]).T


def squared_error(table: np.ndarray, seed: int) -> pd.DataFrame:
    x, y, x_test, y_test = split(table, seed)
    tools = {
        "Acquirer": tb.Acquirer(x, y, k=3, task="regression"),
        "BestSubset": tb.BestSubset(LinearRegression().fit(x, y), x, k=3),
    }
    errors = {name: tool.predict(x_test)[:, 0].numpy() - y_test for name, tool in tools.items()}
    return pd.DataFrame({name: np.mean(error**2) for name, error in errors.items()}, ["3 reads"])


def diabetes(root: Path, seed: int) -> pd.DataFrame:
    return squared_error(np.column_stack(load_diabetes(return_X_y=True)), seed)


def wine(root: Path, seed: int) -> pd.DataFrame:
    return squared_error(pd.read_csv(root / "winequality-red.csv", sep=";").to_numpy(), seed)


# What measures one split, and the number of splits.
TABLES: dict[str, tuple[Callable[[Path, int], pd.DataFrame], int]] = {
    "spambase": (partial(share_wrong, "spambase.data", {"k": [3, 5, 10]}), 3),
    "heart": (partial(share_wrong, HEART, {"budget": [35, 125, 225], **HEART_PRICES}), 30),
    "heart-losses": (heart_losses, 30),
    "thyroid": (thyroid, 1),
    "diabetes": (diabetes, 20),
    "wine": (wine, 5),
}


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--root", type=Path, default=Path(), help="the folder of the files")
    parser.add_argument("--splits", type=int, help="random 80/20 splits to average")
    given = parser.parse_args(arguments)
    measure, n_splits = TABLES[given.table]
    scores = pd.concat(measure(given.root, seed) for seed in range(given.splits or n_splits))
    return scores.groupby(level=0).agg(["mean", "sem"])


if __name__ == "__main__":
    print(main().to_string(float_format="{:.3f}".format))
