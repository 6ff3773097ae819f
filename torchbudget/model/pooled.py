"""What a pool's run has learnt, as plain arrays. ``_KEYS`` states their names in a file."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchbudget.model.margins import Margins
from torchbudget.pool import checks
from torchbudget.pool.auto.compact import Compact
from torchbudget.pool.auto.features import Curved, FeatureMap, Sphere, Weights
from torchbudget.pool.auto.scaling import Columns, TermWeights, Vectors

_KEYS: dict[Any, str] = {
    Columns: "least is_rooted median knee mean scale",
    Vectors: "columns mean scale",
    TermWeights: "used weight are_counts",
    Sphere: "centre axes height",
    Curved: "landmarks gamma whiten nodes functions fitted",
    Weights: "dense terms",
}
_GROUPED_PARTS = ("columns", "terms", "straight", "sphere")
_GROUPED_ARRAYS = ("centres", "gamma", "column_weights", "term_weights", "centre_weights", "bias")
_CPU = torch.device("cpu")


class _Arrays(Margins):
    def __init__(self, **arrays: np.ndarray) -> None:
        vars(self).update(arrays)

    def _tensor(self, name: str) -> Tensor:
        return torch.from_numpy(np.require(vars(self)[name], requirements="W"))

    def _part(self, name: str, *kinds: Any) -> Any:
        """Return the first of these kinds whose arrays it has under this name, or None."""
        for kind in kinds:
            keys = [f"{name}.{key}" for key in _KEYS[kind].split()]
            if all(key in vars(self) for key in keys):
                return kind(*map(self._tensor, keys))
        return None


class Grouped(_Arrays):
    """Weights, and the centres of groups of rows."""

    kind = "groups"

    @classmethod
    def of(cls, compact: Compact) -> Self:
        own = compact[len(_GROUPED_PARTS) :]
        arrays: dict[str, Any] = dict(zip(_GROUPED_ARRAYS, own, strict=True))
        for name, part in zip(_GROUPED_PARTS, compact, strict=False):
            keys = _KEYS[type(part)].split() if part else ()
            arrays |= {f"{name}.{key}": item for key, item in zip(keys, part or (), strict=True)}
        return cls(**{name: np.asarray(array) for name, array in arrays.items()})

    def __call__(self, x: Any) -> np.ndarray:
        parts = (self._part(name, Columns, Vectors, TermWeights, Sphere) for name in _GROUPED_PARTS)
        compact = Compact(*parts, *map(self._tensor, _GROUPED_ARRAYS))
        return compact(checks.finite_rows(checks.table(x), _CPU)).numpy()


class WholePool(_Arrays):
    """The form of format 1: the pool's own map of features, which holds every row."""

    kind, holds_rows = "pool", True

    def __call__(self, x: Any) -> np.ndarray:
        mapping = FeatureMap(
            self._part("scaling", Columns),
            self._part("scaling", TermWeights),
            self._part("straight", Columns),
            self._tensor("linear"),
            self._part("sphere", Sphere),
            self._part("curved", Curved),
        )
        parts = mapping.in_parts(checks.finite_rows(checks.table(x), _CPU))
        return torch.cat(list(map(self._part("weights", Weights).margins, parts)))[:, 0].numpy()
