"""Streams whose true direction stays, turns, jumps or reverses."""

import math

import pandas as pd
import torch
from torch import Tensor

from torchbudget.labels import PAA, SS, DriftSampler
from torchbudget.report.page import Page

MOVES = ("still", "turning", "jumping", "reversed")
_N_FEATURES, _N_STEPS, _FLIPPED, _RATE = 10, 12_000, 0.03, 0.05


def stream(
    move: str, seed: int, n_steps: int = _N_STEPS, n_features: int = _N_FEATURES
) -> tuple[Tensor, Tensor]:
    """Return unit rows, and labels ±1 of which 3% are flipped."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n_steps, n_features, generator=generator, dtype=torch.float64)
    steps = torch.arange(n_steps)
    angle = 2 * math.pi * steps / n_steps
    side = {
        "still": x[:, 0],
        "turning": x[:, 0] * angle.cos() + x[:, 1] * angle.sin(),
        "jumping": x[steps, 4 * steps // n_steps],
        "reversed": x[:, 0].where(2 * steps < n_steps, -x[:, 0]),
    }[move].sign()
    is_kept = torch.rand(n_steps, generator=generator) >= _FLIPPED
    return x / x.norm(dim=1, keepdim=True), side.where(is_kept, -side)


def add_table(page: Page, n_seeds: int, device: str) -> None:
    scores: dict[str, dict[str, float]] = {}
    for move in MOVES:
        x, y = map(torch.stack, zip(*(stream(move, seed) for seed in range(n_seeds)), strict=True))
        for cls in (DriftSampler, SS, PAA):
            sampler = cls(_N_FEATURES, rate=_RATE, seed=range(n_seeds), device=device)
            sampler.learn(x, y)
            error = float(sampler.online_mistakes.double().mean()) / _N_STEPS
            scores.setdefault(move, {})[cls.__name__] = round(100 * (1 - error), 1)
    page.table(
        pd.DataFrame(scores).rename_axis("sampler").reset_index(),
        f"Online accuracy (%) on a moving target, from 5% of the labels: means of {n_seeds} seeds.",
    )
