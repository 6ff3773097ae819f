"""The Acquirer: each next read of a test example is chosen from those before it."""

from torchbudget.prediction.acquirer.module import Acquirer

__all__ = ["Acquirer"]
