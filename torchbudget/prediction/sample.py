"""The moments from which a linear predictor learns how columns stand in for one another."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs, memory
from torchbudget.core.errors import UsageError
from torchbudget.prediction.models import Linear, class_numbers, finite, own_moments


class Sample(NamedTuple):
    """One run's view of some columns, in units of their deviations. Constant ones are 0."""

    columns: Tensor  # [columns]: their numbers in the table
    mean: Tensor  # [columns]
    per_unit: Tensor  # [columns]: z = (x − mean)·per_unit
    z: Tensor  # [rows, columns], with no rows where the moments are a learner's own
    correlation: Tensor  # [columns, columns]
    target_mean: Tensor  # [outputs]
    target_variance: float  # summed over the outputs
    covariance: Tensor  # [outputs, columns], of the targets with z
    is_one_hot: bool  # whether the targets mark classes


def summarise(model: Any, linear: Linear, x: Tensor, y: Any) -> list[Sample]:
    """Take the moments of x with y, or where there is no y, with each run's outputs."""
    n_runs, n_outputs, d = linear.weight.shape
    device = linear.weight.device
    inputs.check_width(x, d)
    if x.dim() != 2 or len(x) < 2:
        raise UsageError(f"x must be [rows, features] with 2 rows or more, not {list(x.shape)}.")
    memory.require(8 * d * (d + 2 * len(x)), device, f"the correlations of {d:,} columns")
    z, mean = _centred(finite(x, "x").to(device))
    is_one_hot = y is not None and n_outputs > 1 and np.ndim(y) == 1
    if y is None:
        targets, target_mean = z @ linear.weight.mT, linear.weight @ mean + linear.bias
    else:
        given, given_mean = _centred(_targets(model, y, len(x), n_outputs, is_one_hot).to(device))
        targets, target_mean = given.expand(n_runs, -1, -1), given_mean.expand(n_runs, -1)
    deviation, variance = z.norm(dim=0) / len(z) ** 0.5, targets.square().mean(1).sum(1)
    if not (deviation.isfinite().all() and variance.isfinite().all()):
        raise UsageError("x or the targets hold values too large to square; scale them down.")
    per_unit = deviation.reciprocal().where(deviation > 0, 0)
    z *= per_unit
    shared = torch.arange(d, device=device), mean, per_unit, z, z.T @ z / len(z)
    own = zip(target_mean, variance.tolist(), targets.mT @ z / len(z), strict=True)
    return [Sample(*shared, *moments, is_one_hot) for moments in own]


def from_own_moments(model: Any) -> list[Sample]:
    samples = []
    for columns, mean, loading, residual, target_mean, spread in zip(
        *own_moments(model), strict=True
    ):
        covariance = spread @ loading
        total = residual + loading.T @ covariance
        per_unit = total.diagonal().rsqrt()
        shared = columns, mean, per_unit, total[:0], total * per_unit * per_unit[:, None]
        own = target_mean, float(spread.trace()), covariance * per_unit
        samples.append(Sample(*shared, *own, is_one_hot=len(spread) > 1))
    return samples


def _targets(model: Any, y: Any, n_rows: int, n_outputs: int, is_one_hot: bool) -> Tensor:
    targets = class_numbers(model, y, n_outputs) if is_one_hot else finite(y, "y")
    if targets.shape != ((n_rows,) if is_one_hot or n_outputs == 1 else (n_rows, n_outputs)):
        raise UsageError(
            f"y has shape {list(targets.shape)}, but x has {n_rows} rows, "
            f"and the model {n_outputs} output{'s' * (n_outputs > 1)} a run."
        )
    if is_one_hot:
        return torch.nn.functional.one_hot(targets, n_outputs).double()
    return targets.reshape(n_rows, n_outputs)


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    # Taking the first row off first leaves a constant column at exactly 0.
    shifted = x - x[0]
    offset = shifted.mean(0)
    return shifted.sub_(offset), x[0] + offset
