"""Classify Spambase's mails from a few reads, and heart patients on a budget in money.

    python examples/acquirer_tables.py spambase --root FOLDER
    python examples/acquirer_tables.py heart --root FOLDER

FOLDER holds spambase.data (Hopkins, Reeber, Forman and Suermondt) or processed.cleveland.data
(R. Detrano, Cleveland Clinic Foundation), from the UCI repository. The prices are P. Turney's.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import torchbudget as tb

HEART_PRICES = {
    "prices": [1, 1, 1, 1, 5.17, 3.1, 15.5, 1, 1, 1, 1, 100.9, 1],
    "panels": [([4, 5], 2.1), ([7, 12], 101.9), ([8, 9, 10], 86.3)],
}
# The file, the splits, and the limits with the price list.
TABLES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "spambase": ("spambase.data", 20, {"k": [3, 5, 10]}),
    "heart": ("processed.cleveland.data", 100, {"budget": [35, 125, 225], **HEART_PRICES}),
}


def one_split(table: np.ndarray, limits: dict[str, Any], seed: int) -> pd.DataFrame:
    """Return the percentage wrong at each limit, beside ridge on the best fixed subset."""
    rows = np.random.default_rng(seed).permutation(table)
    test, train = np.split(rows, [round(len(rows) / 5)])
    x, y, x_test, y_test = train[:, :-1], train[:, -1] > 0, test[:, :-1], test[:, -1:] > 0
    chosen = tb.Acquirer(x, y, **limits)(x_test).argmax(2)
    filled, filled_test = (np.where(np.isnan(v), np.nanmedian(x, 0), v) for v in (x, x_test))
    ridge = tb.Ridge(x.shape[1])
    ridge.learn(filled, 2.0 * y - 1)
    fixed = tb.BestSubset(ridge, filled, **limits)(filled_test) > 0
    found = {"Acquirer": chosen, "BestSubset": fixed}
    wrong = {name: 100 * (classes.numpy() != y_test).mean(0) for name, classes in found.items()}
    name, values = next(iter(limits.items()))
    return pd.DataFrame(wrong, pd.Index(values, name=name))


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--root", type=Path, default=Path(), help="the folder of the file")
    parser.add_argument("--splits", type=int, help="random 80/20 splits to average")
    given = parser.parse_args(arguments)
    name, n_splits, limits = TABLES[given.table]
    table = np.genfromtxt(given.root / name, delimiter=",")
    wrong = pd.concat(one_split(table, limits, seed) for seed in range(given.splits or n_splits))
    return wrong.groupby(level=0).agg(["mean", "sem"])


if __name__ == "__main__":
    print("Test rows wrong, %", main().to_string(float_format="{:.2f}".format), sep="\n")
