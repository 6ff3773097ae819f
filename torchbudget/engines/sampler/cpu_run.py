"""The scalars of one run, which a CPU kernel holds in a record while it walks a block."""

import numpy as np

from torchbudget.engines.host import Array, Parts, inlined

_WHOLE = ["run", "live", "seed", "warmup", "max_labels", "patience", "parameters"]
_WHOLE += ["seen", "queried", "stored", "primed", "streak"]
_WHOLE += ["member", "by_gram"]  # the dual form's: its place in a group, and its source of margins
_REAL = ["rate", "reg", "eigenvalue", "C", "gamma", "shrink", "weight_norm", "spread"]
RUN = np.dtype([(name, np.int64) for name in _WHOLE] + [(name, np.float64) for name in _REAL])

# Keeps the screening bound above a variance that rounding has raised.
SPREAD_MARGIN = 1 + 1e-9


@inlined
def open_run(s: Parts, run: int, settings: Parts, state: Parts, record: Parts) -> None:
    s.run, s.live = run, not state.diverged[run] and record.fault[run, 0] < 0
    s.seed, s.patience = settings.seed[run], settings.patience[run]
    s.warmup, s.max_labels = settings.warmup[run], settings.max_labels[run]
    s.rate, s.reg, s.eigenvalue = settings.rate[run], settings.reg[run], settings.eigenvalue[run]
    s.parameters = settings.rule_parameters[run].ctypes.data
    s.C, s.gamma = settings.C[run], settings.gamma[run]
    s.seen, s.queried = state.examples_seen[run], state.labels_queried[run]
    s.stored, s.primed, s.streak = state.examples_stored[run], state.primed[run], state.streak[run]
    s.shrink, s.weight_norm = state.shrink[run], state.weight_norm[run]
    s.spread = SPREAD_MARGIN / s.reg


@inlined
def open_stream(
    scalars: Array, runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts
) -> int:
    """Open as many of the first runs as fit and follow one stream; return their number."""
    count, most = 0, min(len(scalars), len(runs))
    while count < most and block.stream[runs[count]] == block.stream[runs[0]]:
        open_run(scalars[count], runs[count], settings, state, record)
        count += 1
    return count


@inlined
def close_run(s: Parts, state: Parts) -> None:
    run = s.run
    state.examples_seen[run], state.labels_queried[run] = s.seen, s.queried
    state.examples_stored[run], state.primed[run], state.streak[run] = s.stored, s.primed, s.streak
    state.shrink[run], state.weight_norm[run] = s.shrink, s.weight_norm


@inlined
def tighten_spread(s: Parts, inverse: Array) -> None:
    """The trace bounds P's largest eigenvalue, and soon does so better than 1 / reg."""
    trace = 0.0
    for row in range(len(inverse)):
        trace += inverse[row, row]
    s.spread = min(s.spread, abs(trace) * SPREAD_MARGIN)
