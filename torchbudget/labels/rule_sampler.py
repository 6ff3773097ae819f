"""The base of users' own query rules."""

from typing import Any, ClassVar

import torch

from torchbudget.core.errors import warn
from torchbudget.core.settings import Domain, PerRun, check_switch
from torchbudget.engines.rules import Rule, rule_of
from torchbudget.engines.rules.program import INPUTS
from torchbudget.engines.sampler import Variant
from torchbudget.labels.base import RATE
from torchbudget.labels.least_squares import LeastSquaresOptions, LeastSquaresSampler
from torchbudget.user_code import own

_OPTIONS = ("rate", "mistakes_only", *LeastSquaresOptions.__annotations__)
_WARNED: set[Rule] = set()


class RuleSampler(LeastSquaresSampler):
    """Regularised least squares under your own query rule, with all else that SS has.

    A subclass declares its per-run parameters in ``defaults``, and a static method ``asks`` that
    returns whether one run wants the label. It takes, by name, any of those parameters and of:

        margin: w·x. With several classes, half the gap between the two best margins.
        variance: xᵀPx.
        norm: ‖x‖².
        step: The row's number, from 1.
        stored, asked: The rows stored and the labels asked for, before this row.
        coin: A uniform draw from the run's own stream.
        level: The steering by ``rate``, else 1. It is above 1 while the run is behind its budget.

    Args:
        rate: The share of labels to ask for.
        mistakes_only: Store only the rows that were predicted wrongly.
    """

    defaults: ClassVar[dict[str, float]] = {}

    _domains = {"rate": RATE}
    _for_engine = ("rate",)

    def __init__(
        self, n_features: int, *, rate: PerRun = None, mistakes_only: bool = False, **options: Any
    ) -> None:
        own.refuse_clashes(type(self), {*INPUTS, *_OPTIONS, *self._reserved_names()})
        parameters = own.take_parameters(type(self), options, _OPTIONS)
        self._variant = Variant(mistakes_only=check_switch("mistakes_only", mistakes_only))
        super().__init__(n_features, {**parameters, "rate": rate}, **options)

    @classmethod
    def _all_domains(cls) -> dict[str, Domain]:
        return own.domains(cls) | super()._all_domains()

    @classmethod
    def _own_defaults(cls) -> dict[str, float]:
        return {name: float(cls.defaults[name]) for name in own.domains(cls)}

    def _make_rule(self) -> Rule:
        cls = type(self)
        values = dict.fromkeys(INPUTS, 2.0) | {"coin": 0.5}
        values |= {name: float(getattr(self, name)[0]) for name in cls.defaults}
        trial = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        answer = own.call(cls, "asks", trial)
        with own.blamed(cls, "asks"):
            found = torch.as_tensor(answer if answer is not None else [])
        if found.dtype != torch.bool or found.dim():
            cause = f"must return one truth value, of shape [], but returned {answer!r}."
            raise own.LearnerError(cls, "asks", cause)
        rule = rule_of(cls.asks, own.arguments(cls, "asks", trial))
        if rule.obstacle and self.backend != "reference" and rule not in _WARNED:
            _WARNED.add(rule)
            warn(
                f"{cls.__name__}.asks cannot be compiled, because of {rule.obstacle}. "
                "It runs on the reference backend, which is far slower."
            )
        return rule
