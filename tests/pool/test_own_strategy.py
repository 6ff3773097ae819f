"""A user's PoolStrategy: what it is shown, how it is called, and its mistakes."""

import random

import numpy as np
import pytest
import torch

import torchbudget as tb
from tests.pool.pools import blobs, normed
from torchbudget.core import memory

X, Y = blobs(spread=2.0)


class Dense(tb.PoolStrategy):
    defaults = {"power": 1.0}

    @staticmethod
    def scores(probabilities, features, power):
        best = probabilities.topk(2).values
        return (1 - best[:, 0] + best[:, 1]) * (features @ features.mean(0)).clamp_min(0) ** power


def strategy(**members):
    members = {name: staticmethod(v) if callable(v) else v for name, v in members.items()}
    return type("Mine", (tb.PoolStrategy,), members)


def pool_of(cls, **keys):
    return tb.PoolSampler(X, 3, strategy=cls, **{"model": "logistic"} | keys)


def test_each_run_picks_the_highest_free_scores_at_its_own_parameters():
    pool = pool_of(Dense, **tb.grid(power=[0.1, 3], reg=[1, 9], seed=range(2)))
    pool.learn(Y, 10)
    chances, is_free = pool.predict_proba(X), pool.labels.isnan()
    for run, rows in enumerate(pool.ask(5)):
        scores = Dense.scores(chances[:, run], X, pool.power[run]).where(is_free[run], -1)
        assert torch.equal(rows, scores.topk(5).indices)


def test_it_is_shown_paid_labels_and_the_rows_that_are_out():
    seen = {}

    def picks(labels, labelled, features, nearest, uniform, n):
        seen.update(labels=labels.tolist(), labelled=labelled, features=features, nearest=nearest)
        return list(np.flatnonzero(~labelled.numpy())[:n])

    pool = pool_of(strategy(picks=picks))
    pool.tell(pool.ask(4)[0, :3], [2, None, 0])
    assert pool.ask(2).tolist() == [[4, 5]]
    assert seen["labels"] == [2, -1, 0] + [-1] * 117
    assert seen["labelled"].tolist() == [True] * 4 + [False] * 116
    assert torch.equal(seen["features"], X)
    expected = (X[:, None] - X[:4]).square().sum(2).amin(1)
    torch.testing.assert_close(seen["nearest"], expected, rtol=1e-6, atol=0)


def test_runs_are_batched_in_tiles_that_fit():
    calls = []

    def scores(uniform):
        calls.append(1)
        return (uniform[:, None] * uniform).sum(1)

    rows = pool_of(strategy(scores=scores), seed=range(40)).ask(3)
    assert len(calls) == 2
    with memory.at_most(2**25):
        assert torch.equal(pool_of(strategy(scores=scores), seed=range(40)).ask(3), rows)
    assert 6 < len(calls) < 12


@pytest.mark.parametrize(
    "scores",
    [
        lambda: torch.rand(120),
        lambda: np.random.rand(120),
        lambda: [random.random() for _ in range(120)],
        lambda labelled: torch.zeros(120),
        lambda labelled: torch.full((120,), -torch.inf).masked_fill(labelled, torch.nan),
        lambda features, uniform: features.mul_(2)[:, 0] * uniform,
    ],
    ids=["torch", "numpy", "python", "ties", "infinite", "in place"],
)
def test_draws_and_ties_are_the_runs_own(scores):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before, cls = states(), strategy(scores=scores)
    alone, among = pool_of(cls, seed=7), pool_of(cls, seed=[3, 7])
    alone.learn(Y, 20)
    among.learn(Y, 20)
    assert torch.equal(alone.ledger_rows[0], among.ledger_rows[1])
    assert not torch.equal(*among.ledger_rows)
    assert alone.examples_seen == 20
    assert torch.equal(among.bound_model.rows, X)
    assert states() == before


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"scores": lambda probabilities: probabilities}, r"scores must.*\[120\].*\[120, 3\]"),
        ({"scores": lambda uniform: None}, "returned None"),
        ({"scores": lambda uniform: (uniform - 2).log()}, "returned NaN for row 9"),
        ({"scores": lambda uniform: 1 / 0}, "Mine.scores raised ZeroDivisionError"),
        ({"picks": lambda n: [50] * n}, "row 50 twice"),
        ({"picks": lambda n: torch.arange(n)}, "row 0, which is labelled already"),
        ({"picks": lambda n: 119 + torch.arange(n)}, "row 120, but the pool's rows are 0 to 119"),
        ({"picks": lambda n: -1 - torch.arange(n)}, "row -.*but the pool's rows"),
        ({"picks": lambda n: torch.arange(50, 51 + n)}, "must return n row numbers"),
        ({"picks": lambda uniform, n: uniform[:n]}, "returned torch.float64"),
    ],
)
def test_a_wrong_answer_is_named_and_costs_no_label(members, cause):
    pool = pool_of(strategy(**members), seed=range(2), audit=0.0)
    pool.tell(range(9), Y[:9])
    for call in (lambda: pool.ask(4), lambda: pool.learn(Y, 4)):
        with pytest.raises(ValueError, match=cause):
            call()
    assert pool.ledger_rows.shape == (2, 9)


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (strategy(), "scores is missing"),
        (strategy(scores=lambda n: n, picks=lambda n: n), "both defined"),
        (strategy(scores=lambda probability: 0), "Did you mean probabilities"),
        (strategy(scores=lambda y: 0), "unknown argument 'y'"),
        (strategy(scores=lambda reg: 0, defaults={"reg": 1}), "has 'reg'.*Rename"),
        (strategy(scores=lambda self: 0), "staticmethod"),
        (Dense(), "not an instance"),
    ],
)
def test_a_wrong_class_is_refused_at_once(cls, cause):
    with pytest.raises(ValueError, match=cause):
        pool_of(cls)


def test_it_is_saved_selected_and_given_another_budget(tmp_path):
    pool = pool_of(Dense, model=normed, epochs=3, power=[0.5, 2], max_labels=20)
    pool.learn(Y)
    tb.save(pool, path := tmp_path / "pool.safetensors")
    with pytest.raises(ValueError, match=r"using=\[normed\]"):
        tb.load(path, X, using=[Dense])
    loaded, second = tb.load(path, X, using=[Dense, normed]), pool.select(1)
    for each in (pool, loaded, second):
        each.set_budget(max_labels=35)
        each.learn(Y)
    assert torch.equal(loaded(X), pool(X))
    assert torch.equal(second(X)[:, 0], pool(X)[:, 1])
    assert loaded.labels_queried.tolist() == [35, 35]


def test_each_round_is_followed_and_may_be_stopped(capsys):
    counts, pool = [], pool_of("margin")

    def follow(pool):
        counts.append((int(pool.examples_seen), pool.predict(X).shape))
        if len(counts) == 4:
            raise StopIteration

    pool.learn(Y, 25, on_round=follow, progress=True)
    assert "25/25" in capsys.readouterr().err
    with pytest.raises(StopIteration):
        pool.learn(Y, on_round=follow)
    assert counts == [(n, (120, 1)) for n in (10, 20, 25, 35)]


def test_a_subclass_with_its_own_ask_is_refused_by_learn():
    class Mine(tb.PoolSampler):
        def ask(self, n):
            return torch.arange(n)[None]

    with pytest.raises(ValueError, match="Mine has its own ask"):
        Mine(X, 3, model="logistic").learn(Y, 10)
