"""The tiny problem on which a card's sampler kernels must match the reference."""

from typing import Any, NamedTuple

import torch

from torchbudget.engines.block import Block
from torchbudget.engines.gpu_trial import filled, random_block, settings_like
from torchbudget.engines.rules import RULES
from torchbudget.engines.rules.program import Program
from torchbudget.engines.sampler import (
    LEAST_INFORMATION,
    TEACH,
    Record,
    Settings,
    State,
    Variant,
    reference,
)
from torchbudget.engines.sampler.stored import triangle

_N_STEPS = 72  # more than a window
_NARROWEST = 4  # parallel rows would meet a rule on angles exactly, for rounding to decide
_WIDEST = 128  # a wider call's kernels depend on its width only through the alignment of its rows
_ALIGNMENT = 16
_MOST_HEADS = 256


class Trial(NamedTuple):
    form: str
    n_features: int
    n_heads: int
    dtype: torch.dtype
    is_sparse: bool
    variant: Variant  # but for its rule's number, which is another in the next process
    program: Program

    @classmethod
    def of(
        cls, block: Block, settings: Settings, state: State, record: Record, variant: Variant
    ) -> "Trial":
        form = "primal" if state.inverse.numel() else "first_order"
        form = "dual" if state.dual_weights.shape[1] else form  # even before it has room for a row
        d, n_heads = block.x.shape[1], min(state.weights.shape[1], _MOST_HEADS)
        d = max(d, _NARROWEST) if d <= _WIDEST else _WIDEST + bool(d % _ALIGNMENT)
        rule = variant._replace(rule=0), RULES[variant.rule].program
        return cls(form, d, n_heads, block.x.dtype, block.is_sparse, *rule)

    def arguments(self, settings: Settings, variant: Variant) -> tuple[Any, ...]:
        n_classes = max(self.n_heads, 2)
        n_rows = n_classes + _N_STEPS
        block = random_block(n_rows, self.n_features, n_classes, self.dtype, self.is_sparse)
        settings = settings_like(
            settings,
            seed=(1, 2**40),
            rate=(-1, 0.1),
            warmup=(3, 5),
            max_labels=(20, 2**62),
            reg=(1, 0.5),
            eigenvalue=(0, 0),
            patience=(2, 3),
            C=(0.3, 1),
            gamma=(0.5, 1),
        )
        state = self._state(settings, n_classes, n_rows)
        # The heads of classes not yet seen would tie, and rounding would pick the winner.
        each_class = block._replace(order=block.order[[0, 0], :n_classes])
        teach = getattr(reference, self.form)
        teach(each_class, settings, state, self._record(0), variant._replace(mode=TEACH))
        order = block.order[:, :_N_STEPS].clone()
        order[0] += n_classes
        return block._replace(order=order), settings, state, self._record(_N_STEPS), variant

    def _state(self, settings: Settings, n_classes: int, n_rows: int) -> State:
        d, is_dual = self.n_features, self.form == "dual"
        capacity, width, side = n_rows * is_dual, d * is_dual, d * (self.form == "primal")
        return State(
            examples_seen=filled(0, dtype=torch.int64),
            labels_queried=filled(0, dtype=torch.int64),
            examples_stored=filled(0, dtype=torch.int64),
            diverged=filled(0, dtype=torch.bool),
            confusion=filled(0, n_classes, n_classes, dtype=torch.int64),
            class_counts=filled(0, n_classes, dtype=torch.int64),
            primed=filled(0, dtype=torch.bool),
            streak=filled(0, dtype=torch.int64),
            shrink=filled(1),
            weight_norm=filled(0),
            calibration=filled(LEAST_INFORMATION, 3),
            weights=filled(0, self.n_heads, 0 if self.variant.rbf else d),
            inverse=(filled(1, side) / settings.reg[:, None]).diag_embed(),
            stored_columns=filled(0, capacity * width, dtype=torch.int32),
            stored_values=filled(0, capacity * width),
            stored_length=filled(0, capacity, dtype=torch.int32),
            stored_norm=filled(0, capacity),
            factor=filled(0, triangle(capacity)),
            dual_weights=filled(0, self.n_heads * is_dual, capacity),
        )

    def _record(self, n_steps: int) -> Record:
        flags = (filled(0, n_steps, dtype=torch.bool) for _ in range(2))
        margin = filled(torch.nan, n_steps, self.n_heads)
        return Record(filled(-1, 2, dtype=torch.int64), margin, *flags)
