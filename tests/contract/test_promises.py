"""The checks of ``check_learner``, on every learner and form."""

import pytest

from tests.contract.cases import BACKENDS, CASES, every_backend
from torchbudget.checking import CHECKS, independence

# These do not depend on the backend, or compare it with the reference themselves.
ON_ONE_BACKEND = [
    check
    for check in CHECKS
    if check.promise in (5, 7)
    or check.run
    in (independence.backends_agree, independence.bad_input_is_refused_before_any_change)
]


def over(checks):
    pairs = [(case, check) for check in checks for case in CASES if check.applies_to(case.cls)]
    ids = [f"{check.run.__name__}-{case}" for case, check in pairs]
    return pytest.mark.parametrize(("case", "check"), pairs, ids=ids)


@over([check for check in CHECKS if check not in ON_ONE_BACKEND])
@every_backend
def test_on_each_backend(case, check, backend):
    check.run(case.subject(backend))


@over(ON_ONE_BACKEND)
def test_on_the_fastest_backend(case, check):
    check.run(case.subject(BACKENDS[-1]))
