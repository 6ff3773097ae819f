"""The metrics that a spec may add. Each maps margins and targets to one value a run.

Margins are [runs, rows], or [runs, classes, rows] beside class numbers.
"""

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.measures import N_BLOCKS
from torchbudget.sweep.running.blocks import Blocks, Scores, mean_scores
from torchbudget.sweep.spec.provenance import Metric
from torchbudget.user_code import finding


def measured(
    metric: Metric, margins: Tensor, y: Tensor, blocks: Blocks | None, positive: int
) -> Scores:
    """``positive`` is the one of two classes, +1 or -1, whose F1 is taken."""
    if metric.function is not None:
        whole = _own(metric, margins, y)
        return Scores.of(whole, _own_without(metric, margins, y, blocks) if blocks else None)
    if metric.name == "auc":
        return Scores.of(*_auc(margins, y, blocks))
    if metric.name == "mae":
        return mean_scores(_absolute_errors(margins, y).double(), blocks)
    f1 = functools.partial(_f1, of_class=int(positive > 0) if margins.dim() == 2 else None)
    return _from_counts(f1 if metric.name == "f1" else _balanced_error, margins, y, blocks)


def _own(metric: Metric, margins: Tensor, y: Tensor) -> Tensor:
    assert metric.function is not None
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


def _own_without(metric: Metric, margins: Tensor, y: Tensor, blocks: Blocks) -> Tensor | None:
    kept = (blocks.of_row != block for block in range(N_BLOCKS))
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.stack([_own(metric, margins[..., rows], y[rows]) for rows in kept], 1)
    except SweepError:  # it needs all the rows, so its verdicts go without blocks
        return None


def _auc(margins: Tensor, y: Tensor, blocks: Blocks | None) -> tuple[Tensor, Tensor | None]:
    """Ties count half. With several classes, the mean of each class against the rest."""
    if margins.dim() == 3:
        each = [_auc(margins[:, c], 2 * (y == c) - 1, blocks) for c in y.long().unique().tolist()]
        areas, without = zip(*each, strict=True)
        return torch.stack(areas).mean(0), torch.stack(without).mean(0) if blocks else None
    positive, negative = margins[:, y > 0].contiguous(), margins[:, y <= 0].contiguous()
    n_pairs, beaten = positive.shape[1] * negative.shape[1], _n_below(positive, negative)
    area = (beaten.sum(1) / n_pairs).masked_fill(margins.isnan().any(1), torch.nan)
    if not blocks:
        return area, None
    # Each row's pull on the area (DeLong et al., 1988), which spares a sort for each block.
    pull = torch.empty_like(margins, dtype=torch.float64)
    pull[:, y > 0] = beaten - area[:, None] * negative.shape[1]
    pull[:, y <= 0] = (1 - area[:, None]) * positive.shape[1] - _n_below(negative, positive)
    return area, area[:, None] - blocks.sums(pull) / n_pairs * N_BLOCKS / (N_BLOCKS - 1)


def _n_below(values: Tensor, others: Tensor) -> Tensor:
    others = others.sort().values
    below, up_to = (torch.searchsorted(others, values, right=right) for right in (False, True))
    return (below + up_to).double() / 2


def _f1(hits: Tensor, predicted: Tensor, actual: Tensor, of_class: int | None) -> Tensor:
    """Of one class, or the mean over the classes that occur or are predicted."""
    scores = 2 * hits / (predicted + actual)
    return scores.nanmean(1) if of_class is None else scores[:, of_class].nan_to_num(0)


def _balanced_error(hits: Tensor, _predicted: Tensor, actual: Tensor) -> Tensor:
    return 1 - (hits / actual).nanmean(1)


def _absolute_errors(margins: Tensor, y: Tensor) -> Tensor:
    if margins.dim() == 2:
        return (margins - y).abs()
    signs = 2 * (y == torch.arange(margins.shape[1], device=y.device)[:, None]) - 1
    return (margins - signs).abs().mean(1, dtype=torch.float64)


def _from_counts(
    formula: Callable[..., Tensor], margins: Tensor, y: Tensor, blocks: Blocks | None
) -> Scores:
    """Apply a formula to each class's right predictions, predictions and rows [runs, classes]."""
    if margins.dim() == 2:
        predicted, y, n_classes = (margins > 0).long(), (y > 0).long(), 2
    else:
        predicted, y, n_classes = margins.max(1).indices, y.long(), margins.shape[1]
    block, n_blocks = (blocks.of_row, N_BLOCKS) if blocks else (0, 1)

    def counted(classes: Tensor, weights: Tensor) -> Tensor:
        zeros = classes.new_zeros(len(classes), n_classes * n_blocks)
        counts = zeros.scatter_add(1, classes * n_blocks + block, weights)
        return counts.double().unflatten(1, (n_classes, n_blocks))

    ones = torch.ones_like(predicted)
    hits = counted(predicted, (predicted == y).long())
    counts = hits, counted(predicted, ones), counted(y[None], ones[:1])
    without = formula(*(part.sum(2, keepdim=True) - part for part in counts)) if blocks else None
    return Scores.of(formula(*(part.sum(2) for part in counts)), without)
