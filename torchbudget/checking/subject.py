"""A learner class under test: how to build it, rows to feed it, and what can be seen of it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torchbudget.core.description import describe
from torchbudget.labels import OneVsRest

N_ROWS = 50
_COUNTERS = ("examples_seen", "attributes_read", "labels_queried", "examples_stored")


@dataclass(frozen=True)
class Subject:
    cls: Any
    options: dict[str, Any] = field(default_factory=dict)
    n_features: int = 7
    n_classes: int = 0  # above 0, a stream learner runs inside OneVsRest
    n_interrupts: int = 10

    @property
    def reads_attributes(self) -> bool:
        return describe(self.cls).family == "attributes"

    def make(self, **options: Any) -> Any:
        options = {"seed": (3, 7, 9), "dtype": torch.float64, **self.options, **options}
        learner = self.cls(options.pop("n_features", self.n_features), **options)
        return OneVsRest(learner, self.n_classes) if self.n_classes else learner

    @property
    def cap(self) -> str:
        return "max_attributes" if self.reads_attributes else "max_labels"

    @property
    def counter(self) -> str:
        return "attributes_read" if self.reads_attributes else "labels_queried"

    def trained(self, pair: Any = None, **options: Any) -> Any:
        learner = self.make(**options)
        x, y = self.stream()
        learner.learn(x, self.coded(y, pair))
        return learner

    def go_on(self, thing: Any, pair: Any = None) -> None:
        """Have it buy some more."""
        x, y = self.stream(20, seed=2)
        thing.learn(x, self.coded(y, pair))

    def rows_to_load(self) -> Tensor | None:
        return None

    def coded(self, y: Tensor, pair: Any) -> Tensor:
        """Return labels of ±1 in another coding."""
        if pair is None or self.n_classes:
            return y
        return torch.tensor(pair, device=y.device)[(y > 0).long()]

    def stream(self, n_rows: int = N_ROWS, seed: int = 0) -> tuple[Tensor, Tensor]:
        generator, device = torch.Generator().manual_seed(seed), self.options.get("device")
        x = torch.randn(n_rows, self.n_features, generator=generator, dtype=torch.float64)
        noisy = x + 0.3 * torch.randn(x.shape, generator=generator)
        y = noisy[:, : self.n_classes].argmax(1) if self.n_classes else noisy[:, :2].sum(1).sign()
        return torch.nn.functional.normalize(x).to(device), y.double().to(device)

    def other_label(self, y: Tensor) -> Tensor:
        return (y + 1) % self.n_classes if self.n_classes else -y


def outcome(learner: Any, runs: Any = slice(None)) -> dict[str, Tensor]:
    """Return what a user can see of these runs: predictions on fixed rows, and the counters."""
    generator, d = torch.Generator().manual_seed(99), learner.n_features
    probe = torch.randn(d + 2, d, generator=generator, dtype=torch.float64) / 3
    seen = {"predictions": learner(probe).transpose(0, 1)}
    seen |= {name: getattr(learner, name).clone() for name in _COUNTERS if hasattr(learner, name)}
    return {name: value.cpu()[runs] for name, value in seen.items()}


def assert_close(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9, equal_nan=True)


def assert_identical(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def expect(condition: Any, otherwise: str) -> None:
    """``assert`` would vanish under ``python -O``."""
    if not condition:
        raise AssertionError(otherwise)


def expect_refusal(learner: Any, cause: str, call: Any, *given: Any, **named: Any) -> None:
    """The call must raise with these words, and leave the learner as it was."""
    before = learner.state_dict()
    try:
        call(*given, **named)
    except ValueError as error:
        expect(cause in str(error), f"an error should have said {cause!r}, but said: {error}")
    else:
        raise AssertionError(f"there was no error about {cause!r}.")
    assert_identical(learner.state_dict(), before)
