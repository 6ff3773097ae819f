"""The lasso in its constrained form, a control that reads everything."""

from typing import Unpack

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.full import FullInformationLearner
from torchbudget.core.settings import POSITIVE, PerRun


class Lasso(FullInformationLearner, version=1):
    """Minimise ``Σ (w·x + bias − y)²`` over ``‖w‖₁ ≤ radius``, reading all the attributes.

    Args:
        radius: The bound B on the L1 norm of w.
        fit_intercept: Whether to fit a bias, which is not bounded.
    """

    _domains = {"radius": POSITIVE}
    _solver = "quadratic:lasso"
    _solver_reads = ("group", "mean", "scatter", "radius")

    def __init__(
        self,
        n_features: int,
        radius: PerRun = 1.0,
        fit_intercept: bool = True,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, {"radius": radius}, fit_intercept, **options)
