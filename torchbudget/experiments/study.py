"""What a study consists of."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from torchbudget.report.page import Page
from torchbudget.report.summary import scored
from torchbudget.sweep import SweepTables

Spec = dict[str, Any]


class Sweep(NamedTuple):
    directory: Path
    tables: SweepTables


class Study(Protocol):
    TITLE: str

    def specs(self, quick: bool) -> dict[str, Spec]:
        """Return the sweeps to run, by the name of each one's folder."""

    def write(self, page: Page, sweeps: dict[str, Sweep]) -> None:
        """Add the tables and figures of the finished sweeps."""


class Measurement(Protocol):
    """A study of something that is no sweep. It computes as it writes, and does not resume."""

    TITLE: str

    def measure(self, page: Page, quick: bool, device: str) -> None:
        """Add the tables and figures."""


def log_steps(first: int, last: int, n_points: int) -> list[int]:
    return np.unique(np.geomspace(first, last, n_points).round().astype(int)).tolist()


def chosen_on_validation(runs: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
    """Keep each group's run of least validation error, which with folds is their mean.

    The test scores play no part. A group with a single setting needs no validation rows.
    """
    return scored(runs).sort_values("validation_mse", kind="stable").drop_duplicates(groups)
