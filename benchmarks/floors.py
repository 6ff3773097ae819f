"""The least time that a step could take, from its operations and its bytes."""

import math
from typing import Any

import torch

from benchmarks.measure import Rates
from benchmarks.workloads import Rows, Workload

_CACHE_LINE = 64
_PHILOX_OPERATIONS = 60  # ten rounds of two products and four exclusive-ors, for four words


def floor_seconds(load: Workload, rows: Rows, learner: Any, rates: Rates) -> float:
    """Return the floor of a run-step, given a finished batch to count its stored rows by."""
    n_rows, d = rows.x.shape
    is_sparse = rows.x.layout != torch.strided
    entries = (len(rows.x.values()) if is_sparse else int(rows.x.count_nonzero())) / n_rows
    row_bytes = entries * 16 if is_sparse else d * rows.x.element_size()
    # A row is fetched once for all the runs that share its order.
    moved = row_bytes / (len(load.axis[1]) if load.axis else 1)

    if load.engine in ("gradient", "moments"):
        k = float(learner.k.double().mean())
        moved = min(moved, k * _CACHE_LINE)
        # A read walks a tree down, and its change walks back up. Moments add five sums a pair.
        operations = _PHILOX_OPERATIONS * k / 4 + k * 4 * math.log2(d)
        operations += 5 * k * (k + 1) * (load.engine == "moments")
    else:
        stored = learner.examples_stored.double()
        storing = {
            "primal": 2 * entries * d + d * d,  # Px, then one triangle of P
            "dual": entries * stored + stored**2 / 3,  # a Gram row and a triangular solve
            "first-order": 2 * entries,
        }[load.engine]
        operations = 2 * entries + float((stored * storing).mean()) / n_rows
    return max(operations / rates.operations, moved / rates.bytes)
