"""How each family of learners runs in a sweep. A new family adds its driver to ``DRIVERS``.

Nothing here imports the rest of the sweep.
"""

from typing import Any

from torchbudget.core.description import describe
from torchbudget.sweep.drivers.base import Driver
from torchbudget.sweep.drivers.pools import PoolDriver
from torchbudget.sweep.drivers.predictors import PredictorDriver
from torchbudget.sweep.drivers.streams import AttributeDriver, SamplerDriver

# A class goes to the first that takes it.
DRIVERS: tuple[type[Driver], ...] = (PredictorDriver, PoolDriver, SamplerDriver, AttributeDriver)


def our_learners() -> dict[str, Any]:
    """Return the classes that a spec can name, by those names."""
    return {describe(cls).name: cls for driver in DRIVERS[::-1] for cls in driver.built_in()}


def driver_of(cls: Any) -> type[Driver] | None:
    return next((d for d in DRIVERS if isinstance(cls, type) and d.takes(cls)), None)
