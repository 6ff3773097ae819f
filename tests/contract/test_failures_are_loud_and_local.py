import math

import pytest
import torch

from tests.contract.cases import (
    N_FEATURES,
    assert_close,
    assert_identical,
    every_backend,
    every_learner,
    every_sampler,
    outcome,
)
from torchbudget.description import describe


@every_learner
def test_bad_input_is_refused_before_any_change(case):
    x, y = case.stream()
    learner = case.make()
    learner.learn(x[:5], y[:5])
    before = learner.state_dict()
    last_is_nan = torch.cat([y[:-1], y[:1] * torch.nan])
    for arguments, cause in [
        ({"x": x[:, 1:]}, f"{N_FEATURES} features"),
        ({"x": x[0]}, "rows, features"),
        ({"y": y[1:]}, "y has shape"),
        ({"y": last_is_nan}, "nan"),
        ({"y": ["a"] * len(y)}, "real numbers"),
        ({"order": [0, len(x)]}, f"order holds {len(x)}"),
        ({"order": [0, -2]}, "order holds -2"),
        ({"order": [0.5]}, "integers"),
        ({"order": [[0], [1]]}, "2 streams for 3 runs"),
        ({"order": [[0], [1]], "stream": [0, 1, 2]}, "stream holds 2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            learner.learn(**{"x": x, "y": y, **arguments})
    assert_identical(learner.state_dict(), before)


@every_learner
def test_bad_settings_are_named(case):
    for key, described in describe(case.cls).parameters.items():
        for value in (-1, math.nan, "many") if described.per_run else ():
            with pytest.raises(ValueError, match=f"^{key} = "):
                case.make(**{key: value})
    with pytest.raises(ValueError, match="seed"):
        case.make(seed=2**63)
    with pytest.raises(ValueError, match="backend"):
        case.make("fastest")


@every_sampler
def test_regression_targets_are_named(case):
    x, _ = case.stream(3)
    with pytest.raises(ValueError, match=r"0\.3, 1\.7, 2\.9"):
        case.make().learn(x, [0.3, 1.7, 2.9])


@every_learner
@every_backend
@pytest.mark.parametrize("poison", [math.nan, -math.inf])
def test_a_paid_value_that_is_not_finite_stops_its_run_alone(case, backend, poison):
    x, y = case.stream(30)
    clean = case.make(backend)
    trace = clean.learn(x, y, trace=True)
    column = int(trace.columns[1, 12, 0]) if case.reads_attributes else 4
    rows = torch.cat([x, x[12:13]])
    rows[30, column] = poison
    order = torch.arange(30).repeat(2, 1)
    order[1, 12] = 30

    learner = case.make(backend)
    with pytest.raises(ValueError, match=f"row 30, column {column} "):
        learner.learn(rows, torch.cat([y, y[12:13]]), order=order, stream=[0, 1, 0])
    assert_close(outcome(learner, [0, 2]), outcome(clean, [0, 2]))
    assert learner.examples_seen.tolist() == [30, 12, 30]

    order[0], order[1, :12], order[1, 12] = -1, -1, 12
    learner.learn(x, y, order=order, stream=[0, 1, 0])
    assert_close(outcome(learner), outcome(clean))


@every_learner
@every_backend
def test_a_run_that_overflows_is_marked_and_harms_no_other(case, backend):
    x, y = case.stream(30)
    clean, learner = case.make(backend), case.make(backend)
    clean.learn(x, y)
    learner.learn(torch.stack([x, x * 1e200]), y.expand(2, -1), stream=[0, 1, 0])
    assert learner.status == [clean.status[0], "diverged", clean.status[2]]
    assert_close(outcome(learner, [0, 2]), outcome(clean, [0, 2]))
