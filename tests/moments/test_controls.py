"""Ridge, Lasso and Baseline against scikit-learn, optimality conditions and enumeration."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from sklearn import linear_model

import torchbudget as tb
from torchbudget.core import memory
from torchbudget.engines.moments import subsets, whole_rows
from torchbudget.engines.moments.solvers.quadratic import unbiased_moments

DOUBLE = {"dtype": torch.float64}


def table(n, d, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n, d, generator=generator, **DOUBLE)
    x = x + 0.8 * x.roll(1, 1) + 3
    return x, x[:, :4] @ x.new_tensor([2, -1, 0.5, -0.2]) + torch.randn(n, generator=generator)


def assert_optimal_in_ball(a, b, weight, radius, tolerance=1e-6):
    """No corner of the ball lies downhill, which for a convex loss is optimality."""
    pull = b - a @ weight
    assert weight.abs().sum() <= radius * (1 + 1e-9)
    assert radius * pull.abs().max() - pull @ weight <= tolerance * radius * b.abs().max()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n", "d"), [(200, 8), (30, 170)])
def test_ridge_agrees_with_scikit_learn(n, d, fit_intercept):
    x, y = table(n, d)
    x[:, 5], x[:, 6] = 0, 0.1
    regs = [0.01, 1, 300]
    ridge = tb.Ridge(d, regs, fit_intercept, **DOUBLE)
    for rows in torch.arange(n).split(17):
        ridge.learn(x[rows], y[rows])
    for run, reg in enumerate(regs):
        oracle = linear_model.Ridge(reg, fit_intercept=fit_intercept).fit(x.numpy(), y.numpy())
        np.testing.assert_allclose(ridge.weight[run], oracle.coef_, atol=1e-8)
        np.testing.assert_allclose(ridge.bias[run], oracle.intercept_, atol=1e-7)
    assert len(ridge.scatter) == 1
    assert ridge.attributes_read.tolist() == [n * d] * 3


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n", "d"), [(200, 12), (25, 40)])
def test_lasso_agrees_with_scikit_learn(n, d, fit_intercept):
    x, y = table(n, d)
    oracles = [
        linear_model.LassoLars(alpha, fit_intercept=fit_intercept).fit(x.numpy(), y.numpy())
        for alpha in (0.01, 1, 0.001, 0.1)
    ]
    lasso = tb.Lasso(d, [abs(oracle.coef_).sum() for oracle in oracles], fit_intercept, **DOUBLE)
    lasso.learn(x, y)
    np.testing.assert_allclose(lasso.weight, [oracle.coef_ for oracle in oracles], atol=1e-6)
    np.testing.assert_allclose(lasso.bias, [oracle.intercept_ for oracle in oracles], atol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_lasso_is_optimal_among_ties_and_repeated_columns(seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(2, (3 + seed, 9), generator=generator).double()
    x = torch.cat([x, x[:, :2], -x[:, 2:3], x[:, 3:4] + x[:, 4:5]], 1)
    y = torch.randint(3, (len(x),), generator=generator).double()
    lasso = tb.Lasso(13, [0.01, 0.5, 2, 1000], fit_intercept=False, **DOUBLE)
    lasso.learn(x, y)
    assert lasso.status == ["ok"] * 4
    for weight, radius in zip(lasso.weight, lasso.radius, strict=True):
        assert_optimal_in_ball(x.T @ x, x.T @ y, weight, radius)


@pytest.mark.parametrize(
    "make", [lambda d: tb.Ridge(d, 0, **DOUBLE), lambda d: tb.Lasso(d, 1e9, **DOUBLE)]
)
@pytest.mark.parametrize("d", [6, 130])
def test_scales_offsets_and_a_repeated_column_leave_least_squares_alone(make, d):
    x, y = table(400, d)
    expected = linear_model.LinearRegression().fit(x, y).predict(x)
    x = torch.cat([x, x[:, :1]], 1)
    x = (x + 1e7) * torch.logspace(-3, 3, d + 1)
    learner = make(d + 1)
    learner.learn(x[:150], y[:150])
    learner.learn(x[150:], y[150:])
    np.testing.assert_allclose(learner(x)[:, 0], expected, atol=1e-3)


@pytest.mark.parametrize("d", [5, 170])
def test_folds_repeats_and_caps_each_get_their_own_moments(d, monkeypatch):
    monkeypatch.setattr(whole_rows, "_CELLS_A_CHUNK", 600)
    x, y = table(700, d)
    rows = torch.arange(700)
    folds = [rows.masked_fill(rows % 4 == fold, -1) for fold in range(4)]
    order = torch.stack([*folds, rows.flip(0), rows // 3, torch.full_like(rows, -1)])
    grid = tb.grid(stream=range(7), max_attributes=[None, 301 * d - 1], reg=[1, 10])
    stream = torch.tensor(grid.pop("stream"))
    ridge = tb.Ridge(d, **grid, **DOUBLE)
    ridge.learn(x, y, order=order[:, :350], stream=stream)
    ridge.learn(x, y, order=order[:, 350:], stream=stream)
    assert len(ridge.scatter) == 13
    for run in range(24):
        own = order[stream[run]]
        own = own[own >= 0][: 300 if grid["max_attributes"][run] else None]
        oracle = linear_model.Ridge(grid["reg"][run]).fit(x[own].numpy(), y[own].numpy())
        np.testing.assert_allclose(ridge.weight[run], oracle.coef_, atol=1e-8)
        assert ridge.attributes_read[run] == len(own) * d
    assert not ridge.weight[24:].any()


def test_moments_past_the_memory_limit_are_refused_with_the_state_whole():
    x, y = table(10, 50)
    ridge = tb.Ridge(50, reg=[1, 2, 3])
    with memory.at_most(30_000), pytest.raises(MemoryError, match="3 streams"):
        ridge.learn(x, y, order=torch.arange(9).view(3, 3))
    ridge.learn(x, y)
    assert ridge.examples_seen.tolist() == [10] * 3
    with pytest.raises(MemoryError, match="GB"):
        tb.Ridge(1_000_000)


@pytest.mark.parametrize(("d", "k"), [(5, 2), (5, 3), (4, 4), (1, 2)])
def test_baseline_estimates_are_unbiased(d, k):
    x, y = table(1, 5)
    x = x[0, :d]
    columns = torch.tensor(list(itertools.combinations(range(d), min(k, d))))
    products = x.new_zeros(len(columns), d, d + 1)
    subsets.add_products(products, columns[:, None], x[columns][:, None], y.expand(len(columns), 1))
    a, b = zip(*(unbiased_moments(sums, k, 1) for sums in products), strict=True)
    torch.testing.assert_close(torch.stack(a).mean(0), x.outer(x))
    torch.testing.assert_close(torch.stack(b).mean(0), x * y)


def test_baseline_reads_every_subset_equally_often():
    trace = tb.Baseline(6, k=[3, 2]).learn(torch.ones(6000, 6), torch.ones(6000), trace=True)
    for columns, n_subsets in zip(trace.columns, (20, 15), strict=True):
        counts = columns.sort().values.unique(dim=0, return_counts=True)[1]
        assert len(counts) == n_subsets
        assert chisquare(counts).pvalue > 0.001


def test_baseline_minimises_the_clipped_estimate_of_a_literal_loop():
    x, y = table(60, 12)
    baseline = tb.Baseline(12, k=3, radius=[0.1, 3, 100], **DOUBLE)
    trace = baseline.learn(x, y, trace=True)
    a, b = x.new_zeros(12, 12), x.new_zeros(12)
    for row, target, columns in zip(x, y, trace.columns[0].tolist(), strict=True):
        for i in columns:
            b[i] += 12 / 3 * row[i] * target / 60
            for j in columns:
                a[i, j] += (12 / 3 if i == j else 12 * 11 / 6) * row[i] * row[j] / 60
    values, vectors = torch.linalg.eigh(a)
    assert values.min() < 0
    clipped = vectors * values.clamp_min(0) @ vectors.T
    for weight, radius in zip(baseline.weight, baseline.radius, strict=True):
        assert_optimal_in_ball(clipped, b, weight, radius)
    assert len(baseline.products) == 1
