"""The Gaussian's moments, from rows. Each is a sum over many of them."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.prediction.acquirer.bins import GROUP
from torchbudget.prediction.acquirer.gaussian import Moments

MAX_TRACKED = 256
LARGEST_VALUE = 1e100

_TAIL = 0.02  # values are clipped at the mean of this share at each end
_MOST_ROWS = 8192


def of_classes(x: Tensor, classes: Tensor, n_classes: int) -> Moments:
    """Estimate the model from these rows, in which a gap counts as its class's mean."""
    shares = classes.bincount(minlength=n_classes).double() / len(classes)
    step = -(-len(x) // _MOST_ROWS)
    x, marks = x[::step], one_hot(classes[::step], n_classes).double()
    described = [_describe(part.double(), marks) for part in x.split(32, 1)]
    limits, means, variance = (torch.cat(parts, -1) for parts in zip(*described, strict=True))
    tracked = _leading(shares @ (means - shares @ means).square() / variance)
    limits, means, variance = limits[:, tracked], means[:, tracked], variance[tracked]
    residuals = (x[:, tracked].double().clamp(*limits) - marks @ means).nan_to_num_(0)
    # Correlations shrink as if each column came with two rows in which there were none.
    within = residuals.T @ residuals / (len(x) + 2 * len(tracked))
    within.diagonal().copy_(variance)
    return Moments(tracked, shares, means, within, limits)


def of_quantity(x: Tensor, quantity: Tensor, clips: bool) -> Moments:
    step = -(-len(x) // _MOST_ROWS)
    x, centred = x[::step].double(), quantity[::step] - quantity[::step].mean()
    limits = _limits(x)
    origin, n_seen = limits[0], (~x.isnan()).sum(0)
    if not clips:
        limits = torch.tensor([[-LARGEST_VALUE], [LARGEST_VALUE]], dtype=x.dtype).expand_as(limits)
    z = x.clamp(*limits) - origin
    mean = z.nanmean(0).nan_to_num(0)
    z = (z - mean).nan_to_num_(0) * (n_seen >= min(GROUP, len(x)))
    variance, cross = z.square().sum(0) / n_seen.clamp_min(1), centred @ z / n_seen.clamp_min(1)
    variance = variance.where(variance > 0, 1)
    tracked = _leading(cross.square() / variance)
    within = z[:, tracked].T @ z[:, tracked] / len(z)
    within.diagonal().copy_(variance[tracked] * (1 + (1 + len(tracked) / 4) / len(z)))  # a ridge
    means = torch.stack([(mean + origin) * (cross != 0), cross])[:, tracked]
    shares = torch.stack([1 - quantity.mean(), quantity.mean()])
    return Moments(tracked, shares, means, within, limits[:, tracked])


def _leading(merit: Tensor) -> Tensor:
    return merit.argsort(descending=True, stable=True)[:MAX_TRACKED].sort(stable=True).values


def _limits(x: Tensor) -> Tensor:
    """Return the means [2, columns] of each end's values, of ten or more; else three deviations."""
    ordered, n_seen = x.sort(dim=0, stable=True).values, (~x.isnan()).sum(0)
    n_tail, rank = (_TAIL * n_seen).long().clamp_min(GROUP), torch.arange(len(x))[:, None]
    shifted = (ordered - ordered[0]).nan_to_num_(0)  # which keeps a constant exact
    ends = rank < n_tail, rank >= n_seen - n_tail
    tails = torch.stack([(shifted * end).sum(0) / n_tail for end in ends])
    mean = shifted.sum(0) / n_seen
    reach = 3 * (shifted.square().sum(0) / n_seen - mean.square()).clamp_min(0).sqrt()
    limits = tails.where(n_seen >= 10 * GROUP, torch.stack([mean - reach, mean + reach]))
    return (limits + ordered[0]).where(n_seen >= min(GROUP, len(x)), 0).nan_to_num(0)


def _describe(x: Tensor, marks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the columns' limits, class means and variances within a class."""
    is_seen, limits = ~x.isnan(), _limits(x)
    shifted = (x.clamp(*limits) - limits[0]).nan_to_num_(0)
    n_seen, in_class = is_seen.sum(0).clamp_min(1), marks.T @ is_seen.double()
    overall = shifted.sum(0) / n_seen
    # One imagined row at the overall mean gives a mean to a class in which a column is all gaps.
    means = (marks.T @ shifted + overall) / (in_class + 1)
    means = means.where((in_class > 2) | (len(x) < GROUP), overall)  # lest it be one row's value
    residual = ((shifted - marks @ means) * is_seen).square().sum(0)
    variance = (residual + (limits[1] - limits[0]).square() / 12) / n_seen
    return limits, means + limits[0], variance.where(variance > 0, 1)
