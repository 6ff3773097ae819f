"""Several classes from any sampler, or from AdaptiveMoments."""

import copy
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

from torch import Tensor, nn

from torchbudget.core.classes import MAX_CLASSES
from torchbudget.core.learner import Learner
from torchbudget.core.saving import check_keys
from torchbudget.core.settings import SettingError

_SHARED = frozenset(
    {"learn", "learn_from", "teach", "ask", "tell", "forget", "pending", "to_linear", "status"}
    | {"predict", "predict_proba", "classes", "set_budget", "feature_names"}
    | {"n_features", "n_runs", "device", "dtype", "seed", "weight", "bias"}
    | {"examples_seen", "labels_queried", "examples_stored"}
    | {"attributes_read", "cost", "prices", "learn_by_fetching"}
    | {"request", "tell_values", "tell_outcome"}
    | {"online_mistakes", "online_precision", "online_recall", "online_f1"}
)


class OneVsRest(nn.Module):
    """One weight vector a class over one shared matrix; a query buys the whole label, once.

    The sampler's rule sees half the gap between the two highest margins. Labels are the numbers
    0 to ``n_classes − 1``. The module has the sampler's methods and counters; ``weight`` is
    [runs, classes, features]. Around AdaptiveMoments, one set of reads serves all the classes.

    Args:
        sampler: A sampler or an AdaptiveMoments that has learnt nothing yet. It is copied.
    """

    sampler: Any

    def __init__(self, sampler: Learner, n_classes: int) -> None:
        super().__init__()
        if not (isinstance(sampler, Learner) and hasattr(sampler, "_add_heads")):
            raise TypeError(
                f"OneVsRest wraps a sampler such as SS(d), or AdaptiveMoments, not {sampler!r}."
            )
        if not isinstance(n_classes, Integral) or not 2 <= n_classes <= MAX_CLASSES:
            reason = f"must be a whole number from 2 to {MAX_CLASSES:,}."
            raise SettingError("n_classes", n_classes, reason)
        counts = ("examples_seen", "class_counts", "extra_targets")  # the last two count teaching
        if any(getattr(sampler, name).any() for name in counts if hasattr(sampler, name)):
            raise ValueError("OneVsRest needs a learner that has learnt nothing yet.")
        self.n_classes = int(n_classes)
        self.sampler = copy.deepcopy(sampler)
        self.sampler._add_heads(self.n_classes)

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
        return sampler is not None and (name in _SHARED or name in sampler._all_domains())
