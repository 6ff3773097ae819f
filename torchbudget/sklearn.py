"""scikit-learn estimators that wrap one run of any learner."""

import warnings
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchbudget import user_code
from torchbudget.description import describe, movable
from torchbudget.labels import OneVsRest
from torchbudget.learner import Family, Learner
from torchbudget.registry import learner_classes

__all__ = ["AttributeBudgetRegressor", "SelectiveSamplingClassifier"]

_FLOATS = [np.float64, np.float32]
_OPTIONS = ("device", "backend")
_WAYS_OUT = {
    "diverged": "its numbers overflowed. Scale the columns, or lower its step size.",
    "stalled": "it declines labels though it has not seen every class. Raise its budget or warmup.",
}


class _Wrapper(BaseEstimator):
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
                cls = user_code.resolve(self.learner, Path.cwd())
            except user_code.UserCodeError as error:
                raise ValueError(f"learner = {self.learner!r}: {error}") from error
        is_learner = isinstance(cls, type) and issubclass(cls, Learner)
        if not (is_learner and describe(cls).family == self._family):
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
            if key not in self._built_with or not np.array_equal(value, self._built_with[key])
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


class AttributeBudgetRegressor(RegressorMixin, _Wrapper):
    """Linear regression from a few attributes of each training row.

    Args:
        learner: An attribute learner's class, or its name in a spec.
        shuffle: Whether ``fit`` shuffles the rows. ``partial_fit`` never does.
        random_state: Fixes the shuffle and the learner's draws.
        **keywords: The learner's own parameters, such as ``k``, and ``device`` and ``backend``.
            ``fit`` sets ``n_examples`` to the number of rows, unless it is given.

    Attributes:
        learner_: The trained module, with its counters.
    """

    _family = "attributes"

    def __init__(
        self,
        learner: str | type[Learner] = "adaptive-moments",
        *,
        shuffle: bool = True,
        random_state: Any = 0,
        **keywords: Any,
    ) -> None:
        self.learner, self.shuffle, self.random_state = learner, shuffle, random_state
        self.__dict__.update(keywords)

    @property
    def coef_(self) -> np.ndarray:
        return self.learner_.weight[0].numpy(force=True)

    @property
    def intercept_(self) -> float:
        return float(self.learner_.bias)

    @property
    def attributes_read_(self) -> int:
        return int(self.learner_.attributes_read)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and pass over the rows once."""
        self.__dict__.pop("learner_", None)
        return self._learn(X, y, whole_stream=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on with these rows, in the order given."""
        return self._learn(X, y, whole_stream=False)

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=_FLOATS)
        return self.learner_(X)[:, 0].numpy(force=True)

    def _learn(self, X: Any, y: Any, whole_stream: bool) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, reset=is_new, dtype=_FLOATS, y_numeric=True)
        defaults = {"n_examples": len(X)} if whole_stream else {}
        learner = self._new_learner(X.shape[1], **defaults) if is_new else self._going_on()
        learner.learn(X, y, order=self._order(learner, len(X), whole_stream and self.shuffle))
        self.learner_ = learner
        self._warn_of_status()
        return self


class SelectiveSamplingClassifier(ClassifierMixin, _Wrapper):
    """A classifier that learns only from the labels that it asks for. Rows may be sparse.

    Args:
        learner: A sampler's class, or its name in a spec. Several classes go through OneVsRest.
        fit_intercept: Append a constant 1 to each row.
        normalize: Then scale each training row to unit length. That helps after a StandardScaler
            and harms on columns of unlike scale. An RBF kernel ignores both switches.
        shuffle: Whether ``fit`` shuffles the rows. ``partial_fit`` never does.
        random_state: Fixes the shuffle and the sampler's draws.
        **keywords: The sampler's own parameters, such as ``rate`` and ``max_labels``, and
            ``device`` and ``backend``.

    Attributes:
        learner_: The trained module, with its counters.
        queried_: For each row of the last call, whether its label was asked for.
    """

    _family = "labels"

    classes_: np.ndarray

    def __init__(
        self,
        learner: str | type[Learner] = "ss",
        *,
        fit_intercept: bool = True,
        normalize: bool = False,
        shuffle: bool = True,
        random_state: Any = 0,
        **keywords: Any,
    ) -> None:
        self.learner, self.shuffle, self.random_state = learner, shuffle, random_state
        self.fit_intercept, self.normalize = fit_intercept, normalize
        self.__dict__.update(keywords)

    @property
    def coef_(self) -> np.ndarray:
        """[1, features] for two classes, else [classes, features]."""
        return self._weights()[:, : self.n_features_in_]

    @property
    def intercept_(self) -> np.ndarray:
        return self._weights()[:, self.n_features_in_ :].sum(1)

    @property
    def labels_queried_(self) -> int:
        return int(self.learner_.labels_queried)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and pass over the rows once."""
        self.__dict__.pop("learner_", None)
        return self._learn(X, y, None, self.shuffle)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on with these rows, in the order given.

        The first call fixes the classes: those of ``classes``, or else those in ``y``.
        """
        return self._learn(X, y, classes, shuffle=False)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the margins: [rows] for the second of two classes, else [rows, classes]."""
        rows = self._rows(X)
        return self.learner_(rows)[:, 0].numpy(force=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, classes], calibrated on the margins that each label met before it came."""
        rows = self._rows(X)
        if self.normalize and self._keywords.get("kernel") != "rbf":
            rows = normalize(rows)  # as those margins' rows were
        return self.learner_.predict_proba(rows)[:, 0].numpy(force=True)

    def predict(self, X: Any) -> np.ndarray:
        margins = self.decision_function(X)
        return self.classes_[margins.argmax(1) if margins.ndim > 1 else (margins > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_FLOATS)
        return _with_constant(X) if self.learner_.n_features > X.shape[1] else X

    def _weights(self) -> np.ndarray:
        return np.atleast_2d(self.learner_.weight[0].numpy(force=True))

    def _learn(self, X: Any, y: Any, given_classes: Any, shuffle: bool) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, reset=is_new, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        classes = self._checked_classes(y, given_classes, is_new)
        codes = _codes(y, classes)
        if self._keywords.get("kernel") != "rbf":
            X = _with_constant(X) if self.fit_intercept else X
            X = normalize(X) if self.normalize else X
        learner = self._new_learner(X.shape[1]) if is_new else self._going_on()
        if len(classes) == 2:
            codes = 2 * codes - 1
        elif is_new:
            learner = OneVsRest(learner, len(classes))
        order = self._order(learner, len(y), shuffle)
        queried = learner.learn(X, codes, order=order, trace=True).queried[0].numpy(force=True)
        self.learner_, self.classes_, self.queried_ = learner, classes, queried[order.argsort()]
        self._warn_of_status()
        return self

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


def _with_constant(X: Any) -> Any:
    ones = np.ones((X.shape[0], 1))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
    return np.hstack([X, ones])
