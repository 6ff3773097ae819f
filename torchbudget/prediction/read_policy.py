"""ReadPolicy: a user's own rule for the next read."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchbudget.core.settings import SettingError
from torchbudget.user_code import own

BUILT_IN = ("auto", "fixed", "random")
INPUTS = ("gains", "prices", "values", "probabilities", "uniform")


class ReadPolicy:
    """A rule for an Acquirer's next read, in plain torch for one example.

    A subclass has a static method ``scores``, which returns [features]. The highest that is unread
    and fits the budget is read. It may name any of these, and the parameters in ``defaults``:

    - ``gains`` [features]: what each read is expected to tell; with losses, the money saved.
    - ``prices`` [features]: what each would add to the bill now, with any panel's fee.
    - ``values`` [features]: what was read, and NaN elsewhere. A category is its number.
    - ``probabilities`` [classes], from the reads so far.
    - ``uniform`` [features], from 0 to 1, drawn from the run's seed and the results so far.
    """

    defaults: ClassVar[Mapping[str, float]] = {}


def checked(policy: Any) -> Any:
    """Return one of our policies' names, or a user's class."""
    if not (isinstance(policy, type) and issubclass(policy, ReadPolicy)) and policy not in BUILT_IN:
        reason = f"must be {', '.join(map(repr, BUILT_IN))} or a subclass of ReadPolicy."
        raise SettingError("policy", policy, reason)
    return policy


def inputs_of(policy: type[ReadPolicy]) -> tuple[str, ...]:
    return own.arguments(policy, "scores", [*INPUTS, *own.domains(policy)])


def scores_of(policy: Any, given: dict[str, Tensor], is_open: Tensor) -> Tensor:
    """Return each node's ranks of its scores, [nodes, features], for inputs [nodes, ...].

    A rule that vmap cannot take, such as one that branches on a value, runs once for each node.
    """

    def one(_: Tensor, *values: Tensor) -> Tensor:
        scores = policy.scores(**dict(zip(given, values, strict=True)))
        return (
            scores if isinstance(scores, Tensor) else torch.as_tensor(scores, device=is_open.device)
        )

    def copies() -> list[Tensor]:  # a rule may write to what it is given
        return [is_open, *(value.clone() for value in given.values())]

    with own.blamed(policy, "scores"):
        try:
            scores = torch.vmap(one)(*copies())
        except (RuntimeError, TypeError, ValueError):
            scores = torch.stack([one(*values) for values in zip(*copies(), strict=True)])
    if scores.shape != is_open.shape:
        cause = f"must return [{is_open.shape[1]}], a score a column, not {list(scores.shape[1:])}."
        raise own.LearnerError(policy, "scores", cause)
    scores = scores.to(is_open.device, torch.float64)
    if ((is_open & scores.isnan()).sum(1) == is_open.sum(1).clamp_min(1)).any():
        raise own.LearnerError(policy, "scores", "gave NaN for every column that can be read.")
    # Ranks keep every digit's order, and put NaN last.
    scores = scores.nan_to_num(-torch.inf)
    return -scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1, stable=True)
