"""Several classes from any sampler, from AdaptiveMoments, or from a user's attribute learner."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from torchbudget.core.classes import Coding, Label, check_count, distinct
from torchbudget.core.description import describe
from torchbudget.core.learner import Learner
from torchbudget.core.saving import check_keys
from torchbudget.core.settings import SettingError

_SHARED = frozenset(
    {"learn", "learn_from", "teach", "ask", "tell", "forget", "pending", "to_linear", "status"}
    | {"predict", "predict_proba", "classes", "set_budget", "feature_names"}
    | {"n_features", "n_runs", "device", "dtype", "seed", "weight", "bias"}
    | {"examples_seen", "labels_queried", "examples_stored"}
    | {"attributes_read", "cost", "prices", "learn_by_fetching"}
    | {"coefficients", "footprint", "step_seconds", "runs_users_code", "is_steered"}
    | {"confidence", "price_list", "gaussian", "bent_coefficients", "scales_itself"}
    | {"request", "tell_values", "tell_outcome"}
    | {"online_mistakes", "online_precision", "online_recall", "online_f1"}
)


class OneVsRest(nn.Module):
    """One weight vector a class over one shared matrix; a query buys the whole label, once.

    The sampler's rule sees half the gap between the two highest margins. The module has the
    sampler's methods and counters; ``weight`` is [runs, classes, features]. Around an attribute
    learner, one set of reads serves all the classes.

    Args:
        sampler: A learner that has learnt nothing yet. It is copied.
        n_classes: The labels are the numbers below this. Or the classes themselves, such as names.
    """

    sampler: Any

    def __init__(self, sampler: Learner, n_classes: int | Sequence[Label]) -> None:
        super().__init__()
        if not (isinstance(sampler, Learner) and sampler.takes_classes):
            raise TypeError(
                "OneVsRest wraps a sampler such as SS(d), AdaptiveMoments or your own "
                f"AttributeLearner, not {sampler!r}."
            )
        self.sampler = sampler.with_classes(_coding(n_classes))
        self.n_classes = len(self.sampler.classes)

    @classmethod
    def around(cls, sampler: Learner) -> Self:
        """Return the module for a learner that has its classes already, as a loaded one does."""
        model = cls.__new__(cls)
        nn.Module.__init__(model)
        model.n_classes, model.sampler = len(sampler.classes or ()), sampler
        return model

    def forward(self, x: Any) -> Tensor:
        """Return the margins, [rows, runs, classes]."""
        return self.sampler(x)

    def select(self, runs: int | Sequence[int] | Tensor) -> Self:
        """Return a new module that holds copies of these runs."""
        return copy.deepcopy(self, {id(self.sampler): self.sampler.select(runs)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name) if self._is_inner(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_inner(name):
            setattr(self.sampler, name, value)
        else:
            super().__setattr__(name, value)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Take all of a state, or raise and change nothing."""
        if strict:
            check_keys(state_dict, [name for name in state_dict if name.startswith("sampler.")])
        return super().load_state_dict(state_dict, strict, assign)

    def _is_inner(self, name: str) -> bool:
        sampler: Any = self.__dict__.get("_modules", {}).get("sampler")
        if sampler is None or name == "sampler" or name.startswith("_"):
            return False
        if name in _SHARED:
            return True
        parameter = describe(type(sampler)).parameters.get(name)
        return parameter is not None and parameter.per_run

    def to(self, *given: Any, **named: Any) -> Self:
        self.sampler.to(*given, **named)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")


def _coding(n_classes: Any) -> Coding:
    if isinstance(n_classes, str) or not np.ndim(n_classes):
        return Coding.numbered(check_count(n_classes))
    listed = distinct(list(n_classes))
    if len(listed) != len(n_classes) or len({isinstance(label, str) for label in listed}) > 1:
        raise SettingError("n_classes", n_classes, "must list each class once, all of one kind.")
    check_count(len(listed))
    return Coding(tuple(listed))
