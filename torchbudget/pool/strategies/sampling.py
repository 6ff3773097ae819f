"""How a strategy whose cost is quadratic keeps to a sample of the pool."""

from torch import Tensor


def free_sample(labelled: Tensor, uniform: Tensor, size: int) -> Tensor:
    """Return the numbers of up to ``size`` rows that are still free, in a random order."""
    free = (~labelled).nonzero()[:, 0]
    return free[uniform[free].argsort(stable=True)[:size]]
