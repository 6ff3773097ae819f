"""scikit-learn estimators that wrap one run of any learner."""

from torchbudget.sklearn.attributes import AttributeBudgetClassifier, AttributeBudgetRegressor
from torchbudget.sklearn.labels import SelectiveSamplingClassifier

__all__ = ["AttributeBudgetClassifier", "AttributeBudgetRegressor", "SelectiveSamplingClassifier"]
