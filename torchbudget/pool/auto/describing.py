"""A pool's description: from the cache or afresh, and with a guess from the classes' names."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import cache
from torchbudget.core.files import Bundle
from torchbudget.pool.auto.features import (
    Curved,
    FeatureMap,
    Features,
    Guess,
    Pool,
    Sphere,
    fit_pool,
)
from torchbudget.pool.auto.model import FIRST_SETTING, fit_rows
from torchbudget.pool.auto.scaling import Columns, TermWeights, Vectors
from torchbudget.pool.auto.sparse import Sparse

_RECIPE = 1  # rises when the description of a pool changes
_PARTS = {
    kind.__name__: kind
    for kind in (FeatureMap, Features, Curved, Sphere, Columns, TermWeights, Vectors, Sparse)
}
_MOST_TYPICAL = 12  # rows that stand for a class beside its name


def describe_pool(
    x: Tensor | Sparse,
    real_target: bool,
    device: torch.device,
    named: Tensor | Sparse | None = None,
    cached: bool = False,
) -> Pool:
    """``named`` has a row for each class, such as its name's embedding."""
    pool = (_from_cache if cached else fit_pool)(x, real_target, device)
    if named is None:
        return pool
    guess = _guess(pool.features, pool.mapping(named))
    return replace(pool, features=pool.features._replace(guess=guess))


def _guess(pool: Features, names: Features) -> Guess:
    """Fit the names alone, then the names with the rows that each fits best."""
    n_classes, device = len(names.dense), names.dense.device
    targets = torch.eye(n_classes, dtype=torch.float64, device=device) - 1 / n_classes
    setting = targets.new_tensor([[*FIRST_SETTING[:4], 0.3]])

    def fitted(examples: Features) -> Guess:
        rows = torch.arange(len(examples.dense), device=device)
        weights = fit_rows(examples, rows[None], setting).weights(targets[rows % n_classes][None])
        margins = weights.margins(pool)[:, 0]
        # A name that is near every row says no more of one row than of another.
        weights.dense[0, -1] -= margins.mean(0)
        return Guess(weights, margins - margins.mean(0))

    n_typical = max(min(_MOST_TYPICAL, len(pool.dense) // (4 * n_classes)), 1)
    order = fitted(names).margins.T.sort(descending=True, stable=True).indices
    typical = order[:, :n_typical]
    dense, terms = torch.cat([names.dense, pool.dense[typical].mean(1)]), None
    if pool.terms and names.terms:
        own, theirs = names.terms, pool.terms.take(typical.flatten())
        terms = Sparse.of_entries(
            torch.cat([own.rows, n_classes + theirs.rows // n_typical]),
            torch.cat([own.columns, theirs.columns]),
            torch.cat([own.values, theirs.values / n_typical]),
            *(2 * n_classes, own.width),
        )
    return fitted(Features(dense, pool.part, terms))


def _from_cache(x: Tensor | Sparse, real_target: bool, device: torch.device) -> Pool:
    def described() -> Bundle:
        pool, arrays = fit_pool(x, real_target, device), dict[str, np.ndarray]()
        return Bundle(
            {"parts": [_stored(p, arrays) for p in (pool.mapping, pool.features)]}, arrays
        )

    content: dict[str, np.ndarray] = {}
    rows = [_stored(x, content), *content.values()]
    name = cache.name_for("pool", _RECIPE, real_target, device.type, *rows)
    header, arrays = cache.kept(name, described)
    return Pool(*(_restored(part, arrays, device) for part in header["parts"]))


def _stored(part: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return a part as JSON, and put its tensors in ``arrays``."""
    if isinstance(part, Tensor):
        arrays[name := str(len(arrays))] = part.contiguous().numpy(force=True)
        return name
    if isinstance(part, tuple):
        return [type(part).__name__, *(_stored(item, arrays) for item in part)]
    return part


def _restored(part: Any, arrays: dict[str, np.ndarray], device: torch.device) -> Any:
    if isinstance(part, str):
        return torch.from_numpy(arrays[part]).to(device)
    if isinstance(part, list):
        return _PARTS[part[0]](*(_restored(item, arrays, device) for item in part[1:]))
    return part
