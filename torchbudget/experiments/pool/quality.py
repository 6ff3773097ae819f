"""Whether the probabilities, the interval for accuracy and the stopping signal can be believed."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from torchbudget.experiments.pool.tasks import F1, Task
from torchbudget.labels import SS, OneVsRest
from torchbudget.pool import PoolSampler
from torchbudget.report.page import Page
from torchbudget.sklearn import SelectiveSamplingClassifier

Row = dict[str, Any]

_BATCH, _RATE, _AUDIT = 50, 0.05, 0.2
_MOST_AUDITED_ROWS = 2000


def add_tables(page: Page, tasks: list[Task], quick: bool, device: str) -> None:
    # On Reuters, half of the runs are each topic once.
    halves = [task.first(len(task.y) // 2) for task in tasks]
    page.table(
        pd.concat(task.kept(page, probabilities, device) for task in halves),
        "Probabilities on the test rows: mean confidence less accuracy, in points, and log loss "
        "beside that of the test rows' own class shares.",
    )
    n_runs = 4 if quick else 200
    page.table(
        pd.concat(t.kept(page, coverage, n_runs, device) for t in tasks if t.measure != F1),
        f"The 95% interval of accuracy() in {n_runs} runs with audit={_AUDIT}, on a pool of up to "
        f"{_MOST_AUDITED_ROWS:,} rows.",
    )
    most = 150 if quick else 1500
    page.table(
        pd.concat(task.kept(page, stopping, most, device) for task in halves),
        f"Stopping once settled(), in batches of {_BATCH}, against going on to {most:,} labels.",
    )


def probabilities(task: Task, device: str = "cpu") -> Iterator[Row]:
    seeds = range(len(task.y))
    pool = PoolSampler(task.x, task.n_classes, seed=seeds, device=device)
    for n_labels in task.budgets[:3]:
        pool.learn(task.y, n_labels, task.batch)
        yield _judged(task, "PoolSampler", n_labels, pool.predict_proba(task.x_test))
    task = task.standardised()
    streams = [_stream(task, run, device) for run in seeds]
    for name, runs in zip(("SS", "the classifier"), zip(*streams, strict=True), strict=True):
        labels, chances = zip(*runs, strict=True)
        yield _judged(task, name, round(np.mean(labels)), torch.stack(chances, 1))


def _stream(task: Task, run: int, device: str) -> list[tuple[int, Tensor]]:
    """Return the labels asked for and the test rows' probabilities, of SS and of the classifier."""
    y, n_classes = task.y[run], task.n_classes or 0
    x, x_test = (_unit_rows(rows) for rows in (task.x, task.x_test))
    order = np.random.default_rng(run).permutation(len(y))
    sampler: Any = SS(x.shape[1], rate=_RATE, seed=run, device=device)
    sampler = sampler if n_classes == 2 else OneVsRest(sampler, n_classes)
    sampler.learn(x[order], y[order])
    model = SelectiveSamplingClassifier(rate=_RATE, random_state=run, device=device).fit(task.x, y)
    return [
        (int(sampler.labels_queried), sampler.predict_proba(x_test)[:, 0]),
        (int(model.queried_.sum()), torch.tensor(model.predict_proba(task.x_test))),
    ]


def _unit_rows(x: Any) -> Any:
    return x if sparse.issparse(x) else normalize(np.c_[x, np.ones(len(x), x.dtype)])


def _judged(task: Task, learner: str, n_labels: int, chances: Tensor) -> Row:
    chances, truth = chances.cpu().double(), torch.from_numpy(task.y_test.T)
    confidence, predicted = chances.max(2)
    shares = torch.nn.functional.one_hot(truth).double().mean(0)
    return {
        "data": task.name,
        "learner": learner,
        "labels": n_labels,
        "gap": round(100 * float(confidence.mean() - (predicted == truth).double().mean()), 1),
        "log loss": round(-float(chances.gather(2, truth[:, :, None]).log().mean()), 3),
        "a constant's": round(float(torch.special.entr(shares).sum(1).mean()), 3),
    }


def coverage(task: Task, n_runs: int, device: str = "cpu") -> Iterator[Row]:
    x, y = task.x[:_MOST_AUDITED_ROWS], task.y[0, :_MOST_AUDITED_ROWS]
    n_labels = min(task.budgets[-1], 200)
    pool = PoolSampler(x, task.n_classes, audit=_AUDIT, seed=range(n_runs), device=device)
    pool.learn(y, n_labels, _BATCH)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a class is rare")
        estimate, low, high = (100 * part.cpu().numpy() for part in pool.accuracy())
    truth = 100 * (pool.predict(x).cpu().numpy() == y[:, None]).mean(0)
    yield {
        "data": task.name,
        "labels": n_labels,
        "covered (%)": round(100 * ((low <= truth) & (truth <= high)).mean(), 1),
        "accuracy (%)": round(truth.mean(), 1),
        "estimate (%)": round(estimate.mean(), 1),
        "width (points)": round((high - low).mean(), 1),
    }


def stopping(task: Task, most: int, device: str = "cpu") -> Iterator[Row]:
    pool = PoolSampler(task.x, task.n_classes, seed=range(len(task.y)), device=device)
    pool.learn(task.y, most, _BATCH, until_settled=True)
    row = {
        "data": task.name,
        "runs that stop (%)": round(100 * float(pool.settled().double().mean())),
        "labels": round(float(pool.labels_queried.double().mean())),
        "score then": round(task.scores(pool.predict(task.x_test)).mean(), 1),
    }
    pool.learn(task.y, most, _BATCH)
    yield row | {"score at the end": round(task.scores(pool.predict(task.x_test)).mean(), 1)}
