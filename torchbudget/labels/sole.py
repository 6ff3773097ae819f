"""The label-efficient second-order perceptron (Cesa-Bianchi, Gentile and Zaniboni, 2006)."""

from typing import Unpack

from torchbudget.engines.sampler import Variant, rules
from torchbudget.labels.base import RATE
from torchbudget.labels.least_squares import LeastSquaresOptions, LeastSquaresSampler
from torchbudget.settings import POSITIVE, PerRun


class SOLE(LeastSquaresSampler, version=1):
    """Ask with probability ``beta / (beta + |D|)``, and store mistakes. ``rate`` steers beta."""

    _domains = {"beta": POSITIVE, "rate": RATE}
    _appetites = ("beta",)
    _threshold_name = "beta"
    _variant = Variant(rules.MARGIN_AGAINST_COIN, mistakes_only=1)

    def __init__(
        self,
        n_features: int,
        beta: PerRun = 0.1,
        *,
        rate: PerRun = None,
        **options: Unpack[LeastSquaresOptions],
    ) -> None:
        super().__init__(n_features, {"beta": beta, "rate": rate}, **options)
