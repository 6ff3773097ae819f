"""Being replaced by torchbudget.registry."""

from torchbudget.registry import learner_classes as learner_classes
