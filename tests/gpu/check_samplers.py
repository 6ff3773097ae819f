"""The samplers' kernels against the reference. Run by test_interpreter.py and scripts/gpu-check."""

import functools

import pytest
import torch

import torchbudget as tb
from tests.gpu.comparing import (
    LENGTH,
    Band,
    assert_same,
    fail_both,
    learn_both,
    long_but,
    pair,
    rows,
    state_of,
)
from tests.learners.test_own_rules import RULES, sampler_of
from torchbudget.engines.sampler import gpu as sampler_gpu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse CSR")


CAP = {"warmup": 2, "max_labels": 8 * LENGTH}
SAMPLERS = {
    "RLS": {},
    "SOP": {},
    "SS": {"threshold": 0.02},
    "SSMD": {"threshold": 0.01, "rate": 0.1},
    "SSNL": {"threshold": 0.01},
    "SOLE": {"beta": 0.03},
    "BBQ": {"kappa": 0.05},
    "DGS": {"threshold": 0.05, "reg": 0.1},
    "RandomSampler": {"rate": 0.1, "seed": 2**40},
    "Perceptron": {},
    "DKMPerceptron": {"threshold": 0.3, "patience": 2},
    "PAA": {"beta": 0.03, "C": 0.2},
}


def samplers(name, d, classes=2, **settings):
    settings = CAP | SAMPLERS[name] | settings
    return list(pair(functools.partial(getattr(tb, name), d, **settings), classes))


@pytest.mark.parametrize("name", long_but(SAMPLERS, "SSMD", "SSNL", "SOLE", "DKMPerceptron"))
def test_every_rule_on_a_cut_stream(name):
    x, y = rows(70 * LENGTH, 5)
    x[4] = 0
    trace = learn_both(samplers(name, 5), x, y, cut=37)
    assert trace.queried.sum() > CAP["warmup"]


def test_a_steered_run_stops_at_its_budget_whatever_its_rule():
    greedy = sampler_of(lambda norm: norm > 0)
    trace = learn_both(list(pair(functools.partial(greedy, 3, rate=0.1, warmup=0))), *rows(45, 3))
    assert trace.queried.sum() == 24


@pytest.mark.parametrize("d", long_but([5, 65], 5))
def test_a_users_rule_with_parameters_for_each_run(d):
    make = functools.partial(Band, d, width=[0.2, 1], decay=[0.1, 0.5], rate=[None, 0.2], warmup=2)
    trace = learn_both(list(pair(make)), *rows(20 * LENGTH, d))
    assert ((trace.queried.sum(1) > 2) & ~trace.queried.all(1)).all()


@pytest.mark.long
@pytest.mark.parametrize("name", RULES)
def test_every_operation_that_a_rule_may_use(name):
    x, y = rows(16 * LENGTH, 3)
    learn_both(list(pair(functools.partial(sampler_of(RULES[name]), 3, warmup=2))), x / 2, y)


def test_a_rule_keeps_the_digits_of_small_values():
    def is_near(norm):
        return ((norm.log1p() + norm.expm1() + norm.tanh()) / norm - 3).abs() < 1e-9

    x, y = rows(4, 3)
    learners = list(pair(functools.partial(sampler_of(is_near), 3, warmup=0)))
    trace = learn_both(learners, x * torch.tensor([[1e-6], [1e-7], [1e-20], [1]]), y)
    assert trace.queried.tolist() == [[True, True, True, False]]


def test_the_theory_constants_of_ssnl():
    learn_both(samplers("SSNL", 2, eigenvalue=3.0, mistakes_only=True), *rows(12 * LENGTH, 2))


PATHS = {
    "fused": ("SS", 13, False, {}),
    "blocked": ("DGS", 65, False, {}),
    "sparse primal": ("SS", 9, True, {}),
    "dual": ("SS", 9, False, {"form": "dual", "reg": 0.3}),
    "sparse dual": ("SS", 2049, True, {}),
    "rbf": ("SS", 9, False, {"kernel": "rbf", "gamma": 0.2}),
    "first order": ("PAA", 9, False, {}),
    "sparse first order": ("DKMPerceptron", 300, True, {}),
}


def on_path(path, n, classes=2, **more):
    name, d, is_sparse, settings = PATHS[path]
    x, y = rows(n, d, classes, density=max(0.5 / d**0.5, 0.5 * (d < 20)) if is_sparse else 1)
    layout = torch.Tensor.to_sparse_csr if is_sparse else torch.Tensor.float
    return samplers(name, d, classes, **settings, **more), x, y, layout


@pytest.fixture
def short_windows(monkeypatch):
    """So that the interpreter's few rows fill more than one."""
    if LENGTH == 1:
        short, fused_shape = sampler_gpu.Shape(4, 1), sampler_gpu.fused_shape
        monkeypatch.setattr(sampler_gpu, "scan_shape", lambda *_: short)
        monkeypatch.setattr(sampler_gpu, "fused_shape", lambda *a: fused_shape(*a) and short)


@pytest.mark.parametrize("path", long_but(PATHS, "blocked", "sparse dual", "first order"))
def test_every_path_with_three_classes_and_skipped_steps(path, short_windows):
    learners, x, y, layout = on_path(path, 7 * LENGTH, 3, warmup=[3, 0], max_labels=[None, 2])
    order = torch.arange(len(x))[None]
    order[0, 1] = -1
    trace = learn_both(learners, layout(x), y, order=order)
    assert trace.stored[0].sum() >= 2


@pytest.mark.parametrize("path", long_but(PATHS, "fused", "sparse primal"))
def test_a_fault_and_an_overflow_stop_their_runs_alone(path, short_windows):
    learners, x, y, layout = on_path(path, 5, seed=[0, 1])
    x[3, [2, 7]], x[4, 1] = torch.inf, 1e200
    x = x if layout is torch.Tensor.float else layout(x)
    fail_both(learners, x, y, order=[[0, 3, 1, 2], [1, 4, 3, 0]])
    assert learners[0].diverged.tolist() == [False, True]


@pytest.mark.parametrize("path", long_but(["fused", "blocked", "dual", "first order"], "fused"))
def test_teaching_asking_and_telling_late(path, short_windows):
    learners, x, y, _ = on_path(path, 4)
    for learner in learners:
        learner.teach(x[:2], y[:2])
        assert [learner.ask(row).wants_label for row in x[2:]] == [True, True]
        learner.tell(1, y[3].item())
    assert_same(*map(state_of, learners))


def test_runs_in_groups_of_one(monkeypatch, short_windows):
    monkeypatch.setattr(sampler_gpu, "SCRATCH_BYTES", 1)
    learners, x, y, layout = on_path("sparse dual", 3, reg=[1, 2])
    learn_both(learners, layout(x), torch.stack([y, -y]), order=torch.tensor([[0, 1], [2, 0]]))


@pytest.mark.long
@pytest.mark.parametrize("path", ["fused", "blocked", "dual"])
def test_nearly_parallel_rows_keep_their_variance(path, monkeypatch):
    if path == "blocked":
        monkeypatch.setattr(sampler_gpu, "fused_shape", lambda *_: None)
    x, y = rows(12 * LENGTH, 3)
    x = (x * torch.tensor([1, 1, 0]) + torch.tensor([1e4, 1e4, 1])).float()
    kernel, _ = samplers("RLS", 3, form="dual" if path == "dual" else "primal", max_labels=None)
    kernel.learn(x, y)
    x = x.double()
    exact = torch.linalg.solve(x.T @ x + torch.eye(3), x.T @ y.double())
    assert kernel.status == ["ok"]
    torch.testing.assert_close(kernel(x)[:, 0].cpu(), x @ exact, rtol=0, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("d", [1, 17, 64])
def test_the_fused_kernel_at_each_width(d):
    learn_both(samplers("SS", d), *rows(35 * LENGTH, d))


@pytest.mark.long
@pytest.mark.parametrize("name", ["SS", "DGS", "PAA"])
def test_wide_rows_of_which_many_are_stored(name):
    d = 100 if LENGTH == 1 else 784
    x, y = rows(40, d)
    x = (x[torch.arange(75 * LENGTH) % 40] + rows(75 * LENGTH, d)[0] / 10) / d**0.5
    learners = samplers(name, d, max_labels=None, **{"beta" if name == "PAA" else "reg": 0.1})
    trace = learn_both(learners, x, y[torch.arange(len(x)) % 40])
    assert 5 < trace.queried.sum() < len(x)
