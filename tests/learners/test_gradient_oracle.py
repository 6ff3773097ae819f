"""The lazy kernels against the printed rules, in dense float64.

One rounding difference would part two runs for good, so the oracle takes each step from the
kernel's own draws and estimate of w·x, and checks both against its dense weights as it goes.
"""

import numba
import numpy as np
import pytest
import torch

import torchbudget as tb
from torchbudget.core import philox

RULES = {tb.AER: 0, tb.AERR: 1, tb.AELR: 2}


@numba.njit
def project_on_l1_ball(w, radius):
    size = np.abs(w)
    if size.sum() <= radius:
        return w
    gap = size - size.max()
    kept = np.ones(len(w), np.bool_)
    while True:
        cut = (gap[kept].sum() - radius) / kept.sum()
        if (gap[kept] > cut).all():
            return np.sign(w) * np.maximum(gap - cut, 0)
        kept &= gap > cut


@numba.njit
def replay(rule, radius, pace, x, y, order, columns, uniforms, margins):
    """Return the mean iterate, and the worst errors of a draw and of an estimate of w·x."""
    d, k = x.shape[1], columns.shape[1]
    half = (k + 1) // 2
    w, theta, total = np.zeros(d), np.zeros(d), np.zeros(d)
    worst_draw = worst_margin = 0.0
    for step, row in enumerate(order):
        mass = w * w if rule == 1 else np.abs(w)
        estimate, scale = 0.0, 1e-300
        for slot in range(half, k if mass.sum() > 0 else half):
            j = columns[step, slot]
            chance, before = mass[j] / mass.sum(), mass[:j].sum() / mass.sum()
            point = uniforms[step, slot]
            worst_draw = max(worst_draw, before - point, point - before - chance)
            estimate += w[j] * x[row, j] / chance / (k - half)
            scale += abs(w[j] * x[row, j] / chance)
        worst_margin = max(worst_margin, abs(estimate - margins[step]) / scale)

        gradient = np.zeros(d)
        for j in columns[step, :half]:
            gradient[j] += (margins[step] - y[row]) * x[row, j] * d / half
        if rule == 0:
            t = step + 1
            w = project_on_l1_ball((1 - 1 / t) * w - 2 / (pace * t) * gradient, radius)
        elif rule == 1:
            w = w - pace * gradient
            w *= min(1.0, radius / max(np.sqrt((w * w).sum()), 1e-300))
        else:
            theta -= np.minimum(np.maximum(pace * gradient, -1), 1)
            up, down = np.exp(theta - np.abs(theta).max()), np.exp(-theta - np.abs(theta).max())
            w = radius * (up - down) / (up + down).sum()
        total += w
    return total / len(order), worst_draw, worst_margin


def check(cls, x, y, n_steps, k, radius, pace):
    order = torch.randint(len(x), (n_steps,), generator=torch.Generator().manual_seed(0))
    learner = cls(x.shape[1], k, radius, pace, seed=5, backend="cpu", dtype=torch.float64)
    trace = learner.learn(x, y, order=order, trace=True)
    steps = torch.arange(1, n_steps + 1).split(2**14)
    uniforms = torch.cat([philox.uniform(philox.words(learner.seed, part, k)) for part in steps])
    given = x, y, order, trace.columns[0], uniforms, trace.margin[0]
    weight, draw, margin = replay(RULES[cls], radius, pace, *(part.numpy() for part in given))
    assert learner.status == ["ok"]
    assert draw < 1e-8
    assert margin < 1e-5
    assert np.abs(learner.weight[0].numpy() - weight).max() <= 1e-8 * np.abs(weight).max()


def regression(d, scale=1.0):
    generator = torch.Generator().manual_seed(d)
    x = torch.rand(500, d, generator=generator, dtype=torch.float64)
    x *= torch.rand(500, d, generator=generator) < 0.6
    return scale * x, (x[:, 0] - x[:, -1] + 0.1).sign()


@pytest.mark.parametrize("d", [1, 2, 15, 16, 17, 257, 4100])
@pytest.mark.parametrize(("cls", "pace"), [(tb.AER, 3.0), (tb.AERR, 0.003), (tb.AELR, 0.003)])
def test_every_depth_of_tree(cls, pace, d):
    check(cls, *regression(d), 1500, 2 if d == 1 else 4, 2.0, pace)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 255.0])
@pytest.mark.parametrize("radius", [1e-3, 4.0, 1e4])
@pytest.mark.parametrize(
    ("cls", "pace", "k"),
    [(tb.AER, lam, k) for lam, k in ((1e-6, 4), (0.1, 2), (1e4, 40))]
    + [
        (cls, eta, k) for cls in (tb.AERR, tb.AELR) for eta, k in ((1e-5, 3), (0.3, 41), (100.0, 4))
    ],
)
def test_the_wild_corners_of_a_grid(cls, pace, k, radius, scale):
    check(cls, *regression(40, scale), 6000, k, radius, pace)


@pytest.mark.parametrize("times", [1, 100])
@pytest.mark.parametrize("cls", RULES)
def test_mnist_at_the_step_from_theory_and_far_above(cls, times, three_or_five):
    (x, y), _ = three_or_five
    pace = {
        tb.AER: tb.theory.aer_lam(784, 4, len(y)) / times,
        tb.AERR: tb.theory.aerr_eta(784, 4, len(y)) * times,
        tb.AELR: tb.theory.aelr_eta(784, 4, len(y), 8.0) * times,
    }
    check(cls, x, y, len(y), 4, 8.0, pace[cls])


@pytest.mark.parametrize(
    ("cls", "pace", "n_steps"),
    [(tb.AER, 0.01, 10**7), (tb.AERR, 0.05, 10**6), (tb.AELR, 0.05, 10**6)],
)
def test_a_long_stream_does_not_drift(cls, pace, n_steps):
    check(cls, *regression(3), n_steps, 2, 0.5, pace)


@pytest.mark.parametrize("n_examples", [2000, None])
@pytest.mark.parametrize("cls", [tb.TwoPhaseAERR, tb.TwoPhaseAELR])
def test_two_phase_kernels_match_the_dense_reference(cls, n_examples):
    x, y = regression(40)
    x = x * torch.logspace(-2, 0.5, 40)
    settings = tb.grid(k=[3, 8], eta=[1e-4, 3e-3], n_examples=n_examples)
    lazy, dense = (
        cls(40, backend=b, dtype=torch.float64, **settings) for b in ("cpu", "reference")
    )
    traces = [learner.learn(x, y, trace=True) for learner in (lazy, dense)]
    assert (lazy.second_moment > 0).all()
    assert torch.equal(traces[0].columns, traces[1].columns)
    torch.testing.assert_close(lazy.weight, dense.weight, rtol=1e-8, atol=1e-11)
