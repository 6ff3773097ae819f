"""The module side of the sampled-gradient engine."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeBuyer, AttributeOptions, AttributeTrace
from torchbudget.core.inputs import quick_view
from torchbudget.core.settings import POSITIVE, Domain, PerRun
from torchbudget.engines import gradient
from torchbudget.engines.block import Block

MAX_READS = 2**20
_MOMENT_STATE = ("square_sum", "read_count", "second_moment")


class GradientLearner(AttributeBuyer):
    """Steps along a gradient estimated from k reads, and predicts with the mean iterate."""

    _domains = {
        "k": Domain(
            f"half of the reads estimate x and half w·x, so k must be from 2 to {MAX_READS:,}.",
            lambda k: 2 <= k <= MAX_READS,
            whole=True,
        ),
        "radius": POSITIVE,
    }
    _variant: ClassVar[gradient.Variant]
    _pace: ClassVar[str]  # the name of the parameter that sets the size of a step

    k: Tensor
    radius: Tensor
    weight_sum: Tensor

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[AttributeOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        for name in ("iterate", "weight_sum", *(_MOMENT_STATE if self._variant.two_phase else ())):
            self._add_state(name, self.n_features)

    def _linear(self) -> tuple[Tensor, Tensor]:
        mean = self.weight_sum / self.examples_seen.clamp_min(1)[:, None]
        return mean, mean.new_zeros(self.n_runs)

    def _step_seconds(self, block: Block) -> float:
        return 6e-9 * float(self.k.double().mean()) * (self.n_features + 16).bit_length()

    def _is_plain(self, block: Block) -> bool:
        def call() -> tuple[Any, ...]:
            record = self._record(self.seed.new_full((self.n_runs, 2), -1), 0)
            return block, *self._engine_arguments(record)

        return gradient.ENGINE.is_plain(self.backend, self.device, call)

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> AttributeTrace | None:
        record = self._record(fault, block.n_steps if trace else 0)
        if block.y.numel():
            gradient.ENGINE(self.backend, block, *self._engine_arguments(record))
        return AttributeTrace(record.margin, record.columns) if trace else None

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        record = self._record(self.seed.new_full((1, 2), -1), 1)
        # On a row of NaN a step reports its draws, then stops with the state as it was.
        unpaid = block._replace(x=torch.full_like(block.x, torch.nan))
        draw = gradient.ENGINE.bind(self.backend, unpaid, *self._engine_arguments(record))
        columns, fault = quick_view(record.columns[0, 0]), quick_view(record.fault)

        def wanted() -> Sequence[int]:
            columns[:] = fault[:] = -1
            draw()
            return columns.tolist()

        untraced = self._record(self.seed.new_full((1, 2), -1), 0)
        return wanted, gradient.ENGINE.bind(self.backend, block, *self._engine_arguments(untraced))

    def _record(self, fault: Tensor, n_steps: int) -> gradient.Record:
        margin = self.radius.new_full((self.n_runs, n_steps), torch.nan)
        return gradient.Record(
            fault, margin, self.k.new_full((self.n_runs, n_steps, int(self.k.max())), -1)
        )

    def _engine_arguments(self, record: gradient.Record) -> tuple[Any, ...]:
        settings = self._gather(
            gradient.Settings,
            pace=getattr(self, self._pace),
            n_examples=getattr(self, "n_examples", torch.zeros_like(self.k)),
        )
        unused = () if self._variant.two_phase else _MOMENT_STATE
        empty = {name: self.radius.new_empty(self.n_runs, 0) for name in unused}
        variant = gradient.Variant._make(map(int, self._variant))  # a bool would compile anew
        return settings, self._gather(gradient.State, **empty), record, variant
