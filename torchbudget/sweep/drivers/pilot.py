"""Standardise a table by cells that a run has paid for.

A run spends its first rows' reads on the columns in turn, and learns from the rest. One that reads
whole rows goes by all that it will read, and loses none. Either way, the units and offsets in which
the table arrives cancel.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchbudget.core import inputs
from torchbudget.sweep.drivers.base import Job, Rows

_CELLS_A_COLUMN = 40
_MOST_OF_THE_ROWS = 0.25
_ENOUGH_CELLS = 8  # among which a column's variance is shared, for its spread to be believed


class Pilot:
    """One copy of the rows for each stream and budget, in the scale that those runs found."""

    def __init__(self, job: Job, rows: Rows) -> None:
        n_features, n_runs, keys = job.shape.n_features, len(job.seeds), job.keywords
        reads, caps = (
            np.broadcast_to(np.array(keys.get(key), float), n_runs)
            for key in ("k", "max_attributes")
        )
        ends = np.maximum(rows.lengths // job.divisor, 1)
        n_paid = np.fmin(ends, caps // np.nan_to_num(reads, nan=n_features))
        self._reads = reads = np.fmin(reads, n_features).astype(np.int64)
        n_read = n_paid.astype(np.int64)
        self.n_rows = np.zeros_like(n_read)  # [runs]: those that it then does not learn from
        if "k" in keys:
            wanted = np.ceil(_CELLS_A_COLUMN * n_features / reads)
            self.n_rows = n_read = np.minimum(wanted, _MOST_OF_THE_ROWS * n_paid).astype(np.int64)
        left = (caps - self.n_rows * reads).tolist()
        self.caps_left = [None if np.isnan(cap) else int(cap) for cap in left]

        whole = rows.block(0, int(ends.max()))
        plans = np.stack([whole["stream"].cpu().numpy(), ends, reads, n_read, self.n_rows], 1)
        plans, group = np.unique(plans, axis=0, return_inverse=True)
        self._group = torch.from_numpy(group.ravel()).to(job.device)
        n_steps = whole["order"].shape[1]
        self._x = whole["x"].new_empty(len(plans) * n_steps, n_features)
        self._y = whole["y"][whole["order"][plans[:, 0]].flatten()]
        self._order = torch.arange(len(self._y), device=job.device).view(len(plans), n_steps)
        scales = []
        for x, order, (stream, end, k, n_rows, n_lost) in zip(
            self._x.split(n_steps), self._order, plans.tolist(), strict=True
        ):
            torch.index_select(whole["x"], 0, whole["order"][stream].clamp_min(0), out=x)
            scales.append(scale := _scale(x[:n_rows], k, is_sample=n_lost > 0))
            x.sub_(scale[0]).mul_(scale[1])
            order[:n_lost], order[end:] = -1, -1
        self._origin, self._factor = (torch.stack(parts) for parts in zip(*scales, strict=True))

    def block(self, start: int, stop: int) -> dict[str, Tensor]:
        order = self._order[:, start:stop]
        return {"x": self._x, "y": self._y, "order": order, "stream": self._group}

    def spent(self, step: int) -> tuple[Tensor, ...]:
        """Return the rows and the cells that each run's pilot has taken by this step."""
        n_rows = np.minimum(self.n_rows, step)
        return tuple(torch.from_numpy(n).to(self._x.device) for n in (n_rows, n_rows * self._reads))

    def unscaled(self, weight: Tensor, bias: Tensor, runs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the weights of these runs for rows as they arrive."""
        groups, shape = self._group[runs], (len(runs), *[1] * (weight.dim() - 2), -1)
        weight = weight * self._factor[groups].view(shape)
        return weight, bias - (weight * self._origin[groups].view(shape)).sum(-1)

    def around(self, learner: Any, step: int) -> "Rescaled":
        return Rescaled(learner, self._origin[0], self._factor[0], *self.spent(step))


class Rescaled(nn.Module):
    """One run's ``learner``, behind the scale that its pilot found.

    It has the learner's settings and counters. Other methods are ``learner``'s, on ``scaled`` rows.
    """

    origin: Tensor
    factor: Tensor

    def __init__(
        self, learner: Any, origin: Tensor, factor: Tensor, n_rows: Tensor, n_cells: Tensor
    ) -> None:
        super().__init__()
        self.learner, self._n_rows, self._n_cells = learner, int(n_rows), int(n_cells)
        self.register_buffer("origin", origin)
        self.register_buffer("factor", factor)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "learner" or callable(value := getattr(self.learner, name)):
                raise
            return value

    @property
    def examples_seen(self) -> Tensor:
        return self.learner.examples_seen + self._n_rows

    @property
    def attributes_read(self) -> Tensor:
        return self.learner.attributes_read + self._n_cells

    @property
    def weight(self) -> Tensor:
        return self.coefficients()[0].to(self.learner.dtype)

    @property
    def bias(self) -> Tensor:
        return self.coefficients()[1].to(self.learner.dtype)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        weight, bias = self.learner.coefficients()
        return weight * self.factor, bias - (weight * self.factor) @ self.origin

    def scaled(self, x: Any) -> Tensor:
        """Return rows as ``learner`` takes them."""
        x = inputs.as_tensor(x, "x")
        inputs.check_width(x, len(self.origin))
        return (x.to(self.origin) - self.origin) * self.factor

    def learn(self, x: Any, y: Any, **options: Any) -> Any:
        return self.learner.learn(self.scaled(x), y, **options)

    def forward(self, x: Any) -> Tensor:
        return self.learner(self.scaled(x))

    def predict(self, x: Any) -> Any:
        return self.learner.predict(self.scaled(x))

    def predict_proba(self, x: Any) -> Tensor:
        return self.learner.predict_proba(self.scaled(x))


def _scale(x: Tensor, k: int, is_sample: bool) -> tuple[Tensor, Tensor]:
    """Return each column's mean and the inverse of its spread, from k cells a row, in turn.

    A column in which those cells are all alike has no known scale, and is left out.
    """
    n_rows, n_features = x.shape
    if not n_rows:
        return x.new_zeros(n_features), x.new_zeros(n_features)
    rows, columns = (torch.arange(n, device=x.device) for n in x.shape)
    is_read = (columns - k * rows[:, None]) % n_features < k
    count = is_read.sum(0).clamp_min(1)
    mean = x.where(is_read, 0).sum(0) / count
    squares = (x - mean).where(is_read, 0).square()
    varies = x.where(is_read, -torch.inf).amax(0) > x.where(is_read, torch.inf).amin(0)
    factor = (squares.sum(0) / count).rsqrt()
    if is_sample:  # where a few cells make the spread, the rows to come hold far larger ones
        n_telling = 1 / (squares / squares.sum(0)).square().sum(0)
        factor *= (n_telling / _ENOUGH_CELLS).clamp(max=1)
    factor = factor.where(varies, 0)
    if not varies[-1] and mean[-1] == 1:  # the column that `constant = true` appends
        mean[-1], factor[-1] = 0, 1
    return mean, factor
