"""How often equal learners are called different, and unequal ones are told apart.

``pytest --long -s`` prints the rates, over ``TRIALS`` tables. Each is a task of its own in one
sweep, so that a single call judges them all.
"""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from torchbudget import run_sweep
from torchbudget.sweep import compare
from torchbudget.sweep.results import comparing
from torchbudget.sweep.results.reading import Runs, open_runs
from torchbudget.sweep.results.verdict import verdict
from torchbudget.sweep.running.blocks import row_means

N_ROWS, N_TEST, N_VALIDATION, WIDTH = 1000, 200, 160, 20
# The classes' distance in each column, and for each setting its learner, its group of columns and
# the number of random rows that it learns from.
CASES = {
    "coin flips": (0, [("aer", 0, 640), ("aerr", 1, 640)]),
    "equal skill": (0.4, [("aer", 0, 100), ("aerr", 1, 100)]),
    "coin flips, best of six": (0, [*(("aer", n, 640) for n in range(6)), ("aerr", 6, 640)]),
    "a true difference": (0.4, [("aer", 0, 150), ("aerr", 0, 50)]),
}


def mistakes(random, case, n_seeds, is_split):
    """Return each seed's held-out rows, and the mistakes [seeds, settings, rows] of class means."""
    distance, settings = CASES[case]
    y = random.choice([-1.0, 1.0], N_ROWS)
    x = random.normal(size=(settings[-1][1] + 1, N_ROWS, WIDTH)) + distance / 2 * y[:, None]
    order, first = np.tile(np.arange(N_ROWS), (n_seeds, 1)), 0 if is_split else N_TEST
    order[:, first:] = random.permuted(order[:, first:], axis=1)
    held, training = np.split(order, [N_TEST + N_VALIDATION], 1)
    found = []
    for _, columns, n_rows in settings:
        used = np.zeros((n_seeds, N_ROWS))
        np.put_along_axis(used, random.permuted(training, axis=1)[:, :n_rows], 1, 1)
        margins = (used * y) @ x[columns] @ x[columns].T
        found.append(np.take_along_axis(margins * y < 0, held, 1))
    return held, np.stack(found, 1)


@pytest.fixture
def called_different(runs, tables, monkeypatch):
    """Return the share of trials with p below 0.05, by our rule and by a t-test over the seeds."""
    monkeypatch.setattr(comparing, "holm", np.ones_like)  # each trial is a sweep of one pair

    def rates(case, n_seeds, is_split, n_trials):
        random, settings = np.random.default_rng(n_seeds), CASES[case][1]
        scores, validation = [], []
        for _ in range(n_trials):
            held, wrong = mistakes(random, case, n_seeds, is_split)
            validation.append(wrong[..., N_TEST:].mean(2).T.ravel())
            each = zip(torch.from_numpy(wrong[..., :N_TEST]), torch.from_numpy(held), strict=True)
            by_seed = [row_means(own, rows[:N_TEST] if is_split else None) for own, rows in each]
            scores.append([np.stack(part, 2) for part in zip(*by_seed, strict=True)])
        errors, blocks = (np.concatenate(part) for part in zip(*scores, strict=True))
        errors, blocks = errors.ravel(), blocks.reshape(errors.size, -1)
        table = runs("aer", trial=range(n_trials), lam=range(len(settings)), seed=range(n_seeds))
        table["learner"] = np.array([name for name, *_ in settings])[table["lam"]]
        table = table.assign(test_error=errors, validation_error=np.concatenate(validation))
        made = tables(table, keys=["lam"], data=["trial"], rank_by="error")
        overlap = N_TEST / N_ROWS if is_split else 1
        cells = table.assign(step=1, test_rows=N_TEST, test_overlap=overlap)
        cells["test_rows_numbered"] = float(is_split)

        def points(rows, names, _):
            yield np.arange(len(rows)), np.vstack([cells[names].iloc[rows].T, blocks[rows].T])

        [(_, pairs)] = comparing.comparisons(Runs(made, points))
        assert ((pairs["low"] > 0) | (pairs["high"] < 0)).equals(pairs["p"] < 0.05)
        by_seed = errors.reshape(-1, n_seeds)
        plain = stats.ttest_rel(by_seed[pairs["first"]], by_seed[pairs["second"]], axis=1).pvalue
        ours, theirs = (pairs["p"] < 0.05).mean(), (plain < 0.05).mean()
        rows, gap = "one table" if is_split else "test file", pairs["difference"].mean()
        print(f"{case}, {rows}, {n_seeds} seeds: {ours:.1%} (seeds alone {theirs:.1%}), {gap:.3f}")
        return ours, theirs

    return rates


@pytest.mark.parametrize("is_split", [False, True])
def test_many_seeds_do_not_make_luck_significant(called_different, is_split):
    ours, by_seeds_alone = called_different("coin flips", 30, is_split, 60)
    assert ours <= 0.1 < 0.3 < by_seeds_alone


@pytest.mark.long
@pytest.mark.parametrize("n_seeds", [5, 10, 50])
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_rates_of_the_manual(called_different, case, is_split, n_seeds):
    n_trials = int(os.environ.get("TRIALS", 100))
    rate, _ = called_different(case, n_seeds, is_split, n_trials)
    if case == "a true difference":
        assert rate > {5: 0.05, 10: 0.3, 50: 0.8}[n_seeds]
    else:
        assert stats.binom.sf(round(rate * n_trials) - 1, n_trials, 0.05) > 0.01


def coin_flips(path, seed, n_rows):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 6))).add_prefix("x").round(3)
    table.assign(y=random.choice(["heads", "tails"], n_rows)).to_csv(path, index=False)
    return str(path)


@pytest.mark.long
@pytest.mark.parametrize("has_test_file", [True, False])
def test_real_sweeps_on_coin_flips_find_no_winner_and_no_saving(tmp_path, has_test_file):
    learners = [{"name": name, "rate": 0.3} for name in ("ss", "random-sampler")]
    learners[0]["reg"], n_tables, winners = (
        [0.1, 10, 1000],
        int(os.environ.get("TRIALS", 100)) // 25,
        0,
    )
    for table in range(n_tables):
        data = {"source": "file", "target": "y", "path": coin_flips(tmp_path / "a.csv", table, 500)}
        if has_test_file:
            data["test_path"] = coin_flips(tmp_path / "b.csv", 1000 + table, 200)
        out = tmp_path / str(table)
        run_sweep({"seeds": 40, "data": data, "learners": learners}, out, progress=False)
        [line] = verdict(comparing.comparisons(open_runs(out))).lines
        winners += (is_won := compare(out)["p"][0] < 0.05)
        assert ("beats" in line) == is_won >= ("saves" in line)
    print(f"real sweeps, test file {has_test_file}: {winners} of {n_tables}")
    assert stats.binom.sf(winners - 1, n_tables, 0.05) > 0.02
