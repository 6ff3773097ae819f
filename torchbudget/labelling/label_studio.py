"""A sheet as tasks for Label Studio, and its exports read back."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from torchbudget.data.reading.table import Table, from_frame
from torchbudget.data.source import DataError
from torchbudget.labelling.answers import COULD_NOT
from torchbudget.labelling.rows import KEY, ROW, Batch, Rows

_SIDE = 640  # of a picture, in pixels
_CHOICE, _TYPED, _ITEM = "label", "typed", "item"


def interface(rows: Rows) -> str:
    """Return the labelling interface of the project. Each task brings its own choices."""
    tag = "Image" if rows.table.holds == "images" else "Text"
    return (
        f'<View><{tag} name="{_ITEM}" value="${tag.lower()}"/>'
        f'<Choices name="{_CHOICE}" toName="{_ITEM}" value="$choices"/>'
        f'<TextArea name="{_TYPED}" toName="{_ITEM}" placeholder="Or type a label"/></View>'
    )


def write(path: Path, batch: Batch) -> None:
    columns, pictures = batch.columns(), batch.pictures(_SIDE)
    shown = [name for name in columns if name not in (ROW, KEY, batch.rows.target)]
    choices = [{"value": name} for name in [*(batch.classes or ()), COULD_NOT]]
    tasks = []
    for line, row in enumerate(batch.keys):
        cells = {name: columns[name][line] for name in shown}
        data = {ROW: row, KEY: columns[KEY][line], "cells": cells, "choices": choices}
        if pictures:
            data["image"] = f"data:image/jpeg;base64,{base64.b64encode(pictures[line]).decode()}"
        else:
            named = (f"{name}: {cell}" if len(cells) > 1 else cell for name, cell in cells.items())
            data["text"] = "\n".join(named)
        guesses = [_prediction(*batch.guesses[row])] if row in batch.guesses else []
        tasks.append({"data": data, "predictions": guesses})
    path.write_text(json.dumps(tasks, ensure_ascii=False, indent=1), "utf-8")


def _prediction(name: str, probability: float) -> dict[str, Any]:
    result = {"from_name": _CHOICE, "to_name": _ITEM, "type": "choices"}
    results = [result | {"value": {"choices": [name]}}]
    return {"model_version": "torchbudget", "score": round(probability, 4), "result": results}


def read(path: Path, target: str) -> Table:
    """Return a line for each annotation of an export, JSON or JSON-MIN. A prediction is none."""
    lines, places = [], []
    try:
        for number, task in enumerate(json.loads(path.read_bytes()), 1):
            data = task.get("data", task)
            cells = {ROW: data.get(ROW, ""), KEY: data.get(KEY, ""), **data.get("cells", {})}
            for label in _labels(task) or [""]:
                lines.append({name: str(cell) for name, cell in cells.items()} | {target: label})
                places.append(f"task {number}")
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is not a list of tasks from Label Studio: {error}.") from None
    return replace(from_frame(pd.DataFrame(lines).fillna(""), path), locate=places.__getitem__)


def _labels(task: dict[str, Any]) -> list[str]:
    if "data" not in task:
        return [_label([task.get(_TYPED)], [task.get(_CHOICE)])]
    labels = []
    for annotation in task.get("annotations") or ():
        values = [result.get("value", {}) for result in annotation.get("result", ())]
        label = _label(*([value.get(kind) for value in values] for kind in ("text", "choices")))
        labels.append(COULD_NOT if annotation.get("was_cancelled") else label)
    return labels


def _label(typed: list[Any], chosen: list[Any]) -> str:
    """What was typed counts first, since the choice may be our own prediction."""
    return "; ".join(_texts(typed) or _texts(chosen))


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = value.get("choices", value.get("text"))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [] if value in (None, "") else [str(value)]
