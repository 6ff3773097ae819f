"""The moments from which a linear predictor learns how columns stand in for one another."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.core import inputs, memory
from torchbudget.core.classes import Coding, distinct
from torchbudget.core.errors import UsageError
from torchbudget.prediction.models import Linear, coding_in, finite, neutral_output, own_moments

_OF_COLUMNS = ("columns", "mean", "per_unit", "correlation")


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


class Target(NamedTuple):
    """What a predictor is fitted to, and how its outputs are read."""

    coding: Coding | None
    neutral: float  # one output above this stands for the second class
    values: Tensor | None  # [rows, outputs]; None for the model's own outputs
    places: Tensor | None = None  # [rows]: each row's class, where y gives it


def target_of(model: Any, y: Any, n_outputs: int, as_signs: bool) -> Target:
    """Read y, if there is one. ``as_signs`` insists on classes, and fits two of them as ±1."""
    coding = coding_in(model, n_outputs)
    if y is None:
        if coding is None and as_signs:
            coding = Coding((-1, 1) if n_outputs == 1 else tuple(range(n_outputs)))
        return Target(coding, neutral_output(model, coding), None)
    if n_outputs > 1 and np.ndim(y) == 1:
        coding = coding or Coding(tuple(range(n_outputs)))
        places = _places(coding, y)
        return Target(coding, 0.0, one_hot(places, n_outputs).double(), places)
    if n_outputs > 1:
        return Target(coding, 0.0, finite(y, "y"))
    found = distinct(y)
    is_pair = Coding.numbered(2).seeing(found) is not None
    is_text = any(isinstance(label, str) for label in found)
    if not (is_pair or is_text or as_signs or (coding and coding.seeing(found))):
        return Target(None, 0.0, finite(y, "y")[..., None])
    coding = coding if coding and not is_pair and coding.seeing(found) else Coding.of(y)
    if len(coding.classes) != 2:
        raise UsageError(
            f"the model has one output, which tells two classes apart, but y holds {len(found):,}."
        )
    places = _places(coding, y)
    # A regression on numbers stays on their scale.
    low, high = (-1.0, 1.0) if as_signs or is_text else map(float, coding.classes)
    return Target(coding, (low + high) / 2, low + (high - low) * places.double()[..., None], places)


def summarise(linear: Linear, x: Tensor, target: Target) -> list[Sample]:
    """Take the moments of x with y, or where there is no y, with each run's outputs."""
    n_runs, n_outputs, d = linear.weight.shape
    device = linear.weight.device
    inputs.check_width(x, d)
    if x.dim() != 2 or len(x) < 2:
        raise UsageError(f"x must be [rows, features] with 2 rows or more, not {list(x.shape)}.")
    memory.require(8 * d * (d + 2 * len(x)), device, f"the correlations of {d:,} columns")
    z, mean = _centred(finite(x, "x").to(device))
    is_one_hot = target.places is not None and n_outputs > 1
    if target.values is None:
        targets, target_mean = z @ linear.weight.mT, linear.weight @ mean + linear.bias
    elif target.values.shape != (len(x), n_outputs):
        raise UsageError(
            f"y has shape {list(target.values.squeeze(-1).shape)}, but x has {len(x)} rows, "
            f"and the model {n_outputs} output{'s' * (n_outputs > 1)} a run."
        )
    else:
        given, given_mean = _centred(target.values.to(device))
        targets, target_mean = given.expand(n_runs, -1, -1), given_mean.expand(n_runs, -1)
    deviation, variance = z.norm(dim=0) / len(z) ** 0.5, targets.square().mean(1).sum(1)
    if not (deviation.isfinite().all() and variance.isfinite().all()):
        raise UsageError("x or the targets hold values too large to square; scale them down.")
    per_unit = deviation.reciprocal().where(deviation > 0, 0)
    z *= per_unit
    shared = torch.arange(d, device=device), mean, per_unit, z, z.T @ z / len(z)
    own = zip(target_mean, variance.tolist(), targets.mT @ z / len(z), strict=True)
    return [Sample(*shared, *moments, is_one_hot) for moments in own]


def from_own_moments(model: Any, device: torch.device) -> list[Sample]:
    samples = []
    for columns, mean, loading, residual, target_mean, spread, _ in zip(
        *(part.to(device) for part in own_moments(model)), strict=True
    ):
        covariance = spread @ loading
        total = residual + loading.T @ covariance
        per_unit = total.diagonal().rsqrt()
        shared = columns, mean, per_unit, total[:0], total * per_unit * per_unit[:, None]
        own = target_mean, float(spread.trace()), covariance * per_unit
        samples.append(Sample(*shared, *own, is_one_hot=len(spread) > 1))
    return samples


def as_state(samples: list[Sample]) -> dict[str, Tensor]:
    """Return the moments without the rows. Runs on the same rows share a table of the columns."""
    first = samples[0]
    tables = samples[:1] if samples[-1].correlation is first.correlation else samples
    state = {
        f"sample_{name}": torch.stack([getattr(sample, name) for sample in among])
        for names, among in ((_OF_COLUMNS, tables), (("target_mean", "covariance"), samples))
        for name in names
    }
    variances = first.mean.new_tensor([sample.target_variance for sample in samples])
    is_one_hot = torch.tensor(first.is_one_hot, device=variances.device)
    return state | {"sample_target_variance": variances, "is_one_hot": is_one_hot}


def from_state(state: Mapping[str, Any], model: int) -> Sample:
    table = min(model, len(state["sample_mean"]) - 1)
    columns, mean, per_unit, correlation = (state[f"sample_{n}"][table] for n in _OF_COLUMNS)
    target_mean, covariance = state["sample_target_mean"][model], state["sample_covariance"][model]
    own = target_mean, float(state["sample_target_variance"][model]), covariance
    no_rows, is_one_hot = correlation[:0], bool(state["is_one_hot"])
    return Sample(columns, mean, per_unit, no_rows, correlation, *own, is_one_hot)


def _places(coding: Coding, y: Any) -> Tensor:
    places = coding.encode(y)
    if places.isnan().any():
        raise UsageError(f"y has no label for row {int(places.isnan().nonzero()[0, 0])}.")
    return places.long()


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    # Taking the first row off first leaves a constant column at exactly 0.
    shifted = x - x[0]
    offset = shifted.mean(0)
    return shifted.sub_(offset), x[0] + offset
