"""Learners that pay for attributes."""

from torchbudget.attributes.adaptive_moments import AdaptiveMoments
from torchbudget.attributes.aelr import AELR, TwoPhaseAELR
from torchbudget.attributes.aer import AER
from torchbudget.attributes.aerr import AERR, TwoPhaseAERR
from torchbudget.attributes.baseline import Baseline
from torchbudget.attributes.lasso import Lasso
from torchbudget.attributes.own import AttributeLearner
from torchbudget.attributes.ridge import Ridge

__all__ = [
    "AELR",
    "AER",
    "AERR",
    "AdaptiveMoments",
    "AttributeLearner",
    "Baseline",
    "Lasso",
    "Ridge",
    "TwoPhaseAELR",
    "TwoPhaseAERR",
]
