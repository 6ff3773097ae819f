"""The metrics that a spec may add. Each maps margins and targets to one value a run.

Margins are [runs, rows], or [runs, classes, rows] beside class numbers.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.provenance import Metric
from torchbudget.user_code import finding


def measured(metric: Metric, margins: Tensor, y: Tensor) -> Tensor:
    if metric.function is None:
        return _BUILT_IN[metric.name](margins, y).double().cpu()
    # Copies on the host, so that the function may use NumPy, and may overwrite them.
    outputs = margins.movedim(-1, 0).to("cpu", torch.float64, copy=True)
    y = y.to("cpu", torch.float64 if margins.dim() == 2 else torch.int64, copy=True)
    try:
        values = torch.as_tensor(metric.function(outputs, y), dtype=torch.float64).detach().cpu()
    except MemoryError:
        raise
    except Exception as error:
        raise SweepError(
            f"the metric {metric.name}, given outputs {list(outputs.shape)} and y "
            f"{list(y.shape)}, raised {finding.described(error)}"
        ) from error
    if values.dim() > 1 or values.numel() != len(margins):
        raise SweepError(
            f"the metric {metric.name} must give one value a run, [{len(margins)}], for outputs "
            f"{list(outputs.shape)}, but gave {list(values.shape)}."
        )
    return values.reshape(-1)


def _auc(margins: Tensor, y: Tensor) -> Tensor:
    """Ties count half. With several classes, the mean of each class against the rest."""
    if margins.dim() == 3:
        areas = [_auc(margins[:, c], 2 * (y == c) - 1) for c in y.long().unique().tolist()]
        return torch.stack(areas).mean(0)
    positive = margins[:, y > 0].contiguous()
    negative = margins[:, y <= 0].contiguous().sort().values
    below, up_to = (torch.searchsorted(negative, positive, right=r).sum(1) for r in (False, True))
    area = (below + up_to).double() / (2 * positive.shape[1] * negative.shape[1])
    return area.masked_fill(margins.isnan().any(1), torch.nan)


def _f1(margins: Tensor, y: Tensor) -> Tensor:
    """Of class +1, or the mean over the classes that occur or are predicted."""
    hits, predicted, actual = _counts(margins, y)
    scores = 2 * hits / (predicted + actual)
    return scores[:, 1].nan_to_num(0) if margins.dim() == 2 else scores.nanmean(1)


def _balanced_error(margins: Tensor, y: Tensor) -> Tensor:
    hits, _, actual = _counts(margins, y)
    return 1 - (hits / actual).nanmean(1)


def _mae(margins: Tensor, y: Tensor) -> Tensor:
    if margins.dim() == 3:
        y = 2 * (y == torch.arange(margins.shape[1], device=y.device)[:, None]) - 1
    return (margins - y).abs().flatten(1).mean(1, dtype=torch.float64)


def _counts(margins: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each class's right predictions and predictions [runs, classes], and its rows."""
    if margins.dim() == 2:
        predicted, y, n_classes = (margins > 0).long(), (y > 0).long(), 2
    else:
        predicted, y, n_classes = margins.max(1).indices, y.long(), margins.shape[1]
    zeros = predicted.new_zeros(len(predicted), n_classes)
    hits = zeros.scatter_add(1, predicted, (predicted == y).long())
    totals = zeros.scatter_add(1, predicted, torch.ones_like(predicted))
    return hits.double(), totals.double(), y.bincount(minlength=n_classes).double()


_BUILT_IN: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "auc": _auc,
    "f1": _f1,
    "balanced_error": _balanced_error,
    "mae": _mae,
}
