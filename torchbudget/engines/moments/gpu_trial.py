"""The tiny problem on which a card's adaptive kernel must match the reference."""

from typing import Any, NamedTuple

import torch

from torchbudget.engines.block import Block
from torchbudget.engines.gpu_trial import filled, random_block, settings_like
from torchbudget.engines.moments import parts, planning
from torchbudget.engines.moments.parts import Record, Settings, State, Variant

_N_ROWS, _N_SLOTS = 40, 12  # two phases, in which slots change hands
_SPARE_COLUMNS = 30


class Trial(NamedTuple):
    most_reads: int  # which decides the tiles; the kernel is the same at every width
    dtype: torch.dtype
    variant: Variant

    @classmethod
    def of(
        cls, block: Block, settings: Settings, state: State, record: Record, variant: Variant
    ) -> "Trial":
        reads = min(record.columns.shape[2], parts.READ_TILES[-1])
        least_in_tile = max(tile + 1 for tile in (3, *parts.READ_TILES) if tile < max(reads, 4))
        return cls(least_in_tile, block.x.dtype, variant)

    def arguments(self, settings: Settings, variant: Variant) -> tuple[Any, ...]:
        k, d = self.most_reads, self.most_reads + _SPARE_COLUMNS
        columns = torch.arange(d, device="cpu")
        settings = settings_like(
            settings,
            seed=(1, 2**40),
            reads=(k, k // 4 + 2),
            n_examples=(_N_ROWS, 0),
            max_attributes=(k * (_N_ROWS - 2), 2**62),
            budget=(torch.inf, 1.7 * k),
            max_cost=(torch.inf, 1e9),
            budget_slack=(0, 1e-15),
            cost_slack=(0, 1e-15),
        )
        prices = 1 + 6 * columns.double() / d
        settings = settings._replace(
            by_price=columns.flip(0), sorted_prices=prices, read_rates=1 / prices
        )
        state = State(
            examples_seen=filled(0, dtype=torch.int64),
            attributes_read=filled(0, dtype=torch.int64),
            diverged=filled(0, dtype=torch.bool),
            cost=filled(0),
            extra_targets=filled(0, dtype=torch.int64),
            phase_end=filled(0, dtype=torch.int64),
            lots=filled(0, d + 1, dtype=torch.int64),
            slot=filled(0, d, dtype=torch.int64),
            target_sums=filled(0, parts.TARGET_SUMS),
            landmarks=filled(0, d, parts.LANDMARKS),
            column_sums=filled(0, d, parts.COLUMN_SUMS),
            pair_sums=filled(0, _N_SLOTS * (_N_SLOTS - 1) // 2, parts.PAIR_SUMS),
        )
        planning.start(settings, state)
        n_rows = 1 if variant.peek else _N_ROWS
        record = Record(filled(-1, 2, dtype=torch.int64), filled(-1, n_rows, k, dtype=torch.int64))
        block = random_block(_N_ROWS, d, 2, self.dtype)
        block = block._replace(order=block.order[:, :n_rows].contiguous())
        return block, settings, state, record, variant
