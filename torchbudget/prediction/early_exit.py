"""EarlyExit: attributes in a fixed order, until the class is settled."""

import math
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from torchbudget.core import memory, saving
from torchbudget.core.devices import Device
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import Domain, PerRun
from torchbudget.prediction import selection
from torchbudget.prediction.base import REAL, State
from torchbudget.prediction.linear import LINEAR_LAYOUT, LinearPredictor, Plan

_TOLERANCE = 0.002
_LEAST_TOLERANCE = 1e-6  # of a bound that goes by a normal law, and not by rows


class EarlyExit(LinearPredictor, version=2):
    """A classifier that reads attributes in turn, and stops once the class is settled.

    After each read it refits the margins to what it has seen. It stops when the leading class is
    far ahead beside what the remaining reads could add. The output is the margins at that point.

    Args:
        model: A linear model as for ``BestSubset``, whose sign or largest output is the class.
        x: Fully read rows, [rows, features]. They need no labels.
        k: The most attributes to pay for: one value, or one a run.
        tolerance: The share of the rows of ``x`` on which stopping early may give another class
            than all its reads would: one value, or one a run.
        y: Labels [rows] to refit to: any two classes, or those of a model with several outputs.
            Default: the model's own outputs on ``x``.
        prices, panels, free, budget, device: As for ``BestSubset``. What tells most for its price
            is read first.
    """

    _domains = {"tolerance": Domain("must be a share, from 0 to below 1.", lambda v: 0 <= v < 1)}
    _spending_rules = ("tolerance",)
    _needs_classes = True
    _layout = LINEAR_LAYOUT | {
        "slopes": (REAL, "runs stages outputs reads"),
        "level": (REAL, "runs stages outputs"),
        "bound": (REAL, "runs stages"),
    }

    tolerance: Tensor
    slopes: Tensor  # the fit after each number of reads
    level: Tensor
    bound: Tensor  # a lead larger than this is settled

    def __init__(
        self,
        model: Any,
        x: Any,
        k: PerRun = None,
        tolerance: PerRun = _TOLERANCE,
        y: Any = None,
        *,
        prices: Any = None,
        panels: Any = None,
        free: Any = None,
        budget: PerRun = None,
        device: Device = None,
    ) -> None:
        if x is None:
            raise UsageError("EarlyExit needs fully read rows x, to keep its tolerance on.")
        if hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2:
            raise UsageError(
                f"a {type(model).__name__} has one output for each pair of classes, and EarlyExit "
                "needs one a class, as LinearSVC and LogisticRegression have."
            )
        settings = {"k": k, "budget": budget, "tolerance": tolerance}
        self._build(model, x, y, (prices, panels, free), settings, device)

    def _fits(self, plans: list[Plan], shape: tuple[int, int], paid: Tensor) -> State:
        whole = *paid.shape, plans[0].levels.shape[1], shape[1]
        memory.require(8 * math.prod(whole), self.device, f"{self.n_runs:,} runs' fits")
        slopes, level = self.cost.new_zeros(whole), self.cost.new_zeros(whole[:3])
        bound, tolerances = self.cost.new_full(paid.shape, -1), self.tolerance.tolist()
        for run, (sample, columns, fits, levels) in enumerate(plans):
            n = len(columns)
            slopes[run, : n + 1, :, :n] = fits * sample.per_unit[columns]
            level[run, : n + 1] = levels
            if n and len(sample.z):
                margins = torch.einsum("nk,tck->ntc", sample.z[:, columns], fits) + levels
                bound[run, :n] = _settling_bounds(margins - self.neutral, tolerances[run])
            elif n:
                bound[run, :n] = _normal_bounds(plans[run], tolerances[run])
            bound[run, : n - int(paid[run, n])] = math.inf  # the free columns
        return {"slopes": slopes, "level": level, "bound": bound}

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
        goes_on = (_lead(margins - self.neutral) <= self.bound).cumprod(-1)
        stage = torch.minimum(goes_on.sum(-1), n_usable + 1)
        index = stage[..., None, None].expand(*stage.shape, 1, margins.shape[-1])
        margin = margins.gather(-2, index).squeeze(-2)
        return margin.where((stage <= n_usable)[..., None], torch.nan), stage

    def _next_stage(self, values: Tensor, n: int) -> int:
        margins = self.slopes[0, n] @ values[0] + self.level[0, n]
        return n + int(_lead(margins - self.neutral) <= self.bound[0, n])

    @classmethod
    def _from_format_1(cls, old: State, identity: saving.Identity) -> tuple[State, saving.Identity]:
        own = {"tolerance": torch.full_like(old["cost"], _TOLERANCE)}
        return super()._from_format_1(old | own, identity)

    def _with_outputs(self, state: State) -> State:
        if not {"slopes", "level", "bound"} <= state.keys():
            return state
        level = state["level"][:, None].expand_as(state["bound"])
        return state | {"slopes": state["slopes"][:, :, None], "level": level[..., None]}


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


def _normal_bounds(plan: Plan, tolerance: float) -> Tensor:
    """Return bounds with no rows to go by: what is still to come is taken for normal."""
    change = plan.slopes[-1] - plan.slopes[:-1]  # [stages, outputs, columns]
    if (n_outputs := change.shape[1]) > 1:  # a lead is between two classes, and any may catch up
        change = (change - change.mean(1, keepdim=True)) * (2 * n_outputs / (n_outputs - 1)) ** 0.5
    correlation = plan.sample.correlation[plan.columns][:, plan.columns]
    to_come = (change @ correlation * change).sum(2).amax(1).clamp_min(0).sqrt()
    share = min(max(tolerance, _LEAST_TOLERANCE), 0.5) / max(n_outputs - 1, 1)
    return to_come * -NormalDist().inv_cdf(share)
