"""Ten-class MNIST from a few pixels of each test image, each chosen from those before it."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from torchbudget.attributes import AdaptiveMoments
from torchbudget.data import Dataset, load
from torchbudget.experiments.study import kept
from torchbudget.labels import OneVsRest
from torchbudget.prediction import Acquirer, BestSubset
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page

TITLE = "MNIST from a few pixels of each test image"

_READS = [2, 4, 6, 8, 10, 15, 20, 30]
_CONFIDENCES = [0.8, 0.9, 0.93, 0.95, 0.99]
_PUBLISHED = {10: 87.1, 20: 94.4, 30: 96.4}
_N_SHOWN, _SHOWN_CONFIDENCE = 6, 0.95
_IMAGES_AT_A_TIME = 2500
_TRAINING_READS = 4
_READS_WITH_NO_FULL_ROW = [10, 20, 50]

Score = tuple[str, float, float, float]  # the method, its limit, mean reads and accuracy in %
_SCORE = ["method", "limit", "reads", "accuracy"]


def measure(page: Page, quick: bool, device: str) -> None:
    data = load("mnist")
    assert isinstance(data, Dataset)
    assert data.x_test is not None
    assert data.y_test is not None
    n_rows, n_test = (1500, 100) if quick else (len(data.x), len(data.x_test))
    x, y = data.x[:n_rows].to(device), data.y[:n_rows].long().to(device)
    x_test, y_test = data.x_test[:n_test].to(device), data.y_test[:n_test].long().to(device)
    k, confidence = _READS + _READS[-1:] * len(_CONFIDENCES), [None] * len(_READS) + _CONFIDENCES
    acquirer = cache(lambda: Acquirer(x, y, k, confidence=confidence))

    def scored(name: str, method: Callable[..., Iterator[Score]], *rows: Any) -> pd.DataFrame:
        return kept(page, name, lambda: pd.DataFrame(method(*rows), columns=_SCORE), quick=quick)

    parts = zip(x_test.split(_IMAGES_AT_A_TIME), y_test.split(_IMAGES_AT_A_TIME), strict=True)
    chosen = [scored(f"acquirer {n}", _chosen, acquirer, *part) for n, part in enumerate(parts)]
    scores = [
        pd.concat(chosen).groupby(_SCORE[:2], sort=False, as_index=False).mean(),
        scored("subset", _fixed_subset, x, y, x_test, y_test),
        scored("tree", _tree, *(part.cpu() for part in (x, y, x_test, y_test))),
        pd.DataFrame(
            [("published", k, k, score) for k, score in _PUBLISHED.items()], columns=_SCORE
        ),
    ]
    page.text(
        f"Every method is fitted on {n_rows:,} whole images and tested on {n_test:,}. The "
        "published figures are those of Covert and others (ICML 2023), who train two networks."
    )
    _curves(page, pd.concat(scores))
    shown = x_test[:_N_SHOWN]
    _digits(page, kept(page, "steps", partial(_steps, acquirer, shown), quick=quick), shown, y_test)
    seeds = range(1 if quick else 3)
    each = (partial(_from_moments, x, y, x_test, y_test, seed) for seed in seeds)
    _no_full_row(
        page, [kept(page, "moments", one, seed=n, quick=quick) for n, one in enumerate(each)]
    )


def _accuracy(predictions: Tensor, y: Tensor) -> list[float]:
    return (100 * (predictions == y[:, None]).double().mean(0)).tolist()


def _chosen(acquirer: Callable[[], Acquirer], x: Tensor, y: Tensor) -> Iterator[Score]:
    predictions, _, reads, _ = acquirer().outcome(x)
    names = ["Acquirer"] * len(_READS) + ["Acquirer, until confident"] * len(_CONFIDENCES)
    scores = reads.double().mean(0).tolist(), _accuracy(predictions, y)
    return zip(names, _READS + _CONFIDENCES, *scores, strict=True)


def _fixed_subset(x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor) -> Iterator[Score]:
    # Refitted to y, a subset takes only its shape from the model.
    shape = torch.nn.Linear(x.shape[1], 10, bias=False, device="meta")
    shape.weight = torch.nn.Parameter(x.new_zeros(10, x.shape[1]))
    accuracy = _accuracy(BestSubset(shape, x, _READS, y).predict(x_test), y_test)
    return zip(["BestSubset"] * len(_READS), _READS, _READS, accuracy, strict=True)


def _tree(x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor) -> Iterator[Score]:
    """Grow one tree, and cut it at each depth: greedy splits do not depend on those below."""
    fitted = DecisionTreeClassifier(criterion="entropy", max_depth=_READS[-1], random_state=0)
    paths = fitted.fit(x, y).decision_path(x_test)
    first, n_splits = paths.indptr[:-1], paths.indptr[1:] - paths.indptr[:-1] - 1
    for k in _READS:
        reads = n_splits.clip(max=k)
        found = fitted.classes_[fitted.tree_.value[paths.indices[first + reads], 0].argmax(1)]
        yield "decision tree", k, reads.mean(), 100 * (found == y_test.numpy()).mean()


def _from_moments(x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor, seed: int) -> pd.DataFrame:
    reads = _READS_WITH_NO_FULL_ROW
    learner = OneVsRest(
        AdaptiveMoments(x.shape[1], _TRAINING_READS, seed=seed, device=x.device), 10
    )
    learner.learn(x, y)
    limited = {"Acquirer": Acquirer(learner, k=reads), "BestSubset": BestSubset(learner, k=reads)}
    scores = {name: _accuracy(each.predict(x_test), y_test) for name, each in limited.items()}
    whole = _accuracy(learner.predict(x_test), y_test)[0]
    return pd.DataFrame({"pixels": reads, **scores, "the learner, with no limit": whole})


def _no_full_row(page: Page, by_seed: list[pd.DataFrame]) -> None:
    page.heading("No full row")
    page.table(
        pd.concat(by_seed).groupby("pixels", as_index=False).mean().round(1),
        f"Test accuracy (%) where AdaptiveMoments read {_TRAINING_READS} pixels of each training "
        f"image, and the predictors were built from its moments. Seeds: {len(by_seed)}.",
    )


def _curves(page: Page, scores: pd.DataFrame) -> None:
    is_confident = scores["method"] == "Acquirer, until confident"
    by_k = scores[~is_confident].pivot(index="limit", columns="method", values="accuracy")
    by_k = by_k.round(1).rename(index=int).rename_axis("pixels").reset_index()
    page.table(by_k, "Test accuracy (%) from at most so many pixels of each image.")
    confident = scores[is_confident].drop(columns="method").round({"reads": 1, "accuracy": 1})
    page.table(
        confident.rename(columns={"limit": "confidence", "reads": "mean pixels"}),
        f"The Acquirer, stopping once confident or at {_READS[-1]} pixels.",
    )
    path = page.folder / "acquisition.png"
    with drawing.figure(path, panel=(5.6, 3.8)) as (panel,):
        for colour, (method, line) in zip(
            COLOURS, scores.groupby("method", sort=False), strict=False
        ):
            style = CONTROL if method == "published" else {"color": colour}
            panel.plot(line["reads"], line["accuracy"], marker="o", label=method, **style)
        panel.set(xlabel="mean pixels read of a test image", ylabel="test accuracy (%)")
        panel.set_ylim(50, 100)
        panel.legend()
    page.picture(path, "Test accuracy against pixels read. A tree stops early at a leaf.")


def _steps(acquirer: Callable[[], Acquirer], images: Tensor) -> pd.DataFrame:
    one, steps = acquirer().select(len(_READS) + _CONFIDENCES.index(_SHOWN_CONFIDENCE)), []
    for number, image in enumerate(images):
        for pixel, value, _, chances in one.explain(image):
            steps.append((number, pixel, value, max(chances), chances.index(max(chances))))
    return pd.DataFrame(steps, columns=["image", "pixel", "value", "sureness", "guess"])


def _digits(page: Page, steps: pd.DataFrame, x: Tensor, y: Tensor) -> None:
    path, by_image = page.folder / "acquired-pixels.png", steps.groupby("image")
    with drawing.figure(path, _N_SHOWN // 2, 2, panel=(2.6, 2.8)) as panels:
        for panel, image, digit, (_, own) in zip(panels, x, y.tolist(), by_image, strict=False):
            panel.imshow(image.view(28, 28).cpu(), cmap="Greys", vmax=3)
            for number, (pixel, value) in enumerate(zip(own.pixel, own.value, strict=True), 1):
                row, column = divmod(pixel, 28)
                colour = COLOURS[3 if value > 0 else 0]
                panel.text(column, row, str(number), color=colour, ha="center", va="center", size=7)
            sureness, guess = own.sureness.iloc[-1], own.guess.iloc[-1]
            verdict = f"{guess}" if guess == digit else f"{guess} (wrong)"
            panel.set_title(f"{verdict} at {sureness:.0%}, from {len(own)} pixels")
            panel.set_axis_off()
    page.picture(
        path,
        f"The first test images, and the pixels read until {_SHOWN_CONFIDENCE:.0%} sure, "
        "numbered in order: red where there was ink, and blue where there was none.",
    )
