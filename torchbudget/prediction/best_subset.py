"""BestSubset: the same few attributes of every example."""

from typing import Any

import torch
from torch import Tensor

from torchbudget.core.settings import PerRun
from torchbudget.prediction import selection
from torchbudget.prediction.linear import LINEAR_LAYOUT, LinearPredictor


class BestSubset(LinearPredictor):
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
    """

    _layout = LINEAR_LAYOUT | {"slopes": "runs outputs reads", "level": "runs outputs"}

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
    ) -> None:
        super().__init__()
        plans = self._plan(model, x, y, (prices, panels, free), k=k, budget=budget)
        level = torch.stack([plan.levels[-1] for plan in plans])
        slopes = level.new_zeros(*level.shape, self.columns.shape[1])
        for run, (sample, columns, fits, *_) in enumerate(plans):
            slopes[run, :, : len(columns)] = fits[-1] * sample.per_unit[columns]
        self._hold({"slopes": slopes, "level": level})

    @property
    def weight(self) -> Tensor:
        """The refitted weights, [runs, features] or [runs, classes, features]; 0 where unread."""
        weight = self.slopes.new_zeros(*self.level.shape, self.n_features)
        columns = self.columns.clamp_min(0)[:, None].expand_as(self.slopes)
        return weight.scatter_add_(2, columns, self.slopes).squeeze(1)

    @property
    def bias(self) -> Tensor:
        return (self.level - (self.slopes * self.centre[:, None]).sum(2)).squeeze(1)

    def _choose(self, search: selection.Search) -> list[int]:
        return selection.best_subset(search)

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        prediction = torch.einsum("...rk,rck->...rc", values, self.slopes) + self.level
        return prediction, (self.columns >= 0).sum(1).expand(values.shape[:-1])

    def _next_stage(self, values: Tensor, n: int) -> int:
        return self.columns.shape[1]

    def _from_unversioned(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        state = super()._from_unversioned(state)
        return state | {name: state[name][:, None] for name in state.keys() & {"slopes", "level"}}
