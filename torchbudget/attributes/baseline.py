"""Baseline (Cesa-Bianchi, Shalev-Shwartz and Shamir, 2011), repaired."""

import functools
from collections.abc import Callable, Sequence
from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.grouped import GroupedLearner, Lesson, usable_length
from torchbudget.core.settings import POSITIVE, Domain, PerRun
from torchbudget.engines.block import Block
from torchbudget.engines.moments import subsets

_PRODUCTS_A_CHUNK = 2**19
_DRAWN_AHEAD = 2**12


class Baseline(GroupedLearner, version=1):
    """Estimate A = E[xxᵀ] and b = E[yx] from uniform reads; minimise wᵀAw − 2bᵀw in the L1 ball.

    A k-subset has weight d/k in b and on A's diagonal, and d(d − 1)/(k(k − 1)) off it, which makes
    both unbiased. A's negative eigenvalues are then clipped.

    Args:
        k: Distinct reads of each example, 2 or more. Above ``n_features`` it reads them all.
        radius: The bound B on the L1 norm of w.
    """

    _domains = {
        "k": Domain("Baseline reads pairs, so k must be 2 or more.", lambda k: k >= 2, whole=True),
        "radius": POSITIVE,
    }
    _sums = _resizable = ("products",)
    _solver = "quadratic:baseline"
    _solver_reads = ("group", "products", "k", "radius")

    k: Tensor
    products: Tensor  # [groups, features, features + 1]: sums of x xᵀ, then of y x, as read

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        radius: PerRun = 1.0,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, {"k": k, "radius": radius}, **options)
        self._add_sums("products", self.n_features, self.n_features + 1)

    def _reads(self) -> Tensor:
        return self.k.clamp(max=self.n_features)

    def _group_step_seconds(self) -> float:
        return 4e-7 + 3e-8 * int(self._reads().max()) ** 2

    def _draw_settings(self) -> list[Tensor]:
        return [self.seed, self._reads()]

    def _columns(self, runs: Tensor, step: Tensor) -> Tensor:
        size = self._reads()
        return subsets.draw(self.seed[runs], step, size[runs], self.n_features, int(size.max()))

    def _add(self, block: Block, lesson: Lesson) -> Tensor:
        leader, rows, length = lesson
        n_steps = max(_PRODUCTS_A_CHUNK // (len(leader) * int(self._reads().max()) ** 2), 1)
        steps = torch.arange(rows.shape[1], device=self.device)
        for start in range(0, len(steps), n_steps):
            step, some = steps[start : start + n_steps], rows[:, start : start + n_steps]
            columns = self._columns(leader, self.examples_seen[leader, None] + step + 1)
            values = block.x[some[..., None], columns].double().where(columns >= 0, 0)
            y = block.y[block.target[leader, None], some]
            usable = usable_length(values.abs().amax(2), y, length - start)
            length = length.where(usable == len(step), start + usable)
            values.masked_fill_((step >= length[:, None])[..., None], 0)
            subsets.add_products(self.products, columns, values, y)
        return length

    def _columns_after(self) -> Callable[[int], Sequence[int]]:
        n_ahead = max(_DRAWN_AHEAD // int(self._reads()), 1)

        @functools.lru_cache(maxsize=1)
        def drawn_ahead(batch: int) -> list[list[int]]:
            steps = batch * n_ahead + 1 + torch.arange(n_ahead, device=self.device)
            return self._columns(self.seed.new_zeros(1), steps[None])[0].tolist()

        return lambda count: drawn_ahead(count // n_ahead)[count % n_ahead]
