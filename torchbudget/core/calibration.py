"""Turn margins into probabilities, by a logistic fit to margins that did not see their label.

A pool fits its leave-one-out margins all at once. A stream sampler takes one Newton step on the
slope at each label, from the margins before that label.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

# A pool's priors: the slope is log-normal, and each class's offset normal about 0.
PRIOR_SLOPE, SLOPE_SPREAD, OFFSET_SPREAD = 7.0, 0.42, 0.3
_STEPS = 8
_LEAST_SLOPE = 0.1


class Logistic(NamedTuple):
    """The logits are slope·(margins + shift)."""

    slope: Tensor  # [runs]
    shift: Tensor  # [runs, classes]


class Confidence(NamedTuple):
    """A stream learner's probabilities, from its margins on the scale of ±1. Each is [runs]."""

    slope: Tensor
    offset: Tensor  # of the second of two classes
    n_labels: Tensor

    def __call__(self, margins: Tensor) -> Tensor:
        """Return [..., runs, classes] for margins [..., runs, heads]: one head for two classes."""
        slope, offset = (part.to(margins.dtype)[:, None] for part in self[:2])
        logits = margins * slope
        if margins.shape[-1] == 1:
            # The margin's sign decides, so an offset may not carry a probability past a half.
            least, logits = margins * slope.clamp(max=_LEAST_SLOPE), logits + offset
            logits = by_class(logits.maximum(least).where(margins > 0, logits.minimum(least)))
        return _hedged(logits.softmax(-1), self.n_labels)


def by_class(margins: Tensor) -> Tensor:
    """Return a sampler's margins [..., heads] on a pool's scale, with a column for each class."""
    return (torch.cat([-margins, margins], -1) if margins.shape[-1] == 1 else margins) / 2


def probabilities(margins: Tensor, slope: Tensor, n_labels: Tensor) -> Tensor:
    """Return [..., runs, classes] for margins of that shape."""
    return _hedged((margins * slope.to(margins.dtype)[:, None]).softmax(-1), n_labels)


def _hedged(chances: Tensor, n_labels: Tensor) -> Tensor:
    """n labels cannot show a chance far below 1/n, so spread that much evenly over the classes."""
    doubt = (1 / (n_labels.double()[:, None] + 1)).to(chances.dtype)
    return chances * (1 - doubt) + doubt / chances.shape[-1]


def fit(margins: Tensor, labels: Tensor, used: Tensor) -> Logistic:
    """Fit margins [runs, n, classes] to class numbers [runs, n], by Newton's method."""
    n_runs, _, n_classes = margins.shape
    truth, used = one_hot(labels, n_classes), used[:, :, None]
    point = margins.new_zeros(n_runs, 1 + n_classes)  # ln(slope / prior), then the offsets
    prior = margins.new_tensor([SLOPE_SPREAD] + [OFFSET_SPREAD] * n_classes) ** -2
    for _ in range(_STEPS):
        scaled = margins * (PRIOR_SLOPE * point[:, :1, None].exp())
        chances = (scaled + point[:, None, 1:]).softmax(2)
        scaled = scaled - (chances * scaled).sum(2, keepdim=True)
        chances, residuals = chances * used, (truth - chances) * used
        gradient = torch.cat([(residuals * scaled).sum((1, 2))[:, None], residuals.sum(1)], 1)
        information = torch.diag_embed(prior.expand_as(point))
        information[:, 0, 0] += (chances * scaled.square()).sum((1, 2))
        information[:, 0, 1:] = information[:, 1:, 0] = (chances * scaled).sum(1)
        information[:, 1:, 1:] += chances.sum(1).diag_embed() - chances.mT @ chances
        step = torch.linalg.solve(information, gradient - prior * point)
        point += step / step.abs().amax(1, keepdim=True).clamp_min(1)
    slope = PRIOR_SLOPE * point[:, 0].exp()
    return Logistic(slope, point[:, 1:] / slope[:, None])
