"""What an Acquirer is fitted on: training rows, or a learner's moments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchbudget.core import memory
from torchbudget.core.classes import Coding, plain
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import SettingError
from torchbudget.prediction.acquirer import bins, fitting
from torchbudget.prediction.acquirer.belief import DEPTHS
from torchbudget.prediction.acquirer.fitting import Fit
from torchbudget.prediction.acquirer.gaussian import Moments
from torchbudget.prediction.acquirer.grouping import Rows
from torchbudget.prediction.acquirer.groups import Smoothing
from torchbudget.prediction.acquirer.moments import LARGEST_VALUE
from torchbudget.prediction.acquirer.table import Table
from torchbudget.prediction.models import coding_in, names_in, own_moments

TASKS = (None, "regression", "classification", "multiclass", "binary")

_CELLS_AT_A_TIME = 2**19
_MOST_SLICES = 32
# A learner has no rows to hold out. These, and `_for_a_few_reads`, suit other tasks' held-out rows.
_LEARNER_POWERS = [1.3 * depth**-0.1 for depth in DEPTHS]


class Source(NamedTuple):
    """What is known before the slow part, so that a bad setting is refused at once."""

    table: Table
    coding: Coding | None
    span: tuple[float, float]  # the values of a quantity that 0 and 1 stand for
    n_models: int
    rows: Tensor | None
    fit: Callable[[], Fit]


def source_of(x: Any, y: Any, task: str | None) -> Source:
    if task not in TASKS:
        raise SettingError("task", task, 'must be "regression", "multiclass" or None.')
    return _from_learner(x, y, task) if isinstance(x, nn.Module) else _from_rows(x, y, task)


def _from_rows(given: Any, y: Any, task: str | None) -> Source:
    table = Table.of(given)
    x = table.numbers(given).detach().cpu()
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
    target, coding = _target(y, len(x), task)
    is_category = torch.zeros(x.shape[1], dtype=torch.bool)
    is_category[list(table.levels)] = True
    if coding is None:
        span = _span(target)
        quantity = (target - span[0]) / (span[1] - span[0])
        slices = _slices(quantity)
        rows = Rows(x, slices, int(slices.max()) + 1, quantity, is_category)
    else:
        span, rows = (0.0, 1.0), Rows(x, target.long(), len(coding.classes), None, is_category)
    table = table._replace(n_features=x.shape[1])
    return Source(table, coding, span, 1, x, lambda: fitting.fit(rows))


def _target(y: Any, n_rows: int, task: str | None) -> tuple[Tensor, Coding | None]:
    from torchbudget.data.targets import decide_target

    if y is None:
        raise UsageError("an Acquirer needs y, the class or the quantity of each row of x.")
    values, classes = decide_target(y, task, numbered="from zero")
    if len(values) != n_rows:
        raise UsageError(f"y has shape {list(values.shape)}, but x has {n_rows} rows.")
    target = torch.tensor(values)
    if len(lost := (~(target.abs() <= LARGEST_VALUE)).nonzero()):
        raise UsageError(f"y is missing or too large in row {int(lost[0])}. Leave such rows out.")
    if classes is not None and len(classes) < 2:
        raise UsageError(
            f"y must hold two classes or more, but is {plain(classes[0])!r} throughout."
        )
    return target, None if classes is None else Coding(tuple(map(plain, classes)))


def _span(quantity: Tensor) -> tuple[float, float]:
    """Return a range about the mean that holds the mean of any ten values."""
    ordered, mean = quantity.sort(stable=True).values, float(quantity.mean())
    ends = (float(end.mean()) - mean for end in (ordered[: bins.GROUP], ordered[-bins.GROUP :]))
    reach = max(map(abs, ends)) + 3 * float(quantity.std()) or max(abs(mean), 1)
    return mean - reach, mean + reach


def _slices(quantity: Tensor) -> Tensor:
    """Cut a quantity's range into classes, within which rows are grouped."""
    ordered = quantity.sort(stable=True).values.numpy()
    n_slices = min(max(round(len(ordered) ** 0.5 / 3), 2), _MOST_SLICES)
    edges = bins.edges_at(ordered, bins.even_cuts(ordered, n_slices), 2 * bins.GROUP)
    return torch.bucketize(quantity, torch.from_numpy(edges))


def _from_learner(model: Any, y: Any, task: str | None) -> Source:
    if y is not None:
        raise UsageError("an Acquirer that is built from a learner takes no y. Give k by its name.")
    law, d = [part.cpu() for part in own_moments(model)], model.n_features
    n_outputs = law[4].shape[1]
    coding = None if task == "regression" and n_outputs == 1 else coding_in(model, n_outputs)
    if (coding is None) != (task == "regression"):
        raise UsageError(
            "this learner's targets were neither ±1 nor 0 and 1. For a quantity say "
            'task="regression"; for several classes wrap it in OneVsRest.'
            if coding is None
            else "this learner has several classes, which are no quantity."
        )
    centre, reach = float(law[4].mean()), float(law[5].mean().sqrt()) or 1.0
    span = (centre - reach, centre + reach) if coding is None else (0.0, 1.0)
    runs = [_moments_of(coding, span, *run) for run in zip(*law, strict=True)]
    # One edge a column, at its mean, tells results apart for a policy's draws.
    edges = torch.full((d, 1), torch.inf, dtype=torch.float64)
    edges[law[0][0], 0] = law[1][0]
    fit = Fit(
        bins.Bins(edges, torch.zeros(d, dtype=torch.bool), edges.new_ones(d)),
        edges.new_zeros(0, 1),
        law[0].new_zeros(0),
        None,
        Smoothing(),
        runs,
        0.0,
        edges.new_tensor(_LEARNER_POWERS if coding else [1] * len(DEPTHS)),
    )
    return Source(Table(names_in(model), d, {}), coding, span, len(runs), None, lambda: fit)


def _moments_of(coding: Coding | None, span: tuple[float, float], *law: Tensor) -> Moments:
    columns, mean, loading, residual, target_mean, spread, widening = law
    limits = mean.new_tensor([[-LARGEST_VALUE], [LARGEST_VALUE]]).expand(2, len(mean))
    if coding is None:
        cross, width = spread @ loading, span[1] - span[0]
        share = (target_mean - span[0]) / width
        means, total = torch.stack([mean, cross[0] / width]), residual + loading.T @ cross
        return Moments(columns, torch.cat([1 - share, share]), means, total, limits)
    if len(target_mean) > 1:
        targets, shares = torch.eye(len(target_mean), dtype=mean.dtype), target_mean.clamp_min(0)
    else:
        targets = mean.new_tensor(coding.classes)[:, None]
        share = ((target_mean - targets[0]) / (targets[1] - targets[0])).clamp(0, 1)
        shares = torch.cat([1 - share, share])
    apart = (targets - target_mean) @ loading
    within = _for_a_few_reads(residual, widening, shares @ apart.square())
    return Moments(columns, shares, mean + apart, within, limits)


def _for_a_few_reads(residual: Tensor, widening: Tensor, between: Tensor) -> Tensor:
    """Return the covariance within a class, given each column's variance ``between`` them.

    The learner widens a column that it knows poorly, lest the errors of hundreds add up. A few
    reads tell more than that allows, so most of it is undone. But where the telling columns were
    widened at all, the law is far from normal or misses correlations, and all evidence counts less.
    """
    merit = (between * widening / residual.diagonal()).square() + 1e-100
    usual = (merit @ widening.log() / merit.sum()).exp().clamp_min(1)
    scale = widening**-0.375
    return residual * scale * scale[:, None] / (0.6 + 0.4 * usual**-6)
