"""The card that a check runs on: "cuda", or "simulated"."""

from collections.abc import Iterator
from contextlib import contextmanager

from scripts.gpu_simulator import simulated_cuda


@contextmanager
def in_place(card: str) -> Iterator[None]:
    """The simulated card breaks ties its own way, and fails a sum that a card leaves to chance."""
    if card != "simulated":
        yield
        return
    with simulated_cuda(reverses_ties=True) as counts:
        yield
    assert not counts.unordered, f"sums in no fixed order: {dict(counts.unordered)}"
