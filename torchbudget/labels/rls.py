"""The least-squares learners that do not choose their labels."""

from typing import Unpack

import torch

from torchbudget.engines.sampler import Settings, Variant, rules
from torchbudget.labels.least_squares import (
    LeastSquaresOptions,
    LeastSquaresSampler,
    UnselectiveSampler,
)
from torchbudget.settings import Domain, PerRun


class RLS(UnselectiveSampler, version=1):
    """Ask for every label and store every row: online ridge regression on ±1."""

    _variant = Variant(rules.ALWAYS)


class SOP(UnselectiveSampler, version=1):
    """The second-order perceptron: ask for every label, and store only mistakes."""

    _variant = Variant(rules.ALWAYS, mistakes_only=1)


class RandomSampler(LeastSquaresSampler, version=1):
    """The control: ask with probability ``rate``, whatever the row, and store it."""

    _domains = {"rate": Domain("must be a share from 0 to 1.", lambda v: 0 <= v <= 1)}
    _variant = Variant(rules.COIN_ALONE)

    def __init__(
        self, n_features: int, rate: PerRun = 0.1, **options: Unpack[LeastSquaresOptions]
    ) -> None:
        super().__init__(n_features, {"rate": rate}, **options)

    def _engine_settings(self) -> Settings:
        settings = super()._engine_settings()
        return settings._replace(threshold=settings.rate, rate=-torch.ones_like(settings.rate))
