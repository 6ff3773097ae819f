"""The slope that turns a pool's margins into logits.

Picked rows lie near a border, where they say little of the slope, so its prior matters. The
constants were fitted on held-out training rows of fifteen data sets.
"""

import torch
from torch import Tensor

from torchbudget.core import calibration
from torchbudget.pool.ledger import Labels

_RIVALS = 2  # the leading classes, beside which all others count as one
_GROWTH_WITH_CLASSES = 0.45
# With few classes: the usual slope and its spread, where the usual share of rows is near a border.
_USUAL_SLOPE, _SPREAD, _USUAL_SHARE = 4.8, 0.2, 0.15
_NEAR_A_BORDER, _LEAST_SHARE, _FALL_WITH_SHARE = 0.25, 0.05, 0.6


def posterior_mean(left_out: Tensor, labels: Labels, on_pool: Tensor) -> Tensor:
    """Take the labelled rows' margins and some pool rows', both [runs, rows, classes].

    With many classes a full fit is spent on ruling out the far ones, and is too sure of the first.
    """
    usual, spread = _prior(on_pool)
    leading = left_out.sort(dim=2, descending=True, stable=True)
    is_label = leading.indices == labels.values[:, :, None]
    is_label[:, :, _RIVALS:] = ~is_label[:, :, :_RIVALS].any(2, keepdim=True)
    steps = torch.linspace(-4, 4, 33).to(left_out)
    tried, belief = usual.log()[:, None] + spread * steps, (-(steps**2) / 2).repeat(len(usual), 1)
    for place, slope in enumerate(tried.exp().T):
        chances = ((leading.values * slope[:, None, None]).softmax(2) * is_label).sum(2)
        belief[:, place] += (chances.clamp_min(1e-7).log() * labels.used).sum(1)
    return (belief.softmax(1) * tried).sum(1).exp()


def _prior(on_pool: Tensor) -> tuple[Tensor, float]:
    n_runs, _, n_classes = on_pool.shape
    if n_classes > _RIVALS + 1:  # the more classes, the smaller the margins that tell them apart
        usual = calibration.PRIOR_SLOPE * max(n_classes / 10, 1) ** _GROWTH_WITH_CLASSES
        return on_pool.new_full((n_runs,), usual), calibration.SLOPE_SPREAD
    # Where few rows lie near the border, the classes are well apart.
    is_near = on_pool.topk(2).values.diff()[:, :, 0].abs() < _NEAR_A_BORDER
    share = is_near.double().mean(1).clamp_min(_LEAST_SHARE)
    return _USUAL_SLOPE * (_USUAL_SHARE / share) ** _FALL_WITH_SHARE, _SPREAD
