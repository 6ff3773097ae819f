"""The models that a pool can learn: ours, a logistic probe, or a user's network."""

from typing import Any

from torch import nn

from torchbudget.core.settings import SettingError
from torchbudget.pool.models.base import PoolModel
from torchbudget.pool.models.least_squares import LeastSquares
from torchbudget.pool.models.logistic import Logistic
from torchbudget.pool.models.network import Network

__all__ = ["MODELS", "LeastSquares", "Logistic", "Network", "PoolModel", "model_class"]

MODELS: dict[str, type[PoolModel]] = {"auto": LeastSquares, "logistic": Logistic}


def model_class(model: Any) -> type[PoolModel]:
    if isinstance(model, str) and model in MODELS:
        return MODELS[model]
    if callable(model) and not isinstance(model, nn.Module):
        return Network
    shown = type(model).__name__ if isinstance(model, nn.Module) else model
    reason = "or a function make(n_features, n_classes) that returns a new nn.Module."
    raise SettingError("model", shown, f"must be {', '.join(MODELS)}, {reason}")
