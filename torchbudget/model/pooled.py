"""What a pool's run has learnt, as plain arrays: its map of features, and the weights on them."""

from typing import Any, Self

import numpy as np
import torch

from torchbudget.pool import checks
from torchbudget.pool.auto.features import Curved, FeatureMap, Sphere
from torchbudget.pool.auto.least_squares import Weights
from torchbudget.pool.auto.scaling import Columns, Terms
from torchbudget.pool.sampler import PoolSampler


class Pooled:
    """Its attributes are the arrays, each named ``part.field``."""

    def __init__(self, **arrays: np.ndarray) -> None:
        vars(self).update(arrays)

    @classmethod
    def of(cls, pool: PoolSampler) -> Self:
        parts: dict[str, Any] = pool._pool.mapping._asdict() | {
            "weights": pool._predictor().weights
        }
        arrays = {"linear": parts.pop("linear").numpy()}
        for name, part in parts.items():
            for field, value in part._asdict().items() if part else ():
                arrays[f"{name}.{field}"] = np.asarray(value)
        return cls(**arrays)

    def __call__(self, x: Any) -> np.ndarray:
        """Return [rows, classes], or one column for a real target."""
        tensors = {name: torch.tensor(array, device="cpu") for name, array in vars(self).items()}

        def part(name: str, kind: Any) -> Any:
            fields = [f"{name}.{field}" for field in kind._fields]
            return kind(*map(tensors.get, fields)) if fields[0] in tensors else None

        mapping = FeatureMap(
            part("scaling", Columns) or part("scaling", Terms),
            part("straight", Columns),
            tensors["linear"],
            part("sphere", Sphere),
            part("curved", Curved),
        )
        rows = checks.finite_rows(checks.table(x), torch.device("cpu"))
        margins = map(part("weights", Weights).margins, mapping.in_parts(rows))
        return torch.cat(list(margins))[:, 0].numpy()
