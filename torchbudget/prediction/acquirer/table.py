"""A table's cells as numbers. A category is its place in a list, and a gap is NaN."""

import json
import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.classes import Label, plain
from torchbudget.core.errors import UsageError
from torchbudget.prediction.acquirer.bins import GAP, GROUP


class UnseenCategory(UserWarning):
    """A cell holds a category that no training row had."""


class Levels(NamedTuple):
    """A column's categories. Rare ones have no name here, and share the number after the last."""

    labels: list[Label]
    has_rare: bool


class Table(NamedTuple):
    names: list[str] | None
    n_features: int
    levels: dict[int, Levels]

    @classmethod
    def of(cls, x: Any) -> "Table":
        """Find the categories: the columns of a DataFrame that are of that type, or hold text."""
        levels = {}
        for column, dtype in enumerate(x.dtypes if hasattr(x, "columns") else ()):
            if dtype.kind in "OUS" and (found := _levels(x.iloc[:, column])):
                levels[column] = found
        return cls(inputs.column_names(x), (np.shape(x) or [0])[-1] if levels else 0, levels)

    def as_bytes(self) -> Tensor:
        return torch.tensor(list(json.dumps([*self.levels.items()]).encode()), dtype=torch.uint8)

    @classmethod
    def from_bytes(cls, names: list[str] | None, n_features: int, text: Tensor) -> "Table":
        levels = {column: Levels(*own) for column, own in json.loads(bytes(text.tolist()))}
        return cls(names, n_features, levels)

    def numbers(self, x: Any, name: str = "x", unseen: float = math.nan) -> Tensor:
        """Return rows or one row, from a DataFrame, a dict by name, or anything like an array."""
        if isinstance(x, Mapping):
            x = self._row(x)
        x = inputs.in_order(x, self.names)
        has_objects = hasattr(x, "columns") and any(dtype.kind == "O" for dtype in x.dtypes)
        if not (self.levels or has_objects or isinstance(x, _Cells)):
            return inputs.as_tensor(x, name)
        if hasattr(x, "columns"):
            shape, columns = x.shape, [x.iloc[:, column] for column in range(x.shape[1])]
        else:
            cells = np.array(x.tolist() if isinstance(x, Tensor) else x, dtype=object, ndmin=1)
            shape, columns = cells.shape, list(cells.reshape(-1, cells.shape[-1]).T)
        if self.levels and len(columns) != self.n_features:
            raise UsageError(
                f"{name} has shape {list(shape)}, not {self.n_features} features a row."
            )
        found = [self.column_numbers(column, cells, unseen) for column, cells in enumerate(columns)]
        return torch.from_numpy(np.stack(found, 1)).view(shape)

    def column_numbers(self, column: int, cells: Any, unseen: float = math.nan) -> np.ndarray:
        import pandas as pd

        from torchbudget.data.targets import label_text

        if column not in self.levels:
            cells = pd.Series(cells)
            try:
                if cells.dtype.kind not in "biufO":
                    raise ValueError(f"it is {cells.dtype}")
                return pd.to_numeric(cells).to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise UsageError(f"{self.named(column)} must hold real numbers: {error}.") from None
        labels, has_rare = self.levels[column]
        places = {label_text(label): float(place) for place, label in enumerate(labels)}
        codes, found = pd.factorize(pd.Series(cells))
        numbers = [places.get(label_text(label), len(labels)) for label in found]
        is_new = [number == len(labels) and not has_rare for number in numbers]
        if any(is_new) and math.isnan(unseen):
            new = [label for label, flag in zip(found, is_new, strict=True) if flag]
            warnings.warn(
                f"{self.named(column)} holds {new[:3]}, which training never saw, and so count "
                f"as empty results. Its categories are {labels[:8]}.",
                UnseenCategory,
                stacklevel=4,
            )
        return np.append(np.where(is_new, unseen, numbers), math.nan)[codes]

    def label(self, column: int, value: float) -> Any:
        """Return a cell as it was given. A rare category has no name, and is None."""
        if column not in self.levels or math.isnan(value):
            return value
        return [*self.levels[column].labels, None][int(value)]

    def named(self, column: int) -> str:
        return f"column {column if self.names is None else self.names[column]!r}"

    def _row(self, cells: Mapping[Any, Any]) -> "_Cells":
        names = self.names or range(self.n_features)
        if unknown := [name for name in cells if name not in names]:
            known = "The rows that it learnt from had no names." if self.names is None else ""
            raise UsageError(
                f"there is no column {unknown[0]!r}. {known or f'They are {names[:30]}.'}"
            )
        found: list[Any] = [cells.get(name) for name in names]
        return _Cells(cell.item() if hasattr(cell, "item") else cell for cell in found)


class _Cells(list[Any]):
    """One row, with None where nothing is known."""


def _levels(cells: Any) -> Levels | None:
    import pandas as pd

    counts = cells.value_counts(sort=False)
    counts = counts[counts > 0]
    if cells.dtype != "category":
        if not any(isinstance(label, str) for label in counts.index):
            return None
        is_number = pd.to_numeric(counts.index.to_series(), errors="coerce").notna()
        if len(counts) > 2 * GROUP and is_number.mean() > 0.8:  # numbers, with a mark for gaps
            stray = f" such as {counts.index[~is_number][0]!r}" if not is_number.all() else ""
            raise UsageError(
                f"column {cells.name!r} holds numbers as text{stray}. Convert it with "
                'pandas.to_numeric, or with astype("category") if they are codes.'
            )
    least = min(GROUP, max(len(cells) // GROUP, 1))
    common = counts[counts >= least].sort_values(ascending=False, kind="stable").index[: GAP - 1]
    labels = [
        plain(label if isinstance(label, int | float | np.number) else str(label))
        for label in common
    ]
    return Levels(sorted(labels, key=str), len(common) < len(counts))
