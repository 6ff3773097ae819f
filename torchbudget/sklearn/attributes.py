"""The estimators that pay for attributes."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from torchbudget.core.inputs import as_tensor
from torchbudget.core.learner import Learner
from torchbudget.engines.moments.bending import bent
from torchbudget.labels import OneVsRest
from torchbudget.sklearn.wrapper import FLOATS, Classifier, Wrapper


class _Buyer(Wrapper):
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
    def attributes_read_(self) -> int:
        return int(self.learner_.attributes_read)

    @property
    def cost_(self) -> float:
        """The money spent. Without prices, each read costs 1."""
        return float(getattr(self.learner_, "cost", self.learner_.attributes_read))

    def bent(self, X: Any) -> np.ndarray:
        """Return the rows as ``coef_`` weighs them: as they are, but for any bent column."""
        rows = self._rows(X)
        if self.learner_.coefficients() is not None:
            return rows
        centre, curve = (part.cpu() for part in self.learner_.bent_coefficients()[2:])
        return bent(as_tensor(rows, "X"), centre, curve).numpy()

    def _training_rows(self, X: Any, y: Any, is_new: bool, **checks: Any) -> tuple[Any, Any]:
        finite = "allow-nan" if self._keywords.get("empty") == "skip" else True
        return validate_data(
            self, X, y, reset=is_new, dtype=FLOATS, ensure_all_finite=finite, **checks
        )

    def _fresh(self, X: np.ndarray, whole_stream: bool, **defaults: Any) -> Any:
        length = {"n_examples": len(X)} if whole_stream else {}
        return self._new_learner(X.shape[1], **length, **defaults)

    def _pass_over(self, learner: Any, X: np.ndarray, y: np.ndarray, whole_stream: bool) -> None:
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            import pandas as pd  # which the caller's rows came in

            X = pd.DataFrame(X, columns=names, copy=False)  # prices may go by these names
        learner.learn(X, y, order=self._order(learner, len(X), whole_stream and self.shuffle))
        self.learner_ = learner

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=FLOATS)


class AttributeBudgetRegressor(RegressorMixin, _Buyer):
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

    @property
    def coef_(self) -> np.ndarray:
        return self.learner_.weight[0].numpy(force=True)

    @property
    def intercept_(self) -> float:
        return float(self.learner_.bias)

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and pass over the rows once."""
        self.__dict__.pop("learner_", None)
        return self._learn(X, y, whole_stream=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on with these rows, in the order given."""
        return self._learn(X, y, whole_stream=False)

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.learner_(rows)[:, 0].numpy(force=True)

    def _learn(self, X: Any, y: Any, whole_stream: bool) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        X, y = self._training_rows(X, y, is_new, y_numeric=True)
        learner = self._fresh(X, whole_stream) if is_new else self._going_on()
        self._pass_over(learner, X, y, whole_stream)
        self._warn_of_status()
        return self


class AttributeBudgetClassifier(Classifier, _Buyer):
    """Two or more classes, with probabilities, from a few attributes of each training row.

    By default it is linear discriminant analysis with long-tailed columns bent, and ``coef_`` is
    on those; ``bend=False`` keeps them straight. One set of reads serves all the classes. It takes
    the arguments of ``AttributeBudgetRegressor``; ``learner`` is AdaptiveMoments or your own.

    Attributes:
        learner_: The trained OneVsRest, with its counters.
    """

    @property
    def coef_(self) -> np.ndarray:
        """[1, features] for two classes, else [classes, features]."""
        return _contrasts(self.learner_.weight[0].numpy(force=True))

    @property
    def intercept_(self) -> np.ndarray:
        return _contrasts(self.learner_.bias[0].numpy(force=True))

    def decision_function(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        margins = _contrasts(self.learner_(rows)[:, 0].T.numpy(force=True))
        return margins[0] if len(margins) == 1 else margins.T

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, classes]."""
        rows = self._rows(X)
        return self.learner_.predict_proba(rows)[:, 0].numpy(force=True)

    def _learn(self, X: Any, y: Any, given_classes: Any, whole_stream: bool) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        X, y = self._training_rows(X, y, is_new)
        classes, codes = self._coded(y, given_classes, is_new)
        if not self._learner_class().takes_classes:
            raise ValueError(
                f"learner = {self.learner!r} predicts one number. Use 'adaptive-moments', "
                "your own AttributeLearner, or AttributeBudgetRegressor on targets of ±1."
            )
        if is_new:
            learner = OneVsRest(self._fresh(X, whole_stream, bend=True), len(classes))
        else:
            learner = self._going_on()
        self._pass_over(learner, X, codes, whole_stream)
        self.classes_ = classes
        self._warn_of_status()
        return self


def _contrasts(by_class: np.ndarray) -> np.ndarray:
    """Of two classes, scikit-learn keeps only the second less the first."""
    return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class
