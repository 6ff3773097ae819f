"""Classes as Gaussians with one covariance: a smooth model, which needs only moments."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.prediction.acquirer.belief import LEAST_SHARE, State

MAX_TRACKED = 256

_TAIL = 0.01  # the share of values at each end that is clipped
_ROWS_FOR_MOMENTS = 8192
# A column with less than this share of its variance unexplained repeats those read.
_REDUNDANT = 1e-9


class Moments(NamedTuple):
    tracked: Tensor  # [tracked]: the columns that the model knows
    shares: Tensor  # [classes]
    means: Tensor  # [classes, tracked]
    within: Tensor  # [tracked, tracked]: the covariance within a class
    limits: Tensor  # [2, tracked]: values are clipped to these


class Gaussian:
    """A node's state is each class's log chance, and the columns' moments given the reads."""

    def __init__(self, moments: Moments, n_features: int) -> None:
        self.moments, n = moments, len(moments.tracked)
        self.node_bytes = 8 * n * (3 * len(moments.shares) + 32) + 8 * n_features
        self.slot = moments.tracked.new_full((n_features,), -1)
        self.slot[moments.tracked] = torch.arange(n, device=self.slot.device)
        self.least_variance = _REDUNDANT * moments.within.diagonal()
        tells = (moments.means != moments.means[0]).any(0) | ((moments.within != 0).sum(0) > 1)
        self.varies = (self.slot >= 0) & tells[self.slot]

    def start(self) -> State:
        _, shares, means, within, _ = self.moments
        # The last is Cholesky's factor of the covariance, which gains a row with each read.
        parts = shares.log(), means, within.diagonal(), within[:0]
        return tuple(part[None] for part in parts)

    def outcome(self, column: Tensor, value: Tensor) -> Tensor:
        return value.nan_to_num(torch.inf)

    def observe(self, state: State, column: Tensor, value: Tensor) -> State:
        log_chance, means, variance, factor = state
        slot, nodes = self.slot[column], torch.arange(len(column), device=column.device)
        own = variance[nodes, slot]
        is_news = (slot >= 0) & ~value.isnan() & (own > self.least_variance[slot])
        per_unit = own.rsqrt().where(is_news, 0)[:, None]
        value = value.clamp(*self.moments.limits[:, slot])
        score = ((value[:, None] - means[nodes, :, slot]) * per_unit).where(is_news[:, None], 0)
        row = self.moments.within[slot] - (factor[nodes, :, slot][:, None] @ factor)[:, 0]
        row *= per_unit
        # −score²/2, less what all classes share: that part would swamp the rest, or overflow.
        common = score.mean(1, keepdim=True)
        apart = (means[nodes, :, slot].mean(1, keepdim=True) - means[nodes, :, slot]) * per_unit
        return (
            log_chance - apart * (common + apart / 2),
            means + score[..., None] * row[:, None],
            variance - row.square(),
            torch.cat([factor, row[:, None]], 1),
        )

    def judge(self, state: State, depth: int | None) -> tuple[Tensor, Tensor | None]:
        log_chance, means, variance, _ = state
        probabilities = log_chance.softmax(1)
        if depth is None:
            return probabilities, None
        shares = probabilities.clamp_min(LEAST_SHARE)[..., None]
        shares = shares / shares.sum(1, keepdim=True)
        apart = (means - (shares * means).sum(1, keepdim=True)).square_()
        between = ((shares * apart).sum(1) / variance).where(variance > self.least_variance, 0)
        # Both are what a linear estimate from the column would gain.
        if shares.shape[1] == 2:
            gains = 2 * shares.prod(1) * between / (1 + between)
        else:
            gains = between.log1p() / 2
        return probabilities, gains[:, self.slot] * self.varies


def moments_of(x: Tensor, y: Tensor, rows: Tensor, n_classes: int) -> Moments:
    """Estimate the model from these rows, in which a gap counts as its class's mean."""
    counts = y[rows].bincount(minlength=n_classes).double()
    rows = rows[:: -(-len(rows) // _ROWS_FOR_MOMENTS)]
    x, one_hot = x[rows], torch.nn.functional.one_hot(y[rows], n_classes).double()
    described = [_describe(part.double(), one_hot) for part in x.split(32, 1)]
    limits, means, variance = (torch.cat(parts, -1) for parts in zip(*described, strict=True))
    shares = counts / counts.sum()
    between = shares @ (means - shares @ means).square()
    tracked = (between / variance).topk(min(MAX_TRACKED, len(variance))).indices.sort().values
    limits, means, variance = limits[:, tracked], means[:, tracked], variance[tracked]
    residuals = (x[:, tracked].double().clamp(*limits) - one_hot @ means).nan_to_num_(0)
    # Correlations shrink as if each column came with two rows in which there were none.
    within = residuals.T @ residuals / (len(x) + 2 * len(tracked))
    within.diagonal().copy_(variance)
    return Moments(tracked, shares, means, within, limits)


def _describe(x: Tensor, one_hot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the columns' limits, class means and variances within a class."""
    is_seen, ordered = ~x.isnan(), x.sort(0).values
    last = (is_seen.sum(0) - 1).clamp_min(0)
    tail = (_TAIL * last).long()
    inner, outer = (ordered.gather(0, torch.stack([n, last - n])) for n in (tail, 0 * tail))
    limits = inner.where(inner[0] < inner[1], outer).nan_to_num(0)
    shifted = (x.clamp(*limits) - limits[0]).nan_to_num_(0)
    n_seen = is_seen.sum(0).clamp_min(1)
    overall = shifted.sum(0) / n_seen
    # One imagined row at the overall mean gives a mean to a class in which a column is all gaps.
    means = (one_hot.T @ shifted + overall) / (one_hot.T @ is_seen.double() + 1)
    residual = ((shifted - one_hot @ means) * is_seen).square().sum(0)
    variance = (residual + (limits[1] - limits[0]).square() / 12) / n_seen
    return limits, means + limits[0], variance.where(variance > 0, 1)
