"""Ten-class MNIST from a few pixels of each test image, each chosen from those before it."""

from collections.abc import Iterator

import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from torchbudget.attributes import AdaptiveMoments
from torchbudget.data import Dataset, load
from torchbudget.labels import OneVsRest
from torchbudget.prediction import Acquirer, BestSubset
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page

TITLE = "MNIST from a few pixels of each test image"

_READS = [2, 4, 6, 8, 10, 15, 20, 30]
_CONFIDENCES = [0.8, 0.9, 0.93, 0.95, 0.99]
_PUBLISHED = {10: 87.1, 20: 94.4, 30: 96.4}
_N_SHOWN = 6
_TRAINING_READS = 4
_READS_WITH_NO_FULL_ROW = [10, 20, 50]

Score = tuple[str, float, float, float]  # the method, its limit, mean reads and accuracy in %


def measure(page: Page, quick: bool, device: str) -> None:
    data = load("mnist")
    assert isinstance(data, Dataset)
    assert data.x_test is not None
    assert data.y_test is not None
    n_rows, n_test = (1500, 100) if quick else (len(data.x), len(data.x_test))
    x, y = data.x[:n_rows].to(device), data.y[:n_rows].long().to(device)
    x_test, y_test = data.x_test[:n_test].to(device), data.y_test[:n_test].long().to(device)
    limits = [(k, None) for k in _READS] + [(_READS[-1], level) for level in _CONFIDENCES]
    k, confidence = zip(*limits, strict=True)
    acquirer = Acquirer(x, y, k, confidence=confidence)
    accuracy, reads = _accuracy(acquirer(x_test), y_test), (acquirer.cost / n_test).tolist()
    names = ["Acquirer"] * len(_READS) + ["Acquirer, until confident"] * len(_CONFIDENCES)
    scores = [
        *zip(names, _READS + _CONFIDENCES, reads, accuracy, strict=True),
        *_fixed_subset(x, y, x_test, y_test),
        *_tree(*(part.cpu() for part in (x, y, x_test, y_test))),
        *(("published", k, k, percent) for k, percent in _PUBLISHED.items()),
    ]
    page.text(
        f"Every method is fitted on {n_rows:,} whole images and tested on {n_test:,}. The "
        "published figures are those of Covert and others (ICML 2023), who train two networks."
    )
    _curves(page, pd.DataFrame(scores, columns=["method", "limit", "reads", "accuracy"]))
    _digits(page, acquirer.select(-2), x_test, y_test)
    _no_full_row(page, x, y, x_test, y_test, n_seeds=1 if quick else 3)


def _accuracy(outputs: Tensor, y: Tensor) -> list[float]:
    return (100 * (outputs.argmax(2) == y[:, None]).double().mean(0)).tolist()


def _fixed_subset(x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor) -> Iterator[Score]:
    # Refitted to y, a subset takes only its shape from the model.
    shape = torch.nn.Linear(x.shape[1], 10, bias=False, device="meta")
    shape.weight = torch.nn.Parameter(x.new_zeros(10, x.shape[1]))
    accuracy = _accuracy(BestSubset(shape, x, _READS, y)(x_test), y_test)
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


def _no_full_row(
    page: Page, x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor, n_seeds: int
) -> None:
    reads, found = _READS_WITH_NO_FULL_ROW, []
    for seed in range(n_seeds):
        base = AdaptiveMoments(x.shape[1], _TRAINING_READS, seed=seed, device=x.device)
        learner = OneVsRest(base, 10)
        learner.learn(x, y)
        limited = Acquirer(learner, k=reads), BestSubset(learner, k=reads)
        whole = _accuracy(learner(x_test), y_test) * len(reads)
        found.append([*(_accuracy(predictor(x_test), y_test) for predictor in limited), whole])
    columns = ["Acquirer", "BestSubset", "the learner, with no limit"]
    table = pd.DataFrame(torch.tensor(found).double().mean(0).T.tolist(), reads, columns)
    page.heading("No full row")
    page.table(
        table.round(1).rename_axis("pixels").reset_index(),
        f"Test accuracy (%) where AdaptiveMoments read {_TRAINING_READS} pixels of each training "
        f"image, and the predictors were built from its moments. Seeds: {n_seeds}.",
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


def _digits(page: Page, acquirer: Acquirer, x: Tensor, y: Tensor) -> None:
    path = page.folder / "acquired-pixels.png"
    with drawing.figure(path, _N_SHOWN // 2, 2, panel=(2.6, 2.8)) as panels:
        for panel, image, digit in zip(panels, x, y.tolist(), strict=False):
            steps = acquirer.explain(image)
            panel.imshow(image.view(28, 28).cpu(), cmap="Greys", vmax=3)
            for number, step in enumerate(steps, 1):
                row, column = divmod(step.column, 28)
                colour = COLOURS[3 if step.value > 0 else 0]
                panel.text(column, row, str(number), color=colour, ha="center", va="center", size=7)
            sureness, guess = torch.tensor(steps[-1].probabilities).max(0)
            verdict = f"{guess}" if guess == digit else f"{guess} (wrong)"
            panel.set_title(f"{verdict} at {sureness:.0%}, from {len(steps)} pixels")
            panel.set_axis_off()
    page.picture(
        path,
        f"The first test images, and the pixels read until {float(acquirer.confidence):.0%} sure, "
        "numbered in order: red where there was ink, and blue where there was none.",
    )
