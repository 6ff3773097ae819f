"""What the labels have paid for: every row's prediction, and a model to hand on."""

from pathlib import Path

import numpy as np

from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.table import Table
from torchbudget.data.reading.writing import write_csv
from torchbudget.data.source import DataError
from torchbudget.labelling.learning import Learning
from torchbudget.model import predictions

# It repeats each paid label, so a label that someone types into the predictions stands out.
SOURCE = "label_source"


def earlier_predictions(path: Path, target: str) -> Table | None:
    """Return the predictions that would be replaced, unless they hold labels of their own."""
    if target in (predictions.PREDICTION, predictions.PROBABILITY, SOURCE):
        raise DataError(f'--predictions has a column "{target}" of its own. Rename the target.')
    if (old := predictions.earlier_predictions(path)) is None:
        return None
    labels, sources = (
        [""] * len(old) if index is None else old.text(index)
        for index in old.positions([target, SOURCE])
    )
    for line, (label, source) in enumerate(zip(labels, sources, strict=True)):
        if label and not source.startswith(f"{label} ("):
            raise DataError(
                f"{old.place(line)} holds a label that no sheet gave, so the file is left as it "
                "is. Give it as --labels, and name another with --predictions."
            )
    return old


def write_predictions(path: Path, learning: Learning) -> None:
    rows, classes, places = learning.rows, learning.found.classes, learning.places
    outputs = np.full((len(rows), len(classes or "1")), np.nan)
    if learning.outputs is not None:
        known = learning.outputs.numpy()[:, : outputs.shape[1]]
        outputs[places >= 0] = known[places[places >= 0]]
    is_empty = np.isnan(outputs[:, 0])
    predicted = np.where(is_empty, np.nan, outputs.argmax(1)) if classes else outputs[:, 0]
    chances = outputs if outputs.shape[1] > 1 else None
    frame = predictions.predictions_frame(rows.table, classes or (), predicted, chances)

    labels, sources = [""] * len(rows), [""] * len(rows)
    for row, answer in enumerate(learning.paid()):
        if answer:
            labels[row] = classes[int(learning.label(answer))] if classes else answer.text
            sources[row] = f"{labels[row]} ({answer.place})"
    frame = frame.drop(columns=rows.target, errors="ignore")
    frame = frame.rename(columns={SOURCE: f"{SOURCE} (given)"})
    for name, cells in ((rows.target, labels), (SOURCE, sources)):
        frame.insert(list(frame).index(predictions.PREDICTION), name, cells)
    if old := earlier_predictions(path, rows.target):
        predictions.require_no_loss(old, frame, "")
    write_csv(path, frame)


def save_model(path: Path, learning: Learning, preparation: Preparation) -> str:
    classes = learning.found.classes
    if learning.outputs is None or (classes is not None and len(classes) < 2):
        return f"No model was saved to {path}: it takes labels of two classes, or --names."
    from torchbudget.model.from_pool import model_of_pool

    model_of_pool(learning.pool, preparation=preparation, class_names=tuple(classes or ())).save(
        path
    )
    return f"Saved the model to {path}."
