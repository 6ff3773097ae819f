"""Sweeps: spec → grid → plan → tiles → parts → tables."""

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.ranking import best_settings
from torchbudget.sweep.replay import load_run
from torchbudget.sweep.run import run_sweep
from torchbudget.sweep.tables import SweepTables, read_sweep

__all__ = ["SweepError", "SweepTables", "best_settings", "load_run", "read_sweep", "run_sweep"]
