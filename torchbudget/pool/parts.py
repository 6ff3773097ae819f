"""Check and put together the strategy and the model that a pool is built with."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from torchbudget.core import saving
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import LearnerOptions
from torchbudget.core.settings import POSITIVE, Domain, PerRun, SettingError
from torchbudget.pool import checks
from torchbudget.pool.auto.describing import describe_pool
from torchbudget.pool.auto.sparse import Sparse
from torchbudget.pool.models import MODELS, LeastSquares, Logistic, Network, PoolModel, model_class
from torchbudget.pool.models.base import ABOVE_ZERO, moved
from torchbudget.pool.strategies import STRATEGIES, Auto, Bait, TypiClust, strategy_class
from torchbudget.pool.strategy import INPUTS, inputs_of
from torchbudget.user_code import own

_KEYS = ("x", "strategy", "model", "batch", "more_classes", "cache", "class_rows")
_DOMAINS: dict[type, dict[str, Domain]] = {
    Bait: {"lam": POSITIVE},
    TypiClust: {"neighbours": ABOVE_ZERO},
}


def parameters_for(strategy: Any = "auto", model: Any = "auto") -> dict[str, tuple[float, Domain]]:
    """Return the per-run parameters that a strategy and a model bring, with their defaults."""
    cls = strategy_class(strategy)
    domains = own.domains(cls) | _DOMAINS.get(cls, {})
    return {name: (cls.defaults[name], domains[name]) for name in cls.defaults} | model_class(
        model
    ).parameters


def names_of(strategy: Any, model: Any) -> dict[str, str]:
    """Return what a state calls them."""
    cls = strategy_class(strategy)
    return {
        "strategy": cls.__name__.lower() if cls in STRATEGIES.values() else saving.name_of(cls),
        "model": model if isinstance(model, str) else saving.name_of(model),
    }


def named(options: dict[str, Any], saved: saving.Saved) -> tuple[Any, Any]:
    """Return the strategy and the model that a state calls by these names."""
    strategy, model = options["strategy"], options["model"]
    return (
        strategy if strategy in STRATEGIES else saved.own(strategy),
        model if model in MODELS else saved.own(model),
    )


def check_pair(strategy: Any, model: Any, n_classes: int | None, taken: Collection[str]) -> None:
    cls, kind = strategy_class(strategy), model_class(model)
    own.refuse_clashes(cls, {*INPUTS, *_KEYS, *kind.parameters, *taken})
    if "probabilities" in inputs_of(cls) and not n_classes and cls is not Auto:
        name = names_of(strategy, model)["strategy"]
        raise SettingError("strategy", name, "needs classes: give n_classes.")
    if kind is Logistic and not n_classes:
        raise SettingError("model", model, "needs classes: give n_classes.")


def take_parameters(strategy: Any, model: Any, options: dict[str, Any]) -> dict[str, PerRun]:
    """Move their parameters out of a constructor's keywords, and fill in defaults."""
    found = parameters_for(strategy, model)
    known = [*found, *LearnerOptions.__annotations__]
    if unknown := [name for name in options if name not in known]:
        pair = " and ".join(f"{key}={name!r}" for key, name in names_of(strategy, model).items())
        raise TypeError(
            f"a PoolSampler with {pair} has no parameter {unknown[0]!r}. "
            f"Beside its own, it takes {', '.join(known)}."
        )
    return {name: options.pop(name, default) for name, (default, _) in found.items()}


def class_rows(given: Any, model: Any, n_classes: int | None, n_features: int) -> Tensor:
    rows = checks.table(given).detach().to_dense().double()
    if model != "auto" or rows.shape != (n_classes, n_features) or not rows.isfinite().all():
        raise UsageError(
            f'class_rows is for model="auto" with classes, and must hold a row of {n_features} '
            f"finite numbers for each class. It is {list(rows.shape)}."
        )
    return rows


def bound_model(
    model: Any,
    rows: Tensor | Sparse,
    n_classes: int | None,
    device: torch.device,
    named: Tensor | None,
    cache: bool,
) -> PoolModel:
    if model == "auto":
        described = describe_pool(rows, not n_classes, device, named, cache)
        return LeastSquares(rows, n_classes, described)
    # A copy, lest the caller's later changes make the runs differ from their saved states.
    rows = rows.to(device, copy=True) if isinstance(rows, Tensor) else moved(rows, device)
    return Logistic(rows, n_classes) if model == "logistic" else Network(rows, n_classes, model)


def refuse_own_loop(cls: type, base: type) -> None:
    """``learn`` calls neither, so it would give our picks under the subclass's name."""
    for name in ("ask", "tell"):
        if getattr(cls, name) is not getattr(base, name):
            raise UsageError(
                f"{cls.__name__} has its own {name}, which learn does not call. "
                "Write the rule as a PoolStrategy, and give it as `strategy`."
            )
