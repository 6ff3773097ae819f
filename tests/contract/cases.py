"""Every learner in the registry, the other forms of some, and a short stream to try them on."""

import os
from dataclasses import dataclass, field

import pytest
import torch

import torchbudget as tb
from torchbudget.attributes.base import AttributeLearner
from torchbudget.description import describe
from torchbudget.registry import learner_classes

DEVICE = os.environ.get("TORCHBUDGET_TEST_DEVICE", "cpu")
BACKENDS = os.environ.get("TORCHBUDGET_TEST_BACKENDS", "reference,cpu").split(",")
N_FEATURES, N_ROWS = 7, 50

# Settings under which fifty rows reach every branch: past the warm-up, and into a second phase.
_BRISK = {"warmup": 3, "threshold": 0.1, "eta": 0.05, "n_examples": N_ROWS, "kappa": 0.4}


@dataclass(frozen=True)
class Case:
    name: str
    options: dict = field(default_factory=dict)
    n_classes: int = 0

    @property
    def cls(self):
        return learner_classes()[self.name]

    @property
    def reads_attributes(self):
        return issubclass(self.cls, AttributeLearner)

    def __str__(self):
        details = [f"{key}={value}" for key, value in self.options.items()]
        return ",".join([self.name, *details, *["classes"] * bool(self.n_classes)])

    def make(self, backend=BACKENDS[-1], seed=(3, 7, 9), device=DEVICE, **options):
        brisk = {
            key: value for key, value in _BRISK.items() if key in describe(self.cls).parameters
        }
        options = {**brisk, **self.options, **options, "dtype": torch.float64}
        learner = self.cls(N_FEATURES, seed=seed, backend=backend, device=device, **options)
        return tb.OneVsRest(learner, self.n_classes) if self.n_classes else learner

    def stream(self, n_rows=N_ROWS, seed=0):
        generator = torch.Generator().manual_seed(seed)
        x = torch.randn(n_rows, N_FEATURES, generator=generator, dtype=torch.float64)
        noisy = x + 0.3 * torch.randn(x.shape, generator=generator)
        y = noisy[:, : self.n_classes].argmax(1) if self.n_classes else noisy[:, :2].sum(1).sign()
        return torch.nn.functional.normalize(x).to(DEVICE), y.double().to(DEVICE)

    def other_label(self, y):
        return (y + 1) % self.n_classes if self.n_classes else -y


CASES = [Case(name) for name in learner_classes()] + [
    Case("ss", {"form": "dual"}),
    Case("dgs", {"kernel": "rbf"}),
    Case("ssmd", {"rate": 0.3}),
    Case("two-phase-aerr", {"n_examples": None, "k": 3}),
    Case("ss", n_classes=3),
    Case("sole", {"kernel": "rbf"}, n_classes=3),
    Case("paa", n_classes=3),
]


def _over(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


every_learner = _over(CASES)
every_attribute_learner = _over([case for case in CASES if case.reads_attributes])
every_sampler = _over([case for case in CASES if not case.reads_attributes])
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def outcome(learner, runs=slice(None)):
    """Return what a user can see of these runs: predictions on fixed rows, and the counters."""
    generator = torch.Generator().manual_seed(99)
    probe = torch.randn(N_FEATURES + 2, N_FEATURES, generator=generator, dtype=torch.float64) / 3
    seen = {"predictions": learner(probe).transpose(0, 1)}
    for name in ("examples_seen", "attributes_read", "labels_queried", "examples_stored"):
        if hasattr(learner, name):
            seen[name] = getattr(learner, name).clone()
    return {name: value.cpu()[runs] for name, value in seen.items()}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9, equal_nan=True)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
