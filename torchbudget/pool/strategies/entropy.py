"""Entropy sampling."""

import torch
from torch import Tensor

from torchbudget.pool.strategy import PoolStrategy


class Entropy(PoolStrategy):
    """The rows whose probabilities have the most entropy."""

    @staticmethod
    def scores(probabilities: Tensor) -> Tensor:
        return torch.special.entr(probabilities.double()).sum(1)
