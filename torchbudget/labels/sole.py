"""The label-efficient second-order perceptron (Cesa-Bianchi, Gentile and Zaniboni, 2006)."""

from typing import Unpack

from torch import Tensor

from torchbudget.core.settings import POSITIVE, PerRun
from torchbudget.engines.sampler import Variant
from torchbudget.labels.base import RATE
from torchbudget.labels.least_squares import LeastSquaresOptions, LeastSquaresSampler


class SOLE(LeastSquaresSampler, version=1):
    """Ask with probability ``beta / (beta + |D|)``, and store mistakes. ``rate`` steers beta."""

    _domains = {"beta": POSITIVE, "rate": RATE}
    _spending_rules = ("beta",)
    _for_engine = ("rate",)
    _variant = Variant(mistakes_only=1)

    @staticmethod
    def asks(margin: Tensor, variance: Tensor, coin: Tensor, level: Tensor, beta: Tensor) -> Tensor:
        return coin * margin.abs() < beta * level * (1 - coin) * (1 + variance)

    def __init__(
        self,
        n_features: int,
        beta: PerRun = 0.1,
        *,
        rate: PerRun = None,
        **options: Unpack[LeastSquaresOptions],
    ) -> None:
        super().__init__(n_features, {"beta": beta, "rate": rate}, **options)
