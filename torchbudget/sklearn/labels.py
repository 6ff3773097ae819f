"""The estimator that pays for labels."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from torchbudget.core.learner import Learner
from torchbudget.labels import OneVsRest
from torchbudget.sklearn import sureness
from torchbudget.sklearn.wrapper import FLOATS, Classifier

_FEWEST_LABELS, _TELLING_INFORMATION = 20, 6.0


class SelectiveSamplingClassifier(Classifier):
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
    _first_slope: float | None = None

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

    def decision_function(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.learner_(rows)[:, 0].numpy(force=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, classes], calibrated on the labels that were paid for alone."""
        rows = self._rows(X)
        if self.normalize and self._keywords.get("kernel") != "rbf":
            rows = normalize(rows)  # as those margins' rows were
        if self._first_slope is None:
            return self.learner_.predict_proba(rows)[:, 0].numpy(force=True)
        # The sampler's own slope counts as far as its labels have said anything of it.
        online, information = self.learner_.confidence(), float(self.learner_.calibration[0, 1])
        share = information**2 / (information**2 + _TELLING_INFORMATION**2)
        slope = online.slope**share * self._first_slope ** (1 - share)
        return online._replace(slope=slope)(self.learner_(rows)[..., None])[:, 0].numpy(force=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=FLOATS)
        return _with_constant(X) if self.learner_.n_features > X.shape[1] else X

    def _weights(self) -> np.ndarray:
        return np.atleast_2d(self.learner_.weight[0].numpy(force=True))

    def _learn(self, X: Any, y: Any, given_classes: Any, whole_stream: bool) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, reset=is_new, accept_sparse="csr", dtype=np.float64)
        classes, codes = self._coded(y, given_classes, is_new)
        if self._keywords.get("kernel") != "rbf":
            X = _with_constant(X) if self.fit_intercept else X
            X = normalize(X) if self.normalize else X
        learner = self._new_learner(X.shape[1]) if is_new else self._going_on()
        if len(classes) == 2:
            codes = 2 * codes - 1
        elif is_new:
            learner = OneVsRest(learner, len(classes))
        order = self._order(learner, len(y), whole_stream and self.shuffle)
        queried = learner.learn(X, codes, order=order, trace=True).queried[0].numpy(force=True)
        self.learner_, self.classes_, self.queried_ = learner, classes, queried[order.argsort()]
        if is_new:
            self._first_slope = self._slope_from(X, codes, order[queried][: sureness.MOST_LABELS])
        self._warn_of_status()
        return self

    def _slope_from(self, X: Any, signs: np.ndarray, asked: np.ndarray) -> float | None:
        """Return a slope for two classes, from the labels asked for, if there are enough."""
        if len(self.classes_) > 2 or len(asked) < _FEWEST_LABELS:
            return None
        some = np.unique(np.linspace(0, X.shape[0] - 1, sureness.MOST_ROWS).astype(int))
        rows, n = X[np.concatenate([asked, some])], len(asked)
        margins = self.learner_(rows[n:])[:, 0].numpy(force=True)
        if self._keywords.get("kernel") == "rbf":
            kernel, own = rbf_kernel(rows, rows[:n], float(self.learner_.gamma)), np.ones(len(some))
        else:
            inner = linear_kernel(rows, rows)
            to_mean = inner[:, n:].mean(1)
            inner += to_mean[n:].mean() - to_mean - to_mean[:, None]
            kernel, own = inner[:, :n], inner.diagonal()[n:]
        if not (own.mean() > 0 and margins.any() and np.isfinite(kernel).all()):
            return None
        return sureness.fitted_slope(kernel / own.mean(), own / own.mean(), signs[asked], margins)


def _with_constant(X: Any) -> Any:
    ones = np.ones((X.shape[0], 1))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
    return np.hstack([X, ones])
