"""Batched PyTorch learners that pay for attributes or labels.

The names in ``__all__`` are the public interface, with those of ``torchbudget.data``,
``torchbudget.sweep``, ``torchbudget.theory`` and ``torchbudget.sklearn``. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchbudget.attributes import *  # noqa: F403
    from torchbudget.checking import check_learner as check_learner
    from torchbudget.core.learner import Learner as Learner
    from torchbudget.core.settings import grid as grid
    from torchbudget.labels import *  # noqa: F403
    from torchbudget.pool import *  # noqa: F403
    from torchbudget.prediction import *  # noqa: F403
    from torchbudget.registry.files import load as load
    from torchbudget.registry.files import save as save

__version__ = "0.2.0"

# Each is imported on first use, so that the command line can answer without torch.
_HOMES = {
    "attributes": "AELR AER AERR AdaptiveMoments AttributeLearner Baseline Lasso Ridge "
    "TwoPhaseAELR TwoPhaseAERR",
    "labels": "BBQ DGS DKMPerceptron DriftSampler OneVsRest PAA Perceptron RLS RandomSampler "
    "RuleSampler SOLE SOP SS SSMD SSNL",
    "checking": "check_learner",
    "core.learner": "Learner",
    "model": "load_model",
    "pool": "PoolSampler PoolStrategy",
    "prediction": "Acquirer BestSubset EarlyExit ReadPolicy",
    "registry.files": "load save",
    "report": "write_report",
    "core.settings": "grid",
    "sweep": "load_run run_sweep",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_MODULES = (*_HOMES, "data", "theory", "sklearn")

__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        globals()[name] = getattr(import_module(f"torchbudget.{_HOME_OF[name]}"), name)
        return globals()[name]
    if name in _MODULES:
        return import_module(f"torchbudget.{name}")
    raise AttributeError(f"module 'torchbudget' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "data", "sklearn", "sweep", "theory"]
