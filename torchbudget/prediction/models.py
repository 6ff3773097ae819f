"""Read a trained linear model, telling its runs from the classes of one run."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torchbudget.attributes.adaptive_moments import AdaptiveMoments
from torchbudget.core import inputs
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import Learner
from torchbudget.core.prices import PriceList, price_list
from torchbudget.engines.moments.solvers.covariance import Gaussian


class Linear(NamedTuple):
    weight: Tensor  # [runs, outputs, features], float64
    bias: Tensor  # [runs, outputs]


def learner_in(model: Any) -> Learner | None:
    """Return the model if it is a learner, or the learner that a ``OneVsRest`` wraps."""
    if isinstance(model, Learner):
        return model
    is_ours = isinstance(model, nn.Module) and hasattr(model, "n_classes")
    inner = model.children() if is_ours else ()
    return next((part for part in inner if isinstance(part, Learner)), None)


def linear_parts(model: Any) -> Linear:
    names = ("coef_", "intercept_") if hasattr(model, "coef_") else ("weight", "bias")
    if not hasattr(model, names[0]):
        raise TypeError(
            f"this {type(model).__name__} is not a trained linear model: "
            "it has neither `weight` nor `coef_`."
        )
    learner = learner_in(model)
    # A learner's `weight` is rounded to its dtype, which a column's large offset magnifies.
    weight, bias = learner._linear() if learner else (getattr(model, n, None) for n in names)
    weight = torch.atleast_2d(finite(weight, "the model's weights"))
    bias = finite(0 if bias is None else bias, "the model's intercept").to(weight.device)
    # Only our own models have runs. The outputs of any other belong together.
    n_runs = getattr(model, "n_runs", len(weight) if weight.dim() > 2 else 1)
    weight = weight.reshape(n_runs, -1, weight.shape[-1])
    return Linear(weight, bias.flatten().expand(weight.shape[:2].numel()).view(n_runs, -1))


def names_in(model: Any) -> list[str] | None:
    """Return the names of the columns that a model learnt from, if it knows them."""
    if hasattr(model, "feature_names_in_"):
        return list(model.feature_names_in_)
    return getattr(learner_in(model), "feature_names", None)


def own_moments(model: Any) -> Gaussian:
    """Return what an AdaptiveMoments has learnt of its columns, to stand for fully read rows."""
    learner = learner_in(model)
    if not isinstance(learner, AdaptiveMoments):
        name = type(learner or model).__name__
        raise UsageError(f"only an AdaptiveMoments can do without fully read rows, not {name}.")
    n_known = learner.examples_seen + learner.extra_targets  # taught records count too
    states = zip(n_known.tolist(), learner.status, strict=True)
    for run, (seen, status) in enumerate(states):
        if seen < 2 or status != "ok":
            fault = f"has seen {seen} examples" if status == "ok" else f"has {status}"
            raise UsageError(f"run {run} of the learner {fault}, so it has no moments to go by.")
    return learner._gaussian()


def prices_for(model: Any, n_features: int, given: tuple[Any, Any, Any]) -> PriceList:
    """Return the given prices, panels and free columns; for any left out, the learner's own."""
    learner = learner_in(model)
    if not isinstance(learner, AdaptiveMoments):
        return price_list(n_features, *given)
    own = learner._price_list().to("cpu")
    panels = [(row.nonzero()[:, 0], fee) for row, fee in zip(own.members, own.fees, strict=True)]
    defaults = own.prices, panels, own.is_free.nonzero()[:, 0]
    return price_list(
        n_features, *(d if g is None else g for g, d in zip(given, defaults, strict=True))
    )


def class_numbers(model: Any, y: Any, n_classes: int) -> Tensor:
    """Return the output that each label stands for: by ``classes_``, or else as it is."""
    labels = np.asarray(y.detach().cpu() if isinstance(y, Tensor) else y).tolist()
    names = np.asarray(getattr(model, "classes_", range(n_classes))).tolist()
    place = {name: number for number, name in enumerate(names)}
    if stranger := [label for label in labels if label not in place]:
        raise UsageError(
            f"y holds {stranger[0]!r}, but the model's {n_classes} classes are "
            f"{names[0]!r} to {names[-1]!r}."
        )
    return torch.tensor([place[label] for label in labels], dtype=torch.int64, device="cpu")


def finite(data: Any, name: str) -> Tensor:
    values = inputs.as_tensor(data, name).detach().to_dense().double()
    if not values.isfinite().all():
        place = (~values.isfinite()).nonzero()[0].tolist()
        raise UsageError(f"{name} must be finite, but holds {values[*place].item()} at {place}.")
    return values
