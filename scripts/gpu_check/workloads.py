"""Learners with random rows of their width, as the checks need them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

import torchbudget as tb

_SPARSE_ENTRIES = 80  # of a row, as in newswire text


@dataclass(frozen=True)
class Workload:
    learner: str
    n_features: int
    options: dict[str, Any] = field(default_factory=dict)
    n_classes: int = 2
    sparse: bool = False

    def __str__(self) -> str:
        details = [f"{key}={value}" for key, value in self.options.items()]
        details += [f"{self.n_classes} classes"] * (self.n_classes > 2) + ["sparse"] * self.sparse
        return ", ".join([self.learner, f"d = {self.n_features:,}", *details])

    def prepare(self, n_runs: int = 1, n_steps: int = 3, device: str = "cpu") -> partial[Any]:
        """Return a call of ``learn`` by a new learner on the Triton backend."""
        generator, n_rows = torch.Generator().manual_seed(0), min(n_steps, 2**24 // self.n_features)
        x = torch.randn(n_rows, self.n_features, generator=generator)
        if self.sparse:
            x *= torch.rand(x.shape, generator=generator) * self.n_features < _SPARSE_ENTRIES
        x = torch.nn.functional.normalize(x)
        y = (x @ torch.randn(self.n_features, self.n_classes, generator=generator)).argmax(1)
        order = torch.randint(n_rows, (min(n_runs, 64), n_steps), generator=generator)
        stream = torch.arange(n_runs) % len(order)
        options = {"seed": range(n_runs), "backend": "triton", "device": device, **self.options}
        learner = getattr(tb, self.learner)(self.n_features, **options)
        if self.n_classes > 2:
            learner = tb.OneVsRest(learner, self.n_classes)
        else:
            y = 2 * y - 1
        x = x.double().to_sparse_csr() if self.sparse else x.double()
        x, y, order, stream = (tensor.to(device) for tensor in (x, y, order, stream))
        return partial(learner.learn, x, y, order=order, stream=stream)
