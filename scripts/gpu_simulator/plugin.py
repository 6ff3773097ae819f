"""``pytest -p scripts.gpu_simulator.plugin`` gives every test a simulated card."""

from collections.abc import Iterator

import pytest

from scripts.gpu_simulator import Counts, simulated_cuda


@pytest.fixture(autouse=True)
def card() -> Iterator[Counts]:
    with simulated_cuda() as counts:
        yield counts
