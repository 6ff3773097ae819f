"""AdaptiveMoments is never much worse than predicting the mean, even in the worst of 100 runs."""

import numpy as np
import pytest
import torch

import torchbudget as tb

N_TEST = 20_000


def rare_categories(rng, n):
    """Five plain columns, and 40 categories whose 75% of gaps are filled with their means."""
    plain, one_hot = rng.normal(size=(n, 5)), np.eye(40)[rng.integers(40, size=n)]
    one_hot[rng.random(n) < 0.75] = 1 / 40
    return np.c_[plain, one_hot], plain[:, 0] * 0.6 + rng.normal(size=n)


def long_tail_of_categories(rng, n):
    shares = 1 / np.arange(1, 61) ** 1.5
    one_hot = np.eye(60)[rng.choice(60, n, p=shares / shares.sum())]
    return one_hot, one_hot @ np.cos(np.arange(60)) + rng.normal(size=n)


def rare_flags(rng, n):
    flags = (rng.random((n, 30)) < np.geomspace(0.002, 0.3, 30)).astype(float)
    return flags, flags.sum(1) + rng.normal(size=n)


def lognormal_amounts(rng, n):
    logs = 1.5 * rng.normal(size=(n, 20))
    return np.exp(logs), np.sign(logs[:, :5].sum(1) + rng.normal(size=n))


def counts_that_are_mostly_zero(rng, n):
    y = rng.choice([-1.0, 1.0], n)
    is_on = rng.random((n, 40)) < 0.08 + 0.05 * y[:, None] * np.cos(np.arange(40))
    return is_on * rng.lognormal(size=(n, 40)), y


def student(rng, n):
    x = rng.standard_t(3, (n, 25))
    return x, x[:, :3].sum(1) + 3 * rng.normal(size=n)


def noise_alone(rng, n):
    return rng.normal(size=(n, 50)), rng.normal(size=n)


TABLES = [
    rare_categories,
    long_tail_of_categories,
    rare_flags,
    lognormal_amounts,
    counts_that_are_mostly_zero,
    student,
    noise_alone,
]


def errors_over_variance(table, n_rows, k=4, seed=0, **options):
    """Return them for 100 runs, each on rows of its own."""
    x, y = map(torch.from_numpy, table(np.random.default_rng(seed), 100 * n_rows + N_TEST))
    learner = tb.AdaptiveMoments(x.shape[1], k, n_rows, seed=range(100), **options)
    learner.learn(x, y, order=torch.arange(100 * n_rows).view(100, -1))
    return (learner(x[-N_TEST:]) - y[-N_TEST:, None]).square().mean(0) / y[-N_TEST:].var()


@pytest.mark.parametrize("n_rows", [300, 900])
@pytest.mark.parametrize("table", TABLES)
def test_the_worst_run_is_within_a_tenth_of_the_mean(table, n_rows):
    assert errors_over_variance(table, n_rows).max() <= 1.1


def test_rare_categories_near_ridge_as_reads_grow():
    best = 1 / 1.36
    assert errors_over_variance(rare_categories, 900, k=45).mean() < 1.08 * best


@pytest.mark.parametrize("k", [4, 16])
def test_pixels_that_are_seldom_on_in_centred_rows_of_unit_length(k):
    """Until one is on, it varies with the row's length alone, by a thousandth of its real size."""
    data = tb.data.load("digits", classes=[3, 8], center=True, normalize=True)
    generator = torch.Generator().manual_seed(0)
    order = torch.stack([torch.randperm(len(data.y), generator=generator) for _ in range(100)])
    learner = tb.AdaptiveMoments(64, k, 235, seed=range(100))
    learner.learn(data.x, data.y, order=order[:, :235])
    assert (learner(data.x_test) - data.y_test[:, None]).square().mean(0).max() < 1
