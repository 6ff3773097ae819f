"""Every learner in the registry, two as users write them, the other forms of some, and rows."""

import os
from dataclasses import dataclass, field

import pytest

from tests.contract.own_learners import Band, UniformSGD
from torchbudget.checking.subject import N_ROWS, Subject
from torchbudget.checking.subject import assert_close as assert_close
from torchbudget.checking.subject import assert_identical as assert_identical
from torchbudget.checking.subject import outcome as outcome
from torchbudget.core.description import describe
from torchbudget.registry import learner_classes

DEVICE = os.environ.get("TORCHBUDGET_TEST_DEVICE", "cpu")
BACKENDS = os.environ.get("TORCHBUDGET_TEST_BACKENDS", "reference,cpu").split(",")
N_FEATURES = 7
CLASSES = learner_classes() | {"band": Band, "uniform-sgd": UniformSGD}

# Settings under which fifty rows reach every branch: past the warm-up, and into a second phase.
_BRISK = {"warmup": 3, "threshold": 0.1, "eta": 0.05, "n_examples": N_ROWS, "kappa": 0.4}


@dataclass(frozen=True)
class Case:
    name: str
    options: dict = field(default_factory=dict)
    n_classes: int = 0

    @property
    def cls(self):
        return CLASSES[self.name]

    @property
    def reads_attributes(self):
        return self.subject().reads_attributes

    def __str__(self):
        details = [f"{key}={value}" for key, value in self.options.items()]
        return ",".join([self.name, *details, *["classes"] * bool(self.n_classes)])

    def subject(self, backend=BACKENDS[-1]):
        brisk = {
            key: value for key, value in _BRISK.items() if key in describe(self.cls).parameters
        }
        options = brisk | self.options | {"backend": backend, "device": DEVICE}
        return Subject(self.cls, options, N_FEATURES, self.n_classes, n_interrupts=50)

    def make(self, backend=BACKENDS[-1], **options):
        return self.subject(backend).make(**options)

    def stream(self, n_rows=N_ROWS, seed=0):
        return self.subject().stream(n_rows, seed)

    def other_label(self, y):
        return self.subject().other_label(y)


CASES = [Case(name) for name in CLASSES] + [
    Case("ss", {"form": "dual"}),
    Case("dgs", {"kernel": "rbf"}),
    Case("ssmd", {"rate": 0.3}),
    Case("two-phase-aerr", {"n_examples": None, "k": 3}),
    Case("adaptive-moments", n_classes=3),
    Case("ss", n_classes=3),
    Case("sole", {"kernel": "rbf"}, n_classes=3),
    Case("paa", n_classes=3),
    Case("uniform-sgd", n_classes=3),
    Case("adaptive-moments", {"bend": True}),
]


def _over(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


every_learner = _over(CASES)
every_attribute_learner = _over([case for case in CASES if case.reads_attributes])
every_sampler = _over([case for case in CASES if not case.reads_attributes])
every_backend = pytest.mark.parametrize("backend", BACKENDS)
