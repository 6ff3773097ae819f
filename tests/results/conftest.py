import numpy as np
import pandas as pd
import pytest

from torchbudget import grid
from torchbudget.sweep import SweepTables


@pytest.fixture(scope="session")
def runs():
    """Return a table of results with every combination of the axes, and no scores yet."""

    def make(learner, spent=100, **axes):
        counts = {"examples_seen": 100, "attributes_read": spent, "labels_queried": spent}
        table = pd.DataFrame(grid(**axes))
        return table.assign(learner=learner, status="ok", fold=np.nan, **counts)

    return make


@pytest.fixture(scope="session")
def tables():
    """Return tables as a program of the first release would build them: by position."""

    def make(*results, keys=(), data=(), curves=None, **spec):
        results = pd.concat(results, ignore_index=True)
        curves = pd.DataFrame() if curves is None else curves
        size = len(results)
        return SweepTables(results, curves, list(keys), list(data), size, size, "", {}, [], spec)

    return make
