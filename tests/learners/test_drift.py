"""DriftSampler against a plain loop, and on targets that move."""

import numpy as np
import pytest
import torch

import torchbudget as tb
from torchbudget.experiments.moving_targets import MOVES, stream


def plain_margins(x, y, queried):
    """Return the blend's margin on each row, given which rows were asked for."""
    d, forgetting = x.shape[1], [0.04, 0.008, 0.0016, 0.0]
    w, p, loss, blend = np.zeros((4, d)), [5 * np.eye(d)] * 4, np.zeros(4), np.zeros(d)
    margins = []
    for row, label, asked in zip(x, y, queried, strict=True):
        margins.append(blend @ row)
        if not asked:
            continue
        unit = row / np.linalg.norm(row)
        for k, forgets in enumerate(forgetting):
            error = label - w[k] @ unit if label * w[k] @ unit <= 1 else 0
            loss[k] = 0.95 * loss[k] + error**2
            after = np.linalg.inv(np.linalg.inv(p[k]) + np.outer(unit, unit))
            w[k] += error * after @ unit
            p[k] = (1 - forgets) * after + forgets * 5 * np.eye(d)
        shares = np.exp(-1.75 * loss) / np.exp(-1.75 * loss).sum()
        blend = shares @ w
        w[shares < 0.02] += 0.1 * (blend - w[shares < 0.02])
    return np.array(margins)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_it_follows_the_plain_loop(backend):
    x, y = stream("reversed", 0, n_steps=300)
    x = x * torch.linspace(0.5, 3, 300)[:, None]
    trace = tb.DriftSampler(10, rate=0.4, backend=backend).learn(x, y, trace=True)
    expected = plain_margins(x.numpy(), y.numpy(), trace.queried[0])
    np.testing.assert_allclose(trace.margin[0], expected, atol=1e-9)


@pytest.mark.parametrize(("move", "least"), list(zip(MOVES, (0.94, 0.89, 0.84, 0.88), strict=True)))
def test_it_follows_a_moving_target_within_its_budget(move, least):
    x, y = map(torch.stack, zip(*(stream(move, seed) for seed in range(12)), strict=True))
    drift, ss = tb.DriftSampler(10, seed=range(12)), tb.SS(10, rate=0.05, seed=range(12))
    drift.learn(x, y)
    ss.learn(x, y)
    assert 1 - drift.online_mistakes.double().mean() / 12_000 >= least
    assert (drift.labels_queried - 600).abs().max() <= 30
    assert move == "still" or (drift.online_mistakes < ss.online_mistakes).all()


def test_a_direction_that_is_never_seen_stays_bounded():
    x, y = stream("still", 0, n_steps=40_000)
    x[:, 5] = 0
    sampler = tb.DriftSampler(10, rate=1.0)
    sampler.learn(x, y)
    assert sampler.status == ["ok"]
    assert sampler.expert_inverse.abs().max() <= 5 + 1e-9


def test_rows_too_wide_are_refused():
    with pytest.raises(ValueError, match="up to 2,048"):
        tb.DriftSampler(47_236)
