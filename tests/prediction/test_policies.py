"""Our plain policies, and users' own."""

import copy
import math

import numpy as np
import pytest
import torch

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda

PRICED = {"prices": [1, 2, 8, 4, 3], "panels": [([1, 3], 2)]}
SEEN = []


class Cheap(tb.ReadPolicy):
    defaults = {"power": 2.0}

    @staticmethod
    def scores(gains, prices, power):
        return gains / prices**power


class Branching(tb.ReadPolicy):
    """It cannot be batched, and writes to what it is given."""

    @staticmethod
    def scores(values, probabilities, uniform):
        is_sure = bool(probabilities.max() > 0.8)
        SEEN.append(values.clone())
        values.zero_()
        return uniform.numpy() if is_sure else -np.arange(5)


@pytest.fixture(scope="module")
def task():
    random = np.random.default_rng(0)
    y = random.integers(2, size=160)
    return torch.tensor(random.normal(size=(160, 5)) + y[:, None] * [0.7, 0, 3, 1, 0]), y


def columns_read(tool, x):
    return [[step.column for step in tool.explain(row)] for row in x]


@pytest.mark.parametrize(
    "losses", [pytest.param(None, marks=pytest.mark.long), [[0, 100], [300, 0]]]
)
@pytest.mark.parametrize("policy", ["auto", "fixed", "random", Cheap, Branching])
def test_a_policy_sees_only_paid_cells_and_keeps_the_limits(task, policy, losses, tmp_path):
    tool = tb.Acquirer(*task, k=3, budget=12, policy=policy, losses=losses, **PRICED)
    x = task[0][:8]
    read, blinded = columns_read(tool, x), torch.full_like(x, math.inf)
    for row, columns in enumerate(read):
        blinded[row, columns] = x[row, columns]
    SEEN.clear()
    torch.testing.assert_close(tool.predict_proba(blinded), tool.predict_proba(x))
    assert all(torch.isin(values[~values.isnan()], blinded).all() for values in SEEN)
    assert tool.reads(x)[:, 0].tolist() == [*map(len, read)]
    assert 0 < tool.reads(x).max() <= 3
    assert tool.costs(x).max() <= 12
    tb.save(tool, tmp_path / "tool")
    assert columns_read(tb.load(tmp_path / "tool", using=[Cheap, Branching]), x) == read


def test_the_fixed_policy_has_one_order_and_the_random_one_many(task):
    x = task[0][:20]
    fixed = columns_read(tb.Acquirer(*task, k=3, policy="fixed"), x)
    assert fixed == [fixed[0]] * 20
    assert fixed[0][0] == 2
    runs = tb.Acquirer(*task, k=3, policy="random", seed=range(6))
    assert len({runs.select(run).ask([math.nan] * 5)[0] for run in range(6)}) > 2
    assert len({*map(tuple, columns_read(runs.select(0), x))}) > 1


def test_a_parameter_takes_a_value_a_run_and_the_class_is_needed_to_load(task, tmp_path):
    runs = tb.Acquirer(*task, policy=Cheap, **tb.grid(k=[1], power=[0, 9]), **PRICED)
    assert runs.costs(task[0]).unique(dim=0).tolist() == [[8, 1]]
    tb.save(runs, tmp_path / "tool")
    assert tb.load(tmp_path / "tool", using=[Cheap]).power.tolist() == [0, 9]
    with pytest.raises(ValueError, match=r"using=\[Cheap\]"):
        tb.load(tmp_path / "tool")


def test_looking_ahead_and_a_policy_work_on_a_card(task):
    tool = tb.Acquirer(*task, k=2, policy=Cheap, losses=[[0, 100], [300, 0]], **PRICED)
    expected, moved = tool.predict_proba(task[0][:3]), copy.deepcopy(tool)
    with simulated_cuda(reverses_ties=True) as counts:
        found = moved.to("cuda").predict_proba(task[0][:3].cuda())
        assert found.is_cuda
        torch.testing.assert_close(found.cpu(), expected)
        assert not counts.unordered


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (lambda labels: labels, "unknown argument 'labels'"),
        (lambda prices: prices[:2], r"must return \[5\]"),
        (lambda prices: prices * math.nan, "NaN for every column"),
        (lambda prices: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_policy_is_named(scores, message):
    policy = type("Mine", (tb.ReadPolicy,), {"scores": staticmethod(scores)})
    with pytest.raises(ValueError, match=f"Mine.scores .*{message}"):
        tb.Acquirer(np.eye(5), [0, 1, 0, 1, 0], policy=policy)(np.eye(5))
