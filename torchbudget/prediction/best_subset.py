"""BestSubset: the same few attributes of every example."""

from typing import Any

import torch
from torch import Tensor

from torchbudget.core.devices import Device
from torchbudget.core.settings import PerRun
from torchbudget.prediction import selection
from torchbudget.prediction.base import REAL, State
from torchbudget.prediction.linear import LINEAR_LAYOUT, LinearPredictor, Plan


class BestSubset(LinearPredictor, version=2):
    """Read the same attributes of every example, with weights refitted to stand for the rest.

    Forward selection picks them, and single swaps improve them until none helps. The classes of
    one model share one set.

    Args:
        model: A learner, a ``OneVsRest``, an ``nn.Linear`` or a scikit-learn linear model.
        x: Fully read rows, [rows, features]. They need no targets. An ``AdaptiveMoments``
            needs none: its own moments then stand for them.
        k: The most attributes to pay for: one value, or one a run.
        y: Targets or classes [rows] to refit to. Default: the model's own outputs on ``x``.
        prices: The price of each column. Default: 1 each; or, with a budget or with no ``x``,
            an ``AdaptiveMoments``' own, as for the next two.
        panels: (columns, fee) pairs. A fee is paid once if any of its columns is read.
        free: Columns that cost nothing and are not counted.
        budget: The most that one example may cost: one value, or one a run.
        device: Where it lives. Default: with ``x`` or the model.
    """

    _layout = LINEAR_LAYOUT | {
        "slopes": (REAL, "runs outputs reads"),
        "level": (REAL, "runs outputs"),
    }

    slopes: Tensor
    level: Tensor  # the prediction at ``centre``

    def __init__(
        self,
        model: Any,
        x: Any = None,
        k: PerRun = None,
        y: Any = None,
        *,
        prices: Any = None,
        panels: Any = None,
        free: Any = None,
        budget: PerRun = None,
        device: Device = None,
    ) -> None:
        self._build(model, x, y, (prices, panels, free), {"k": k, "budget": budget}, device)

    @property
    def weight(self) -> Tensor:
        """The refitted weights, [runs, features] or [runs, classes, features]; 0 where unread."""
        weight = self.slopes.new_zeros(*self.level.shape, self.n_features + 1)
        columns = (self.columns + 1)[:, None].expand_as(self.slopes)  # padding goes to the first
        return weight.scatter_(2, columns, self.slopes)[..., 1:].squeeze(1)

    @property
    def bias(self) -> Tensor:
        return (self.level - (self.slopes * self.centre[:, None]).sum(2)).squeeze(1)

    def _choose(self, search: selection.Search) -> list[int]:
        return selection.best_subset(search)

    def _fits(self, plans: list[Plan], shape: tuple[int, int], paid: Tensor) -> State:
        level = torch.stack([plan.levels[-1] for plan in plans])
        slopes = level.new_zeros(*level.shape, shape[1])
        for run, (sample, columns, fits, _) in enumerate(plans):
            slopes[run, :, : len(columns)] = fits[-1] * sample.per_unit[columns]
        return {"slopes": slopes, "level": level}

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        prediction = torch.einsum("...rk,rck->...rc", values, self.slopes) + self.level
        return prediction, (self.columns >= 0).sum(1).expand(values.shape[:-1])

    def _next_stage(self, values: Tensor, n: int) -> int:
        return self.columns.shape[1]

    def _with_outputs(self, state: State) -> State:
        return state | {name: state[name][:, None] for name in state.keys() & {"slopes", "level"}}
