"""The learners that a spec can name, and the keys that it can give each."""

from torchbudget.core.description import Parameter, Role, describe
from torchbudget.core.learner import Learner
from torchbudget.core.registry import learner_classes
from torchbudget.pool.sampler import PoolSampler

_POOL_BATCH = Parameter(10, None)  # the labels asked for at a time: an argument of its `learn`


def our_learners() -> dict[str, type[Learner]]:
    return learner_classes() | {describe(PoolSampler).name: PoolSampler}


def is_pool(cls: type[Learner] | None) -> bool:
    return cls is not None and issubclass(cls, PoolSampler)


def spec_keys(cls: type[Learner]) -> dict[str, Parameter]:
    """Return the keys that tell a learner's settings apart. The data gives the rest."""
    keys = {k: key for k, key in describe(cls).parameters.items() if key.role is not Role.LENGTH}
    if is_pool(cls):
        keys.pop("n_classes", None)
        keys["batch"] = _POOL_BATCH
    return keys
