"""What a study consists of."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from torchbudget.core.files import Bundle, DamagedError, read_bundle, write_bundle
from torchbudget.report.page import Page
from torchbudget.report.summary import scored
from torchbudget.sweep import SweepTables

Spec = dict[str, Any]

_KEPT = "measurements"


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
    """A study of something that is no sweep. It computes as it writes, through ``kept``."""

    TITLE: str

    def measure(self, page: Page, quick: bool, device: str) -> None:
        """Add the tables and figures."""


def kept(page: Page, name: str, measure: Callable[[], pd.DataFrame], **keys: Any) -> pd.DataFrame:
    """Return a measurement, which is made only if it does not lie beside the page already.

    A study that is killed thus loses only the measurement in hand.

    Args:
        keys: Plain values on which it depends, such as the seed and the number of rows.
    """
    digest = hashlib.sha256(repr((name, sorted(keys.items()))).encode()).hexdigest()[:20]
    path = page.folder / _KEPT / f"{digest}.measurement"
    try:
        table = read_bundle(path).arrays["parquet"]
    except (FileNotFoundError, DamagedError):
        table = np.frombuffer(measure().to_parquet(), np.uint8)
        write_bundle(path, Bundle({"name": name}, {"parquet": table}))
    return pd.read_parquet(io.BytesIO(table.tobytes()))


def forget_kept(folder: Path) -> None:
    for path in (folder / _KEPT).glob("*.measurement"):
        path.unlink()


def log_steps(first: int, last: int, n_points: int) -> list[int]:
    return np.unique(np.geomspace(first, last, n_points).round().astype(int)).tolist()


def chosen_on_validation(runs: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
    """Keep each group's run of least validation error, which with folds is their mean.

    The test scores play no part. A group with a single setting needs no validation rows.
    """
    return scored(runs).sort_values("validation_mse", kind="stable").drop_duplicates(groups)
