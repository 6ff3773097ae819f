"""Labelling a pool of rows, a batch at a time."""

from torchbudget.pool.sampler import PoolSampler
from torchbudget.pool.strategy import PoolStrategy

__all__ = ["PoolSampler", "PoolStrategy"]
