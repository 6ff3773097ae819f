"""The tiny problem on which a card's gradient kernel must match the reference."""

from typing import Any, NamedTuple

import torch

from torchbudget.engines.block import Block
from torchbudget.engines.gpu_trial import filled, random_block, settings_like
from torchbudget.engines.gradient import AER, Record, Settings, State, Variant

_N_ROWS = 24
_WIDEST, _MOST_READS = 2**17, 64  # past these, the kernel differs only in its tiles' sizes


class Trial(NamedTuple):
    n_features: int
    most_reads: int
    dtype: torch.dtype
    variant: Variant

    @classmethod
    def of(
        cls, block: Block, settings: Settings, state: State, record: Record, variant: Variant
    ) -> "Trial":
        sizes = min(block.x.shape[1], _WIDEST), min(record.columns.shape[2], _MOST_READS)
        return cls(*sizes, block.x.dtype, variant)

    def arguments(self, settings: Settings, variant: Variant) -> tuple[Any, ...]:
        d, k = self.n_features, self.most_reads
        settings = settings_like(
            settings,
            seed=(1, 2**40),
            k=(k, 2),
            radius=(0.3, 5),
            pace=(2, 10) if variant.rule == AER else (0.1, 0.03),
            max_attributes=(k * (_N_ROWS - 2), 2**62),
            n_examples=(_N_ROWS, 0),
        )
        counts = (filled(0, dtype=torch.int64) for _ in range(2))
        moments = (filled(0, d * variant.two_phase) for _ in range(3))
        state = State(filled(0, d), filled(0, d), *counts, filled(0, dtype=torch.bool), *moments)  # type: ignore[call-arg]
        record = Record(
            filled(-1, 2, dtype=torch.int64),
            filled(torch.nan, _N_ROWS),
            filled(-1, _N_ROWS, k, dtype=torch.int64),
        )
        return random_block(_N_ROWS, d, 2, self.dtype), settings, state, record, variant
