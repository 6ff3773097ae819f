"""The strategies that papers compare with. Each is written as a user's is."""

from typing import Any

from torchbudget.core.settings import SettingError
from torchbudget.pool.strategies.auto import Auto
from torchbudget.pool.strategies.badge import Badge
from torchbudget.pool.strategies.bait import Bait
from torchbudget.pool.strategies.coreset import CoreSet
from torchbudget.pool.strategies.entropy import Entropy
from torchbudget.pool.strategies.margin import Margin
from torchbudget.pool.strategies.random import Random
from torchbudget.pool.strategies.typiclust import TypiClust
from torchbudget.pool.strategies.uherding import UHerding
from torchbudget.pool.strategy import PoolStrategy

__all__ = ["STRATEGIES", "Auto", "Bait", "Margin", "Random", "TypiClust", "strategy_class"]

STRATEGIES = {
    cls.__name__.lower(): cls
    for cls in (Auto, Random, Margin, Entropy, CoreSet, Badge, Bait, TypiClust, UHerding)
}


def strategy_class(strategy: Any) -> type[PoolStrategy]:
    if isinstance(strategy, str) and strategy in STRATEGIES:
        return STRATEGIES[strategy]
    if isinstance(strategy, type) and issubclass(strategy, PoolStrategy):
        return strategy
    reason = f"must be one of {', '.join(STRATEGIES)}, or a subclass of PoolStrategy."
    if isinstance(strategy, PoolStrategy):
        reason = f"give the class, {type(strategy).__name__}, and not an instance of it."
    raise SettingError("strategy", strategy, reason)
