"""The library's own learners, by their names in a spec."""

from torchbudget import attributes, labels
from torchbudget.core.description import describe
from torchbudget.core.learner import Learner


def learner_classes() -> dict[str, type[Learner]]:
    """Return the stream learners: the public classes that state a ``version``."""
    public = (getattr(family, name) for family in (attributes, labels) for name in family.__all__)
    return {describe(cls).name: cls for cls in public if "_algorithm_version" in vars(cls)}
