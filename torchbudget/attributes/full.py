"""What the learners that read every attribute share."""

from collections.abc import Callable, Sequence
from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.grouped import GroupedLearner, Lesson, usable_length
from torchbudget.attributes.pairs import Margins
from torchbudget.core.settings import PerRun, SettingError
from torchbudget.engines.block import Block
from torchbudget.engines.moments import whole_rows


class FullInformationLearner(GroupedLearner):
    """Least squares from whole rows. An example costs ``n_features`` reads."""

    _sums = _resizable = ("mean", "scatter")
    _keeps_moments = True

    mean: Tensor  # [groups, features + 1], with the target last
    scatter: Tensor  # [groups, features + 1, features + 1]: sums of products about the mean

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        fit_intercept: bool,
        /,
        **options: Unpack[AttributeOptions],
    ) -> None:
        if not isinstance(fit_intercept, bool):
            raise SettingError("fit_intercept", fit_intercept, "must be true or false.")
        super().__init__(n_features, settings, **options)
        self._options["fit_intercept"] = fit_intercept
        self._solver_options = [int(fit_intercept)]
        self._add_sums("scatter", self.n_features + 1, self.n_features + 1)
        self._add_sums("mean", self.n_features + 1)

    @property
    def _has_intercept(self) -> bool:
        return self._options["fit_intercept"]

    def _margins_by_class(self) -> Margins:
        weight, bias = self._linear()
        n = self.examples_seen.clamp_min(1)
        # Each run's weights against its group's scatter, without a copy of that for each run.
        moved = torch.zeros_like(self._solution)
        for group, scatter in enumerate(self.scatter):
            moved = (weight @ scatter[:-1]).where((self.group == group)[:, None], moved)
        variance, joint = (moved[:, :-1] * weight).sum(1) / n, moved[:, -1] / n
        mean_x, mean_y = self.mean[self.group, :-1], self.mean[self.group, -1]
        margins = self._as_margins((mean_x * weight).sum(1) + bias, joint, variance, mean_y)
        # New rows stray further than those that were fitted, by about the share of free weights.
        n_free = (weight != 0).sum(1).minimum(n - 1)
        assert margins.variance is not None
        return margins._replace(variance=margins.variance * (n + n_free) / (n - n_free))

    def _group_step_seconds(self) -> float:
        return 2e-9 * self.n_features + 3e-11 * self.n_features**2

    def _reads(self) -> Tensor:
        return torch.full_like(self.seed, self.n_features)

    def _columns(self, runs: Tensor, step: Tensor) -> Tensor:
        return torch.arange(self.n_features, device=self.device).expand(*step.shape, -1)

    def _add(self, block: Block, lesson: Lesson) -> Tensor:
        leader, rows, length = lesson
        target = block.target[leader]
        peak = whole_rows.row_peaks(block.x, rows)
        length = usable_length(peak, block.y[target[:, None], rows], length)
        moments = whole_rows.Moments(self.examples_seen[leader].double(), self.mean, self.scatter)
        whole_rows.add_rows(block, rows, length, target, moments)
        return length

    def _columns_after(self) -> Callable[[int], Sequence[int]]:
        every = range(self.n_features)
        return lambda _: every
