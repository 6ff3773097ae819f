"""Labelling a pool of rows, a batch at a time."""

from torchbudget.pool.sampler import PoolSampler

__all__ = ["PoolSampler"]
