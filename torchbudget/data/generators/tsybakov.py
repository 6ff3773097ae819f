"""Unit vectors under the low-noise condition of Cavallanti, Cesa-Bianchi and Gentile (2008)."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from torchbudget.data.generators.synthetic import LinearGenerator, Purpose, SyntheticSource, Width
from torchbudget.data.keys import Count, Number

WIDEST_MARGIN = 0.8


class LowNoiseRows(LinearGenerator):
    """``E[y|x] = u·x = ±0.8 U**(1/alpha)``, with U uniform and u a unit vector of the seed's."""

    task = "binary"

    def __init__(self, alpha: float, n_features: int, n_examples: int) -> None:
        self.alpha, self.n_features, self.n_examples = alpha, n_features, n_examples

    def best_weight(self, seeds: Sequence[int]) -> Tensor:
        normals = self._hidden_normals(seeds)
        return torch.from_numpy(normals / np.linalg.norm(normals, axis=1, keepdims=True))

    def best_margin(self, seeds: Sequence[int], x: Tensor) -> Tensor:
        direction = self.best_weight(seeds).to(x.device)
        return (x.double() @ direction[:, :, None])[:, :, 0]

    def risk(self, seeds: Sequence[int], weight: Tensor, bias: Tensor) -> Tensor:
        direction = self.best_weight(seeds).to(weight.device)
        variance_along = WIDEST_MARGIN**2 / (1 + 2 / self.alpha)
        variance_across = (1 - variance_along) / (self.n_features - 1)
        along = (weight * direction).sum(1)
        across = (weight - along[:, None] * direction).square().sum(1)
        excess = variance_along * (along - 1) ** 2 + variance_across * across
        return 1 - variance_along + excess + bias.double() ** 2

    def _draw(
        self, seeds: Sequence[int], start: int, n_rows: int, purpose: Purpose
    ) -> tuple[Tensor, Tensor]:
        from torchbudget.data.generators import draws

        x, y = np.empty((len(seeds), n_rows, self.n_features)), np.empty((len(seeds), n_rows))
        shape = (self.best_weight(seeds).numpy(), float(self.alpha), WIDEST_MARGIN)
        draws.fill(draws.low_noise_rows, seeds, start, purpose, x, y, *shape)
        return torch.from_numpy(x), torch.from_numpy(y)


class Tsybakov(SyntheticSource):
    """Labels that are less noisy the larger ``alpha`` is; ``inf`` gives a hard margin."""

    source: Literal["tsybakov"] = "tsybakov"
    alpha: Annotated[Number, Field(gt=0)] = 1.0
    n_features: Width = 8
    n_examples: Count = 10_000

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> LowNoiseRows:
        return LowNoiseRows(self.alpha, self.n_features, self.n_examples)
