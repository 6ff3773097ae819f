"""A model for raw rows."""

import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from torchbudget.core.calibration import Confidence
from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.table import Table
from torchbudget.model import file
from torchbudget.model.margins import Margins


class Origin(NamedTuple):
    run: dict[str, Any]  # its keys in the sweep's results
    description: str


class Outcome(NamedTuple):
    """What a model makes of some rows. A row with nothing to go by is NaN throughout."""

    predicted: np.ndarray  # [rows]: a value, or a class's place
    chances: np.ndarray | None  # [rows, classes]
    table: Table | None  # the rows, where they have columns
    notes: list[str]  # how they were read


class Model:
    """One run with its preparation: columns by name, categories, fills, scaling and class names.

    Attributes:
        run: The run's learner, parameters and seed, as the sweep's results give them.
        class_names: The classes as the training file spells them.
    """

    data_files: tuple[Path, ...] = ()  # of the sweep that it has just come from

    def __init__(
        self, preparation: Preparation, class_names: tuple[str, ...], origin: Origin
    ) -> None:
        self.preparation, self.class_names = preparation, class_names
        self.run, self._description = origin

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it needs."""
        return [column.name for column in self.preparation.columns]

    @property
    def classes(self) -> np.ndarray | None:
        """What it may predict, or None for regression. Numbers and flags have their own types."""
        return _typed(self.class_names) if self.class_names else None

    @property
    def encoder(self) -> str | None:
        """The name of the encoder that it reads texts or images with."""
        return self.preparation.encoder and self.preparation.encoder["name"]  # type: ignore[return-value]

    def predict(self, rows: Any, **keys: Any) -> np.ndarray:
        """Return a class or a number for each row of a DataFrame, a list, an array or a file.

        A gap is filled, and an unseen category counts as none of the known ones. A warning says
        how many there were of each. An empty row or an unreadable image gets None or NaN.

        Args:
            keys: How the rows are written, as in a spec: ``encoding``, ``day_first`` and so on.
        """
        predicted, classes = self._warned(rows, keys).predicted, self.classes
        return predicted if classes is None else classes_at(predicted, classes)

    def predict_proba(self, rows: Any, **keys: Any) -> np.ndarray:
        """Return probabilities, [rows, classes], in the order of ``classes``."""
        if not self.class_names:
            raise UsageError("this model predicts a quantity, so it has no probabilities.")
        if (chances := self._warned(rows, keys).chances) is None:
            raise UsageError(
                "this model was made without its probabilities. Make it again from its sweep, "
                "with any learner of your own imported."
            )
        return chances

    def save(self, path: str | os.PathLike[str], *, with_rows: bool = False) -> None:
        """Write one safetensors file, which ``load_model`` reads with no sweep and no data.

        Args:
            with_rows: Let the file hold training rows and rare categories.
        """
        learnt, preparation = self._learnt(with_rows), self.preparation.bundle(with_rows)
        header = {
            "run": self.run,
            "description": self._description,
            "class_names": self.class_names,
            "preparation": preparation.header,
        }
        file.write(path, Bundle(header | learnt.header, preparation.arrays | learnt.arrays))

    def __repr__(self) -> str:
        return f"Model({self._description})"

    def outcome(self, rows: Any, keys: dict[str, Any]) -> Outcome:
        raise NotImplementedError

    def _learnt(self, with_rows: bool) -> Bundle:
        """Return what the run has learnt. The header's ``margins`` names its form."""
        raise NotImplementedError

    def _warned(self, rows: Any, keys: dict[str, Any]) -> Outcome:
        outcome = self.outcome(rows, keys)
        for message in outcome.notes:
            warnings.warn(message, stacklevel=3)
        return outcome


class MarginModel(Model):
    """A model that reads whole rows, and gives each class a margin."""

    def __init__(
        self,
        preparation: Preparation,
        class_names: tuple[str, ...],
        origin: Origin,
        margins: Margins,
        confidence: Confidence | None,
    ) -> None:
        super().__init__(preparation, class_names, origin)
        self._margins, self._confidence = margins, confidence

    def outcome(self, rows: Any, keys: dict[str, Any]) -> Outcome:
        prepared, chances = self.preparation.prepare(rows, keys), None
        none = np.empty((0, len(self.class_names) or 1))
        margins = np.concatenate([*map(self._margins, prepared.batches)] or [none])
        predicted = margins[:, 0]
        if self.class_names:
            predicted = margins.argmax(1) if margins.shape[1] > 1 else predicted > 0
            if self._confidence:
                chances = self._confidence(torch.from_numpy(margins)[:, None])[:, 0].numpy()
                chances[~prepared.is_usable] = np.nan
        predicted = np.where(prepared.is_usable, predicted, np.nan)
        return Outcome(predicted, chances, prepared.table, prepared.notes + prepared.warnings)

    def _learnt(self, with_rows: bool) -> Bundle:
        if self._margins.holds_rows and not with_rows:
            raise UsageError(
                "this model predicts from training rows, which its file would give away. To save "
                "it all the same, pass with_rows=True, or --with-rows."
            )
        arrays = {f"margins.{name}": array for name, array in self._margins.arrays().items()}
        numbers = self._confidence and [float(part) for part in self._confidence]
        return Bundle({"margins": self._margins.kind, "confidence": numbers}, arrays)


def classes_at(places: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the classes at these places, and None for NaN."""
    found, is_empty = classes[np.nan_to_num(places).astype(int)], np.isnan(places)
    if is_empty.any():
        found = found.astype(object)
        found[is_empty] = None
    return found


def _typed(names: tuple[str, ...]) -> np.ndarray:
    """Return classes as pandas would read them, where that loses nothing."""
    if sorted(name.lower() for name in names) == ["false", "true"]:
        return np.array([name.lower() == "true" for name in names])
    with suppress(ValueError):
        if all(str(int(name)) == name for name in names):
            return np.array(list(map(int, names)))
    with suppress(ValueError):
        numbers = np.array(list(map(float, names)))
        spelt = [repr(number).removesuffix(".0") for number in numbers.tolist()]
        if np.isfinite(numbers).all() and spelt == list(names):
            return numbers
    return np.array(names, object)
