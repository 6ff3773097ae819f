"""Make the learner object for some settings of one learner."""

from typing import Any

import numpy as np
import torch

from torchbudget.core.description import Role, describe
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import Learner
from torchbudget.labels import OneVsRest
from torchbudget.sweep.running.streams import Shape
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.settings import Settings


def keywords(settings: Settings) -> dict[str, Any]:
    """Return each key's one value, or its value in each run."""
    return {
        key: values[0] if len(values) == 1 else [values[i] for i in settings.column(key).tolist()]
        for key, values in settings.levels.items()
        if key != "learner"
    }


def build(
    cls: Any,
    settings: Settings,
    seeds: np.ndarray,
    lengths: np.ndarray,
    shape: Shape,
    device: torch.device,
    backend: str = "auto",
) -> Any:
    """Return a learner, or a OneVsRest, with one run for each of the settings."""
    keys, about = keywords(settings), describe(cls)
    lists = {key: value for key, value in keys.items() if about.parameters[key].is_list}
    keys |= prices.by_number(lists, dict(shape.columns), shape.n_features)
    for length_key in about.having(Role.LENGTH):
        caps, reads = (np.array(keys.get(key), float) for key in ("max_attributes", "k"))
        keys[length_key] = np.fmin(lengths, caps // reads).clip(1).astype(np.int64)
    learner: Any = cls(shape.n_features, **keys, seed=seeds, device=device, backend=backend)
    if shape.n_classes <= 2:
        return learner
    try:
        return OneVsRest(learner, shape.n_classes)
    except TypeError:  # its answer to a learner that cannot hold several classes
        raise UsageError(
            f"{settings.levels['learner'][0]} predicts one number, but the data has "
            f"{shape.n_classes} classes. Choose two, with `classes` or `positive`."
        ) from None


def inner(module: Any) -> Learner:
    return module.sampler if isinstance(module, OneVsRest) else module
