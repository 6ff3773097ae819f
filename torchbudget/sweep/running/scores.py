"""Score many runs at once. Comparisons write floats in place, which halves torch's passes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.inputs import csr_tensor
from torchbudget.sweep.running.blocks import Blocks, Scores, mean_scores
from torchbudget.sweep.running.metrics import measured
from torchbudget.sweep.running.streams import Holdout
from torchbudget.sweep.spec.metrics import ALWAYS_SCORED
from torchbudget.sweep.spec.provenance import Metric

_CELLS_IN_CACHE = 2**16
_MOST_CELLS = 2**20
_CELLS_ON_A_CARD = 2**24
_MOST_ABOVE_FLOOR = 0.3  # of the cells; the dense product is as fast at about 0.6
_RUNS_OVER_A_FLOOR = 64  # at a time: their weights then stay in the cache
_LEAST_FEATURES = 128
_LEAST_SCORINGS = 512  # to earn back the cost of finding the cells


def over_its_floor(holdout: Holdout, n_scorings: int) -> Holdout:
    """Return rows as a floor and the few cells above it, where linear runs then score faster.

    That suits images and one-hot columns, where most cells hold their column's least value.
    """
    x = holdout.x
    suits = x.is_cpu and x.layout == torch.strided and x.dtype == torch.float32
    if not suits or x.shape[1] < _LEAST_FEATURES or n_scorings < _LEAST_SCORINGS:
        return holdout
    above = (x - (floor := x.amin(0))).numpy()
    if np.count_nonzero(is_above := above != 0) > _MOST_ABOVE_FLOOR * above.size:
        return holdout
    cells = np.flatnonzero(is_above)
    row_start = np.searchsorted(cells, np.arange(len(x) + 1) * x.shape[1])
    parts = row_start, cells % x.shape[1], above.ravel()[cells]
    starts, columns, values = map(torch.from_numpy, parts)
    return holdout._replace(x=csr_tensor(starts, columns, values, x.shape), floor=floor)


def linear_margins(
    module: Any, linear: tuple[Tensor, Tensor] | None, runs: Tensor, holdout: Holdout
) -> Iterator[Tensor]:
    """Yield the margins of a few runs at a time: from their weights, or else from the module."""
    x = holdout.x.to(torch.promote_types(holdout.x.dtype, module.dtype))
    is_whole = module.device == x.device
    (n_rows, n_features), n_heads = x.shape, getattr(module, "n_classes", 1)
    # Wide rows need many runs at a time for a fast product; narrow ones are bound by the cache.
    n_cells = min(_CELLS_IN_CACHE * max(n_features // 16, 1), _MOST_CELLS)
    n_cells = _CELLS_ON_A_CARD if x.is_cuda else n_cells
    n_cells = n_cells if holdout.floor is None else n_rows * _RUNS_OVER_A_FLOOR

    def margins_of(some: Tensor) -> Tensor:
        if linear is None:
            part = module if is_whole and len(some) == module.n_runs else module.select(some)
            return part.to(x.device)(x).movedim(0, -1)
        weight, bias = (part.index_select(0, some).to(x.device, x.dtype) for part in linear)
        product = _product(weight.flatten(0, -2), x, holdout.floor)
        return product.unflatten(0, bias.shape).add_(bias[..., None])

    groups = runs.to(module.device).split(max(n_cells // (n_rows * n_heads), 1))
    margins = map(margins_of, groups)
    if n_heads > 1 and hasattr(module, "attributes_read"):
        # These are log-probabilities. As expected values of ±1 they meet the samplers' targets.
        margins = map(_expected_signs, margins)
    return margins


def scored(
    groups: Iterable[Tensor],
    y: Tensor,
    metrics: Sequence[Metric],
    blocked: Collection[str] = (),
    positive: int = 1,
    numbers: Tensor | None = None,
) -> Scores:
    """Return the mean squared error, the share of wrong classes and the metrics, by run.

    Args:
        groups: The margins of one group of runs after another. They are overwritten.
        blocked: The measures that are also wanted on blocks of the rows.
        positive: The one of two classes, +1 or -1, whose F1 is taken.
        numbers: Those of the rows in a table that the seeds split.
    """
    blocks = dict.fromkeys(blocked, Blocks(len(y), y.device, numbers) if blocked else None)
    found = []
    for margins in groups:
        extra = [measured(m, margins, y, blocks.get(m.name), positive) for m in metrics]
        losses = (_one_head if margins.dim() == 2 else _several_heads)(margins, y)
        usual = map(mean_scores, losses, map(blocks.get, ALWAYS_SCORED))
        found.append(Scores.joined([*usual, *extra]))
    return Scores.joined(found, axis=1)


def blocked_measures(metrics: Sequence[Metric], rank_by: Metric | None, is_last: bool) -> list[str]:
    """A user's metric is called again for each block: at the end, and all along if it ranks."""
    ranked = rank_by.name if rank_by else None
    return [*ALWAYS_SCORED, *(m.name for m in metrics if is_last or not m.code or m.name == ranked)]


def _product(weight: Tensor, x: Tensor, floor: Tensor | None) -> Tensor:
    """Return [runs, rows]."""
    if floor is None:
        return weight @ x.T if x.layout == torch.strided else (x @ weight.T).T
    # Three times as fast as torch's own product of CSR and dense.
    sums = torch.nn.functional.embedding_bag(
        x.col_indices(),
        weight.T.contiguous(),
        x.crow_indices(),
        mode="sum",
        per_sample_weights=x.values(),
        include_last_offset=True,
    )
    return sums.add_(weight @ floor).T


def _expected_signs(logits: Tensor) -> Tensor:
    return logits.softmax(1).mul_(2).sub_(1)


def _one_head(margins: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's squared error, and 1 where its class is wrong, as [runs, rows]."""
    y = y.to(margins.dtype)
    wrong = torch.gt(margins, 0, out=torch.empty_like(margins))
    return margins.sub_(y).square_(), wrong.ne_((y > 0).to(y.dtype))


def _several_heads(margins: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    classes = torch.arange(margins.shape[1], device=y.device)[:, None]
    wrong = (margins.max(1).indices != y).to(margins.dtype)
    return margins.sub_(2 * (y == classes) - 1).square_().mean(1), wrong
