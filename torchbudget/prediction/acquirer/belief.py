"""What the reads of an example say of its class, and what a further read would tell."""

from typing import NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

# The first axis of each tensor is the node: one history of reads, which many rows may share.
State: TypeAlias = tuple[Tensor, ...]

# The reads after which the probabilities are calibrated; between these, the power is interpolated.
DEPTHS = (1, 2, 4, 8, 16)
_LEAST_PROBABILITY = 1e-4
# In gains, a class counts for at least this, so that a sure node still looks for a rival.
LEAST_SHARE = 1e-4


class Model(Protocol):
    """The columns and the class jointly. An observed value is NaN where the result was empty."""

    @property
    def node_bytes(self) -> int: ...

    @property
    def varies(self) -> Tensor:
        """Which columns [features] can tell anything."""

    def start(self) -> State: ...

    def observe(self, state: State, column: Tensor, value: Tensor) -> State:
        """Return the nodes after one more read each. It may reuse the tensors of ``state``."""

    def judge(self, state: State, depth: int | None) -> tuple[Tensor, Tensor | None]:
        """Return the probabilities [nodes, classes] and, given the reads so far, gains.

        A gain [nodes, features] is the fall in impurity expected from reading a column: Gini's for
        two classes, which lies close to the error, and entropy for more, which also rewards ruling
        classes out.
        """

    def outcome(self, column: Tensor, value: Tensor) -> Tensor:
        """Return numbers that are equal where two values have the same effect."""


class Belief(NamedTuple):
    """The mean of one or two models, calibrated."""

    models: list[Model]
    powers: Tensor  # [DEPTHS]: probabilities are raised to these

    @property
    def varies(self) -> Tensor:
        return torch.stack([model.varies for model in self.models]).any(0)

    def start(self) -> list[State]:
        return [model.start() for model in self.models]

    def observe(self, states: list[State], column: Tensor, value: Tensor) -> list[State]:
        return [m.observe(s, column, value) for m, s in zip(self.models, states, strict=True)]

    def judge(
        self, states: list[State], n_seen: Tensor, depth: int | None
    ) -> tuple[Tensor, Tensor | None]:
        verdicts = [m.judge(s, depth) for m, s in zip(self.models, states, strict=True)]
        probabilities = torch.stack([verdict[0] for verdict in verdicts]).mean(0)
        gains = [gain for _, gain in verdicts if gain is not None]
        place = n_seen.clamp(1, DEPTHS[-1]).double().log2()
        low, high = self.powers[place.floor().long()], self.powers[place.ceil().long()]
        power = low.lerp(high, place.frac()).where(n_seen > 0, 1)
        return calibrated(probabilities, power[:, None]), sum(
            gains[1:], gains[0]
        ) if gains else None

    def outcome(self, column: Tensor, value: Tensor) -> Tensor:
        """The models are in order of how finely they tell values apart."""
        return self.models[-1].outcome(column, value)


def calibrated(probabilities: Tensor, power: Tensor) -> Tensor:
    floor = _LEAST_PROBABILITY / probabilities.shape[-1]
    return ((probabilities + floor).log() * power).softmax(-1)
