"""From training rows or a learner's moments to the Acquirer's state, and from that to a belief."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchbudget.core import inputs, memory
from torchbudget.core.errors import UsageError
from torchbudget.prediction.acquirer import fitting
from torchbudget.prediction.acquirer.belief import DEPTHS, Belief, Model
from torchbudget.prediction.acquirer.gaussian import Gaussian, Moments
from torchbudget.prediction.acquirer.weighted_rows import Rows, Smoothing, WeightedRows
from torchbudget.prediction.base import Layout
from torchbudget.prediction.models import own_moments

MAX_CLASSES = 1000
LARGEST_VALUE = 1e100

_CELLS_AT_A_TIME = 2**19

# A model that is not used has no rows, or no tracked columns.
LAYOUT: Layout = {
    "edges": "features edges",
    "bins": "rows features",
    "neighbours": "rows neighbours",
    "class_counts": "classes",
    "smoothing": "two",
    "tracked": "models tracked",
    "shares": "models classes",
    "means": "models classes tracked",
    "within": "models tracked tracked",
    "limits": "models two tracked",
    "powers": "depths",
}


class Source(NamedTuple):
    """What is known before the slow part, so that a bad setting is refused at once."""

    n_models: int
    n_features: int
    device: torch.device
    fit: Callable[[], dict[str, Tensor]]


def source_of(x: Any, y: Any) -> Source:
    return _from_learner(x, y) if isinstance(x, nn.Module) else _from_rows(x, y)


def _from_learner(model: Any, y: Any) -> Source:
    if y is not None:
        raise UsageError("an Acquirer that is built from a learner takes no y. Give k by its name.")
    runs = []
    for columns, mean, loading, residual, target_mean, spread in zip(
        *own_moments(model), strict=True
    ):
        targets, shares = _class_targets(target_mean, spread)
        limits = mean.new_tensor([[-LARGEST_VALUE], [LARGEST_VALUE]]).expand(2, len(mean))
        runs.append(
            Moments(columns, shares, mean + (targets - target_mean) @ loading, residual, limits)
        )
    powers, d = shares.new_ones(len(DEPTHS)), model.n_features
    state = _state(None, Smoothing(0, 0), runs, powers, d, len(shares))
    return Source(len(runs), d, powers.device, lambda: state)


def _class_targets(mean: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """Return the target that marks each class, [classes, targets], and the classes' shares."""
    if len(mean) > 1:
        return torch.eye(len(mean), dtype=mean.dtype, device=mean.device), mean.clamp_min(0)
    for low in (-1, 0):
        # Targets that are all low or 1 have the most variance that their mean allows.
        if abs(float(spread - (mean - low) * (1 - mean))) < 1e-6:
            share = ((mean - low) / (1 - low)).clamp(0, 1)
            return mean.new_tensor([[low], [1]]), torch.cat([1 - share, share])
    raise UsageError(
        "an Acquirer predicts classes, but this learner's targets were neither ±1 nor 0 and 1. "
        "For several classes wrap it in OneVsRest; for regression use BestSubset."
    )


def _from_rows(x: Any, y: Any) -> Source:
    x = inputs.as_tensor(x, "x").detach()
    if x.dim() != 2 or len(x) < 2 or x.shape[1] < 1:
        raise UsageError(f"x must be [rows, features] with 2 rows or more, not {list(x.shape)}.")
    if x.layout != torch.strided:
        memory.require(x.shape.numel() * x.dtype.itemsize, x.device, "x as dense rows")
        x = x.to_dense()
    n = max(_CELLS_AT_A_TIME // x.shape[1], 1)
    for first, part in zip(range(0, len(x), n), x.split(n), strict=True):
        if len(places := (part.double().abs() > LARGEST_VALUE).nonzero()):
            row, column = places[0].tolist()
            raise UsageError(
                f"x holds {part[row, column].item()} at [{first + row}, {column}]. "
                f"A value is at most {LARGEST_VALUE:g} in size, or NaN for a gap."
            )
    y = _classes(y, len(x)).to(x.device)
    n_classes = int(y.max()) + 1

    def fit() -> dict[str, Tensor]:
        rows, smoothing, moments, powers = fitting.fit(x, y, n_classes)
        return _state(rows, smoothing, [moments] if moments else [], powers, x.shape[1], n_classes)

    return Source(1, x.shape[1], x.device, fit)


def belief_of(state: Mapping[str, Tensor], model: int) -> Belief:
    models: list[Model] = []
    if len(state["bins"]):
        rows = Rows(*(state[name] for name in Rows._fields))
        models.append(WeightedRows(rows, Smoothing(*state["smoothing"].tolist())))
    if state["tracked"].numel():
        moments = Moments(*(state[name][model] for name in Moments._fields))
        models.append(Gaussian(moments, len(state["edges"])))
    return Belief(models, state["powers"])


def _state(
    rows: Rows | None,
    smoothing: Smoothing,
    moments: list[Moments],
    powers: Tensor,
    n_features: int,
    n_classes: int,
) -> dict[str, Tensor]:
    def none(*shape: int) -> Tensor:
        return powers.new_zeros(shape)

    rows = rows or Rows(
        none(n_features, 0), none(0, n_features).byte(), none(0, 0).int(), none(n_classes).long()
    )
    moments = moments or [
        Moments(none(0).long(), none(n_classes), none(n_classes, 0), none(0, 0), none(2, 0))
    ]
    stacked = Moments(*map(torch.stack, zip(*moments, strict=True)))
    settings = {"smoothing": powers.new_tensor(smoothing), "powers": powers}
    return rows._asdict() | stacked._asdict() | settings


def _classes(y: Any, n_rows: int) -> Tensor:
    if y is None:
        raise UsageError("an Acquirer needs y, the class number of each row of x.")
    given = inputs.as_tensor(y, "y").detach().double()
    if given.shape != (n_rows,):
        raise UsageError(f"y has shape {list(given.shape)}, but x has {n_rows} rows.")
    classes = given.clamp_min(0) if (given.abs() == 1).all() else given
    is_valid = (classes == classes.round()) & (classes >= 0) & (classes < MAX_CLASSES)
    if not is_valid.all():
        raise UsageError(
            f"y must hold class numbers from 0 to {MAX_CLASSES - 1}, or ±1, "
            f"but holds {given[~is_valid][:3].tolist()}."
        )
    if (classes == classes[0]).all():
        raise UsageError(f"y must hold two classes or more, but is {given[0].item():g} throughout.")
    return classes.long()
