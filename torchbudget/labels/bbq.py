"""Bound on bias query (Cesa-Bianchi, Gentile and Orabona, 2009)."""

from typing import Unpack

from torch import Tensor

from torchbudget.core.settings import Domain, PerRun
from torchbudget.labels.base import RATE
from torchbudget.labels.least_squares import LeastSquaresOptions, LeastSquaresSampler


class BBQ(LeastSquaresSampler, version=1):
    """Ask when ``v / (1 + v) > t^−kappa``, with v = xᵀPx. ``rate`` steers the right-hand side."""

    _domains = {"kappa": Domain("must be from 0 to 10.", lambda v: 0 <= v <= 10), "rate": RATE}
    _spending_rules = ("kappa",)
    _for_engine = ("rate",)

    @staticmethod
    def asks(variance: Tensor, step: Tensor, level: Tensor, kappa: Tensor) -> Tensor:
        return (level * step**kappa - 1) * variance > 1

    def __init__(
        self,
        n_features: int,
        kappa: PerRun = 0.5,
        *,
        rate: PerRun = None,
        **options: Unpack[LeastSquaresOptions],
    ) -> None:
        super().__init__(n_features, {"kappa": kappa, "rate": rate}, **options)
