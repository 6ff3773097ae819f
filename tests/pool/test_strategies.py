"""Each known strategy against a plain loop, and against scikit-activeml where that has it."""

import warnings

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

import torchbudget as tb
from tests.pool.pools import blobs, normed
from torchbudget.pool.strategies import STRATEGIES, Badge

X, Y = (part.numpy() for part in blobs(80, spread=2.5))
KNOWN, N = list(range(9)), 6
FREE = list(range(9, 80))


def asked(strategy, x=X, y=Y, known=KNOWN, n=N, **keys):
    """Return the picks, and the probabilities that they came from."""
    pool = tb.PoolSampler(x, 3, strategy=strategy, model="logistic", **keys)
    pool.tell(known, y[known])
    return pool.ask(n)[0].tolist(), pool.predict_proba(x)[:, 0].numpy()


def greedily(value, n, choices=FREE):
    chosen = []
    for _ in range(n):
        free = [row for row in choices if row not in chosen]
        chosen.append(max(free, key=lambda row: value(row, chosen)))
    return chosen


def test_margin_and_entropy():
    rows, p = asked("margin")
    assert rows == greedily(lambda row, _: -np.diff(np.sort(p[row])[-2:])[0], N)
    assert asked("entropy")[0] == greedily(lambda row, _: -p[row] @ np.log(p[row]), N)


def test_coreset_over_several_rounds():
    pool, distances = tb.PoolSampler(X + 1e6, 3, strategy="coreset", model="logistic"), cdist(X, X)
    first = pool.ask(1)[0].tolist()
    rows = torch.cat([pool.ask(4), pool.ask(3), pool.ask(5)], 1)[0].tolist()
    assert rows == greedily(lambda row, chosen: distances[row, first + chosen].min(), 12, range(80))


def gradients(p):
    return ((p - np.eye(3)[p.argmax(1)])[:, :, None] * X[:, None]).reshape(len(X), -1)


def test_badge():
    p, uniform = asked("badge")[1], np.random.default_rng(0).random(80)
    g = gradients(p)
    expected = greedily(lambda row, _: g[row] @ g[row], 1)
    for draw in uniform[: N - 1]:
        mass = cdist(g[FREE], g[expected], "sqeuclidean").min(1).cumsum()
        expected.append(FREE[mass.searchsorted(draw * mass[-1])])
    given = map(torch.tensor, (p, X, np.arange(80) < 9, uniform))
    assert Badge.picks(*given, N).tolist() == expected


def test_bait():
    rows, p = asked("bait", lam=0.5)
    best = p.max(1).clip(0.5)
    fisher = (best * (1 - best))[:, None, None] * X[:, :, None] * X[:, None]

    def risk(rows):
        return np.trace(
            np.linalg.solve(0.5 * np.eye(5) + fisher[KNOWN + rows].sum(0), fisher.sum(0))
        )

    added = greedily(lambda row, chosen: -risk([*chosen, row]), 2 * N)
    dropped = greedily(lambda row, gone: -risk(list({*added} - {*gone, row})), N, added)
    assert {*rows} == {*added} - {*dropped}


def test_uherding():
    rows, p = asked("uherding")
    distances = cdist(*[X / np.linalg.norm(X, axis=1, keepdims=True)] * 2)
    width = distances[:9, :9][np.triu_indices(9, 1)].min()
    kernel, doubt = np.exp(-((distances / width) ** 2)), 1 - np.diff(np.sort(p)[:, -2:])[:, 0]

    def gain(row, chosen):
        return doubt @ (kernel[row] - kernel[KNOWN + chosen].max(0)).clip(0)

    assert rows == greedily(gain, N)


CLUSTER = np.repeat(np.arange(6), [40, 12, 35, 30, 25, 8])
CLUSTERED = 30 * np.eye(6)[CLUSTER] + np.random.default_rng(0).normal(size=(150, 6))
TYPICLUST = ("typiclust", CLUSTERED, CLUSTER % 3, [0, 90], 4)


def test_typiclust():
    def typical(cluster):
        members = np.flatnonzero(cluster == CLUSTER)
        distances = np.sort(cdist(CLUSTERED[members], CLUSTERED[members]))
        return members[distances[:, 1:21].mean(1).argmin()]

    assert asked(*TYPICLUST)[0] == [typical(cluster) for cluster in (2, 4, 1, 5)]


def test_scikit_activeml_picks_the_same():
    peers = pytest.importorskip("skactiveml.pool")
    from skactiveml.classifier import SklearnClassifier

    def theirs(peer, *more, x=X, known=KNOWN, n=N, **keys):
        y = np.where(np.isin(np.arange(len(x)), known), np.resize(Y, len(x)), np.nan)
        with warnings.catch_warnings(action="ignore"):
            return peer.query(x, y, *more, batch_size=n, **keys)

    model = SklearnClassifier(LogisticRegression(tol=1e-8), classes=range(3))
    assert asked("margin")[0] == [*theirs(peers.UncertaintySampling("margin_sampling"), model)]
    assert asked("entropy")[0] == [*theirs(peers.UncertaintySampling("entropy"), model)]
    assert asked("coreset")[0] == [*theirs(peers.CoreSet())]
    typiclust = peers.TypiClust(k=20, random_state=0)
    assert asked(*TYPICLUST)[0] == [*theirs(typiclust, x=CLUSTERED, known=[0, 90], n=4)]

    # Its BADGE has our first pick and distances, but unlike the paper's it counts 0 as a centre.
    rows, chances = theirs(peers.Badge(random_state=0), model, n=2, return_utilities=True)
    ours, p = asked("badge")
    g = gradients(p)
    mass = cdist(g[FREE], [g[ours[0]], 0 * g[0]], "sqeuclidean").min(1)
    assert ours[0] == rows[0]
    np.testing.assert_allclose(np.nan_to_num(chances[1, FREE]), mass / mass.sum(), atol=1e-3)


@pytest.mark.parametrize("model", ["auto", "logistic", normed])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_labels_a_pool_with_copies_to_its_end_and_a_run_is_its_own(strategy, model):
    x, y = (torch.tensor(part[:14]).repeat_interleave(2, 0) for part in (X, Y))
    keys = {"strategy": strategy, "model": model} | ({"epochs": 2} if model is normed else {})
    alone = tb.PoolSampler(x.float(), 3, seed=7, **keys)
    among = tb.PoolSampler(x.float(), 3, seed=[3, 7], max_labels=[13, None], **keys)
    for pool in (alone, among):
        pool.learn(y, batch=10)
    assert alone.examples_seen == 28
    assert torch.equal(alone.ledger_rows[0], among.ledger_rows[1])


@pytest.mark.parametrize("strategy", ["margin", "entropy", "badge", "bait", "uherding"])
def test_those_that_need_probabilities_start_in_the_seeds_order(strategy):
    keys = {"n_classes": 3, "model": "logistic", "seed": [1, 2]}
    pool, control = (tb.PoolSampler(X, strategy=name, **keys) for name in (strategy, "random"))
    for each in (pool, control):
        each.learn(0 * Y, 10, 5)
    assert torch.equal(pool.ledger_rows, control.ledger_rows)


@pytest.mark.long
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_simulated_card_picks_as_the_host_does_whatever_its_order_of_ties(strategy):
    from scripts.gpu_simulator import simulated_cuda

    x, y = (torch.tensor(part[:20]).repeat(2, *[1] * (part.ndim - 1)) for part in (X, Y))

    def rows(device):
        pool = tb.PoolSampler(x, 3, strategy=strategy, model="logistic", seed=[1, 2], device=device)
        pool.learn(y, 14, 7)
        return pool.ledger_rows.tolist()

    on_host = rows("cpu")
    with simulated_cuda(reverses_ties=True):
        assert rows("cuda") == on_host
