"""The checks of ``check_learner``, on every family, learner and form."""

import itertools
from dataclasses import replace

import pytest
import torch

import torchbudget as tb
from tests.contract.cases import BACKENDS, CASES, DEVICE, every_backend
from tests.contract.own_learners import Cheap, Dense, Far
from torchbudget.checking import CHECKS, independence, subject_of

# These do not depend on the backend, or compare it with the reference themselves.
ON_ONE_BACKEND = [
    check
    for check in CHECKS
    if check.promise in (5, 7, 8)
    or check.run
    in (independence.backends_agree, independence.bad_input_is_refused_before_any_change)
]


def over(checks):
    pairs = [
        (case, check) for check in checks for case in CASES if check.applies_to(case.subject())
    ]
    ids = [f"{check.run.__name__}-{case}" for case, check in pairs]
    return pytest.mark.parametrize(("case", "check"), pairs, ids=ids)


@over([check for check in CHECKS if check not in ON_ONE_BACKEND])
@every_backend
def test_on_each_backend(case, check, backend):
    check.run(case.subject(backend))


@over(ON_ONE_BACKEND)
def test_on_the_fastest_backend(case, check):
    check.run(case.subject(BACKENDS[-1]))


def network(n_features, n_classes):
    return torch.nn.Linear(n_features, n_classes)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (tb.PoolSampler, {}),
        (Dense, {"power": 0.5}),
        pytest.param(Far, {"model": network, "epochs": 3}, marks=pytest.mark.long),
        (tb.BestSubset, {}),
        (tb.EarlyExit, {}),
        pytest.param(tb.Acquirer, {}, marks=pytest.mark.long),
        (Cheap, {}),
    ],
)
def test_pools_and_predictors(cls, options):
    tb.check_learner(cls, **options, device=DEVICE)


@pytest.mark.parametrize("cls", [tb.PoolSampler, tb.BestSubset, tb.EarlyExit, tb.Acquirer])
def test_pools_and_predictors_answer_the_same_calls_on_several_classes(cls):
    subject = replace(subject_of(cls, {"device": DEVICE}), n_classes=3)
    for check in CHECKS:
        if check.promise == 8:
            check.run(subject)


@pytest.mark.filterwarnings("ignore:Careless")
@pytest.mark.parametrize("base", [tb.PoolStrategy, tb.ReadPolicy])
def test_a_rule_with_randomness_or_state_of_its_own_is_named(base):
    calls = itertools.count()

    class Careless(base):
        @staticmethod
        def scores(uniform):
            return torch.rand(uniform.shape).roll(next(calls))

    with pytest.raises(AssertionError, match=r"Careless breaks promise [23]"):
        tb.check_learner(Careless)
