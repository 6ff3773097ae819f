"""What the learners that read every attribute share."""

import functools
from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.grouped import GroupedLearner, Lesson, RowSums, usable_length
from torchbudget.core.inputs import quick_view
from torchbudget.core.settings import PerRun, SettingError
from torchbudget.engines.block import Block
from torchbudget.engines.moments import whole_rows


class FullInformationLearner(GroupedLearner):
    """Least squares from whole rows. An example costs ``n_features`` reads."""

    _resizable = ("mean", "scatter")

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

    def _bind_sums(self) -> RowSums:
        sums = quick_view(self.mean[0]), quick_view(self.scatter[0])
        return RowSums(
            lambda _: range(self.n_features), functools.partial(whole_rows.add_row, *sums)
        )
