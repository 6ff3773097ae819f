"""The logistic probe against scikit-learn, and users' networks against a plain loop."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

import torchbudget as tb
from tests.pool.pools import accuracy, blobs, curve, normed, stories
from torchbudget.core import memory

X, Y = blobs(spread=2.0)
DIGITS, DIGIT = (torch.tensor(part[:400]) for part in load_digits(return_X_y=True))
IMAGES = DIGITS.view(-1, 1, 8, 8).float() / 16
assert_same = partial(torch.testing.assert_close, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "y", "n_labels"),
    [
        (DIGITS.float() / 16, DIGIT, 40),
        (DIGITS, DIGIT, 100),
        (DIGITS / 16, DIGIT, 300),
        (DIGITS / 16, DIGIT, 7),
        (DIGITS / 16, DIGIT, 2),
        (*load_breast_cancer(return_X_y=True), 25),
        (*load_breast_cancer(return_X_y=True), 200),
        (*stories(), 30),
    ],
    ids=["wide", "raw", "tall", "7 classes", "2 classes", "wide units", "tall units", "sparse"],
)
def test_the_probe_is_scikit_learns(x, y, n_labels):
    x, y = x.numpy() if torch.is_tensor(x) else x, np.asarray(y)
    pool = tb.PoolSampler(x, int(y.max()) + 1, model="logistic", reg=[1, 20])
    pool.tell(range(n_labels), y[:n_labels])
    for found, reg in zip(pool.predict_proba(x).unbind(1), (1, 20), strict=True):
        peer = LogisticRegression(C=1 / reg, solver="newton-cg", tol=1e-9, max_iter=1000)
        expected = peer.fit(x[:n_labels].astype(float), y[:n_labels]).predict_proba(x)
        np.testing.assert_allclose(found[:, peer.classes_], expected, atol=3e-3)


def test_a_probes_run_is_its_own_in_single_precision():
    x = IMAGES.flatten(1)
    alone, among = (tb.PoolSampler(x, 10, model="logistic", seed=s) for s in (10, range(11)))
    alone.learn(DIGIT, 33, 11)
    among.learn(DIGIT, 33, 11)
    assert_same(alone(x)[:, 0], among(x)[:, 10])


@pytest.mark.parametrize("model", ["logistic", normed])
def test_before_two_classes_it_predicts_what_it_can(model):
    pool = tb.PoolSampler(X, 3, model=model)
    torch.testing.assert_close(pool.predict_proba(X), torch.full((120, 1, 3), 1 / 3).double())
    pool.tell([4], [2])
    assert pool.predict(X[4]) == 2
    assert pool.predict_proba(X).isfinite().all()


def fixed(n_features, n_classes):
    """Its first weights owe nothing to the seed, so a plain loop can start from them too."""
    torch.manual_seed(5)
    hidden = nn.Linear(n_features, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(8, n_classes)).double()


def test_a_network_trains_as_in_a_plain_loop_and_its_features_enter_the_last_layer():
    seen = []

    class Watch(tb.PoolStrategy):
        @staticmethod
        def scores(features):
            seen.append(torch.tensor(features.tolist(), dtype=torch.float64))
            return features[:, 0]

    grid = tb.grid(epochs=[3, 9], lr=[0.1, 0.02], weight_decay=0.5)
    pool = tb.PoolSampler(X, 3, model=fixed, strategy=Watch, **grid)
    pool.tell(range(30), Y[:30])
    pool.ask(1)
    for run, (epochs, lr, decay) in enumerate(zip(*grid.values(), strict=True)):
        with torch.random.fork_rng():
            network = fixed(5, 3)
        optimiser = torch.optim.AdamW(network.parameters(), lr, weight_decay=decay)
        for _ in range(epochs):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[:30]), Y[:30]).backward()
            optimiser.step()
        torch.testing.assert_close(pool(X)[:, run], network.eval()(X))
        torch.testing.assert_close(seen[run], network[:-1](X))


def convolved(shape, n_classes):
    first = nn.Conv2d(shape[0], 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout2d(0.1)
    second = nn.MaxPool2d(2), nn.Conv2d(6, 8, 2, padding=1), nn.GELU(), nn.Flatten()
    return nn.Sequential(*first, *second, nn.LazyLinear(n_classes))


class Noisy(nn.Module):
    """vmap takes neither its draws nor its branch."""

    def __init__(self, shape, n_classes):
        super().__init__()
        self.layer = nn.Linear(shape.numel(), n_classes)

    def forward(self, x):
        x = x + 0.1 * torch.randn_like(x) if self.training and x.sum() > 0 else x
        return self.layer(x.flatten(1))


@pytest.mark.parametrize(
    ("model", "x"), [(convolved, IMAGES), (Noisy, IMAGES), (normed, IMAGES.flatten(1))]
)
def test_a_network_learns_and_its_run_is_its_own(model, x):
    before = torch.get_rng_state()
    keys = {"model": model, "strategy": "margin", "epochs": 20, "lr": 0.03}
    alone, among = (tb.PoolSampler(x, 10, **keys, seed=seed) for seed in (7, [3, 9, 7]))
    alone.learn(DIGIT, 70, 35)
    among.learn(DIGIT, 70, 35)
    assert_same(alone(x)[:, 0], among(x)[:, 2])
    assert not torch.equal(among(x)[:, 0], among(x)[:, 1])
    assert accuracy(among, x, DIGIT).min() > 0.6
    assert torch.equal(before, torch.get_rng_state())


def test_runs_train_in_one_pass():
    passes = []

    def make(shape, n_classes):
        network = convolved(shape, n_classes)
        network.register_forward_hook(lambda own, *_: passes.append(own.training))
        return network

    pool = tb.PoolSampler(IMAGES, 10, model=make, epochs=3, seed=range(4))
    pool.tell(range(3), DIGIT[:3])
    passes.clear()
    pool(IMAGES[:2])
    assert sum(passes) == 3


def test_dropout_drops_its_share_and_differs_by_run():
    def make(n_features, n_classes):
        network = nn.Sequential(nn.Dropout(0.3, True), nn.BatchNorm1d(n_features, momentum=1))
        return network.append(nn.Linear(n_features, n_classes))

    pool = tb.PoolSampler(torch.ones(200, 50), 2, model=make, epochs=3, seed=range(2))
    pool.tell(range(200), torch.arange(200) % 2)
    first, second = (pool.to_network(run)[1] for run in range(2))
    assert first.running_mean.mean() == pytest.approx(1, abs=0.03)
    assert first.running_var.mean() == pytest.approx(0.3 / 0.7, abs=0.03)
    assert torch.stack([first.running_mean, second.running_mean]).corrcoef()[0, 1].abs() < 0.5


def test_many_labels_train_in_batches_and_a_small_ceiling_changes_nothing():
    def outputs():
        pool = tb.PoolSampler(IMAGES.flatten(1), 10, model=normed, epochs=15, seed=range(5))
        pool.tell(range(301), DIGIT[:301])
        return pool(IMAGES.flatten(1))

    with memory.at_most(2**20):
        tiled = outputs()
    assert_same(tiled, outputs())
    assert (tiled.argmax(2) == DIGIT[:, None]).double().mean() > 0.75


def test_a_network_learns_a_quantity_in_its_own_units():
    def make(n_features, n_outputs):
        return nn.Sequential(nn.Linear(n_features, 32), nn.Tanh(), nn.Linear(32, n_outputs))

    x, y = curve()
    pool = tb.PoolSampler(4 * x - 2, model=make, lr=0.03)
    pool.learn(y, 40, 20)
    assert (pool.predict(4 * x - 2)[:, 0] - y).square().mean() < 0.1 * y.var()


def test_a_run_that_diverges_says_so_and_harms_no_other():
    keys = {"model": normed, "strategy": "badge", "epochs": 5}
    pool, alone = tb.PoolSampler(X, 3, lr=[1e30, 0.01], **keys), tb.PoolSampler(X, 3, **keys)
    pool.learn(Y, 30)
    alone.learn(Y, 30)
    assert (pool.status, pool.labels_queried.tolist()) == (["diverged", "ok"], [30, 30])
    assert_same(pool(X)[:, 1], alone(X)[:, 0])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "probe"}, "must be auto, logistic, or a function"),
        ({"model": nn.Linear(5, 3)}, "returns a new nn.Module"),
        ({"model": lambda d, c: None}, "must return an nn.Module"),
        ({"model": lambda d, c: nn.Linear(d, 2)}, r"\[rows, 3\], but 3 rows gave \[3, 2\]"),
        ({"model": lambda d, c: nn.Linear(4, c)}, "raised RuntimeError"),
        ({"model": lambda d, c: nn.ReLU()}, "no parameter to train"),
        ({"model": normed, "epochs": 0}, "epochs = 0"),
        ({"model": "logistic", "reg": 0}, "reg = 0"),
        ({"model": "logistic", "epochs": 3}, "no parameter 'epochs'"),
    ],
)
def test_a_mistake_in_a_model_is_named_at_once(keys, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tb.PoolSampler(X, 3, **keys)
