"""What the learners that read every attribute share."""

from collections.abc import Callable, Sequence
from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.grouped import GroupedLearner, Lesson, usable_length
from torchbudget.engines.block import Block
from torchbudget.engines.moments import whole_rows
from torchbudget.engines.moments.parts import LARGEST_VALUE
from torchbudget.settings import PerRun, SettingError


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
        self._solver_options = [int(fit_intercept)]
        self._add_sums("scatter", self.n_features + 1, self.n_features + 1)
        self._add_sums("mean", self.n_features + 1)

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

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        parts, mean, scatter = (block.x[0], block.y[0]), self.mean[0], self.scatter[0]
        seen, read, width = self.examples_seen, self.attributes_read, self.n_features

        def step() -> None:
            row = torch.cat(parts)
            if row.abs().max().item() > LARGEST_VALUE:
                self.diverged.fill_(True)
                return
            whole_rows.add_row(row, count := int(seen), mean, scatter)
            seen.fill_(count + 1)
            read.fill_((count + 1) * width)

        return lambda: range(width if self._can_pay(width) else 0), step
