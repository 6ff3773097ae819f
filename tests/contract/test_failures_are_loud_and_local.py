import math

import pytest
import torch

from tests.contract.cases import (
    every_backend,
    every_learner,
    every_sampler,
)
from torchbudget.core.description import describe


@every_learner
def test_bad_settings_are_named(case):
    for key, described in describe(case.cls).parameters.items():
        negative = () if key in getattr(case.cls, "defaults", ()) else (-1,)
        for value in (*negative, math.nan, "many") if described.per_run else ():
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
def test_a_run_that_overflows_is_marked(case, backend):
    x, y = case.stream(30)
    clean, learner = case.make(backend), case.make(backend)
    clean.learn(x, y)
    learner.learn(torch.stack([x, x * 1e200]), y.expand(2, -1), stream=[0, 1, 0])
    assert learner.status == [clean.status[0], "diverged", clean.status[2]]
