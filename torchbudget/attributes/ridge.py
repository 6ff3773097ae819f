"""Ridge regression, the control that reads everything."""

from typing import Unpack

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.full import FullInformationLearner
from torchbudget.core.settings import NON_NEGATIVE, PerRun


class Ridge(FullInformationLearner, version=1):
    """Minimise ``Σ (w·x + bias − y)² + reg·‖w‖²``, reading all the attributes of each example.

    Args:
        reg: The penalty, which is scikit-learn's ``alpha``. 0 gives least squares.
        fit_intercept: Whether to fit a bias, which is not penalised.
    """

    _domains = {"reg": NON_NEGATIVE}
    _solver = "quadratic:ridge"
    _solver_reads = ("group", "mean", "scatter", "reg")

    def __init__(
        self,
        n_features: int,
        reg: PerRun = 1.0,
        fit_intercept: bool = True,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, {"reg": reg}, fit_intercept, **options)
