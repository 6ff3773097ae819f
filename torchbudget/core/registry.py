"""The library's own learners, by their names in a spec."""

import torchbudget.attributes  # defining a learner registers it
import torchbudget.labels  # noqa: F401
from torchbudget.core.description import describe
from torchbudget.core.learner import Learner
from torchbudget.core.runs import BUILT_IN


def learner_classes() -> dict[str, type[Learner]]:
    return {describe(cls).name: cls for cls in BUILT_IN}
