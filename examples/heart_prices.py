"""Learn to predict heart disease on a budget in money, beside buying random tests and imputing.

    python examples/heart_prices.py --root FOLDER

FOLDER holds processed.cleveland.data (R. Detrano, Cleveland Clinic Foundation) and
heart-disease.cost (P. Turney), from the UCI repository. The budget is for training: test patients
have all 13 results.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import torchbudget as tb
from torchbudget.data import load

# The most to spend on one patient, and in all. Every test of one patient costs 600.57.
LIMITS = [
    *((budget, math.inf) for budget in (10, 35, 125, 225, 425, 601)),
    *((budget, 5000) for budget in (35, 125, 601)),
]


def buy_at_random(
    x: np.ndarray, prices: np.ndarray, budget: float, max_cost: float, seed: int
) -> np.ndarray:
    """Go through each patient's tests in random order, buying those that fit. The rest are NaN."""
    generator, bought, total = np.random.default_rng(seed), np.full_like(x, np.nan), 0.0
    for patient in range(len(x)):
        bill, tests = 0.0, []
        for test in generator.permutation(len(prices)):
            if bill + prices[test] <= budget:
                bill += prices[test]
                tests.append(test)
        if (total := total + bill) > max_cost:
            return bought[:patient]
        bought[patient, tests] = x[patient, tests]
    return bought


def impute_and_fit(bought: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Fill gaps with the column's mean, and fit ridge with a penalty chosen by leave-one-out."""
    seen = ~np.isnan(bought).all(0)
    model = make_pipeline(StandardScaler(), SimpleImputer(), RidgeCV(np.logspace(-1, 4, 11)))
    return model.fit(bought[:, seen], y[: len(bought)]).predict(x_test[:, seen])


def one_split(root: Path, prices: np.ndarray, seed: int) -> list[dict[str, object]]:
    keys = {"target": -1, "positive": [1, 2, 3, 4], "missing": "median", "standardize": False}
    data = load("file", seed, path=root / "processed.cleveland.data", **keys)
    rows = torch.randperm(len(data.x), generator=torch.Generator().manual_seed(seed))
    x, y, x_test, y_test = (
        part.double().numpy() for part in (data.x[rows], data.y[rows], data.x_test, data.y_test)
    )
    budgets, totals = zip(*LIMITS, strict=True)
    learner = tb.AdaptiveMoments(
        13, k=13, n_examples=len(x), prices=prices, budget=budgets, max_cost=totals, seed=seed
    )
    learner.learn(x, y)
    scores = []
    for limits, ours, cost in zip(LIMITS, learner(x_test).T.numpy(), learner.cost, strict=True):
        bought = buy_at_random(x, prices, *limits, seed)
        plain = impute_and_fit(bought, y, x_test), (~np.isnan(bought) * prices).sum()
        for method, (margin, spent) in {"AdaptiveMoments": (ours, cost), "random": plain}.items():
            scores.append(
                dict(zip(["budget", "max_cost"], limits, strict=True))
                | {"method": method, "spent": float(spent)}
                | {"squared error": np.mean((margin - y_test) ** 2)}
                | {"sign error %": 100 * np.mean((margin > 0) != (y_test > 0))}
            )
    return scores


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", type=Path, default=Path(), help="the folder of the two files")
    parser.add_argument("--splits", type=int, default=200, help="random 80/20 splits to average")
    given = parser.parse_args(arguments)
    prices = np.loadtxt(given.root / "heart-disease.cost", usecols=1)
    scores = [row for seed in range(given.splits) for row in one_split(given.root, prices, seed)]
    return pd.DataFrame(scores).groupby(["budget", "max_cost", "method"], sort=False).mean()


if __name__ == "__main__":
    print(main().to_string(float_format="{:.3f}".format))
