"""The fully read rows from which a predictor learns how columns stand in for one another."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget import inputs, memory


class Sample(NamedTuple):
    z: Tensor  # [rows, features]: x standardised, with constant columns at 0
    mean: Tensor  # [features]
    per_unit: Tensor  # [features]: z = (x − mean)·per_unit
    correlation: Tensor  # [features, features]
    target_mean: Tensor  # [outputs]
    target_variance: Tensor  # [outputs]
    covariance: Tensor  # [outputs, features], of the targets with z


def linear_parts(model: Any) -> tuple[Tensor, Tensor]:
    """Return the weights [outputs, features] and intercepts [outputs] of a linear model."""
    names = ("coef_", "intercept_") if hasattr(model, "coef_") else ("weight", "bias")
    if not hasattr(model, names[0]):
        raise TypeError(
            f"this {type(model).__name__} is not a trained linear model: "
            "it has neither `weight` nor `coef_`."
        )
    weight = torch.atleast_2d(_dense(getattr(model, names[0]), "the model's weights"))
    weight, bias = weight.flatten(0, -2), getattr(model, names[1], None)
    bias = _dense(0 if bias is None else bias, "the model's intercept").to(weight.device)
    return weight, bias.flatten().expand(len(weight))


def summarise(weight: Tensor, bias: Tensor, x: Any, y: Any) -> Sample:
    """Take the moments of x with y, or where there is no y, with each of the model's outputs."""
    d, x = weight.shape[1], inputs.as_tensor(x, "x")
    inputs.check_width(x, d)
    if x.dim() != 2 or len(x) < 2:
        raise ValueError(f"x must be [rows, features] with 2 rows or more, not {list(x.shape)}.")
    memory.require(8 * d * (d + 2 * len(x)), weight.device, f"the correlations of {d:,} columns")
    x = _dense(x, "x").to(weight.device)
    if y is None:
        targets = x @ weight.T + bias
    else:
        y = _dense(y, "y").to(weight.device)
        if y.shape != x.shape[:1]:
            raise ValueError(f"y has shape {list(y.shape)}, but x has {len(x)} rows.")
        targets = y[:, None].expand(-1, len(weight))
    z, mean = _centred(x)
    targets, target_mean = _centred(targets)
    deviation, variance = z.norm(dim=0) / len(z) ** 0.5, targets.square().mean(0)
    if not (deviation.isfinite().all() and variance.isfinite().all()):
        raise ValueError("x or the targets hold values too large to square; scale them down.")
    per_unit = deviation.reciprocal().where(deviation > 0, 0)
    z *= per_unit
    return Sample(
        z, mean, per_unit, z.T @ z / len(z), target_mean, variance, targets.T @ z / len(z)
    )


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    # Taking the first row off first leaves a constant column at exactly 0.
    shifted = x - x[0]
    offset = shifted.mean(0)
    return shifted.sub_(offset), x[0] + offset


def _dense(data: Any, name: str) -> Tensor:
    values = inputs.as_tensor(data, name).detach().to_dense().double()
    if not values.isfinite().all():
        place = (~values.isfinite()).nonzero()[0].tolist()
        raise ValueError(f"{name} must be finite, but holds {values[*place].item()} at {place}.")
    return values
