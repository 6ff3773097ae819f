"""Sweeps: spec → grid → plan → tiles → parts → tables."""

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.ranking import best_settings
from torchbudget.sweep.results.replay import load_run
from torchbudget.sweep.results.tables import SweepTables, read_sweep
from torchbudget.sweep.running.run import run_sweep

__all__ = ["SweepError", "SweepTables", "best_settings", "load_run", "read_sweep", "run_sweep"]
