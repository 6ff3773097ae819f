"""How good a pool's model is, and whether more labels still change it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbudget.pool.auto.model import Model
from torchbudget.pool.ledger import Ledger
from torchbudget.pool.picking import random_keys

SETTLED = 0.98  # the stability from which more labels change little
LEAST_WINDOW = 50  # labels over which it is measured
_WINDOW_SHARE = 0.15
_TAIL = 0.025


class Accuracy(NamedTuple):
    estimate: Tensor  # each is [runs]
    low: Tensor
    high: Tensor


class Audit(NamedTuple):
    """Counts, [runs] each. A labelled row is *fairly* right if it is so without its own label."""

    n_sampled: Tensor
    sampled_fairly_right: Tensor
    n_labelled: Tensor
    labelled_fairly_right: Tensor
    labelled_right: Tensor
    rarest: Tensor  # the rows predicted as the rarest class


def audit(model: Model, ledger: Ledger, seed: Tensor) -> Audit:
    """Count what the labels show.

    The start of a run's random order, up to the first row never asked for, is a uniform sample
    of the pool, whichever way its rows came to be labelled.
    """
    labels, n_rows = model.labels, len(model.features.dense)
    keys, rows = random_keys(seed, n_rows), labels.rows.clamp_min(0)
    end = keys.masked_fill(ledger.is_taken(n_rows), 2**62).amin(1, keepdim=True)
    sampled = labels.used & (keys.gather(1, rows) < end)
    predicted = _predictions(model)
    right = labels.used & (predicted.gather(1, rows) == labels.values)
    fairly = model.right_without_own_label()
    masks = (sampled, sampled & fairly, labels.used, fairly, right)
    return Audit._make([*(mask.sum(1) for mask in masks), _class_sizes(predicted, model).amin(1)])


def interval(found: Audit, n_rows: int) -> Accuracy:
    """Return Clopper and Pearson's interval for the share of rows that are fairly right, moved by
    what the labelled rows gain from their own labels. With no sample, the estimate is NaN."""
    from scipy.special import betaincinv

    n, hits, n_labelled, fairly, right, _ = (part.double().cpu().numpy() for part in found)
    with np.errstate(invalid="ignore"):
        low = np.where(hits > 0, betaincinv(hits, n - hits + 1, _TAIL), 0)
        high = np.where(hits < n, betaincinv(hits + 1, n - hits, 1 - _TAIL), 1)
        shares = np.stack([hits / n, low, high])
    counts = (shares * n_rows + right - fairly).clip(right, right + n_rows - n_labelled)
    counts = np.where(n_labelled == n_rows, right, counts)
    return Accuracy(*torch.from_numpy(counts / n_rows).to(found.rarest.device))


def stability(model: Model) -> Tensor:
    """Return [runs]: how well the predictions on the pool agree with those a window of labels ago.

    It is Cohen's kappa, so that a rare class counts, or for a real target Lin's concordance.
    """
    counts = model.labels.used.sum(1)
    before = counts - (counts.double() * _WINDOW_SHARE).long().clamp_min(LEAST_WINDOW)
    earlier = Model(model.features, model.labels.first(before), model.setting, model.n_classes)
    now, then = _predictions(model), _predictions(earlier)
    if model.n_classes:
        differ = (now != then).double().mean(1)
        sizes = _class_sizes(now, model).double() * _class_sizes(then, model)
        by_chance = 1 - sizes.sum(1) / now.shape[1] ** 2
    else:
        differ = (now - then).square().mean(1)
        by_chance = (now.mean(1) - then.mean(1)) ** 2 + now.var(1, False) + then.var(1, False)
    return (1 - differ / by_chance).where((before >= LEAST_WINDOW) & (by_chance > 0), torch.nan)


def _predictions(model: Model) -> Tensor:
    margins = model.predictor(model.features)
    return (margins.argmax(2) if model.n_classes else margins[:, :, 0]).T


def _class_sizes(predicted: Tensor, model: Model) -> Tensor:
    sizes = predicted.new_zeros(len(predicted), model.n_classes or 0)
    return sizes.scatter_add_(1, predicted, torch.ones_like(predicted))
