"""The three hard distributions of Cesa-Bianchi, Shalev-Shwartz and Shamir (2011).

In each, the attributes are uncorrelated signs, so the excess risk of w is ``|w - w*|**2``.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from torchbudget.data.generators.synthetic import LinearGenerator, Purpose, SyntheticSource, Width
from torchbudget.data.keys import Count, Number


class SignRows(LinearGenerator):
    """Fair signs, of which ``n_relevant``, chosen by the seed, have the weight ``coefficient``."""

    def __init__(
        self, n_features: int, n_examples: int, n_relevant: int, coefficient: float
    ) -> None:
        self.n_features, self.n_examples = n_features, n_examples
        self.n_relevant, self.coefficient = n_relevant, coefficient

    @property
    def least_risk(self) -> float:
        """The squared error of ``best_weight``."""
        return 0.0

    def best_weight(self, seeds: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.coefficient * self._relevant(seeds))

    def risk(self, seeds: Sequence[int], weight: Tensor, bias: Tensor) -> Tensor:
        error = weight - self.best_weight(seeds).to(weight.device)
        return self.least_risk + error.square().sum(1) + bias.double() ** 2

    def _relevant(self, seeds: Sequence[int]) -> np.ndarray:
        return np.argsort(self._hidden_normals(seeds), axis=1) < self.n_relevant

    def _target(self, expected: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        return expected

    def _draw(
        self, seeds: Sequence[int], start: int, n_rows: int, purpose: Purpose
    ) -> tuple[Tensor, Tensor]:
        from torchbudget.data.generators import draws

        x = np.empty((len(seeds), n_rows, self.n_features), np.float32)
        uniform = np.empty((len(seeds), n_rows))
        draws.fill(draws.sign_rows, seeds, start, purpose, x, uniform)
        # Sums of signs are exact in float32, so y does not depend on how the stream is cut.
        total = np.einsum("snd,sd->sn", x, self._relevant(seeds).astype(np.float32))
        y = self._target(self.coefficient * total.astype(np.float64), uniform)
        return torch.from_numpy(x), torch.from_numpy(y)


class MeanRows(SignRows):
    task = "regression"


class HiddenAttributeRows(SignRows):
    task = "binary"

    @property
    def least_risk(self) -> float:
        return 1 - self.coefficient**2

    def best_margin(self, seeds: Sequence[int], x: Tensor) -> Tensor:
        relevant = torch.from_numpy(self._relevant(seeds)).to(x)
        return self.coefficient * (x @ relevant[:, :, None])[:, :, 0].double()

    def _target(self, expected: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        return np.where(2 * uniform < 1 + expected, 1.0, -1.0)


class HiddenAttribute(SyntheticSource):
    """Theorem 1: one hidden attribute agrees with y with probability ``1/2 + sqrt(epsilon)``."""

    source: Literal["hidden-attribute"] = "hidden-attribute"
    epsilon: Annotated[Number, Field(gt=0, le=0.25)] = 0.04
    n_features: Width = 16
    n_examples: Count = 10_000

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> SignRows:
        return HiddenAttributeRows(self.n_features, self.n_examples, 1, 2 * math.sqrt(self.epsilon))


class DenseMean(SyntheticSource):
    """Theorem 2: y is the sum of all d attributes over ``sqrt(d)``."""

    source: Literal["dense-mean"] = "dense-mean"
    n_features: Width = 16
    n_examples: Count = 10_000

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> SignRows:
        return MeanRows(self.n_features, self.n_examples, self.n_features, self.n_features**-0.5)


class SparseMean(SyntheticSource):
    """Theorem 3: y is the mean of ``n_relevant`` attributes."""

    source: Literal["sparse-mean"] = "sparse-mean"
    n_relevant: Count = 8
    n_features: Width = 16
    n_examples: Count = 10_000

    @model_validator(mode="after")
    def _check_relevant(self) -> Self:
        if self.n_relevant > self.n_features:
            raise ValueError(
                f"n_relevant = {self.n_relevant} must be at most n_features = {self.n_features}"
            )
        return self

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> SignRows:
        return MeanRows(self.n_features, self.n_examples, self.n_relevant, 1 / self.n_relevant)
