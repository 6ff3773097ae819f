"""A model for raw rows, and its file."""

import json
import os
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter
from safetensors.numpy import save

from torchbudget import __version__
from torchbudget.core.errors import UsageError
from torchbudget.data.preparing.preparation import Preparation, Prepared
from torchbudget.data.preparing.raw_rows import Schema
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.reading.columns import Column
from torchbudget.data.reading.writing import write_whole
from torchbudget.model.margins import Linear, Radial
from torchbudget.model.pooled import Pooled
from torchbudget.sweep.storage.files import Bundle, DamagedError, read_bundle

FORMAT = 1
_KIND = "torchbudget model"
_MARGINS: dict[str, Any] = {"linear": Linear, "rbf": Radial, "pool": Pooled}


class Origin(NamedTuple):
    run: dict[str, Any]  # its keys in the sweep's results
    description: str


class Model:
    """One run with its preparation: columns by name, categories, fills, scaling and class names.

    Attributes:
        run: The run's learner, parameters and seed, as the sweep's results give them.
    """

    def __init__(
        self,
        preparation: Preparation,
        margins: Linear | Radial | Pooled,
        class_names: tuple[str, ...],
        origin: Origin,
    ) -> None:
        self._preparation, self._margins, self._class_names = preparation, margins, class_names
        self.run, self._description = origin

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it needs."""
        return [column.name for column in self._preparation.columns]

    @property
    def classes(self) -> np.ndarray | None:
        """What it may predict, or None for regression. Numbers and flags have their own types."""
        return _typed(self._class_names) if self._class_names else None

    def predict(self, rows: Any, **keys: Any) -> np.ndarray:
        """Return a class or a number for each row of a DataFrame, an array or a file.

        A gap is filled, and an unseen category counts as none of the known ones. A warning says
        how many there were of each.

        Args:
            keys: How the rows are written, as in a spec: ``encoding``, ``day_first`` and so on.
        """
        prepared = self._preparation.prepare(rows, keys)
        for message in prepared.notes + prepared.warnings:
            warnings.warn(message, stacklevel=2)
        return self._outputs(prepared, self.classes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which ``load_model`` reads with no sweep and no data."""
        preparation, arrays = asdict(self._preparation), {}
        for prefix, group in (
            ("scaling", preparation["scaling"]),
            ("margins", dict(vars(self._margins))),
        ):
            for name in [name for name in group if isinstance(group[name], np.ndarray)]:
                arrays[f"{prefix}.{name}"] = np.asarray(group.pop(name), order="C")
        header = {
            "kind": _KIND,
            "format": FORMAT,
            "torchbudget": __version__,
            "run": self.run,
            "description": self._description,
            "class_names": self._class_names,
            "margins": next(
                name for name, cls in _MARGINS.items() if isinstance(self._margins, cls)
            ),
            "preparation": preparation,
        }
        metadata = {"header": json.dumps(header), "crc32": Bundle(header, arrays).checksum()}
        write_whole(path, save(arrays, metadata))

    def __repr__(self) -> str:
        return f"Model({self._description})"

    def _outputs(self, prepared: Prepared, classes: np.ndarray | None) -> np.ndarray:
        margins = np.concatenate([*map(self._margins, prepared.batches)] or [np.empty((0, 1))])
        if classes is None:
            return margins[:, 0]
        return classes[
            margins.argmax(1) if margins.shape[1] > 1 else (margins[:, 0] > 0).astype(int)
        ]


def predict_file(model: Model, path: Path, keys: dict[str, Any]) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows with their predictions, spelt as in the training file, and what to tell."""
    prepared = model._preparation.prepare(path, keys)
    names = np.array(model._class_names, object) if model._class_names else None
    predictions = model._outputs(prepared, names)
    columns: dict[str, Any] = {"row": np.arange(len(predictions))}
    # Arrays and embeddings would only bloat the file.
    if (table := prepared.table) and not any(name.endswith("[0]") for name in table.names):
        for index, name in enumerate(table.names):
            while name in columns or name == "prediction":
                name += " (given)"
            if not pa.types.is_nested(table.columns[index].type):
                columns[name] = table.text(index)
    return pd.DataFrame(columns | {"prediction": predictions}), prepared.notes + prepared.warnings


def read_model(path: Path) -> Model:
    try:
        header, arrays = read_bundle(path)
    except DamagedError as error:
        raise UsageError(f"{error}, or is not a model that torchbudget saved.") from None
    if header.get("kind") != _KIND:
        raise UsageError(f"{path} is not a saved model. For a sweep, give its directory.")
    if header["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {header['format']}, from a newer torchbudget; this release reads "
            f"formats up to {FORMAT}. Upgrade torchbudget."
        )

    def within(prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

    stored = header["preparation"]
    parts = {
        "scaling": Scaling(**stored["scaling"] | within("scaling.")),
        "schema": TypeAdapter(Schema | None).validate_python(stored["schema"]),
        "columns": TypeAdapter(tuple[Column, ...]).validate_python(stored["columns"]),
    }
    margins = _MARGINS[header["margins"]](**within("margins."))
    origin = Origin(header["run"], header["description"])
    return Model(Preparation(**stored | parts), margins, tuple(header["class_names"]), origin)


def _typed(names: tuple[str, ...]) -> np.ndarray:
    """Return classes as pandas would read them, where that loses nothing."""
    if sorted(name.lower() for name in names) == ["false", "true"]:
        return np.array([name.lower() == "true" for name in names])
    with suppress(ValueError):
        if all(str(int(name)) == name for name in names):
            return np.array(list(map(int, names)))
    with suppress(ValueError):
        numbers = np.array(list(map(float, names)))
        if np.isfinite(numbers).all() and [
            repr(n).removesuffix(".0") for n in numbers.tolist()
        ] == list(names):
            return numbers
    return np.array(names, object)
