"""What the engines' tiny problems share. They are made on the host, and are the same every time."""

from typing import Any

import torch
from torch import Tensor

from torchbudget.engines.block import Block

N_RUNS = 2


def random_block(
    n_rows: int, n_features: int, n_classes: int, dtype: torch.dtype, is_sparse: bool = False
) -> Block:
    """Return rows of about unit length, with labels ±1 or the classes in turn."""
    options: dict[str, Any] = {"dtype": torch.float64, "device": "cpu"}
    options["generator"] = torch.Generator().manual_seed(0)
    rows = torch.arange(n_rows, device="cpu")
    centres = torch.randn(n_classes, n_features, **options)
    x = centres[rows % n_classes] + 2 * torch.randn(n_rows, n_features, **options)
    x[:, 1:] *= torch.rand(n_rows, n_features - 1, **options) < 0.7
    x *= (1 + torch.rand(n_rows, 1, **options) / 4) / x.norm(dim=1, keepdim=True)
    y = rows % n_classes if n_classes > 2 else 2 * (rows % 2) - 1
    order = torch.stack([rows, rows.flip(0)])
    order[1, 2] = -1
    data = x.to(dtype), rows[:0], rows[:0], x.new_empty(0)
    if is_sparse:
        row_start = torch.cat([rows[:1], x.count_nonzero(1).cumsum(0)])
        data = x[:0].to(dtype), row_start, x.nonzero()[:, 1].contiguous(), x[x != 0]
    return Block(*data, y[None].double(), order, rows[:N_RUNS].clone(), rows[:N_RUNS] * 0)


def filled(value: float, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
    return torch.full((N_RUNS, *shape), value, dtype=dtype, device="cpu")


def settings_like(settings: Any, **given: tuple[float, float]) -> Any:
    """Return each run's ``given`` values, and elsewhere those of the caller's first run."""
    return type(settings)._make(
        torch.tensor(given[name], dtype=item.dtype, device="cpu")
        if name in given
        else torch.cat([item[:1].cpu()] * N_RUNS)
        for name, item in settings._asdict().items()
    )
