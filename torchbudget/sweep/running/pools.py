"""A pool sampler in a sweep. Its pool is a run's training rows, and each step is one label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.settings import Domain
from torchbudget.sweep.running.building import keywords
from torchbudget.sweep.running.streams import Shape
from torchbudget.sweep.spec.settings import Settings

_BATCH = Domain("must be a whole number above 0.", lambda v: v > 0, whole=True)


class Labelling:
    """Runs that share one pool, one budget and one size of batch."""

    def __init__(
        self,
        cls: Any,
        settings: Settings,
        seeds: np.ndarray,
        rows: tuple[Tensor, Tensor],
        shape: Shape,
        device: torch.device,
        backend: str = "auto",
    ) -> None:
        keys, (x, y) = keywords(settings), rows
        batch, n_classes = keys.pop("batch"), shape.n_classes or None
        self.batch = int(_BATCH.check("batch", batch))
        self.sampler = cls(x, n_classes, **keys, seed=seeds, device=device, backend=backend)
        self.n_labels = len(y) if keys["max_labels"] is None else min(len(y), keys["max_labels"])
        self._y = (y > 0).long() if n_classes == 2 else y

    def whole_batches(self, steps: np.ndarray) -> np.ndarray:
        """Round steps up: to stop inside a batch would change what is picked."""
        return np.unique(-(-steps // self.batch) * self.batch)

    def advance_to(self, n_labels: int) -> None:
        self.sampler.learn(self._y, n_labels, self.batch)

    def margins(self, x: Tensor) -> Tensor:
        """Return [runs, classes, rows], or [runs, rows] for a regression or two classes."""
        margins = self.sampler(x).movedim(0, -1).to(x.device)
        return margins.diff(dim=1)[:, 0] / 2 if self.sampler.n_classes == 2 else margins
