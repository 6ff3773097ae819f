"""Users' attribute learners, against a literal loop, and the checks that users run on them."""

import warnings

import numpy as np
import pytest
import torch

import torchbudget as tb
from tests.contract.own_learners import Band, UniformSGD
from torchbudget.core import philox


def variant(**functions):
    members = {n: staticmethod(f) if callable(f) else f for n, f in functions.items()}
    return type("Mine", (UniformSGD,), members)


def rows(n_rows=40, d=6):
    x = torch.randn(n_rows, d, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return x, x[:, 0] - x[:, 2] + 1


def literal_sgd(x, y, seed, k, eta):
    uniforms = philox.uniform(philox.words(torch.tensor(seed), torch.arange(1, len(y) + 1), k))
    w = np.zeros(x.shape[1])
    for row, target, uniform in zip(x.numpy(), y.numpy(), uniforms.numpy(), strict=True):
        columns = (uniform * len(w)).astype(int)
        np.add.at(w, columns, eta * row[columns] * (target - w[columns] @ row[columns]))
    return w


def in_place(w, columns, values, y, eta):
    gradient = torch.zeros(len(w))
    gradient.index_add_(0, columns, values * (y - w[columns] @ values))
    w += eta * gradient
    return {"w": w}


def branching(w, columns, values, y, eta):
    if y == y:
        return UniformSGD.update(w, columns, values, y, eta)


@pytest.mark.parametrize(
    ("update", "backend"),
    [(UniformSGD.update, "auto"), (in_place, "auto"), (in_place, "reference"), (branching, "auto")],
)
def test_runs_of_mixed_k_follow_a_literal_loop(update, backend):
    (x, y), settings = rows(300), {"seed": [1, 2, 3], "k": [5, 1, 5], "eta": [0.01, 0.1, 0.02]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        learner = variant(update=update)(6, **settings, backend=backend, dtype=torch.float64)
        learner.learn(x, y)
    ours = [str(w.message).partition(",")[0] for w in caught if w.category is UserWarning]
    assert ours == ["Mine.update cannot be batched"] * (update is branching)
    expected = [literal_sgd(x, y, *run) for run in zip(*settings.values(), strict=True)]
    np.testing.assert_allclose(learner.weight.numpy(), expected, atol=1e-12)
    assert learner.attributes_read.tolist() == [1500, 300, 1500]


class Averaged(tb.AttributeLearner):
    """Takes columns in turn, with state of every kind under names that a learner has too."""

    defaults = {"first": 0.5}

    @staticmethod
    def start(n_features, first):
        weight, reads = torch.full((n_features,), 0.1), torch.zeros(n_features, dtype=torch.int64)
        return {"weight": weight, "bias": 0, "reads": reads, "least": torch.inf, "base": first}

    @staticmethod
    def choose(step, k, n_features):
        return (step * k + torch.arange(k)) % n_features

    @staticmethod
    def update(bias, reads, least, columns, y, step):
        reads = reads.index_add(0, columns, torch.ones_like(columns))
        return {"bias": bias + (y - bias) / step, "reads": reads, "least": least.minimum(y)}

    @staticmethod
    def linear(weight, bias, base):
        return weight, bias + base


def test_state_may_hold_numbers_integers_and_any_name():
    (x, y), learner = rows(30), Averaged(6, k=2, first=[0, 1], dtype=torch.float64)
    learner.learn(x, y)
    state = learner.state_dict()
    torch.testing.assert_close(learner.bias, y.mean() + torch.arange(2))
    assert learner.weight.tolist() == [[0.1] * 6] * 2
    assert state["state_reads"].tolist() == [[10] * 6] * 2
    assert state["state_least"].tolist() == [y.min()] * 2


def test_the_functions_are_traced_once():
    calls = []
    learner = variant(choose=lambda uniform: calls.append(1) or (uniform * 6).long())(6)
    n_calls = len(calls)
    learner.learn(*rows())
    assert len(calls) == n_calls


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"choose": lambda x: x}, "choose takes an unknown argument 'x'"),
        ({"choose": lambda y: y}, "choose takes an unknown argument 'y'"),
        ({"choose": lambda n_features: torch.arange(n_features)}, "choose must return k = 4 col"),
        ({"update": lambda w: w}, "update must return the new state as a dict"),
        ({"update": lambda w: {"v": w}}, "update returned the key 'v'"),
        ({"update": lambda values: {"w": values}}, r"update returned shape \[4\] for w"),
        ({"update": lambda w, values: {"w": w + values}}, "update raised RuntimeError"),
        ({"linear": lambda w: w}, "linear must return a pair"),
        ({"linear": lambda w: (w[1:], 0)}, r"linear returned shape \[5\] for the weight"),
        ({"linear": None}, "linear is missing"),
        ({"start": lambda: [0.0]}, "start must return the state as a dict"),
        ({"start": lambda: {"values": 0}}, "start returned the key 'values'"),
        ({"start": lambda: {"w": "none"}}, "start returned 'none' for w"),
        (
            {"start": lambda: {"w": torch.zeros(6).long()}, "update": lambda w: {"w": w / 2}},
            "update returned reals",
        ),
        *(
            ({"defaults": {name: 1}}, f"defaults has '{name}'")
            for name in ("k", "y", "cost", "bias")
        ),
    ],
)
def test_a_mistake_names_the_class_the_function_and_the_cause(functions, cause):
    with pytest.raises(ValueError, match=f"^Mine.{cause}"):
        variant(**functions)(6)


@pytest.mark.parametrize("stray", [6, -1, 0.5])
def test_a_column_out_of_range_is_refused_before_any_change(stray):
    learner = variant(choose=lambda step, k: torch.zeros(k) + stray * (step == 20))(6, seed=[0, 1])
    before = learner.state_dict()
    with pytest.raises(ValueError, match=f"^Mine.choose returned column {stray}, out of range"):
        learner.learn(*rows())
    torch.testing.assert_close(learner.state_dict(), before)


@pytest.mark.parametrize("cls", [Averaged, Band])
def test_a_sound_learner_passes_the_check(cls):
    assert tb.check_learner(cls) is None


class Careless(Band):
    @staticmethod
    def asks(margin):
        return margin.abs() < torch.rand(())


class Counting(UniformSGD):
    calls = 0

    @staticmethod
    def update(w, columns, values, y):
        Counting.calls += 1
        eta = 0.01 if Counting.calls % 1000 < 40 else 0.02
        return UniformSGD.update(w, columns, values, y, eta)


class Scheduled(tb.SS):
    n_calls = 0

    def learn(self, x, y, **keywords):
        self.n_calls += 1
        return super().learn(x * self.n_calls, y, **keywords)


@pytest.mark.filterwarnings("ignore:.*cannot be (batched|compiled)")
@pytest.mark.parametrize(
    ("cls", "broken"),
    [
        (variant(choose=lambda k: torch.randint(7, (k,))), "promise 2.* global generator"),
        (Careless, "promise 2.* global generator"),
        (Counting, "promise 3.* outside the state dict"),
        (Scheduled, "promise 3.* outside the state dict"),
    ],
)
def test_the_check_names_the_promise_that_broke(cls, broken):
    with pytest.raises(AssertionError, match=f"^{cls.__name__} breaks {broken}"):
        tb.check_learner(cls)
