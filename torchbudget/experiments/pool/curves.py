"""Scores against labels: PoolSampler and its controls, and a linear model with others' picks."""

import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from torchbudget.data.split import permutation
from torchbudget.experiments.pool.tasks import F1, Task
from torchbudget.pool import PoolSampler
from torchbudget.report.page import Page

Pick = Callable[[Task, Any, np.ndarray, np.ndarray], np.ndarray]

_STRATEGIES = {"auto": "PoolSampler", "margin": 'strategy="margin"', "random": 'strategy="random"'}
# Badge takes seconds a batch, so it gets fewer runs and labels, and a sample of the pool.
_BADGE_RUNS, _BADGE_LABELS, _BADGE_CANDIDATES = 3, 100, 2000


class Point(NamedTuple):
    method: str
    seed: int
    labels: int
    score: float


def every_method(page: Page, task: Task, device: str) -> Iterator[pd.DataFrame]:
    strategies = ["margin", "random"] if task.n_classes else ["random"]
    few = task.first(task.n_control_runs)
    yield task.kept(page, pool_curve, "auto", device)
    yield from (few.kept(page, pool_curve, strategy, device) for strategy in strategies)
    yield from (few.kept(page, linear_curve, picks) for picks in reversed(strategies))
    if task.n_classes and find_spec("skactiveml") and not sparse.issparse(task.x):
        budgets = tuple(n for n in task.budgets if n <= _BADGE_LABELS)
        yield few.first(_BADGE_RUNS)._replace(budgets=budgets).kept(page, linear_curve, "Badge")


def pool_curve(task: Task, strategy: str = "auto", device: str = "cpu") -> list[Point]:
    seeds, points = range(len(task.y)), []
    pool = PoolSampler(task.x, task.n_classes, strategy=strategy, seed=seeds, device=device)
    for n_labels in task.budgets:
        pool.learn(task.y, n_labels, task.batch)
        scores = task.scores(pool.predict(task.x_test))
        points += [Point(_STRATEGIES[strategy], run, n_labels, scores[run]) for run in seeds]
    return points


def linear_curve(task: Task, picks: str) -> list[Point]:
    task, pick = task.standardised(), {"margin": _smallest_gaps, "Badge": _badge}.get(picks)
    method = f"{'scikit-activeml' if pick is _badge else 'scikit-learn'}, {picks}"
    runs = range(len(task.y))
    return [Point(method, run, *point) for run in runs for point in _linear_run(task, run, pick)]


def _linear_run(task: Task, run: int, pick: Pick | None) -> Iterator[tuple[int, float]]:
    y, order = task.y[run], permutation(task.y.shape[1], run + 1)
    rows = order[:0]
    for n_labels in task.budgets:
        while len(rows) < n_labels:
            if pick and len(set(y[rows])) > 1:
                rows = np.r_[rows, pick(task, _fitted(task, y, rows), y, rows)]
            else:
                rows = order[: len(rows) + task.batch]
        is_varied = len(set(y[rows])) > 1
        predicted = _fitted(task, y, rows).predict(task.x_test) if is_varied else y[rows[:1]]
        yield n_labels, task.score(np.broadcast_to(predicted, task.y_test.shape[1]), run)


def _fitted(task: Task, y: np.ndarray, rows: np.ndarray) -> Any:
    weights = "balanced" if task.measure == F1 else None
    model = LogisticRegression(class_weight=weights, max_iter=500) if task.n_classes else Ridge()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # of the first few labels
        return model.fit(task.x[rows], y[rows])


def _smallest_gaps(task: Task, model: Any, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    gaps = np.diff(np.sort(model.predict_proba(task.x))[:, -2:])[:, 0]
    gaps[rows] = np.inf
    return gaps.argsort()[: task.batch]


def _badge(task: Task, model: Any, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import Badge

    known = np.full(len(y), np.nan)
    known[rows] = y[rows]
    free = np.setdiff1d(np.arange(len(y)), rows)
    candidates = free[permutation(len(free), len(rows))[:_BADGE_CANDIDATES]]
    classifier = SklearnClassifier(model, classes=range(task.n_classes or 0))
    with warnings.catch_warnings(action="ignore"):
        query = Badge(random_state=len(rows)).query
        return query(task.x, known, classifier, candidates=candidates, batch_size=task.batch)
