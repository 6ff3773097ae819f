"""A sampler for targets that move."""

from typing import Any, Unpack

import torch
from torch import Tensor

from torchbudget.core.settings import Domain, PerRun, SettingError
from torchbudget.engines.block import Block
from torchbudget.engines.sampler import Record, drift
from torchbudget.labels.base import SamplerOptions
from torchbudget.labels.least_squares import WIDEST_PRIMAL
from torchbudget.labels.requests import RequestingSampler


class DriftSampler(RequestingSampler, version=1):
    """Blend four least-squares models that forget at different speeds, by their recent losses.

    It asks for small margins, and spends 15% of its labels on random rows: a model that is
    confidently wrong would never ask.

    Args:
        rate: The share of labels to ask for.
    """

    _domains = {"rate": Domain("must be a share from 0 to 1.", lambda v: 0 <= v <= 1)}
    _for_engine = ("rate",)
    _form = "drift"

    expert_inverse: Tensor

    @staticmethod
    def asks(margin: Tensor, norm: Tensor, coin: Tensor, level: Tensor, rate: Tensor) -> Tensor:
        return (coin < 0.15 * rate) | (margin**2 <= 0.01 * level * norm)

    def __init__(
        self, n_features: int, rate: PerRun = 0.05, **options: Unpack[SamplerOptions]
    ) -> None:
        if isinstance(n_features, int) and n_features > WIDEST_PRIMAL:
            reason = f"DriftSampler keeps four d × d matrices, and takes up to {WIDEST_PRIMAL:,}."
            raise SettingError("n_features", n_features, reason)
        super().__init__(n_features, {"rate": rate}, **options)
        self._add_state("expert_loss", drift.N_EXPERTS)
        self._add_state("expert_inverse", drift.N_EXPERTS, n_features, n_features)
        torch.diagonal(self.expert_inverse, dim1=2, dim2=3).fill_(drift.PRIOR)

    def _add_heads(self, n_heads: int) -> None:
        super()._add_heads(n_heads)
        self._add_state("expert_weights", drift.N_EXPERTS, n_heads, self.n_features)

    def _engine_arguments(self, record: Record, mode: int) -> tuple[Any, ...]:
        settings, state, *rest = super()._engine_arguments(record, mode)
        return settings, self._gather(drift.DriftState, **state._asdict()), *rest

    def _step_seconds(self, block: Block) -> float:
        return super()._step_seconds(block) + 4e-9 * self.n_features**2
