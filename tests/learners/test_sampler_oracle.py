"""Every sampler against a literal loop that solves the ridge problem afresh."""

import math

import numpy as np
import pytest
import torch
from sklearn import metrics

import torchbudget as tb
from torchbudget.core import philox

SEED = 11


def stream(n_rows, d, n_classes=2, density=1.0):
    random = np.random.default_rng(d)
    x = random.normal(size=(n_rows, d)) * np.geomspace(1, 0.05, d)
    x *= (random.random(x.shape) < density) | (np.arange(d) < 3)
    x *= random.uniform(0.5, 2, (n_rows, 1)) / np.linalg.norm(x, axis=1, keepdims=True)
    scores = x[:, :n_classes] + 0.03 * random.normal(size=(n_rows, n_classes))
    return x, np.sign(scores[:, 0]) if n_classes == 2 else scores.argmax(1).astype(float)


def coins(n_rows):
    words = philox.words(torch.tensor(SEED), torch.arange(1, n_rows + 1), 1)
    return philox.uniform(words)[:, 0].numpy()


def literal_rls(name, x, y, *, warmup, reg=1.0, threshold=1.0, rate=None, gamma=None, **given):
    """Return each row's margins, whether it was asked for, and whether it was stored."""
    targets = y[:, None] if y.min() < 0 else 2 * np.eye(int(y.max()) + 1)[y.astype(int)] - 1
    gram = x @ x.T
    if gamma:
        gram = np.exp(-gamma * ((x[:, None] - x) ** 2).sum(2))
    stored, inverse, primed, n_asked, trace = [], np.empty((0, 0)), False, 0, []
    for row, coin in enumerate(coins(len(x))):
        t, n, norm, kernel = row + 1, len(stored), gram[row, row], gram[stored, row]
        solved = inverse @ kernel
        margins, v = solved @ targets[stored], (norm - solved @ kernel) / reg
        m = margins[0] if len(margins) == 1 else np.diff(np.sort(margins))[-1] / 2
        steer = 1 if rate is None else math.exp(min(50, rate * t - n_asked))
        beta = given.get("beta", 1) * steer
        if "eigenvalue" in given:
            threshold = 128 / given["eigenvalue"]
        small = n * (m / (1 + v)) ** 2 <= threshold * steer * norm * math.log(t)
        asks = {
            "RLS": True,
            "SOP": True,
            "SS": small,
            "SSMD": small,
            "SSNL": primed,
            "SOLE": coin < beta / (beta + abs(m / (1 + v))),
            "BBQ": v / (1 + v) > t ** -given.get("kappa", 0) / steer,
            "RandomSampler": coin < (rate or 0),
        }[name] or n_asked < warmup
        if "eigenvalue" in given:
            asks |= n <= 16 / given["eigenvalue"] ** 2 * max(x.shape[1], math.log(t))
        primed, n_asked = small, n_asked + asks
        if len(margins) == 1:
            mistake = y[row] * m <= 0
        else:
            mistake = margins[int(y[row])] <= np.delete(margins, int(y[row])).max()
        mistakes_only = name in ("SOP", "SSMD", "SOLE") or given.get("mistakes_only")
        stores = asks and (mistake or not mistakes_only)
        if stores:
            stored.append(row)
            inverse = np.linalg.inv(gram[np.ix_(stored, stored)] + reg * np.eye(n + 1))
        trace.append((margins, asks, stores))
    return [np.array(part) for part in zip(*trace, strict=True)]


def assert_follows(learner, x, y, expected):
    margins, asked, stored = expected
    trace = learner.learn(x, y, trace=True)
    assert trace.queried[0].tolist() == asked.tolist()
    assert trace.stored[0].tolist() == stored.tolist()
    np.testing.assert_allclose(trace.margin[0].numpy(), margins.squeeze(), atol=1e-9)
    assert learner.labels_queried.item() == asked.sum()
    assert learner.examples_stored.item() == stored.sum()


LEAST_SQUARES = [
    ("RLS", {"reg": 0.3}),
    ("SOP", {}),
    ("SS", {"threshold": 0.1, "reg": 2.0}),
    ("SS", {"threshold": 0.1, "warmup": 0}),
    ("SS", {"rate": 0.2}),
    ("SSMD", {"threshold": 0.05}),
    ("SSNL", {"threshold": 0.1}),
    ("SSNL", {"threshold": 0.1, "mistakes_only": True}),
    ("SSNL", {"eigenvalue": 40.0}),
    ("SOLE", {"beta": 0.1}),
    ("SOLE", {"beta": 0.1, "rate": 0.2}),
    ("BBQ", {"kappa": 0.3}),
    ("BBQ", {"kappa": 0.3, "rate": 0.2}),
    ("RandomSampler", {"rate": 0.2}),
]


@pytest.mark.parametrize(
    ("d", "density", "form", "backend"),
    [
        (5, 1.0, "primal", "reference"),
        (5, 1.0, "dual", "reference"),
        (19, 1.0, "primal", "cpu"),
        (19, 0.5, "dual", "cpu"),
        (139, 1.0, "primal", "cpu"),  # updates are deferred from here on
        (144, 0.1, "primal", "cpu"),
    ],
)
@pytest.mark.parametrize(("name", "given"), LEAST_SQUARES, ids=str)
def test_the_least_squares_family(name, given, d, density, form, backend):
    x, y = stream(80 if backend == "reference" else 300, d, density=density)
    given = {"warmup": 4, **given}
    learner = getattr(tb, name)(d, form=form, backend=backend, seed=SEED, **given)
    expected = literal_rls(name, x, y, **given)
    assert_follows(learner, x, y, expected)
    kept, kept_y = x[expected[2]], y[expected[2]]
    ridge = np.linalg.solve(kept.T @ kept + given.get("reg", 1) * np.eye(d), kept.T @ kept_y)
    np.testing.assert_allclose(learner.weight[0].numpy(), ridge, atol=1e-9)


@pytest.mark.parametrize(("name", "given"), LEAST_SQUARES, ids=str)
def test_wide_rows_with_a_shared_direction_and_columns_of_zeros(name, given):
    """As in images: the first sharpens screening, and the second shrink the updates of P."""
    x, y = stream(400, 120)
    x = np.pad(x + 0.1, ((0, 0), (37, 20)))
    x[:, 60:75] = 0
    x[300:, 0] = 0.5
    given = {"warmup": 4, **given}
    learner = getattr(tb, name)(177, form="primal", backend="cpu", seed=SEED, **given)
    expected = literal_rls(name, x, y, **given)
    assert_follows(learner, x, y, expected)
    kept = x[expected[2]]
    inverse = np.linalg.inv(kept.T @ kept + given.get("reg", 1) * np.eye(177))
    np.testing.assert_allclose(learner.state_dict()["inverse"][0].numpy(), inverse, atol=1e-9)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("n_classes", "d", "gamma"), [(2, 6, 0.7), (4, 6, 0.7), (4, 140, None)])
@pytest.mark.parametrize(("name", "given"), [("SS", {"threshold": 0.03}), ("SOP", {})], ids=str)
def test_the_rbf_kernel_and_several_classes(name, given, n_classes, d, gamma, backend):
    x, y = stream(150, d, n_classes)
    kernel = {"kernel": "rbf", "gamma": gamma} if gamma else {}
    learner = getattr(tb, name)(d, warmup=4, backend=backend, **given, **kernel)
    learner = tb.OneVsRest(learner, n_classes) if n_classes > 2 else learner
    expected = literal_rls(name, x, y, warmup=4, gamma=gamma, **given)
    assert_follows(learner, x[:-1], y[:-1], [part[:-1] for part in expected])
    np.testing.assert_allclose(learner(x[-1:]).numpy().ravel(), expected[0][-1], atol=1e-9)


@pytest.mark.parametrize(("d", "form"), [(6, "primal"), (6, "dual"), (140, "primal")])
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_dgs_pulls_the_margin_in_before_it_stores(d, form, backend):
    x, y = stream(200, d)
    w, matrix, trace, n_pulls = np.zeros(d), 0.1 * np.eye(d), [], 0
    for t, (row, label) in enumerate(zip(x, y, strict=True), 1):
        gain = np.linalg.solve(matrix, row)
        m, v = w @ row, gain @ row
        asks = m * m <= 2 * v * math.log(1 + t)
        if asks:
            n_pulls += abs(m) > 1
            pulled = w - np.sign(m) * max(abs(m) - 1, 0) / v * gain
            w = np.linalg.solve(matrix + np.outer(row, row), matrix @ pulled + label * row)
            matrix += np.outer(row, row)
        trace.append((m, asks, asks))
    assert n_pulls > 0
    learner = tb.DGS(d, threshold=2, reg=0.1, warmup=0, form=form, backend=backend)
    assert_follows(learner, x, y, map(np.array, zip(*trace, strict=True)))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("Perceptron", {}),
        ("DKMPerceptron", {"threshold": 0.9, "patience": 5}),
        ("PAA", {"beta": 0.3, "C": 0.5}),
    ],
    ids=str,
)
def test_the_first_order_samplers(name, given, backend):
    x, y = stream(300, 19)
    w, angle, streak, trace = np.zeros(19), given.get("threshold"), 0, []
    for row, label, coin in zip(x, y, coins(len(x)), strict=True):
        m, asks = w @ row, True
        step = float(label * m <= 0)
        if name == "DKMPerceptron":
            asks = abs(m) <= angle * np.linalg.norm(w) * np.linalg.norm(row)
            if asks:
                streak = 0 if step else streak + 1
            if streak == given["patience"]:
                angle, streak = angle / 2, 0
        if name == "PAA":
            asks = coin < given["beta"] / (given["beta"] + abs(m))
            step = min(given["C"], max(1 - label * m, 0) / (row @ row))
        w = w + asks * step * label * row
        trace.append((m, asks, asks and step > 0))
    learner = getattr(tb, name)(19, warmup=0, seed=SEED, backend=backend, **given)
    assert_follows(learner, x, y, map(np.array, zip(*trace, strict=True)))
    np.testing.assert_allclose(learner.weight[0].numpy(), w, atol=1e-12)


@pytest.mark.parametrize("d", [129, 784])
def test_a_large_inverse_stays_exact_and_symmetric(d):
    x, y = stream(1000, d, density=0.3)
    learner = tb.RLS(d, reg=[0.5, 2.0])
    learner.learn(x, y)
    for inverse, reg in zip(learner.inverse.numpy(), (0.5, 2.0), strict=True):
        np.testing.assert_allclose(inverse, np.linalg.inv(x.T @ x + reg * np.eye(d)), atol=1e-12)
        assert (inverse == inverse.T).all()


def test_online_scores_count_the_predictions_made_before_each_label():
    x, y = stream(500, 6)
    learner = tb.SS(6, threshold=0.05)
    predicted = np.where(learner.learn(x, y, trace=True).margin[0] > 0, 1, -1)
    assert learner.online_mistakes.item() == (predicted != y).sum() > 0
    assert learner.online_precision.item() == pytest.approx(metrics.precision_score(y, predicted))
    assert learner.online_recall.item() == pytest.approx(metrics.recall_score(y, predicted))
    assert learner.online_f1.item() == pytest.approx(metrics.f1_score(y, predicted))


@pytest.mark.parametrize("rate", [None, 0.1])
def test_runs_that_screen_sixteen_rows_at_a_time(rate):
    x, y = stream(333, 19)
    thresholds = [0.02, 0.05, 0.1, 0.3, 1.0]
    learner = tb.SS(19, threshold=thresholds, rate=rate, warmup=10, backend="cpu")
    learner.learn(x, y)  # a trace would take the rows one by one
    for run, threshold in enumerate(thresholds):
        margins, asked, _ = literal_rls("SS", x, y, warmup=10, threshold=threshold, rate=rate)
        assert learner.labels_queried[run] == asked.sum() < len(y)
        assert learner.confusion[run].tolist() == (
            metrics.confusion_matrix(y > 0, margins[:, 0] > 0).tolist()
        )
        ridge = np.linalg.solve(x[asked].T @ x[asked] + np.eye(19), x[asked].T @ y[asked])
        np.testing.assert_allclose(learner.weight[run], ridge, atol=1e-9)
