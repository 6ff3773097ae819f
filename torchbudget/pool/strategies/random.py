"""The control."""

from torch import Tensor

from torchbudget.pool.strategy import PoolStrategy


class Random(PoolStrategy):
    """Rows at random. A pool takes them in the seed's one order, so that they are an audit too."""

    @staticmethod
    def scores(uniform: Tensor) -> Tensor:
        return uniform
