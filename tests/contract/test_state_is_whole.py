import pytest
import safetensors.torch
import torch

from tests.contract.cases import (
    BACKENDS,
    assert_close,
    assert_identical,
    every_backend,
    every_learner,
    outcome,
)


def through_a_file(learner):
    return safetensors.torch.load(safetensors.torch.save(learner.state_dict()))


@every_learner
@every_backend
def test_saving_and_loading_changes_nothing(case, backend):
    x, y = case.stream()
    unbroken, resumed = case.make(backend), case.make(backend)
    for part in (slice(0, 1), slice(1, 17), slice(17, 49), slice(49, 50)):
        state = through_a_file(resumed)
        resumed = case.make(backend, seed=[0, 0, 0])
        resumed.load_state_dict(state)
        traces = [learner.learn(x[part], y[part], trace=True) for learner in (resumed, unbroken)]
        assert_identical(*traces)
    assert_identical(outcome(resumed), outcome(unbroken))


@every_learner
@pytest.mark.parametrize(
    ("first", "second"), [("reference", BACKENDS[-1]), (BACKENDS[-1], "reference")]
)
def test_a_state_means_the_same_on_every_backend(case, first, second):
    x, y = case.stream()
    begun, finished = case.make(first), case.make(second)
    begun.learn(x[:23], y[:23])
    finished.load_state_dict(through_a_file(begun))
    for learner in (begun, finished):
        learner.learn(x[23:], y[23:])
    assert_close(outcome(finished), outcome(begun))


@every_learner
def test_a_state_dict_is_a_snapshot_that_can_rewind(case):
    x, y = case.stream()
    learner = case.make()
    learner.learn(x[:9], y[:9])
    state, then = learner.state_dict(), outcome(learner)
    learner.learn(x[9:], y[9:])
    now = outcome(learner)
    learner.load_state_dict(state)
    assert_identical(outcome(learner), then)
    learner.learn(x[9:], y[9:])
    assert_close(outcome(learner), now)


@every_learner
def test_predicting_does_not_change_what_is_learnt(case):
    x, y = case.stream()
    watched, left_alone = case.make(), case.make()
    for rows in torch.arange(len(x)).split(10):
        watched.learn(x[rows], y[rows])
        left_alone.learn(x[rows], y[rows])
        watched(x)
    assert_close(outcome(watched), outcome(left_alone))


@every_learner
def test_selected_runs_go_on_as_they_would_have(case):
    x, y = case.stream()
    learner = case.make()
    learner.learn(x[:20], y[:20])
    chosen = learner.select([2, 0])
    for module in (learner, chosen):
        module.learn(x[20:], y[20:])
    assert_close(outcome(chosen), outcome(learner, [2, 0]))


@every_learner
def test_a_state_that_does_not_fit_is_refused_whole(case):
    learner = case.make()
    learner.learn(*case.stream())
    before = learner.state_dict()
    with pytest.raises(RuntimeError, match="size mismatch"):
        learner.load_state_dict(case.make(seed=[1, 2]).state_dict())
    newer = case.make().state_dict()
    (version,) = (key for key in newer if key.endswith("format_version"))
    with pytest.raises(ValueError, match="newer torchbudget"):
        learner.load_state_dict({**newer, version: newer[version] + 1})
    assert_identical(learner.state_dict(), before)
