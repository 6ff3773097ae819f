"""The pools: images, rare news topics, and tables in their own units."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from torchbudget import data
from torchbudget.data.builtin.reuters import Reuters21578
from torchbudget.data.disk import data_root
from torchbudget.data.split import permutation
from torchbudget.experiments import study
from torchbudget.report.page import Page

ACCURACY, F1, ERROR = "test accuracy (%)", "test F1 (%)", "test squared error"

_TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "a9a": ("a9a", {"format": "libsvm", "sparse": False}),
    "Spambase": ("spambase.data", {"target": -1}),
    "red wine": ("winequality-red.csv", {"target": "quality", "task": "regression"}),
}
_N_RUNS = 20


class Task(NamedTuple):
    name: str
    x: Any  # an array or a CSR matrix, as a user would have it
    y: np.ndarray  # [runs, rows]: the runs differ in seed, and on Reuters in topic
    x_test: Any
    y_test: np.ndarray
    measure: str
    budgets: tuple[int, ...]
    batch: int = 10
    in_one_unit: bool = True
    n_control_runs: int | None = None  # all

    @property
    def n_classes(self) -> int | None:
        return None if self.measure == ERROR else int(self.y.max()) + 1

    def standardised(self) -> Self:
        """Return the task as a method that does not scale its columns needs it."""
        if self.in_one_unit:
            return self
        mean, spread = self.x.mean(0), self.x.std(0)
        spread = np.where(spread > 0, spread, 1)
        return self._replace(x=(self.x - mean) / spread, x_test=(self.x_test - mean) / spread)

    def score(self, predicted: np.ndarray, run: int) -> float:
        truth = self.y_test[run]
        if self.measure == F1:
            return 200 * (predicted * truth).sum() / max(predicted.sum() + truth.sum(), 1)
        if self.measure == ERROR:
            return np.square(predicted - truth).mean()
        return 100 * (predicted == truth).mean()

    def scores(self, predicted: Tensor) -> np.ndarray:
        """Return each run's score from a pool's predictions on the test rows."""
        return np.array([self.score(own, run) for run, own in enumerate(predicted.T.cpu().numpy())])

    def kept(self, page: Page, measure: Callable[..., Iterable[Any]], *given: Any) -> pd.DataFrame:
        """Return the rows of ``measure(self, *given)``, unless an earlier call has stored them."""
        keys = {"task": self.name, "shape": self.y.shape, "budgets": self.budgets, "given": given}
        return study.kept(
            page, measure.__name__, lambda: pd.DataFrame(measure(self, *given)), **keys
        )

    def first(self, n_runs: int | None) -> Self:
        return self._replace(y=self.y[:n_runs], y_test=self.y_test[:n_runs])


def at_hand(quick: bool, warn: Callable[[str], None]) -> list[Task]:
    """Return those whose data is at hand, and warn of the others."""
    if quick:
        return [_stored("digits", data.load("digits"), 300, (20, 40)).first(2)]
    found = []
    for name in ("MNIST", "Reuters", *_TABLES):
        try:
            found.append(load(name))
        except data.DataError as error:
            warn(f"{name} is left out: {error}")
    return found or [_stored("digits", data.load("digits"), 10_000, (20, 50, 100, 300))]


def load(name: str) -> Task:
    if name == "MNIST":
        images = _stored(name, data.load("mnist", shuffle=False), 20_000, (50, 100, 300, 1000))
        return images._replace(n_control_runs=4)  # each takes up to a minute
    if name == "Reuters":
        return _rare_topics()
    file, keys = _TABLES[name]
    raw = dict.fromkeys(("standardize", "normalize", "constant"), False)
    table = data.load("file", path=data_root(None) / "tabular" / file, **keys, **raw)
    return _stored(name, table, 10_000, (20, 50, 100, 300))._replace(in_one_unit=False)


def _stored(name: str, found: Any, n_rows: int, budgets: tuple[int, ...]) -> Task:
    is_real = found.task == "regression"
    y, y_test = (
        np.tile(part.numpy() if is_real else part.clamp_min(0).long().numpy(), (_N_RUNS, 1))
        for part in (found.y[:n_rows], found.y_test)
    )
    x, x_test = found.x[:n_rows].numpy(), found.x_test.numpy()
    return Task(name, x, y, x_test, y_test, ERROR if is_real else ACCURACY, budgets)


def _rare_topics() -> Task:
    stories = Reuters21578()._stories()
    counts, n_stories = Counter(t for names in stories.topics for t in names), len(stories.topics)
    topics = sorted(t for t, count in counts.items() if 0.01 <= count / n_stories <= 0.03)
    y = np.array([[topic in names for names in stories.topics] for topic in 2 * topics], int)
    pool, test = np.split(permutation(n_stories, 0), [8000])
    x = sparse.csr_array(stories.x)
    return Task("Reuters", x[pool], y[:, pool], x[test], y[:, test], F1, (150, 300, 500), 50)
