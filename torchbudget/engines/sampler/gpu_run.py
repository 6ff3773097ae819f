"""What a Triton program holds of its run: the scalars that rows change, and a window's rows."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.gpu import Value
from torchbudget.engines.sampler import Record, State


class Place(NamedTuple):
    """Where a window is: in which run, and from which step of a block of what lengths."""

    run: Any
    first: Any
    n_rows: Any
    n_steps: Any
    n_traced: Any


class Asked(NamedTuple):
    """What a decision can change."""

    queried: Any
    primed: Any


class Learnt(NamedTuple):
    """What a label can change, beside the form."""

    stored: Any
    streak: Any
    shrink: Any
    weight_norm: Any


class Tally(NamedTuple):
    alive: Any
    seen: Any
    asked: Asked
    learnt: Learnt


class Steps(NamedTuple):
    """What is known of each row of a window, whatever the run decides."""

    valid: Any
    labels: Any
    t: Any
    coin: Any
    clock: Any


class Look(NamedTuple):
    """What the model says of each row of the window, given the rows stored before it."""

    margins: Any  # [heads, rows], padded to a power of two
    variance: Any
    norm: Any


@triton.jit
def open_run(state: State, record: Record, run: Value) -> Tally:
    tally = Tally(
        (tl.load(state.diverged + run) == 0) & (tl.load(record.fault + 2 * run) < 0),
        tl.load(state.examples_seen + run),
        Asked(tl.load(state.labels_queried + run), tl.load(state.primed + run) != 0),
        Learnt(
            tl.load(state.examples_stored + run),
            tl.load(state.streak + run),
            tl.load(state.shrink + run),
            tl.load(state.weight_norm + run),
        ),
    )
    tl.debug_barrier()  # every thread has read these before any writes them
    return tally


@triton.jit
def close_run(tally: Tally, state: State, run: Value) -> None:
    tl.store(state.examples_seen + run, tally.seen)
    tl.store(state.labels_queried + run, tally.asked.queried)
    tl.store(state.primed + run, tally.asked.primed)
    tl.store(state.examples_stored + run, tally.learnt.stored)
    tl.store(state.streak + run, tally.learnt.streak)
    tl.store(state.shrink + run, tally.learnt.shrink)
