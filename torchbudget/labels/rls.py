"""The least-squares learners that do not choose their labels."""

from typing import Unpack

from torch import Tensor

from torchbudget.core.settings import Domain, PerRun
from torchbudget.engines.sampler import Variant
from torchbudget.labels.least_squares import (
    LeastSquaresOptions,
    LeastSquaresSampler,
    UnselectiveSampler,
)


class RLS(UnselectiveSampler, version=1):
    """Ask for every label and store every row: online ridge regression on ±1."""

    _variant = Variant(takes_all=1)


class SOP(UnselectiveSampler, version=1):
    """The second-order perceptron: ask for every label, and store only mistakes."""

    _variant = Variant(takes_all=1, mistakes_only=1)


class RandomSampler(LeastSquaresSampler, version=1):
    """The control: ask with probability ``rate``, whatever the row, and store it."""

    _domains = {"rate": Domain("must be a share from 0 to 1.", lambda v: 0 <= v <= 1)}

    @staticmethod
    def asks(coin: Tensor, rate: Tensor) -> Tensor:
        return coin < rate

    def __init__(
        self, n_features: int, rate: PerRun = 0.1, **options: Unpack[LeastSquaresOptions]
    ) -> None:
        super().__init__(n_features, {"rate": rate}, **options)
