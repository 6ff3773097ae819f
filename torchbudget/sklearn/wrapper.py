"""What the estimators share: a learner's keywords as parameters, and classes in any coding."""

import warnings
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from torchbudget.core.description import describe, movable
from torchbudget.core.learner import Learner
from torchbudget.core.runs import Family
from torchbudget.registry import learner_classes
from torchbudget.user_code import finding

FLOATS = [np.float64, np.float32]
_OPTIONS = ("device", "backend")
_WAYS_OUT = {
    "diverged": "its numbers overflowed. Scale the columns, or lower its step size.",
    "stalled": "it declines labels though it has not seen every class. Raise its budget or warmup.",
}


class Wrapper(BaseEstimator):
    """Holds a learner's keywords as estimator parameters, so that searches can set them."""

    _family: ClassVar[Family]

    learner: str | type[Learner]
    shuffle: bool
    random_state: Any
    learner_: Any

    @property
    def _keywords(self) -> dict[str, Any]:
        """The attributes that are neither the estimator's own parameters, private nor fitted."""
        own = self._get_param_names()
        return {k: v for k, v in self.__dict__.items() if k not in own and k == k.strip("_")}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep=False) | self._keywords

    def set_params(self, **params: Any) -> Self:
        # A search may set the learner after its keywords, so their names are checked in `fit`.
        self.__dict__.update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def _learner_class(self) -> Any:
        family = {n: c for n, c in learner_classes().items() if describe(c).family == self._family}
        cls = family.get(self.learner) if isinstance(self.learner, str) else self.learner
        if isinstance(self.learner, str) and ":" in self.learner:
            try:
                cls = finding.resolve(self.learner, Path.cwd())
            except finding.UserCodeError as error:
                raise ValueError(f"learner = {self.learner!r}: {error}") from error
        if not (
            isinstance(cls, type)
            and issubclass(cls, Learner)
            and describe(cls).family == self._family
        ):
            raise ValueError(
                f"learner = {self.learner!r}: {type(self).__name__} takes the class or the name "
                f"of one of {', '.join(family)}, or your own class or its 'module:name', "
                "followed by its parameters as keywords."
            )
        return cls

    def _new_learner(self, n_features: int, **defaults: Any) -> Any:
        cls = self._learner_class()
        known = [*describe(cls).parameters, *_OPTIONS]
        if unknown := [key for key in self._keywords if key not in known]:
            raise ValueError(
                f"{cls.__name__} has no parameter {unknown[0]!r}. This estimator takes "
                f"{', '.join([*self._get_param_names(), *known])}."
            )
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        keywords = {key: defaults[key] for key in defaults if key in known} | self._keywords
        learner = cls(n_features, seed=seed, dtype=torch.float64, **keywords)
        self._built_with = self._keywords
        if learner.n_runs > 1:
            raise ValueError(
                f"an estimator holds one run, but {self._keywords} makes {learner.n_runs}. "
                "Give each parameter one value, or search over them with GridSearchCV."
            )
        return learner

    def _going_on(self) -> Any:
        """Return the learner so far, under the budgets that ``set_params`` has changed since."""
        changed = {
            key: value
            for key, value in self._keywords.items()
            if key not in self._built_with or not _is_same(value, self._built_with[key])
        }
        budgets = {
            key: changed.pop(key) for key in movable(self._learner_class()) if key in changed
        }
        self.learner_.set_budget(**budgets)
        if changed:
            message = f"partial_fit cannot change {', '.join(changed)}; that needs a new fit."
            warnings.warn(message, stacklevel=4)
        self._built_with = self._keywords
        return self.learner_

    def _order(self, learner: Any, n_rows: int, shuffle: bool) -> np.ndarray:
        if not shuffle:
            return np.arange(n_rows)
        return np.random.default_rng(int(learner.seed) % 2**64).permutation(n_rows)

    def _warn_of_status(self) -> None:
        if (status := self.learner_.status[0]) != "ok":
            message = f"{self._learner_class().__name__} has {status}: {_WAYS_OUT[status]}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


class Classifier(ClassifierMixin, Wrapper):
    classes_: np.ndarray

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and pass over the rows once."""
        self.__dict__.pop("learner_", None)
        return self._learn(X, y, None, whole_stream=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on with these rows, in the order given.

        The first call fixes the classes: those of ``classes``, or else those in ``y``.
        """
        return self._learn(X, y, classes, whole_stream=False)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the margins: [rows] for the second of two classes, else [rows, classes]."""
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        margins = self.decision_function(X)
        return self.classes_[margins.argmax(1) if margins.ndim > 1 else (margins > 0).astype(int)]

    def _learn(self, X: Any, y: Any, given_classes: Any, whole_stream: bool) -> Self:
        raise NotImplementedError

    def _coded(self, y: np.ndarray, given: Any, is_new: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes, and each label's position among them."""
        check_classification_targets(y)
        classes = self._checked_classes(y, given, is_new)
        return classes, _codes(y, classes)

    def _checked_classes(self, y: np.ndarray, given: Any, is_new: bool) -> np.ndarray:
        if not is_new:
            if given is not None and np.unique(given).tolist() != self.classes_.tolist():
                raise ValueError(
                    f"classes = {np.unique(given).tolist()} differs from those of the first call, "
                    f"{self.classes_.tolist()}."
                )
            return self.classes_
        classes = np.unique(y if given is None else given)
        if len(classes) < 2:
            raise ValueError(
                f"there is only one class, {classes.tolist()}, and two are needed. "
                "If others come later, name them all in partial_fit(classes=...)."
            )
        return classes


def _codes(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position. Labels are compared as Python values, so 1 is not "1"."""
    position = {label: code for code, label in enumerate(classes.tolist())}
    labels, which = np.unique(y, return_inverse=True)
    if strangers := [label for label in labels.tolist() if label not in position]:
        raise ValueError(
            f"y holds {strangers[:5]}, but the classes are {classes.tolist()}; nothing was learnt."
        )
    return np.array([position[label] for label in labels.tolist()])[which]


def _is_same(a: Any, b: Any) -> bool:
    """Panels are ragged lists, which NumPy cannot compare."""
    is_ragged = isinstance(a, list | tuple) and isinstance(b, list | tuple)
    return a is b or (str(a) == str(b) if is_ragged else np.array_equal(a, b))
