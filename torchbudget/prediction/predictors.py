"""Predictors that read few attributes, and count their reads."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from torchbudget import inputs, memory
from torchbudget.learner import PaidValueError
from torchbudget.prediction import selection
from torchbudget.prediction.sample import Sample, linear_parts, summarise
from torchbudget.settings import COUNT, Domain, PerRun, broadcast

Fetch = Callable[[int, list[int]], Any]

_DOMAINS = {
    "k": COUNT,
    "tolerance": Domain("must be a share, from 0 to below 1.", lambda v: 0 <= v < 1),
    "the model's outputs": COUNT,
}


class _Predictor(nn.Module):
    """One run for each output of the model, or for each value of a setting."""

    columns: Tensor  # [runs, most reads], in the order of reading and padded with -1
    centre: Tensor  # [runs, most reads]: the means of those columns
    attributes_read: Tensor  # [runs], over all predictions so far

    def _start(
        self, model: Any, x: Any, y: Any, **settings: PerRun
    ) -> tuple[Sample, list[tuple[Any, ...]]]:
        """Register the shared buffers; return the sample, and each run's output and settings."""
        weight, bias = linear_parts(model)
        per_run = broadcast({"the model's outputs": range(len(weight)), **settings}, _DOMAINS)
        self.n_features = weight.shape[1]
        k = per_run["k"].clamp_(max=self.n_features)
        shape = len(k), max(int(k.max()), 1)
        memory.require(8 * shape[0] * shape[1] ** 2, weight.device, f"{len(k):,} runs' fits")
        self.register_buffer("columns", k.new_full(shape, -1, device=weight.device))
        self.register_buffer("centre", weight.new_zeros(shape))
        self.register_buffer("attributes_read", self.columns.new_zeros(len(k)))
        runs = zip(*(values.tolist() for values in per_run.values()), strict=True)
        return summarise(weight, bias, x, y), list(runs)

    def forward(self, x: Any) -> Tensor:
        """Return the predictions [rows, runs], and add their reads to ``attributes_read``."""
        x = inputs.as_tensor(x, "x")
        prediction, reads = self._predict(self._values(x))
        self.attributes_read += reads.reshape(-1, len(self.columns)).sum(0)
        return prediction.to(torch.promote_types(x.dtype, torch.float32))

    def reads(self, x: Any) -> Tensor:
        """Return how many of its ``columns`` each run reads of each row, without counting them."""
        return self._predict(self._values(inputs.as_tensor(x, "x")))[1]

    def predict_by_fetching(self, fetch: Fetch, rows: Iterable[int]) -> Tensor:
        """Return the predictions [rows], buying each cell through ``fetch(row, columns)``."""
        if len(self.columns) != 1:
            raise ValueError(f"fetching is for one run, but this has {len(self.columns)}.")
        columns = [column for column in self.columns[0].tolist() if column >= 0]
        predictions = [self._predict_row(fetch, int(row), columns) for row in rows]
        return self.centre.new_tensor(predictions)

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_runs={len(self.columns)}"

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predictions and the reads [..., runs], for ``_values``."""
        raise NotImplementedError

    def _predict_row(self, fetch: Fetch, row: int, columns: list[int]) -> float:
        raise NotImplementedError

    def _values(self, x: Tensor) -> Tensor:
        """Return each run's columns less their means, [..., runs, most reads]."""
        inputs.check_width(x, self.n_features)
        values = x.to(self.centre.device).to_dense()[..., self.columns].to(self.centre.dtype)
        return (values - self.centre).where(self.columns >= 0, 0)

    def _buy(self, fetch: Fetch, row: int, columns: list[int]) -> Tensor:
        answer = fetch(row, list(columns))
        self.attributes_read += len(columns)
        values = inputs.as_tensor(answer, "the fetched values").to(self.centre)
        if values.shape != (len(columns),):
            raise ValueError(
                f"expected {len(columns)} values, for columns {columns} of row {row}, "
                f"but got shape {list(values.shape)}."
            )
        if not values.isfinite().all():
            column = columns[int(values.isfinite().byte().argmin())]
            raise PaidValueError(f"row {row}, column {column} is not finite.")
        return values


class BestSubset(_Predictor):
    """Read the same k attributes of every example, with weights refitted to stand for the rest.

    Forward selection picks them, and single swaps improve them until none helps.

    Args:
        model: A learner, an ``nn.Linear`` or a scikit-learn linear model.
        x: Fully read rows, [rows, features]. They need no targets.
        k: The most attributes to read: one value, or one a run.
        y: Targets [rows] to refit to. Default: the model's own outputs on ``x``.
    """

    slopes: Tensor  # [runs, most reads]
    level: Tensor  # [runs]: the prediction at ``centre``

    def __init__(self, model: Any, x: Any, k: PerRun, y: Any = None) -> None:
        super().__init__()
        sample, runs = self._start(model, x, y, k=k)
        self.register_buffer("slopes", torch.zeros_like(self.centre))
        self.register_buffer("level", self.centre.new_zeros(len(runs)))
        for run, (output, most) in enumerate(runs):
            a, b = sample.correlation, sample.covariance[output]
            variance = float(sample.target_variance[output])
            columns = selection.forward_selection(a, b, variance, most)
            columns = selection.exchange(a, b, variance, columns)
            n, fit = len(columns), torch.linalg.solve(a[columns][:, columns], b[columns])
            self.columns[run, :n], self.centre[run, :n] = columns, sample.mean[columns]
            self.slopes[run, :n] = fit * sample.per_unit[columns]
            self.level[run] = sample.target_mean[output]

    @property
    def weight(self) -> Tensor:
        """The refitted weights, [runs, features], with at most k a run that are not 0."""
        weight = self.slopes.new_zeros(len(self.slopes), self.n_features)
        return weight.scatter_add_(1, self.columns.clamp_min(0), self.slopes)

    @property
    def bias(self) -> Tensor:
        return self.level - (self.slopes * self.centre).sum(1)

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        prediction = (values * self.slopes).sum(-1) + self.level
        return prediction, (self.columns >= 0).sum(1).expand(prediction.shape)

    def _predict_row(self, fetch: Fetch, row: int, columns: list[int]) -> float:
        n = len(columns)
        values = self._buy(fetch, row, columns) if n else self.centre[0, :0]
        return float((values - self.centre[0, :n]) @ self.slopes[0, :n] + self.level[0])


class EarlyExit(_Predictor):
    """A classifier that reads up to k attributes in turn, and stops once the sign is settled.

    After each read it refits the margin to what it has seen. It stops when that margin is far from
    0 beside what the remaining reads could add. The output is the margin at which it stopped.

    Args:
        model: A learner, an ``nn.Linear`` or a scikit-learn linear model, whose sign is the class.
        x: Fully read rows, [rows, features]. They need no labels.
        k: The most attributes to read: one value, or one a run.
        tolerance: The share of the rows of ``x`` on which stopping early may give another sign
            than all k reads would: one value, or one a run.
        y: Labels [rows], as ±1, to refit to. Default: the model's own outputs on ``x``.
    """

    slopes: Tensor  # [runs, most reads + 1, most reads]: the fit after each number of reads
    level: Tensor  # [runs]
    bound: Tensor  # [runs, most reads + 1]: a margin larger than this is settled

    def __init__(
        self, model: Any, x: Any, k: PerRun, tolerance: PerRun = 0.002, y: Any = None
    ) -> None:
        super().__init__()
        if y is not None and (inputs.as_tensor(y, "y").abs() != 1).any():
            found = inputs.as_tensor(y, "y").unique()[:5].tolist()
            raise ValueError(f"EarlyExit takes labels as ±1, but y holds {found}.")
        sample, runs = self._start(model, x, y, k=k, tolerance=tolerance)
        n_runs, width = self.columns.shape
        self.register_buffer("slopes", self.centre.new_zeros(n_runs, width + 1, width))
        self.register_buffer("level", self.centre.new_zeros(n_runs))
        self.register_buffer("bound", self.centre.new_full((n_runs, width + 1), -1))
        for run, (output, most, share) in enumerate(runs):
            a, b = sample.correlation, sample.covariance[output]
            columns = selection.forward_selection(a, b, float(sample.target_variance[output]), most)
            n, fits = len(columns), selection.nested_fits(a, b, columns)
            self.columns[run, :n], self.centre[run, :n] = columns, sample.mean[columns]
            self.slopes[run, : n + 1, :n] = fits * sample.per_unit[columns]
            self.level[run] = sample.target_mean[output]
            if n:
                margins = sample.z[:, columns] @ fits.T + self.level[run]
                self.bound[run, :n] = _settling_bounds(margins, share)

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        # A cell that is not finite spoils the margins from its own read on, and no earlier one.
        is_finite = values.isfinite()
        n_usable = is_finite.cumprod(-1).sum(-1, keepdim=True)
        with torch.autocast(values.device.type, enabled=False):
            margins = torch.einsum("...rk,rtk->...rt", values.where(is_finite, 0), self.slopes)
        margins = margins + self.level[:, None]
        goes_on = (margins.abs() <= self.bound).cumprod(-1)
        reads = torch.minimum(goes_on.sum(-1, keepdim=True), n_usable + 1)
        margin = margins.gather(-1, reads).where(reads <= n_usable, torch.nan)
        return margin[..., 0], reads[..., 0]

    def _predict_row(self, fetch: Fetch, row: int, columns: list[int]) -> float:
        values, margin = torch.zeros_like(self.centre[0]), self.level[0]
        for n, column in enumerate(columns):
            if margin.abs() > self.bound[0, n]:
                break
            values[n] = self._buy(fetch, row, [column])[0] - self.centre[0, n]
            margin = self.slopes[0, n + 1] @ values + self.level[0]
        return float(margin)


def _settling_bounds(margins: Tensor, tolerance: float) -> Tensor:
    """Return a bound for each stage but the last of ``margins`` [rows, stages].

    They are one multiple of the deviation still to come: the least that misleads few enough rows.
    """
    early, final = margins[:, :-1], margins[:, -1:]
    to_come = (final - early).square().mean(0).sqrt()
    misleads_up_to = (early.abs() / to_come * ((early > 0) != (final > 0))).amax(1)
    multiple = misleads_up_to.kthvalue(len(margins) - int(tolerance * len(margins))).values
    # The row that sets the multiple must stay on its side, whatever the rounding.
    return to_come * (multiple * (1 + 1e-6) + 1e-9)
