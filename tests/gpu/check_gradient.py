"""The gradient kernel against the reference. Run by test_interpreter.py and scripts/gpu-check."""

import functools

import pytest
import torch

import torchbudget as tb
from tests.gpu.comparing import (
    LENGTH,
    assert_same,
    fail_both,
    learn_both,
    long_but,
    pair,
    rows,
    state_of,
)
from torchbudget.engines.gradient import gpu as gradient_gpu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse CSR")


@pytest.fixture(params=["dense", "grouped"])
def form(request, monkeypatch):
    monkeypatch.setattr(gradient_gpu, "WIDEST_DENSE", 128 if request.param == "dense" else 0)


def gradient_learner(name, d, pace=0.05, **settings):
    pace = (
        {"lam": (1 / torch.tensor(pace, dtype=torch.float64)).tolist()}
        if name == "AER"
        else {"eta": pace}
    )
    return list(pair(functools.partial(getattr(tb, name), d, **pace, **settings)))


@pytest.mark.parametrize(
    "name", long_but(["AER", "AERR", "AELR", "TwoPhaseAERR", "TwoPhaseAELR"], "AER", "TwoPhaseAELR")
)
def test_gradient_steps_with_unlike_runs_on_a_cut_stream(name, form):
    n = 9 * LENGTH
    x, y = rows(n, 37, density=0.8)
    settings = {"k": [2, 6 if name == "AER" else 5], "radius": [0.2, 3], "seed": [1, 2**62 + 5]}
    if name.startswith("TwoPhase"):
        settings["n_examples"] = [20, 40]
    learners = gradient_learner(name, 37, max_attributes=[2 * n - 5, None], **settings)
    order = torch.stack([torch.arange(n), torch.arange(n).flip(0)])
    order[:, 2] = -1
    learn_both(learners, x.float(), torch.stack([y, -0.5 * y]), cut=5, order=order)
    assert learners[0].examples_seen.tolist() == [n - 3, n - 1]


@pytest.mark.long
@pytest.mark.parametrize("name", ["AER", "AERR", "AELR"])
def test_gradient_steps_at_extreme_paces(name, form):
    x, y = rows(6 * LENGTH, 35)
    learners = gradient_learner(name, 35, pace=[1e-9, 1e12, 1e105])
    learn_both(learners, 255 * x, y)
    assert learners[0].status == ["ok", "ok", "diverged"]


@pytest.mark.long
@pytest.mark.parametrize(("name", "d", "k"), [("AER", 1, 2), ("AER", 5, 10), ("AELR", 2, 9)])
def test_draws_that_collide(name, d, k, form):
    learn_both(gradient_learner(name, d, pace=0.7, k=k), *rows(4 * LENGTH, d))


@pytest.mark.long
@pytest.mark.parametrize(("name", "d"), [("AER", 784), ("AERR", 1025)])
def test_wide_rows_from_a_state_that_fills_every_group(name, d):
    x, y = rows(300, d)
    learners = gradient_learner(name, d, pace=1e-3, radius=0.2)
    learners[1].learn(x, y)
    learners[1].examples_seen += 2**32 * (name != "AER")  # the step's high word
    learners[0].load_state_dict(learners[1].state_dict())
    learn_both(learners, x[: 6 * LENGTH], y[: 6 * LENGTH])


@pytest.mark.long
def test_so_many_reads_that_they_take_several_warps(form):
    learn_both(gradient_learner("AELR", 40, k=130), *rows(2 * LENGTH, 40))


@pytest.mark.long
def test_moments_are_renewed_as_the_stream_doubles(form):
    learners = gradient_learner("TwoPhaseAERR", 2, k=4)
    learn_both(learners, *rows(10 * LENGTH, 2))
    assert learners[0].second_moment.all()


def test_a_paid_nan_stops_its_run_alone(form):
    x, y = rows(4, 6)
    x[2] = torch.nan
    fail_both(gradient_learner("AER", 6, seed=[0, 1]), x, y, order=[[0, 1, 2, 3], [0, 1, 3, 3]])


def test_attributes_asked_for_and_told(form):
    x, y = rows(3, 40)
    learners = gradient_learner("AERR", 40)
    for learner in learners:
        learner.learn_by_fetching(lambda row, columns: x[row, columns], y)
    assert_same(*map(state_of, learners))
