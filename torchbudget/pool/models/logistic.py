"""``model="logistic"``: scikit-learn's LogisticRegression with C = 1 / reg, for many runs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from torchbudget.core import memory
from torchbudget.core.settings import POSITIVE
from torchbudget.pool.auto.sparse import Sparse, count_rows, dense_rows
from torchbudget.pool.kept import Parts
from torchbudget.pool.ledger import Labels
from torchbudget.pool.models.base import PoolModel, Settings

# From the residuals and the coefficients, it gives the preconditioned gradient, that gradient as
# the penalty sees it, and its effect on the logits. The last coefficient is the intercept.
Gradient: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]

_UNSEEN = -30.0  # the logit of a class that has no label. Those of the others sum to 0
_TOLERANCE = 1e-3  # a run has converged when a step moves no logit by more
_MOST_ERROR = 0.02  # as a share of the weights. The bound is loose
_QUICK_STEPS, _CAREFUL_STEPS, _MOST_RESTARTS = 150, 20, 50
_BLOCK_HEADS, _BLOCK_ROWS = 80, 2048


class Logistic(PoolModel):
    parameters = {"reg": (1.0, POSITIVE)}

    def __init__(self, rows: Tensor | Sparse, n_classes: int | None) -> None:
        if isinstance(rows, Tensor):
            is_wide = rows.dtype in (torch.float64, torch.int64, torch.int32)
            self.dtype = torch.float64 if is_wide else torch.float32
            rows = rows.to(self.dtype)
        super().__init__(rows, n_classes)

    def features(self, fit: Any) -> Tensor:
        if isinstance(self.rows, Tensor):
            return self.rows
        n_bytes = 4 * self.rows.n_rows * self.rows.width
        memory.require(n_bytes, self.rows.values.device, "the sparse rows as a strategy's features")
        return self.rows._replace(values=self.rows.values.float()).dense()

    def run_bytes(self, n_entries: int) -> int:
        width, heads = self.width, self.n_classes or 0
        fit = 3 * n_entries * width + 16 * (n_entries + width) * heads
        return 8 * (fit + count_rows(self.rows) * (2 * heads + 6))

    def train(self, labels: Labels, settings: Settings) -> Parts:
        """Return the weights [runs, classes, features], and the intercepts."""
        x = dense_rows(self.rows, labels.rows.flatten()).unflatten(0, labels.rows.shape)
        if not x.shape[1]:
            weight = labels.values.new_zeros(len(x), self.n_classes or 0, x.shape[2])
            return weight, weight[:, :, 0]
        truth = one_hot(labels.values.long(), self.n_classes or 0).mT.contiguous()
        is_seen, centre = truth.any(2), x.mean(1, keepdim=True)
        # For two classes scikit-learn has one weight vector, the difference of our two.
        reg = (settings["reg"] * (1 + (is_seen.sum(1) == 2)))[:, None, None]
        x = x - centre
        if x.shape[1] <= 3 * x.shape[2]:
            weight, is_done = _quick(x.float(), truth.float(), reg.float())
        else:
            weight, is_done = x.new_zeros(*is_seen.shape, x.shape[2] + 1), is_seen[:, 0] & False
        weight = weight.double()
        if len(rest := (~is_done).nonzero()[:, 0]):
            weight[rest] = _careful(x[rest].double(), truth[rest].double(), reg[rest])
        weight, bias = weight[:, :, :-1], weight[:, :, -1]
        return weight, (bias - (weight * centre).sum(2)).where(is_seen, _UNSEEN)

    def outputs(self, weights: Parts, rows: Any) -> Tensor:
        weight, bias = weights
        if isinstance(rows, Sparse):
            return rows.times(weight.flatten(0, 1).T).T.unflatten(0, bias.shape) + bias[:, :, None]
        # Products of one shape round alike, however many runs there are.
        dtype = torch.promote_types(rows.dtype, self.dtype)
        size = min(16, max(1, _BLOCK_HEADS // bias.shape[1]))
        blocks = pad(weight.to(dtype), (0, 0, 0, 0, 0, -len(weight) % size)).split(size)
        logits = bias.to(dtype).reshape(-1, 1).repeat(1, len(rows))
        for part, columns in zip(
            rows.split(_BLOCK_ROWS), logits.split(_BLOCK_ROWS, 1), strict=True
        ):
            part = part.to(weight.device, dtype)
            for block, own in zip(blocks, columns.split(size * bias.shape[1]), strict=True):
                own += (part @ block.flatten(0, 1).T).T[: len(own)]
        return logits.unflatten(0, bias.shape)


def _quick(x: Tensor, truth: Tensor, reg: Tensor) -> tuple[Tensor, Tensor]:
    """Solve for weights that are sums of the rows. That suits embeddings, and is in float32.

    Returns them, with the intercepts last, and whether each run converged.
    """
    gram, n = x @ x.mT, x.shape[1]
    size = gram.diagonal(dim1=1, dim2=2).contiguous().mean(1)[:, None, None]
    curvature = 1 / (truth.shape[1] + size / reg)  # long rows are soon fitted, and then flat

    def gradient(residuals: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        duals = (residuals + reg * coefficients[:, :, :-1]) / (curvature * size + reg)
        intercepts, logits = residuals.sum(2, keepdim=True) / (curvature * n), duals @ gram
        return torch.cat([duals, intercepts], 2), pad(logits, (0, 1)), logits + intercepts

    start = truth.new_zeros(*truth.shape[:2], n + 1)
    found, is_done = _descend(gradient, start, torch.zeros_like(truth), truth, reg, _QUICK_STEPS)
    weight = found[:, :, :-1] @ x
    # Where columns differ in scale, steps get small too soon. This bounds the weights' error.
    logits = found[:, :, :-1] @ gram + found[:, :, -1:] + _barred(truth)
    misfit = (logits.softmax(1) - truth) / reg + found[:, :, :-1]
    is_done &= (_dot(misfit, misfit @ gram) <= _MOST_ERROR**2 * _dot(weight, weight)).flatten()
    return torch.cat([weight, found[:, :, -1:]], 2), is_done


def _careful(x: Tensor, truth: Tensor, reg: Tensor) -> Tensor:
    """Solve for any rows, such as columns in unlike units, preconditioned by their curvature."""
    basis = None
    if x.shape[1] < x.shape[2]:
        basis, triangle = torch.linalg.qr(x.mT)
        x = triangle.mT
    x = pad(x, (0, 1), value=1)
    found = x.new_zeros(*truth.shape[:2], x.shape[2])
    runs = torch.arange(len(x), device=x.device)
    for _ in range(_MOST_RESTARTS):
        found[runs], is_done = _restart(x[runs], found[runs], truth[runs], reg[runs])
        if not len(runs := runs[~is_done]):
            break
    return found if basis is None else torch.cat([found[..., :-1] @ basis.mT, found[..., -1:]], 2)


def _restart(x: Tensor, start: Tensor, truth: Tensor, reg: Tensor) -> tuple[Tensor, Tensor]:
    penalised, logits = pad(torch.ones_like(x[0, 0, 1:]), (0, 1)), start @ x.mT
    doubt = 1 - (logits + _barred(truth)).softmax(1).square().sum(1, keepdim=True)
    matrix = (x.mT * (doubt + 1e-9) / (truth.shape[1] - 1)) @ x
    matrix.diagonal(dim1=1, dim2=2).mul_(1 + 1e-9).add_(reg[:, 0] * penalised)
    factor = torch.linalg.cholesky(matrix)

    def gradient(residuals: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        step = torch.cholesky_solve((residuals @ x + reg * penalised * weights).mT, factor).mT
        return step, step * penalised, step @ x.mT

    return _descend(gradient, start, logits, truth, reg, _CAREFUL_STEPS)


def _descend(
    gradient: Gradient, found: Tensor, logits: Tensor, truth: Tensor, reg: Tensor, n_steps: int
) -> tuple[Tensor, Tensor]:
    """Conjugate gradients, by Polak and Ribière's rule. Each run stops by its own test."""
    logits, is_done = logits + _barred(truth), torch.zeros_like(reg, dtype=torch.bool)
    way = pull = effect = old_pull = old_effect = old_slope = torch.zeros_like(reg)
    for _ in range(n_steps):
        chances = logits.softmax(1)
        residuals = chances - truth
        new_way, new_pull, new_effect = gradient(residuals, found)
        slope = _dot(residuals, new_effect) + reg * _dot(found, new_pull)
        overlap = _dot(residuals, old_effect) + reg * _dot(found, old_pull)
        memory_share = ((slope - overlap) / old_slope).clamp_min(0).where(old_slope > 0, 0)
        old_pull, old_effect, old_slope = new_pull, new_effect, slope
        way, pull = memory_share * way - new_way, memory_share * pull - new_pull
        effect = memory_share * effect - new_effect

        # Two damped Newton steps along that line.
        reach = effect.abs().amax((1, 2), keepdim=True)
        linear, square = reg * _dot(found, pull) - _dot(truth, effect), reg * _dot(way, pull)
        length = torch.zeros_like(reg)
        for is_second in (False, True):
            moments = ((logits + length * effect).softmax(1) if is_second else chances) * effect
            means = moments.sum(1, keepdim=True)
            bend = _dot(moments, effect) - _dot(means, means) + square
            step = (-(means.sum(2, keepdim=True) + linear + length * square) / bend).where(
                bend > 0, 0
            )
            length = length + step / (1 + step.abs() * reach / 8)
        length = length.masked_fill(is_done, 0)
        found, logits = found + length * way, logits + length * effect
        is_done = is_done | (length.abs() * reach < _TOLERANCE)
        if is_done.all():
            break
    return found, is_done.flatten() & found.isfinite().flatten(1).all(1)


def _barred(truth: Tensor) -> Tensor:
    """Return what to add to the logits so that the classes with no label stay out of the fit."""
    return -1e9 * (1 - truth.amax(2, keepdim=True))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True)
