"""Predictors that pay for the attributes of a test example."""

from torchbudget.prediction.acquirer import Acquirer
from torchbudget.prediction.best_subset import BestSubset
from torchbudget.prediction.early_exit import EarlyExit
from torchbudget.prediction.read_policy import ReadPolicy

__all__ = ["Acquirer", "BestSubset", "EarlyExit", "ReadPolicy"]
