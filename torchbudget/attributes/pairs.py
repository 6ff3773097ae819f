"""Two classes from a regression: where its outputs divide, and how sure they are.

All margins here are on the scale of ±1, whatever the coding, and each tensor is [runs].
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.block import Block
from torchbudget.engines.moments.formulas import ratio

# Logits for each unit of margin, where a learner keeps no moments to fit them to.
USUAL_SLOPE = 4.0
_LEAST_VARIANCE, _LEAST_SLOPE = 1e-4, 0.01


class Margins(NamedTuple):
    """How a run's margins fall among the rows of each class."""

    low: Tensor  # their mean in the first class
    high: Tensor
    share: Tensor  # of the second class
    variance: Tensor | None = None  # within a class

    @classmethod
    def of_moments(cls, mean: Tensor, joint: Tensor, variance: Tensor, share: Tensor) -> "Margins":
        """Build from the margins' mean and variance, and their covariance with the class 0/1."""
        gap = ratio(joint, share * (1 - share))
        return cls(mean - share * gap, mean + (1 - share) * gap, share, variance - gap * joint)

    def middle(self) -> Tensor:
        """Return where to divide a fit to 0 and 1 that may lack an intercept.

        A fit that has one divides at a half. On centred rows one that lacks it predicts about 0,
        far below both classes' targets, and divides between the classes' means.
        """
        low, high = (self.low + 1) / 2, (self.high + 1) / 2
        fitted = ratio(low + self.share * (high - low), self.share).clamp(0, 1)
        return low + high + fitted * (1 - 2 * self.share) * (1 - high + low).clamp(0, 1) - 1

    def log_odds(self) -> tuple[Tensor, Tensor]:
        """Return their slope and offset in the margin, under a normal law in each class."""
        assert self.variance is not None
        slope = (self.high - self.low) / self.variance.clamp_min(_LEAST_VARIANCE)
        slope = slope.nan_to_num().clamp_min(_LEAST_SLOPE)
        return slope, self.share.logit(1e-9) - slope * (self.low + self.high) / 2


def n_noted(n_features: int) -> int:
    """Return how many of a run's first examples go into its sums by class."""
    return 2000 + 16 * n_features


def note_reads(sums: Tensor, block: Block, columns: Tensor, seen_before: Tensor) -> None:
    """Add the cells of a trace's ``columns`` to ``sums`` [runs, features, class, (reads, x)]."""
    columns = columns.sort(2).values
    is_first = columns.diff(dim=2, prepend=torch.full_like(columns[..., :1], -1)) > 0
    count = seen_before[:, None] + is_first.any(2).cumsum(1)
    is_noted = is_first & (count <= n_noted(sums.shape[1]))[..., None]
    run, step, _ = cells = is_noted.nonzero(as_tuple=True)
    row, column = block.order[block.stream[run], step], columns[cells]
    x, y = block.x[row, column].double(), block.y[block.target[run], row]
    sums.index_put_((run, column, (y > 0).long()), torch.stack([torch.ones_like(x), x], 1), True)


def from_reads(sums: Tensor, weight: Tensor, bias: Tensor) -> Margins:
    """Return the margins of a fit to 0 and 1, from the sums that ``note_reads`` keeps."""
    reads, totals = sums.unbind(3)
    overall = ratio(totals.sum(2, keepdim=True), reads.sum(2, keepdim=True))
    means = (totals / reads).where(reads > 0, overall)
    low, high = (2 * ((weight[..., None] * means).sum(1) + bias[:, None]) - 1).unbind(1)
    return Margins(low, high, ratio(reads[..., 1].sum(1), reads.sum((1, 2))))
