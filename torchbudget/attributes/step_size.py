"""The parameters that AERR and AELR share."""

from typing import Unpack

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.gradient import GradientLearner
from torchbudget.core.settings import POSITIVE, STREAM_LENGTH, PerRun


class SinglePhaseLearner(GradientLearner):
    _domains = {"eta": POSITIVE}
    _pace = "eta"

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        radius: PerRun = 1.0,
        eta: PerRun = 0.001,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, {"k": k, "radius": radius, "eta": eta}, **options)


class TwoPhaseLearner(GradientLearner):
    _domains = {"eta": POSITIVE, "n_examples": STREAM_LENGTH}
    _pace = "eta"

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        radius: PerRun = 1.0,
        eta: PerRun = 0.001,
        n_examples: PerRun = None,
        **options: Unpack[AttributeOptions],
    ) -> None:
        settings = {"k": k, "radius": radius, "eta": eta, "n_examples": n_examples}
        super().__init__(n_features, settings, **options)
