import pytest
import torch

from tests.contract.cases import (
    BACKENDS,
    assert_close,
    every_learner,
    outcome,
)
from torchbudget.checking.state import through_a_file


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
