"""The samplers that keep only a weight vector."""

from typing import Unpack

from torch import Tensor

from torchbudget.core.settings import NON_NEGATIVE, POSITIVE, Domain, PerRun
from torchbudget.engines.sampler import PASSIVE_AGGRESSIVE, PERCEPTRON, Variant
from torchbudget.labels.base import RATE, SamplerOptions
from torchbudget.labels.requests import RequestingSampler


class Perceptron(RequestingSampler, version=1):
    """Ask for every label, and add ``y·x`` to w on a mistake."""

    _variant = Variant(PERCEPTRON, takes_all=1)

    @staticmethod
    def asks() -> bool:
        return True

    def __init__(self, n_features: int, **options: Unpack[SamplerOptions]) -> None:
        super().__init__(n_features, {}, **options)


class DKMPerceptron(RequestingSampler, version=1):
    """The perceptron under the rule of Dasgupta, Kalai and Monteleoni (2009).

    Asks when ``|w·x| ≤ s·‖w‖·‖x‖``. s starts at ``threshold`` and halves after ``patience``
    correct queries in a row. ``rate`` steers s.
    """

    _domains = {
        "threshold": NON_NEGATIVE,
        "patience": Domain("must be a whole number above 0.", lambda v: v > 0, whole=True),
        "rate": RATE,
    }
    _spending_rules = ("threshold",)
    _for_engine = ("rate", "patience")
    _variant = Variant(PERCEPTRON, halves=1)

    @staticmethod
    def asks(margin: Tensor, norm: Tensor, level: Tensor, threshold: Tensor) -> Tensor:
        return margin**2 <= (threshold * level) ** 2 * norm  # the level carries ‖w‖

    def __init__(
        self,
        n_features: int,
        threshold: PerRun = 1.0,
        patience: PerRun = 10,
        *,
        rate: PerRun = None,
        **options: Unpack[SamplerOptions],
    ) -> None:
        settings = {"threshold": threshold, "patience": patience, "rate": rate}
        super().__init__(n_features, settings, **options)


class PAA(RequestingSampler, version=1):
    """Passive-aggressive active learning (Lu, Zhao and Hoi, 2016).

    Asks with probability ``beta / (beta + |w·x|)``, then adds ``min(C, hinge loss / ‖x‖²)·y·x``.
    ``rate`` steers beta.
    """

    _domains = {"beta": POSITIVE, "C": POSITIVE, "rate": RATE}
    _spending_rules = ("beta",)
    _for_engine = ("rate", "C")
    _variant = Variant(PASSIVE_AGGRESSIVE)

    @staticmethod
    def asks(margin: Tensor, coin: Tensor, level: Tensor, beta: Tensor) -> Tensor:
        return coin * margin.abs() < beta * level * (1 - coin)

    def __init__(
        self,
        n_features: int,
        beta: PerRun = 0.1,
        C: PerRun = 1.0,
        *,
        rate: PerRun = None,
        **options: Unpack[SamplerOptions],
    ) -> None:
        super().__init__(n_features, {"beta": beta, "C": C, "rate": rate}, **options)
