"""Asking, telling, and what is learnt."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits, make_circles

from tests.pool.pools import accuracy, blobs, curve, stories
from torchbudget.pool import PoolSampler

X, Y = blobs()


@pytest.mark.parametrize("strategy", ["auto", "margin", "random"])
def test_every_row_is_asked_for_once(strategy):
    pool = PoolSampler(X, 3, strategy=strategy, audit=0.1, seed=range(2))
    pool.tell([5, 6, 7], Y[5:8])
    rows = torch.cat([pool.ask(n) for n in (7, 0, 105, 50, 50)], 1)
    assert rows.sort().values.tolist() == [[*range(5), *range(8, 120)]] * 2
    assert pool.labels_queried.tolist() == [117, 117]


def test_answers_may_come_in_any_order_and_be_corrected():
    direct, roundabout = PoolSampler(X, 3), PoolSampler(X, 3)
    rows = direct.ask(20)[0]
    direct.tell(rows, Y[rows])
    roundabout.ask(20)
    roundabout.tell(rows[10:].flip(0), (Y[rows[10:]].flip(0) + 1) % 3)
    roundabout.tell(rows[0], None)
    assert torch.equal(roundabout.pending[0], rows[1:10])
    assert not torch.allclose(roundabout(X), direct(X))
    for row in rows.flip(0).tolist():
        roundabout.tell([row, row], [Y[row]] * 2)
    assert torch.equal(roundabout(X), direct(X))
    assert torch.equal(roundabout.ask(5), direct.ask(5))


def test_a_row_that_could_not_be_labelled_is_paid_for_and_teaches_nothing():
    pool, without = PoolSampler(X, 3), PoolSampler(X, 3)
    rows = pool.ask(10)[0]
    pool.tell(rows, [None, math.nan, *Y[rows[2:]].tolist()])
    without.tell(rows[2:], Y[rows[2:]])
    assert (pool.labels_queried, pool.examples_seen, pool.pending.numel()) == (10, 8, 0)
    assert without.labels_queried == 0
    torch.testing.assert_close(pool.labels, without.labels, equal_nan=True)
    assert not torch.isin(pool.ask(200), rows).any()


def test_outstanding_batches_hold_no_copies():
    pool = PoolSampler(X[:30].repeat(10, 1), 3)
    rows = torch.cat([pool.ask(5), pool.ask(5), pool.ask(5)], 1)
    assert len((rows % 30).unique()) == 15


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda pool: pool.tell([1, 2], [0, 3]), "0 to 2.*holds 3"),
        (lambda pool: pool.tell([1, 2], [1, -1]), "holds -1"),
        (lambda pool: pool.tell([1], [0.5]), "holds 0.5"),
        (lambda pool: pool.tell([1], ["cat"]), "cat"),
        (lambda pool: pool.tell([1, 120], [0, 0]), "holds 120"),
        (lambda pool: pool.tell([1.0], [0]), "row numbers"),
        (lambda pool: pool.tell([1, 2], [0]), r"\[2\] and \[1\]"),
        (lambda pool: pool.tell([4, 2, 4], [0, 0, 1]), "row 4 is told as both 0 and 1"),
        (lambda pool: pool.ask(-1), "n = -1"),
        (lambda pool: pool.learn(X, Y), "has its rows already"),
        (lambda pool: pool.learn(Y + 1, 10), "holds 3"),
        (lambda pool: pool.learn(Y, 10, batch=0), "batch = 0"),
        (lambda pool: pool(X[:, :4]), "5 features"),
        (lambda pool: pool(X / 0), "row 0, column 0"),
        (lambda _: PoolSampler(X.where(X[7, 2] != X, torch.nan), 3), "row 7, column 2"),
        (lambda _: PoolSampler(sparse.csr_array([[0, 1.0], [np.inf, 0]]), 3), "row 1, column 0"),
        (lambda _: PoolSampler(X[:0], 3), "1 to 10,000,000 rows"),
        (lambda _: PoolSampler(X[:1].expand(10**8, 5), 3), "1 to 10,000,000 rows"),
        (lambda _: PoolSampler(X[None], 3), "Flatten"),
        (lambda _: PoolSampler(X, 1), "n_classes = 1"),
        (lambda _: PoolSampler(X, 3, audit=2), "audit = 2"),
        (lambda _: PoolSampler(X, 3, strategy="entropi"), "auto, random, margin"),
        (lambda _: PoolSampler(X, strategy="margin"), "needs classes"),
        (lambda _: PoolSampler(X).predict_proba(X), "no n_classes"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, cause):
    pool = PoolSampler(X, 3)
    with pytest.raises(ValueError, match=cause):
        call(pool)
    assert pool.ledger_rows.numel() == 0


def test_too_many_sparse_labels_are_refused(monkeypatch):
    monkeypatch.setattr("torchbudget.pool.models.least_squares.MAX_SPARSE_ENTRIES", 10)
    with pytest.raises(ValueError, match="up to 10 labels"):
        PoolSampler(stories()[0], 2).ask(11)


@pytest.mark.parametrize(
    "x",
    [
        torch.zeros(1, 1),
        torch.ones(30, 4),
        torch.eye(30, dtype=torch.bool),
        torch.arange(30)[:, None] % 2,
        sparse.csr_array((30, 5000)),
        sparse.csr_array(([2.5], ([3], [4000])), (30, 5000)),
        sparse.eye_array(30, 5000),
        torch.linspace(-1e30, 1e30, 90).view(30, 3),
        torch.arange(30 * 2100.0).view(30, 2100).sin(),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("n_classes", [2, None])
def test_degenerate_pools_are_labelled_to_the_end(x, n_classes):
    pool = PoolSampler(x, n_classes)
    pool.learn(torch.arange(x.shape[0]) % 2, batch=16)
    assert pool.examples_seen == x.shape[0]
    assert pool(x).isfinite().all()


def test_units_and_offsets_do_not_matter():
    other_units = (
        X * torch.tensor([1e-6, 1, 1e4, 3, 1]) + torch.tensor([0, 0, 5, -9, 1.7e9]).double()
    )
    plain, scaled = PoolSampler(X, 3), PoolSampler(other_units, 3)
    plain.learn(Y, 20)
    scaled.learn(Y, 20)
    torch.testing.assert_close(scaled(other_units), plain(X), atol=1e-4, rtol=0)


def test_one_wild_cell_does_not_hide_its_column():
    x = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    x[0, 0] = 1e9
    pool = PoolSampler(x, 2)
    pool.learn(y, 40)
    assert accuracy(pool, x, y) > 0.93


def test_a_frame_is_matched_by_name():
    frame = pd.DataFrame(X.numpy(), columns=list("abcde"))
    pool = PoolSampler(frame, 3)
    pool.learn(pd.Series(Y.numpy()), 10)
    assert torch.equal(pool(frame[list("edcba")]), pool(X))


def test_the_graph_follows_rings():
    x, y = map(torch.tensor, make_circles(500, noise=0.05, factor=0.5, random_state=0))
    pool = PoolSampler(x[:300], 2)
    pool.learn(y[:300], 20)
    assert accuracy(pool, x[300:], y[300:]) > 0.98


def test_picks_beat_random_ones_on_digits():
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    scores = {}
    for strategy in ("auto", "random"):
        pool = PoolSampler(x[:1200:2], 10, strategy=strategy, seed=range(3))
        pool.learn(y[:1200:2], 40)
        scores[strategy] = accuracy(pool, x[1:1200:2], y[1:1200:2]).mean()
    assert scores["auto"] > max(0.9, scores["random"] + 0.04)


def test_sparse_counts_are_learnt_and_new_rows_may_be_dense():
    (x, y), (x_new, y_new) = stories(200), stories(seed=1)
    pool = PoolSampler(x, 2)
    pool.learn(y, 20)
    assert accuracy(pool, x_new, y_new) > 0.95
    torch.testing.assert_close(pool(x_new.toarray()), pool(x_new))


def test_a_real_target_is_learnt_in_its_own_units():
    (x, y), (x_new, y_new) = curve(200), curve(seed=1)
    pool = PoolSampler(x, seed=range(2))
    pool.learn(y, 40)
    assert ((pool(x_new) - y_new[:, None]).square().mean(0) < 0.02 * y_new.var()).all()


def test_a_small_third_class_is_found():
    x, y = blobs(500, spread=0.6, shares=[0.6, 0.39, 0.01])
    pool = PoolSampler(x, 3, seed=range(5))
    pool.learn(y, 40)
    assert pool.status == ["ok"] * 5


@pytest.mark.parametrize(
    "classes", [[-1, 1], [0, 1], [False, True], ["fraud", "ok"], ["a", "b", "c"]], ids=str
)
@pytest.mark.parametrize("form", [np.array, list, pd.Series])
def test_classes_come_back_as_they_were_given(classes, form):
    places, y = Y % len(classes), np.array(classes)[Y % len(classes)]
    plain, coded, told = (PoolSampler(X, len(classes), model="logistic") for _ in range(3))
    plain.learn(places, 20)
    coded.learn(form(y.tolist()), 20)
    rows = plain.ledger_rows[0].tolist()
    told.tell([*rows, -1], form([*y[rows].tolist(), y[0].item()]))
    for pool in (coded, told):
        assert str(pool.classes) == str(classes)
        assert np.array_equal(pool.predict(X), np.array(classes)[plain.predict(X)])
        assert pool.labels[0, rows].tolist() == y[rows].tolist()


def test_padding_is_no_label_and_listed_classes_may_come_one_at_a_time():
    pool = PoolSampler(X, 2, model="logistic")
    pool.tell([3, 4, -1], [0, 1, -1])
    with pytest.raises(ValueError, match="holds -1"):
        pool.tell([5], [-1])
    pool = PoolSampler(X, classes=["z", "a", "m"], model="logistic")
    pool.tell([3, 4], ["m", None])
    assert (pool.classes, pool.labels[0, 3:5].tolist()) == (["z", "a", "m"], ["m", None])
    assert pool.predict_proba(X)[0, 0].argmax() == 2
