"""How good a pool's model is, and whether more labels still help."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.pool.draws import random_keys
from torchbudget.pool.ledger import Labels, Ledger

SETTLED = 0.98  # the stability from which more labels change little
LEAST_WINDOW = 50  # labels over which it is measured
_WINDOW_SHARE = 0.15
# What the later half of the labels added to the accuracy. Above the first, a stable model is still
# learning. Below the second and a share of its error, one whose border is noise has stopped.
_STILL_GAINING, _NO_GAIN, _NO_GAIN_OF_ERROR = 0.03, 0.01, 0.1
_LEAST_FOR_GAIN = 300  # labels
_RARE = 0.25  # of an equal share of the pool
# The share of a class that must be found, and that the model must predict: any class, a rare one.
_LEAST_FOUND, _LEAST_PREDICTED = (0.33, 0.7), (0.33, 0.55)
_TAIL = 0.025
_SPARE = 0.97  # of a width, so that a sample seldom ends a few rows short


class Fitted(Protocol):
    """The models of some runs."""

    labels: Labels
    n_classes: int | None

    def on_pool(self) -> Tensor:
        """Return probabilities [runs, rows, classes], or values [runs, rows, 1]."""

    def left_out(self) -> Tensor:
        """Return each labelled row's prediction without its own label, [runs, n]."""

    def refitted(self, labels: Labels) -> "Fitted":
        """Return the models of these labels."""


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


class Progress(NamedTuple):
    """Where each run stands. Gains and shares go by the model's own probabilities."""

    stability: Tensor  # [runs]
    is_stable: Tensor  # [runs]
    is_spent: Tensor  # [runs]: the later half of the labels added next to nothing
    found: Tensor  # [runs, classes]: the share of each class that is labelled or predicted as it
    is_missed: Tensor  # [runs, classes]

    @property
    def is_settled(self) -> Tensor:
        return (self.is_stable | self.is_spent) & ~self.is_missed.any(1)


def audit(model: Fitted, ledger: Ledger, seed: Tensor) -> Audit:
    """Count what the labels show.

    The start of a run's random order, up to the first row never asked for, is a uniform sample
    of the pool, whichever way its rows came to be labelled.
    """
    predicted, labels = model.on_pool().argmax(2), model.labels
    keys = random_keys(seed, predicted.shape[1])
    end = keys.masked_fill(ledger.is_taken(predicted.shape[1]), 2**62).amin(1, keepdim=True)
    sampled = labels.used & (keys.gather(1, labels.rows.clamp_min(0)) < end)
    return counted(model, predicted, sampled)


def counted(model: Fitted, predicted: Tensor, sampled: Tensor) -> Audit:
    """Count, given the pool's predictions [runs, rows] and which labels are a sample [runs, n]."""
    labels = model.labels
    right = labels.used & (predicted.gather(1, labels.rows.clamp_min(0)) == labels.values)
    fairly = labels.used & (model.left_out() == labels.values)
    masks = (sampled, sampled & fairly, labels.used, fairly, right)
    return Audit._make([*(mask.sum(1) for mask in masks), _class_sizes(predicted, model).amin(1)])


def bounds(hits: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Clopper and Pearson's 95% interval for a share."""
    from scipy.special import betaincinv

    low = np.where(hits > 0, betaincinv(hits, n - hits + 1, _TAIL), 0)
    return low, np.where(hits < n, betaincinv(hits + 1, n - hits, 1 - _TAIL), 1)


def interval(found: Audit, n_rows: int) -> Accuracy:
    """Return the interval for the share of rows that are fairly right, moved by what the labelled
    rows gain from their own labels. With no sample, the estimate is NaN."""
    n, hits, n_labelled, fairly, right, _ = (part.double().cpu().numpy() for part in found)
    with np.errstate(invalid="ignore"):
        shares = np.stack([hits / n, *bounds(hits, n)])
    counts = (shares * n_rows + right - fairly).clip(right, right + n_rows - n_labelled)
    counts = np.where(n_labelled == n_rows, right, counts)
    return Accuracy(*torch.from_numpy(counts / n_rows).to(found.rarest.device))


def sample_size(hits: int, n: int, width: float) -> int:
    """Return how large a sample would give an interval this wide, going by the one so far."""
    share = (hits + 2) / (n + 4)  # a small sample with no mistake proves little
    sizes = np.geomspace(1, 8 / width**2, 2000).round()
    low, high = bounds(share * sizes, sizes)
    return int(sizes[np.argmax(high - low <= _SPARE * width)])


def stability(model: Fitted, now: Tensor | None = None) -> Tensor:
    """Return [runs]: how well the predictions on the pool agree with those a window of labels ago.

    It is Cohen's kappa, so that a rare class counts, or for a real target Lin's concordance.
    """
    counts = model.labels.used.sum(1)
    before = counts - (counts.double() * _WINDOW_SHARE).long().clamp_min(LEAST_WINDOW)
    now, then = _decided(model.on_pool() if now is None else now), _earlier(model, before)
    if model.n_classes:
        differ = (now != then).double().mean(1)
        sizes = _class_sizes(now, model).double() * _class_sizes(then, model)
        by_chance = 1 - sizes.sum(1) / now.shape[1] ** 2
    else:
        differ = (now - then).square().mean(1)
        by_chance = (now.mean(1) - then.mean(1)) ** 2 + now.var(1, False) + then.var(1, False)
    return (1 - differ / by_chance).where((before >= LEAST_WINDOW) & (by_chance > 0), torch.nan)


def progress(model: Fitted) -> Progress:
    """Tell from the order of the labels whether more would help."""
    now, labels = model.on_pool(), model.labels
    counts, agreement = labels.used.sum(1), stability(model, now)
    then = _earlier(model, counts // 2)
    if model.n_classes:
        best = now.amax(2)
        gain, error = (best - now.gather(2, then[:, :, None])[:, :, 0]).mean(1), 1 - best.mean(1)
        is_slow, is_fast = gain < _NO_GAIN, gain > _STILL_GAINING
        found, is_missed = _recall(now, labels)
    else:
        gain = (now[:, :, 0] - then).square().mean(1)
        error = ((model.left_out() - labels.values) * labels.used).square().sum(1) / counts
        is_slow, is_fast = counts >= 0, counts < 0
        found, is_missed = now[:, 0, :0], labels.used.new_zeros(len(now), 0)
    is_spent = is_slow & (gain < _NO_GAIN_OF_ERROR * error) & (counts >= _LEAST_FOR_GAIN)
    return Progress(agreement, (agreement >= SETTLED) & ~is_fast, is_spent, found, is_missed)


def settled(model: Fitted) -> Tensor:
    """Return [runs]: more labels no longer help, and no class is largely missed."""
    return progress(model).is_settled


def _recall(chances: Tensor, labels: Labels) -> tuple[Tensor, Tensor]:
    """Return the share of each class that has been found, and whether too little has.

    The labelled rows count as what they are, and each other row by its probabilities.
    """
    _, n_rows, n_classes = chances.shape
    predicted, places = chances.argmax(2), labels.rows.clamp_min(0)
    is_open = chances.new_ones(len(chances), n_rows + 1).scatter_(1, labels.rows + 1, 0)[:, 1:]
    chances = chances * is_open[:, :, None]
    paid = one_hot(labels.values.long(), n_classes) * labels.used[:, :, None]
    is_right = predicted.gather(1, places) == labels.values
    sizes = chances.sum(1) + paid.sum(1)
    classes = torch.arange(n_classes, device=chances.device)
    hits = chances.masked_fill_(predicted[:, :, None] != classes, 0).sum(1)
    found, own = (hits + paid.sum(1)) / sizes, (hits + (paid * is_right[:, :, None]).sum(1)) / sizes
    is_rare = (sizes < _RARE * n_rows / n_classes).long()
    least_found, least_own = sizes.new_tensor([_LEAST_FOUND, _LEAST_PREDICTED])[:, is_rare]
    return found, ~((found >= least_found) & (own >= least_own))


def _earlier(model: Fitted, counts: Tensor) -> Tensor:
    return _decided(model.refitted(model.labels.first(counts)).on_pool())


def _decided(outputs: Tensor) -> Tensor:
    return outputs.argmax(2) if outputs.shape[2] > 1 else outputs[:, :, 0]


def _class_sizes(predicted: Tensor, model: Fitted) -> Tensor:
    sizes = predicted.new_zeros(len(predicted), model.n_classes or 0)
    return sizes.scatter_add_(1, predicted, torch.ones_like(predicted))
