"""Turn a trained linear model into one that reads at most k attributes of a test example."""

from torchbudget.prediction.predictors import BestSubset, EarlyExit

__all__ = ["BestSubset", "EarlyExit"]
