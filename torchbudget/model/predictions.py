"""The table of predictions that ``predict`` and ``pick`` write, and when it may be replaced."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchbudget.core.errors import UsageError
from torchbudget.data.reading.formats import open_sheet
from torchbudget.data.reading.table import Table
from torchbudget.model.model import classes_at

ROW, PREDICTION, PROBABILITY = "row", "prediction", "probability"
_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".npz", ".json", ".arff", ".safetensors")


def predictions_frame(
    table: Table | None,
    class_names: Sequence[str],
    predicted: np.ndarray,
    chances: np.ndarray | None,
) -> pd.DataFrame:
    """Return each row's number and cells, its prediction, and its probabilities.

    Args:
        predicted: [rows]: a value or a class's place, or NaN for no prediction.
    """
    ours: dict[str, Any] = {PREDICTION: predicted}
    if class_names:
        ours[PREDICTION] = classes_at(predicted, np.array(class_names, object))
        if chances is not None:
            chances, places = chances.round(6), np.nan_to_num(predicted).astype(int)
            ours[PROBABILITY] = chances[np.arange(len(places)), places]
            ours |= {f"{PROBABILITY}_{n}": c for n, c in zip(class_names, chances.T, strict=True)}
    columns: dict[str, Any] = {ROW: np.arange(len(predicted))}
    # Arrays and embeddings would only bloat the file.
    if table and not any(name.endswith("[0]") for name in table.names):
        for index, name in enumerate(table.names):
            while name in columns or name in ours:
                name += " (given)"
            if not pa.types.is_nested(table.columns[index].type):
                columns[name] = table.text(index)
    return pd.DataFrame(columns | ours)


def earlier_predictions(path: Path) -> Table | None:
    """Return the predictions that a file holds, or None if it is absent. Any other is refused."""
    path = path.expanduser()
    if path.suffix.lower() in _NOT_CSV or path.is_dir():
        raise UsageError(f"predictions are written as CSV, so name a .csv file, and not {path}.")
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        old = open_sheet(path, [PREDICTION])
    except UsageError:
        raise _not_ours(path) from None
    if old.names[0] != ROW or PREDICTION not in old.names:
        raise _not_ours(path)
    after = old.names[old.names.index(PREDICTION) + 1 :]
    if not all(name.startswith(PROBABILITY) for name in after):
        raise _not_ours(path)
    return old


def require_no_loss(old: Table, new: pd.DataFrame, target: str) -> None:
    """Refuse to replace the predictions for the same rows, if someone has written in them."""
    theirs = {old.names[i]: old.text(i) for i in range(1, old.names.index(PREDICTION))}
    shared = [name for name in theirs if name in new and name != target]
    if len(old) != len(new) or not any(theirs[name] == new[name].tolist() for name in shared):
        return
    for name in theirs.keys() - set(shared):
        now = new[name] if name in new else [""] * len(new)
        if any(cell and cell != later for cell, later in zip(theirs[name], now, strict=True)):
            raise UsageError(
                f"{old.path} has cells in the column {name!r} that would be lost, and is left as "
                "it is. Name another file."
            )


def _not_ours(path: Path) -> UsageError:
    return UsageError(
        f"{path} holds something other than earlier predictions, and is left as it is. "
        "Name another file."
    )
