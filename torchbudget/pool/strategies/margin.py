"""Margin sampling."""

from torch import Tensor

from torchbudget.pool.strategy import PoolStrategy


class Margin(PoolStrategy):
    """The rows with the least gap between their two likeliest classes."""

    @staticmethod
    def scores(probabilities: Tensor) -> Tensor:
        # This takes a fifth of the time of topk(2).
        best = probabilities.amax(1)
        is_best = probabilities == best[:, None]
        second = probabilities.masked_fill(is_best, 0).amax(1)
        return (second - best).where(is_best.sum(1) == 1, 0)
