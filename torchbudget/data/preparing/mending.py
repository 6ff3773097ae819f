"""The calls that `pick` makes."""

from pathlib import Path
from typing import Any

from torchbudget.data.preparing.fitting import fit_preparation
from torchbudget.data.reading import formats


def open_table(path: Path, keys: Any) -> Any:
    table = formats.open_table(path, keys)
    return table, table.keys


def table_features(table: Any, keys: Any, leave_out: Any = ()) -> Any:
    import numpy as np

    if len(leave_out) == len(table.names):
        return np.empty((len(table), 0)), []
    fitted = fit_preparation(table, keys, leave_out=leave_out)
    return fitted.features.columns, fitted.notes
