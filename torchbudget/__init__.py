"""Batched PyTorch learners that pay for attributes or labels.

The names in ``__all__`` are the public interface, with those of ``torchbudget.data``,
``torchbudget.theory`` and ``torchbudget.sklearn``. Every other module is private.
"""

from importlib import import_module
from typing import Any

from torchbudget import attributes, labels
from torchbudget.attributes import *  # noqa: F403
from torchbudget.labels import *  # noqa: F403
from torchbudget.learner import Learner
from torchbudget.prediction import BestSubset, EarlyExit
from torchbudget.settings import grid

__version__ = "0.1.0"

# Imported on first use: the learners need neither pandas, pydantic nor matplotlib.
_LAZY = {
    "run_sweep": "torchbudget.sweep",
    "load_run": "torchbudget.sweep",
    "write_report": "torchbudget.report",
}

__all__ = ["BestSubset", "EarlyExit", "Learner", "grid"]
__all__ += attributes.__all__
__all__ += labels.__all__
__all__ += list(_LAZY)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    if name in ("data", "theory", "sklearn"):
        return import_module(f"torchbudget.{name}")
    raise AttributeError(f"module 'torchbudget' has no attribute {name!r}")
