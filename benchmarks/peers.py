"""Other libraries on the same stream. Their rows are converted before the clock starts."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from river import active, linear_model, optim
from scipy import sparse
from skactiveml import stream
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import SGDClassifier

STEP_SIZES = (0.1, 1.0, 10.0)
_WARMUP = 10  # labels, as torchbudget's samplers get


class Peer(Protocol):
    def convert(self, x: Any) -> Any: ...

    def learn(self, rows: Any, y: Any) -> int:
        """Predict each row and maybe take its label. Return the number taken."""

    def predict(self, rows: Any) -> Any: ...


class _River:
    def convert(self, x: Any) -> list[dict[int, float]]:
        matrix = sparse.csr_array(x)
        parts = (np.split(part, matrix.indptr[1:-1]) for part in (matrix.indices, matrix.data))
        return [dict(zip(i.tolist(), v.tolist(), strict=True)) for i, v in zip(*parts, strict=True)]


class Entropy(_River):
    def __init__(self, step_size: float, share: float) -> None:
        self.classifier = linear_model.LogisticRegression(optim.SGD(step_size))
        self.sampler = active.EntropySampler(self.classifier, seed=0)

    def learn(self, rows: Any, y: Any) -> int:
        n_labels = 0
        for row, label in zip(rows, (y > 0).tolist(), strict=True):
            if self.sampler.predict_one(row)[1]:
                self.sampler.learn_one(row, label)
                n_labels += 1
        return n_labels

    def predict(self, rows: Any) -> Any:
        return np.array([self.classifier.predict_one(row) for row in rows])


class Bayesian(_River):
    """The same model as RLS. It takes every label, and has no step size."""

    def __init__(self, step_size: float, share: float) -> None:
        self.model = linear_model.BayesianLinearRegression()

    def learn(self, rows: Any, y: Any) -> int:
        for row, label in zip(rows, y.tolist(), strict=True):
            self.model.predict_one(row)
            self.model.learn_one(row, label)
        return len(y)

    def predict(self, rows: Any) -> Any:
        return np.array([self.model.predict_one(row) > 0 for row in rows])


class ActiveML:
    """A stream strategy over logistic regression, given the share of labels that ours took."""

    def __init__(self, strategy: Any, step_size: float, share: float) -> None:
        self.strategy = strategy(budget=share, random_state=0)
        inner = SGDClassifier("log_loss", learning_rate="constant", eta0=step_size, alpha=0)
        self.classifier = SklearnClassifier(inner, classes=[-1, 1], random_state=0)

    def convert(self, x: Any) -> Any:
        return x

    def learn(self, rows: Any, y: Any) -> int:
        # It takes no sparse rows, and a dense copy of them all would not fit.
        dense = sparse.csr_array.toarray if sparse.issparse(rows) else np.asarray
        self.classifier.partial_fit(dense(rows[:_WARMUP]), y[:_WARMUP])
        n_labels = _WARMUP
        for t in range(_WARMUP, len(y)):
            row = dense(rows[t : t + 1])
            asked = self.strategy.query(row, clf=self.classifier)
            self.strategy.update(row, asked)
            if len(asked):
                self.classifier.partial_fit(row, y[t : t + 1])
                n_labels += 1
        return n_labels

    def predict(self, rows: Any) -> Any:
        return self.classifier.estimator_.predict(rows) > 0


SAMPLERS: dict[str, Callable[[float, float], Peer]] = {
    "river EntropySampler": Entropy,
    "scikit-activeml VariableUncertainty": functools.partial(ActiveML, stream.VariableUncertainty),
}
SUPERVISED: dict[str, Callable[[float, float], Peer]] = {"river BayesianLinearRegression": Bayesian}


def best_step_size(make: Callable[[float, float], Peer], share: float, x: Any, y: Any) -> float:
    """Learn from the first two thirds of these training rows, and validate on the rest."""
    split = 2 * len(y) // 3

    def n_right(step_size: float) -> int:
        peer = make(step_size, share)
        peer.learn(peer.convert(x[:split]), y[:split])
        return int((peer.predict(peer.convert(x[split:])) == (y[split:] > 0)).sum())

    return max(STEP_SIZES, key=n_right)
