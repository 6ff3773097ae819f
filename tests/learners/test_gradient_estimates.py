"""The estimates of x, of w·x and of the gradient are unbiased, by enumerating every draw."""

import itertools
import math

import pytest
import torch

import torchbudget as tb
from torchbudget.core import philox

X = torch.tensor([[0.5, -0.2, 0.9]], dtype=torch.float64)
Y = torch.tensor([0.3], dtype=torch.float64)
CELLS = 6  # every chance below is a multiple of one sixth, so six words a slot cover the draws


def prepared(cls, k, n_runs):
    """Return a learner one step in, and the w that it holds. Its ball is too large to matter."""
    learner = cls(3, k, 1e3, 1e-3, seed=range(n_runs), backend="reference", dtype=torch.float64)
    learner.examples_seen.fill_(1)
    w = torch.tensor([1.0, -2.0, 3.0], dtype=torch.float64)
    if cls is tb.AERR:
        w = w.sign() * w.abs().sqrt()
    if cls in (tb.TwoPhaseAERR, tb.TwoPhaseAELR):
        learner.n_examples.fill_(1000)
        shares = torch.tensor([3.0, 1.0, 2.0], dtype=torch.float64)
        learner.second_moment[:] = shares**2 if cls is tb.TwoPhaseAERR else shares
        w = w / learner.second_moment[0].sqrt()
    if cls in (tb.AELR, tb.TwoPhaseAELR):
        learner.iterate[:] = theta = w.asinh()
        learner.radius.fill_(theta.cosh().sum())
    else:
        learner.iterate[:] = w
    return learner, w


@pytest.mark.parametrize(
    ("cls", "k"),
    [(tb.AER, 2), (tb.AER, 4)]
    + [(cls, k) for cls in (tb.AERR, tb.AELR, tb.TwoPhaseAERR, tb.TwoPhaseAELR) for k in (2, 3, 4)],
)
def test_the_mean_step_is_the_true_gradient(cls, k, monkeypatch):
    middles = [(2 * cell + 1) * 2**31 // CELLS for cell in range(CELLS)]
    every_draw = torch.tensor(list(itertools.product(middles, repeat=k)))
    monkeypatch.setattr(philox, "words", lambda *_: every_draw)
    learner, w = prepared(cls, k, len(every_draw))
    if cls is tb.AER:
        learner.lam.fill_(2e3)
    before = learner.iterate.clone()
    trace = learner.learn(X, Y, trace=True)
    assert trace.margin.mean().item() == pytest.approx((X @ w).item(), abs=1e-12)
    step = (before - learner.iterate).mean(0) / 1e-3
    torch.testing.assert_close(step, (X @ w - Y) * X[0], rtol=0, atol=1e-9)


def test_aer_reads_distinct_columns_for_x():
    trace = tb.AER(5, k=8).learn(torch.rand(200, 5), torch.rand(200), trace=True)
    assert all(len(set(columns[:4])) == 4 for columns in trace.columns[0].tolist())


def test_the_random_stream_gives_the_known_answer_of_philox():
    zero = torch.tensor(0)
    assert philox.words(zero, zero, 4).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_both_halves_of_seed_and_step_reach_the_kernel():
    x, y = torch.rand(20, 50), torch.rand(20)
    columns = []
    for backend in ("cpu", "reference"):
        learner = tb.AER(50, seed=[1, 2**32 + 1, 2**63 - 1, 1], backend=backend)
        learner.examples_seen[3] = 2**32
        columns.append(learner.learn(x, y, trace=True).columns)
    assert torch.equal(*columns)
    assert len(columns[0][:, :, :2].unique(dim=0)) == 4


def test_the_parameters_from_theory():
    assert tb.theory.aer_lam(10, 4, 100) == pytest.approx(160 * math.sqrt(math.log(100) / 400))
    assert tb.theory.aerr_eta(10, 5, 100) == pytest.approx(math.sqrt(3 / 2000))
    assert tb.theory.aelr_eta(10, 4, 100, 2) == pytest.approx(math.sqrt(math.log(20) / 5000) / 4)
    assert tb.theory.least_reads(96, 1 / 32) == 16
    exponents = tb.theory.low_noise_exponents(math.sqrt(3) - 1)
    against_labels = exponents["ssnl_regret"] / exponents["ssnl_labels"]
    assert against_labels == pytest.approx(exponents["rls_regret"])
