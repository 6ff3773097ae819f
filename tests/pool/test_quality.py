"""Probabilities, the interval for accuracy, and the stopping signal."""

import pytest
import torch

from tests.pool.pools import accuracy, blobs, curve
from torchbudget.pool import PoolSampler


@pytest.mark.parametrize("shares", [[0.3, 0.3, 0.4], [0.99, 0.01]], ids=str)
def test_probabilities_are_calibrated_on_new_rows(shares):
    n_classes = len(shares)
    x, y = blobs(3600, n_classes, spread=1.7, shares=shares)
    pool = PoolSampler(x[:600], n_classes, seed=range(3))
    pool.learn(y[:600], 120, batch=30)
    chances, x, y = pool.predict_proba(x[600:]), x[600:], y[600:]
    assert torch.equal(chances.argmax(2), pool(x).argmax(2))
    assert abs(chances.amax(2).mean() - accuracy(pool, x, y).mean()) < 0.03
    loss = -chances[torch.arange(len(y)), :, y].log().mean(0)
    assert (loss < -torch.tensor(shares)[y].log().mean()).all()


@pytest.mark.parametrize(
    ("n_runs", "n_rows", "n_labels", "options"),
    [
        (30, 150, 60, {"audit": 0.5}),
        pytest.param(200, 1000, 150, {"audit": 0.3}, marks=pytest.mark.long),
        pytest.param(200, 300, 200, {"audit": 0.4}, marks=pytest.mark.long),
        pytest.param(200, 300, 200, {"strategy": "random"}, marks=pytest.mark.long),
    ],
)
def test_the_interval_covers_the_accuracy_on_the_pool(n_runs, n_rows, n_labels, options):
    x, y = blobs(n_rows, spread=2.5)
    pool = PoolSampler(x, 3, seed=range(n_runs), **options)
    pool.learn(y, n_labels, batch=30)
    (estimate, low, high), truth = pool.accuracy(), accuracy(pool, x, y)
    assert ((low <= truth) & (truth <= high)).double().mean() >= 0.9
    assert abs((estimate - truth).mean()) < 0.03
    assert (high - low).mean() < 0.4


def test_it_says_when_there_is_no_audit_and_is_exact_with_every_label():
    x, y = blobs(60, spread=2.5)
    pool = PoolSampler(x, 3, seed=range(4))
    pool.learn(y, 20)
    with pytest.warns(UserWarning, match="no audit"):
        estimate, low, high = pool.accuracy()
    assert estimate.isnan().all()
    torch.testing.assert_close(high - low, torch.full_like(low, 40 / 60))
    pool.learn(y, batch=40)
    for bound in pool.accuracy():
        torch.testing.assert_close(bound, accuracy(pool, x, y))


def test_it_warns_that_accuracy_says_little_of_a_rare_class():
    x, y = blobs(300, 2, shares=[0.98, 0.02])
    pool = PoolSampler(x, 2, audit=0.2)
    pool.learn(y, 30)
    with pytest.warns(UserWarning, match="accuracy says little"):
        pool.accuracy()


@pytest.mark.parametrize(("data", "n_classes"), [(blobs(300), 3), (curve(300), None)])
def test_an_easy_pool_settles(data, n_classes):
    pool = PoolSampler(data[0], n_classes, seed=range(2))
    pool.learn(data[1], 50, batch=25)
    assert pool.stability().isnan().all()
    pool.learn(data[1], batch=25, until_settled=True)
    assert pool.settled().all()
    assert (pool.labels_queried <= 150).all()


@pytest.mark.parametrize("kind", ["noise", "one class", "a class missing"])
def test_a_pool_that_has_not_been_learnt_does_not_settle(kind):
    x, y = blobs(300)
    noise = torch.randint(3, (300,), generator=torch.Generator().manual_seed(5))
    pool = PoolSampler(x, 3)
    pool.learn({"noise": noise, "one class": y * 0, "a class missing": y % 2}[kind], 150, batch=50)
    assert not pool.settled()
