import math

import numpy as np
import pytest
import torch
from scipy import stats

from torchbudget.data import load
from torchbudget.data.generators import draws

GENERATED = ["tsybakov", "hidden-attribute", "dense-mean", "sparse-mean"]
every_generator = pytest.mark.parametrize("source", GENERATED)


@every_generator
def test_rows_depend_on_seed_and_step_alone(source):
    rows = load(source, n_features=70)
    state = torch.get_rng_state()
    x, y = rows.rows([3, 7, 2**63 - 1, -1], 0, 50)
    pieces = [rows.rows([7], start, stop) for start, stop in ((0, 1), (1, 1), (1, 18), (18, 50))]
    assert torch.equal(torch.cat([piece[0] for piece in pieces], 1)[0], x[1])
    assert torch.equal(torch.cat([piece[1] for piece in pieces], 1)[0], y[1])
    assert len(x.flatten(0, 1).unique(dim=0)) == 200
    assert not torch.equal(rows.test_rows(7)[0][:50], x[1])
    assert torch.equal(torch.get_rng_state(), state)


def test_threads_give_the_same_rows(monkeypatch):
    rows = load("tsybakov")
    alone = rows.rows(range(5), 0, 4_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert all(map(torch.equal, alone, rows.rows(range(5), 0, 4_000)))


@every_generator
def test_risk_is_the_mean_squared_error(source):
    rows = load(source)
    x, y = (part[0].double() for part in rows.rows([5], 0, 200_000))
    noise = torch.randn(3, rows.n_features, generator=torch.Generator().manual_seed(0))
    weight = rows.best_weight([5] * 3) + torch.tensor([[0.0], [0.1], [0.5]]) * noise
    bias = torch.tensor([0.0, 0.3, -0.2])
    measured = (x @ weight.T + bias - y[:, None]).square().mean(0)
    torch.testing.assert_close(rows.risk([5] * 3, weight, bias), measured, rtol=0.01, atol=1e-12)


@every_generator
def test_the_test_rows_share_the_streams_best_predictor(source):
    rows = load(source)
    x, y = (part.double() for part in rows.test_rows(9))
    fitted = torch.linalg.lstsq(x, y[:, None]).solution[:, 0]
    torch.testing.assert_close(fitted, rows.best_weight([9])[0], rtol=0, atol=0.15)


def test_the_normal_numbers_are_normal_into_the_tail():
    x = np.empty((1, 500_000, 4))
    draws.fill(draws.normal_rows, [0], 0, 0, x)
    edges = np.r_[-np.inf, np.linspace(-4, 4, 161), np.inf]
    expected = x.size * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(x, edges)[0], expected).pvalue > 0.001
    assert np.abs(np.corrcoef(x[0].T) - np.eye(4)).max() < 0.006


@pytest.mark.parametrize("alpha", [0.25, 1, 4])
def test_margins_follow_the_low_noise_law(alpha):
    rows = load("tsybakov", alpha=alpha, n_features=4)
    x, y = rows.rows([1], 0, 50_000)
    margin, x, y = rows.best_margin([1], x)[0], x[0], y[0]
    assert x.dtype == torch.float64
    assert (x.norm(dim=1) - 1).abs().max() < 1e-12
    assert stats.kstest((margin.abs() / 0.8) ** alpha, "uniform").pvalue > 0.001
    for chosen in (margin > 0.3, margin < -0.3, margin.abs() < 0.3):
        assert abs((y - margin)[chosen].mean()) < 4 / chosen.sum().sqrt()
    # On a sphere in three dimensions, any one coordinate is uniform.
    across = x - margin[:, None] * rows.best_weight([1])
    across /= across.norm(dim=1, keepdim=True)
    assert stats.kstest(across[1:] @ across[0], "uniform", (-1, 2)).pvalue > 0.001


def test_an_infinite_alpha_is_a_hard_margin():
    rows = load("tsybakov", alpha=math.inf, n_features=2)
    margin = rows.best_margin([0, 1], rows.rows([0, 1], 0, 2_000)[0])
    assert (margin.abs() - 0.8).abs().max() < 1e-9
    assert abs(margin.mean()) < 0.05


def test_one_hidden_attribute_tells_of_the_label():
    rows = load("hidden-attribute", epsilon=0.01, n_features=6)
    x, y = rows.rows([2], 0, 100_000)
    best = rows.best_weight([2])
    assert best.count_nonzero() == 1
    agreement = (x[0] == y[0, :, None]).double().mean(0)
    torch.testing.assert_close(agreement, 0.5 + best[0] / 2, rtol=0, atol=0.006)
    assert rows.risk([2], best, torch.zeros(1)).item() == pytest.approx(1 - 4 * 0.01)
    assert len(rows.best_weight(range(60)).argmax(1).unique()) == 6


@pytest.mark.parametrize(
    ("source", "keys", "bound"),
    [("dense-mean", {}, 1 - 4 / 16), ("sparse-mean", {"n_relevant": 12}, (1 - 1 / 3) / 12)],
)
def test_the_best_four_attributes_meet_the_lower_bound(source, keys, bound):
    rows = load(source, **keys)
    weight = rows.best_weight([0])
    weight[0, weight[0].nonzero()[4:]] = 0
    assert rows.risk([0], weight, torch.zeros(1)).item() == pytest.approx(bound)
