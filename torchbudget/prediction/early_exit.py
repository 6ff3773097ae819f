"""EarlyExit: attributes in a fixed order, until the class is settled."""

import math
from typing import Any

import torch
from torch import Tensor

from torchbudget.core import inputs, memory
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import PerRun
from torchbudget.prediction import selection
from torchbudget.prediction.linear import LINEAR_LAYOUT, LinearPredictor
from torchbudget.prediction.models import linear_parts


class EarlyExit(LinearPredictor):
    """A classifier that reads attributes in turn, and stops once the class is settled.

    After each read it refits the margins to what it has seen. It stops when the leading class is
    far ahead beside what the remaining reads could add. The output is the margins at that point.

    Args:
        model: A linear model as for ``BestSubset``, whose sign or largest output is the class.
        x: Fully read rows, [rows, features]. They need no labels.
        k: The most attributes to pay for: one value, or one a run.
        tolerance: The share of the rows of ``x`` on which stopping early may give another class
            than all its reads would: one value, or one a run.
        y: Labels [rows] to refit to: ±1, or the classes of a model with several outputs.
            Default: the model's own outputs on ``x``.
        prices, panels, free, budget: As for ``BestSubset``. What tells most for its price is read
            first.
    """

    _layout = LINEAR_LAYOUT | {
        "slopes": "runs stages outputs reads",
        "level": "runs stages outputs",
        "bound": "runs stages",
    }

    slopes: Tensor  # the fit after each number of reads
    level: Tensor
    bound: Tensor  # a lead larger than this is settled

    def __init__(
        self,
        model: Any,
        x: Any,
        k: PerRun = None,
        tolerance: PerRun = 0.002,
        y: Any = None,
        *,
        prices: Any = None,
        panels: Any = None,
        free: Any = None,
        budget: PerRun = None,
    ) -> None:
        super().__init__()
        if x is None:
            raise UsageError("EarlyExit needs fully read rows x, to keep its tolerance on.")
        _check_classes(model, y)
        priced = prices, panels, free
        plans = self._plan(model, x, y, priced, k=k, budget=budget, tolerance=tolerance)
        shape = *self.paid.shape, plans[0].levels.shape[1], self.columns.shape[1]
        memory.require(8 * math.prod(shape), self.device, f"{self.n_runs:,} runs' fits")
        slopes, level = self.cost.new_zeros(shape), self.cost.new_zeros(shape[:3])
        bound = self.cost.new_full(shape[:2], -1)
        for run, (sample, columns, fits, levels, settings) in enumerate(plans):
            n = len(columns)
            slopes[run, : n + 1, :, :n] = fits * sample.per_unit[columns]
            level[run, : n + 1] = levels
            if n:
                margins = torch.einsum("nk,tck->ntc", sample.z[:, columns], fits) + levels
                bound[run, :n] = _settling_bounds(margins, settings["tolerance"])
                bound[run, : n - int(self.paid[run, n])] = math.inf  # the free columns
        self._hold({"slopes": slopes, "level": level, "bound": bound})

    def _choose(self, search: selection.Search) -> list[int]:
        if len(search.b) > 1:  # what moves all classes alike decides nothing
            search = search._replace(b=search.b - search.b.mean(0))
        if search.listed.is_flat():
            return selection.forward(search, [])
        among = search.mask(selection.best_subset(search))
        return selection.forward(search, [], per_price=True, among=among)

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        # A cell that is not finite spoils the margins from its own read on, and no earlier one.
        is_finite = values.isfinite()
        n_usable = is_finite.cumprod(-1).sum(-1)
        margins = torch.einsum("...rk,rtck->...rtc", values.where(is_finite, 0), self.slopes)
        margins = margins + self.level
        goes_on = (_lead(margins) <= self.bound).cumprod(-1)
        stage = torch.minimum(goes_on.sum(-1), n_usable + 1)
        index = stage[..., None, None].expand(*stage.shape, 1, margins.shape[-1])
        margin = margins.gather(-2, index).squeeze(-2)
        return margin.where((stage <= n_usable)[..., None], torch.nan), stage

    def _next_stage(self, values: Tensor, n: int) -> int:
        margins = self.slopes[0, n] @ values[0] + self.level[0, n]
        return n + int(_lead(margins) <= self.bound[0, n])

    def _from_unversioned(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        state = super()._from_unversioned(state)
        if not {"slopes", "level", "bound"} <= state.keys():
            return state
        level = state["level"][:, None].expand_as(state["bound"])
        return state | {"slopes": state["slopes"][:, :, None], "level": level[..., None]}


def _check_classes(model: Any, y: Any) -> None:
    if linear_parts(model).weight.shape[1] > 1:
        if hasattr(model, "decision_function_shape"):
            raise UsageError(
                f"a {type(model).__name__} has one output for each pair of classes, and EarlyExit "
                "needs one a class, as LinearSVC and LogisticRegression have."
            )
    elif y is not None and (inputs.as_tensor(y, "y").abs() != 1).any():
        found = inputs.as_tensor(y, "y").unique()[:5].tolist()
        raise UsageError(f"EarlyExit takes labels as ±1, but y holds {found}.")


def _lead(margins: Tensor) -> Tensor:
    """Return how far the leading class is ahead, for ``margins`` [..., outputs]."""
    if margins.shape[-1] == 1:
        return margins[..., 0].abs()
    return margins.topk(2).values.diff()[..., 0].abs()


def _settling_bounds(margins: Tensor, tolerance: float) -> Tensor:
    """Return a bound for each stage but the last of ``margins`` [rows, stages, outputs].

    They are one multiple of the deviation still to come: the least that misleads few enough rows.
    """
    change = margins[:, -1:] - margins[:, :-1]
    if margins.shape[2] == 1:
        decision = margins[..., 0] > 0
    else:
        decision, change = margins.argmax(2), change - change.mean(2, keepdim=True)
    to_come = change.square().mean((0, 2)).sqrt()
    misleads = decision[:, :-1] != decision[:, -1:]
    misleads_up_to = (_lead(margins[:, :-1]) / to_come).where(misleads, 0).amax(1)
    multiple = misleads_up_to.kthvalue(len(margins) - int(tolerance * len(margins))).values
    # The row that sets the multiple must stay on its side, whatever the rounding.
    return to_come * (multiple * (1 + 1e-6) + 1e-9)
