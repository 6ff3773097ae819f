"""What the generated sources share: seeds, test sets, and a hidden best predictor."""

from abc import abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from torchbudget.core import memory
from torchbudget.data.keys import Whole
from torchbudget.data.source import Generator, Source

MAX_FEATURES = 1_000_000
Width = Annotated[Whole, Field(ge=2, le=MAX_FEATURES)]

# Raise this whenever a seed's rows change, so that stored sweeps are not mixed with new ones.
_DRAWS_VERSION = 1
_TEST_ROWS = 5_000
_TEST_CELLS = 2**25


class Purpose(IntEnum):
    STREAM = 0
    TEST = 1
    HIDDEN = 2


class SyntheticSource(Source):
    source: str

    def fingerprint(self) -> str:
        return f"{self.source}-{_DRAWS_VERSION}"


class LinearGenerator(Generator):
    """Rows of mean zero, whose best linear predictor is drawn from the seed."""

    @abstractmethod
    def best_weight(self, seeds: Sequence[int]) -> Tensor:
        """Return the weights [seeds, features] of least squared error, in float64."""

    @abstractmethod
    def _draw(
        self, seeds: Sequence[int], start: int, n_rows: int, purpose: Purpose
    ) -> tuple[Tensor, Tensor]: ...

    def rows(self, seeds: Sequence[int], start: int, stop: int) -> tuple[Tensor, Tensor]:
        if not 0 <= start <= stop:
            raise ValueError(f"rows need 0 <= start <= stop, but got {start} and {stop}.")
        n_bytes = 8 * len(seeds) * (stop - start) * (self.n_features + 1)
        memory.require(n_bytes, torch.device("cpu"), "these generated rows")
        return self._draw(seeds, int(start), int(stop - start), Purpose.STREAM)

    def test_rows(self, seed: int) -> tuple[Tensor, Tensor]:
        x, y = self._draw([seed], 0, min(_TEST_ROWS, _TEST_CELLS // self.n_features), Purpose.TEST)
        return x[0], y[0]

    def _hidden_normals(self, seeds: Sequence[int]) -> np.ndarray:
        """Return [seeds, features] standard normal numbers that no row reveals."""
        from torchbudget.data.generators import draws

        normals = np.empty((len(seeds), 1, self.n_features))
        draws.fill(draws.normal_rows, seeds, 0, Purpose.HIDDEN, normals)
        return normals[:, 0]
