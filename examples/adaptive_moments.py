"""Measure AdaptiveMoments, with its defaults and k = 4, on three kinds of data.

    python examples/adaptive_moments.py mnist                  # downloads MNIST if it is absent
    python examples/adaptive_moments.py regression
    python examples/adaptive_moments.py tables --root FOLDER   # the files named in TABLES

Each takes --quick, for a small part of the study.
"""

import argparse
import itertools
import time
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

import torchbudget as tb
from torchbudget.data import load

K = 4
TABLES = {
    "breast-cancer-wisconsin.data": {"target": -1, "drop": [0], "missing": "drop"},
    "processed.cleveland.data": {"target": -1, "positive": [1, 2, 3, 4], "missing": "median"},
    "winequality-red.csv": {"target": "quality", "task": "regression"},
    "spambase.data": {"target": -1},
    "a9a": {"test_fraction": 0.2},
}


def shuffled(rows: Tensor, seed: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]


def errors(prediction: Tensor, y: Tensor) -> dict[str, float]:
    wrong = ((prediction > 0) != (y > 0)).double().mean() if (y.abs() == 1).all() else torch.nan
    return {
        "squared error": float((prediction - y).square().mean()),
        "sign error %": 100 * float(wrong),
    }


def mnist(quick: bool) -> pd.DataFrame:
    """Return the median over digit pairs of the mean test error over seeds."""
    data = load("mnist")
    pairs = list(itertools.combinations(range(10), 2))[: 2 if quick else None]
    runs = list(itertools.product(pairs, range(1 if quick else 10)))
    streams = [
        shuffled(torch.isin(data.y, torch.tensor(pair)).nonzero()[:, 0], seed)
        for pair, seed in runs
    ]
    order = torch.nn.utils.rnn.pad_sequence(streams, batch_first=True, padding_value=-1)
    y = torch.stack([(data.y == second) * 2.0 - 1 for (_, second), _ in runs])
    results = {}
    for name, n_examples in [("n_examples given", list(map(len, streams))), ("not given", None)]:
        start = time.process_time()
        learner = tb.AdaptiveMoments(784, K, n_examples, seed=range(len(runs)))
        learner.learn(data.x, y, order=order)
        margins, scores = learner(data.x_test), []
        seconds = time.process_time() - start
        for margin, (pair, _) in zip(margins.T, runs, strict=True):
            rows = torch.isin(data.y_test, torch.tensor(pair))
            labels = (data.y_test[rows] == pair[1]) * 2.0 - 1
            scores.append({"pair": pair, **errors(margin[rows], labels)})
        by_pair = pd.DataFrame(scores).groupby("pair").mean()
        results[name] = {**by_pair.median(), "CPU seconds": seconds}
    return pd.DataFrame(results).T


def regression(quick: bool) -> pd.DataFrame:
    """Return the exact squared error over that of the best weights, as a stream goes on.

    Columns i and j have correlation 0.5^|i − j|, deviations from 10⁻³ to 10³, and means of about
    100 deviations. Every column has a weight, and the signal has four times the noise's variance.
    """
    stops = [2_000, 20_000] if quick else [2_000, 20_000, 200_000, 2_000_000, 20_000_000]
    results = {}
    for d in [20] if quick else [20, 100, 300]:
        generator = torch.Generator().manual_seed(d)
        correlation = 0.5 ** (torch.arange(d)[:, None] - torch.arange(d)).abs().double()
        root = torch.linalg.cholesky(correlation).float()
        truth, offset = torch.randn(2, d, generator=generator, dtype=torch.float64)
        truth, offset = 2 * truth / (truth @ correlation @ truth).sqrt(), 100 * offset
        scale = torch.logspace(-3, 3, d)
        learner = tb.AdaptiveMoments(d, K, seed=range(3), dtype=torch.float64)
        for stop in stops:
            while (n := min(stop - int(learner.examples_seen[0]), 20_000)) > 0:
                z = torch.randn(n, d, generator=generator) @ root.T
                y = z @ truth.float() + torch.randn(n, generator=generator)
                learner.learn(z.add_(offset.float()).mul_(scale), y)
            weight = learner.weight * scale
            miss, shift = weight - truth, learner.bias + weight @ offset
            risk = 1 + (miss @ correlation * miss).sum(1) + shift**2
            results.setdefault(f"d = {d}", {})[f"{stop:,} rows"] = float(risk.mean())
    return pd.DataFrame(results).T


def tuned_aer(x: Tensor, y: Tensor, x_test: Tensor, seed: int) -> Tensor:
    """Standardise with fully read rows, choose a setting on a fifth of them, and refit on all."""
    mean, deviation = x.mean(0), x.std(0).where(x.std(0) > 0, 1)
    x, x_test, level = (x - mean) / deviation, (x_test - mean) / deviation, y.mean()
    grid = tb.grid(radius=[2.0**i for i in range(-2, 6)], lam=[2.0**i for i in range(-3, 10)])
    trial, n = tb.AER(x.shape[1], K, **grid, seed=seed), len(x) // 5
    trial.learn(x[n:], y[n:] - level)
    best = (trial(x[:n]) + level - y[:n, None]).square().mean(0).argmin()
    aer = tb.AER(x.shape[1], K, grid["radius"][best], grid["lam"][best], seed=seed)
    aer.learn(x, y - level)
    return aer(x_test)[:, 0] + level


def tables(root: Path, quick: bool) -> pd.DataFrame:
    """Return the mean test error over random 80/20 splits."""
    scores = []
    for name, seed in itertools.product(
        list(TABLES)[: 1 if quick else None], range(2 if quick else 20)
    ):
        data = load("file", seed, path=root / name, standardize=False, **TABLES[name])
        rows = shuffled(torch.arange(len(data.x)), seed)
        x, y, d = data.x[rows], data.y[rows], data.x.shape[1]
        predictions = {"tuned AER": tuned_aer(x, y, data.x_test, seed)}
        learners = {
            "AdaptiveMoments": tb.AdaptiveMoments(d, K, len(x), seed=seed),
            "bent": tb.AdaptiveMoments(d, K, len(x), bend=True, seed=seed),
            "Ridge": tb.Ridge(d),
        }
        for method, learner in learners.items():
            learner.learn(x, y)
            predictions[method] = learner(data.x_test)[:, 0]
        for method, prediction in predictions.items():
            scores.append({"table": name, "method": method, **errors(prediction, data.y_test)})
    return pd.DataFrame(scores).groupby(["table", "method"], sort=False).mean()


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("study", choices=["mnist", "regression", "tables"])
    parser.add_argument("--root", type=Path, default=Path(), help="the folder of the tables")
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args(arguments)
    if given.study == "tables":
        return tables(given.root, given.quick)
    return (mnist if given.study == "mnist" else regression)(given.quick)


if __name__ == "__main__":
    print(main().to_string(float_format="{:.3f}".format))
