"""Read a trained linear model, telling its runs from the classes of one run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchbudget.attributes.adaptive_moments import AdaptiveMoments
from torchbudget.attributes.base import AttributeBuyer
from torchbudget.core import inputs
from torchbudget.core.classes import Coding, plain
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
    if not (learner := learner_in(model)) and not hasattr(model, names[0]):
        raise TypeError(
            f"this {type(model).__name__} is not a trained linear model: "
            "it has neither `weight` nor `coef_`."
        )
    if inner := learner_in(getattr(model, "learner_", None)):  # an estimator's may bend columns
        _coefficients(inner)
    # A learner's `weight` is rounded to its dtype, which a column's large offset magnifies.
    weight, bias = _coefficients(learner) if learner else (getattr(model, n, None) for n in names)
    weight = torch.atleast_2d(finite(weight, "the model's weights"))
    bias = finite(0 if bias is None else bias, "the model's intercept").to(weight.device)
    # Only our own models have runs. The outputs of any other belong together.
    n_runs = getattr(model, "n_runs", len(weight) if weight.dim() > 2 else 1)
    weight = weight.reshape(n_runs, -1, weight.shape[-1])
    return Linear(weight, bias.flatten().expand(weight.shape[:2].numel()).view(n_runs, -1))


def _coefficients(learner: Learner) -> tuple[Tensor, Tensor]:
    if (found := learner.coefficients()) is None:
        raise UsageError(
            f"this {type(learner).__name__} is not linear in its columns, as it has a kernel or "
            "bends them. Train it without, or give an Acquirer the rows."
        )
    return found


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
    _coefficients(learner)
    return learner.gaussian()


def prices_for(
    model: Any, n_features: int, given: tuple[Any, Any, Any], names: list[str] | None
) -> PriceList:
    """Return the given prices, panels and free columns; for any left out, the learner's own."""
    learner = learner_in(model)
    if not isinstance(learner, AdaptiveMoments):
        return price_list(n_features, *given, names)
    own = learner.price_list().to("cpu")
    panels = [(row.nonzero()[:, 0], fee) for row, fee in zip(own.members, own.fees, strict=True)]
    defaults = own.prices, panels, own.is_free.nonzero()[:, 0]
    chosen: list[Any] = [d if g is None else g for g, d in zip(given, defaults, strict=True)]
    return price_list(n_features, chosen[0], chosen[1], chosen[2], names)


def coding_in(model: Any, n_outputs: int) -> Coding | None:
    """Return the classes of a model, or None if it predicts quantities."""
    if learner := learner_in(model):
        return None if learner.classes is None else Coding(tuple(learner.classes))
    if hasattr(model, "coef_"):
        return Coding(tuple(map(plain, model.classes_))) if hasattr(model, "classes_") else None
    return Coding(tuple(range(n_outputs))) if n_outputs > 1 else None


def neutral_output(model: Any, coding: Coding | None) -> float:
    """Return the output that lies between two classes: 0.5 for a regression on 0 and 1."""
    is_regression = isinstance(learner_in(model), AttributeBuyer) and model is learner_in(model)
    return 0.5 if is_regression and coding is not None and coding.classes == (0, 1) else 0.0


def finite(data: Any, name: str) -> Tensor:
    values = inputs.as_tensor(data, name).detach().to_dense().double()
    if not values.isfinite().all():
        place = (~values.isfinite()).nonzero()[0].tolist()
        raise UsageError(f"{name} must be finite, but holds {values[*place].item()} at {place}.")
    return values
