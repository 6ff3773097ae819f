"""Learners that pay for attributes."""

from torchbudget.attributes.aelr import AELR, TwoPhaseAELR
from torchbudget.attributes.aer import AER
from torchbudget.attributes.aerr import AERR, TwoPhaseAERR

__all__ = [
    "AELR",
    "AER",
    "AERR",
    "TwoPhaseAELR",
    "TwoPhaseAERR",
]
