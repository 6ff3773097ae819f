"""Sweeps: spec → grid → plan → tiles → parts → tables.

Each of these imports only those before it: drivers, spec, storage, results, running, replay.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchbudget.sweep.errors import SweepError

if TYPE_CHECKING:
    from torchbudget.sweep.replay import load_run
    from torchbudget.sweep.results.best import best_settings
    from torchbudget.sweep.results.comparing import compare
    from torchbudget.sweep.results.reading import read_sweep
    from torchbudget.sweep.results.tables import SweepTables
    from torchbudget.sweep.running.run import run_sweep

__all__ = [
    "SweepError",
    "SweepTables",
    "best_settings",
    "compare",
    "load_run",
    "read_sweep",
    "run_sweep",
]

# Imported on first use: reading results needs none of what computes them.
_MODULES = {
    "SweepTables": "results.tables",
    "best_settings": "results.best",
    "compare": "results.comparing",
    "load_run": "replay",
    "read_sweep": "results.reading",
    "run_sweep": "running.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
