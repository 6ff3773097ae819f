"""Our rule for a logistic probe or a network. ``model="auto"`` has its own, in ``variance.py``."""

from torchbudget.pool.strategies.badge import Badge


class Auto(Badge):
    """For now."""
