"""Which columns tell of the target, alone or only beside another, and an order for categories."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.prediction.acquirer.bins import GAP, Bins, Outcomes

_LEAST_WEIGHT = 0.2
_MOST_OPENERS = 8
# Pairs are searched in tables of up to so many outcomes, and on so many rows.
_PAIRED_OUTCOMES, _PAIRED_ROWS = 1024, 8192
_SURE = 4.5  # deviations above chance: there are thousands of pairs


def scores(table: Tensor, bins: Bins, target: np.ndarray) -> Tensor:
    """Place the bins of each unordered column from 0 to 1, by the target: [those columns, bins]."""
    centred = torch.from_numpy(target - target.mean(0))
    columns = bins.is_unordered.nonzero()[:, 0]
    found = centred.new_zeros(len(columns), max([1, *bins.widths[columns].tolist()]))
    for own, column in zip(found, columns, strict=True):
        codes = table[:, column].long()
        sums = centred.new_zeros(GAP + 1, centred.shape[1]).index_add_(0, codes, centred)[
            : len(own)
        ]
        counts = codes.bincount(minlength=GAP + 1)[: len(own), None] + 2.0
        axis = torch.linalg.svd(sums / counts.sqrt(), full_matrices=False).Vh[0]
        along = (sums / counts) @ (axis * axis[axis.abs().argmax()].sign())
        own.copy_((along - along.min()) / (along.max() - along.min()).clamp_min(1e-100))
    return found


def of_columns(table: Tensor, bins: Bins, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's weight in distances, and the *openers*.

    An opener tells little alone and much beside another column, as in an exclusive or.
    """
    outcomes, n_classes = Outcomes(bins), int(classes.max()) + 1
    can_pair = outcomes.none <= _PAIRED_OUTCOMES
    step = -(-len(table) // _PAIRED_ROWS) if can_pair else 1
    found, classes = outcomes.of_bins(table[::step]), classes[::step]
    cells = (found + classes[:, None] * (outcomes.none + 1)).flatten()
    counts = cells.bincount(minlength=n_classes * (outcomes.none + 1)).view(n_classes, -1)[:, :-1]
    counts, n_free = counts.double(), (outcomes.widths - 1).clamp_min(0).double()
    alone = 2 * (outcomes.by_column(_evidence(counts)) - _evidence(outcomes.by_column(counts)))
    by_chance = n_free * (n_classes - 1)
    weights = (1 - _unlikely(by_chance, 2) / alone.clamp_min(1e-9)).clamp_min(_LEAST_WEIGHT).float()
    if not can_pair or not outcomes.none:
        return weights, classes[:0]
    marks = torch.zeros(len(found), outcomes.none + 1).scatter_(1, found, 1)[:, :-1]
    pairs = torch.stack([marks[own].T @ marks[own] for own in one_hot(classes).T.bool()]).double()

    def by_pair(terms: Tensor) -> Tensor:
        return outcomes.by_column(outcomes.by_column(terms).mT)

    together = 2 * (by_pair(_evidence(pairs)) - _evidence(by_pair(pairs)))
    beyond, n_more = together - alone - alone[:, None], by_chance * n_free[:, None]
    excess, own = beyond - n_more, (alone - by_chance).clamp_min(0)
    needed = torch.maximum(4 * own[:, None], own / 4).clamp_min(own.max() / 20)
    is_opening = (beyond > _unlikely(n_more, _SURE)) & (excess > needed) & (n_more > 0)
    strength, order = (excess * is_opening).amax(1).sort(descending=True, stable=True)
    openers = order[strength > 0][:_MOST_OPENERS]
    return weights.masked_fill(is_opening.any(0) | is_opening.any(1), 1), openers


def _evidence(counts: Tensor) -> Tensor:
    """Return the log likelihood of the classes, on the first axis, in each cell."""
    total = counts.sum(0)
    return torch.xlogy(counts, counts).sum(0) - torch.xlogy(total, total)


def _unlikely(n_free: Tensor, deviations: float) -> Tensor:
    """Return that quantile of χ², as Wilson and Hilferty approximate it."""
    spread = 2 / (9 * n_free.clamp_min(1))
    return n_free.clamp_min(1) * (1 - spread + deviations * spread.sqrt()) ** 3
