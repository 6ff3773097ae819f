"""What the learners that solve on demand share."""

import pytest
import torch

import torchbudget as tb
from torchbudget.engines.moments.solvers import solve_if_stale

EACH = pytest.mark.parametrize("cls", [tb.AdaptiveMoments, tb.Baseline, tb.Lasso, tb.Ridge])

X = torch.randn(90, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = X[:, 0] - X[:, 1]


def operators(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events()}


@EACH
def test_forward_solves_once_after_each_change(cls):
    learner = cls(5)
    for change in (
        lambda: learner.learn(X, Y),
        lambda: learner.tell(X[0, learner.ask()], 3.0),
        lambda: learner.load_state_dict(cls(5).state_dict()),
    ):
        before = learner(X)
        change()
        assert not torch.equal(learner(X), before)
    assert "torchbudget::solve_moments" not in operators(lambda: learner(X))


@EACH
def test_compiled_and_exported_forward_follow_the_learner(cls):
    learner, eager = cls(5), cls(5)
    compiled = torch.compile(learner, fullgraph=True, backend="aot_eager")
    for rows in torch.arange(90).split(45):
        for one in (learner, eager):
            one.learn(X[rows], Y[rows])
        torch.testing.assert_close(compiled(X), eager(X))
    assert not any("linalg" in name for name in operators(lambda: compiled(X)))
    torch.compiler.reset()

    for one in (learner, eager):
        one.learn(X, -Y)
    exported = torch.export.export(learner, (X,))
    torch.testing.assert_close(learner(X), eager(X))
    torch.testing.assert_close(exported.module()(X), eager(X))
    assert "torchbudget" not in torch.export.export(learner, (X,)).graph_module.code


def test_the_solving_operator_passes_opcheck():
    ridge = tb.Ridge(5, reg=[1, 2])
    ridge.learn(X, Y)
    moments = [ridge.group, ridge.mean, ridge.scatter, ridge.reg]
    arguments = moments, [1], ridge.examples_seen, ridge._solution, ridge._solved_at
    report = torch.library.opcheck(solve_if_stale, ("quadratic:ridge", *arguments))
    assert set(report.values()) == {"SUCCESS"}


@EACH
@pytest.mark.parametrize(
    ("x_scale", "y_scale"), [(1e200, 1), (1, 1e200), (1e-160, 1e90), (1e90, 1e-160), (1e99, 1e99)]
)
def test_extreme_values_touch_their_own_run_alone(cls, x_scale, y_scale):
    pair, alone = cls(5, seed=[0, 0]), cls(5)
    pair.learn(torch.stack([X * x_scale, X]), torch.stack([Y * y_scale, Y]))
    alone.learn(X, Y)
    assert pair.status[1] == "ok"
    assert pair.status[0] == "diverged" or max(x_scale, y_scale) < 1e100
    assert pair.weight.isfinite().all()
    assert pair.bias.isfinite().all()
    torch.testing.assert_close(pair.weight[1], alone.weight[0])


def test_weights_too_large_for_the_learner_s_type_are_marked():
    ridge = tb.Ridge(5, reg=[0, 1])
    ridge.learn(X * 1e-50, Y)
    assert ridge.status == ["diverged", "ok"]
    assert ridge.double().status == ["ok", "ok"]
