"""An attribute learner's classes: those of a OneVsRest, or targets that are all of one pair."""

import math
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from torchbudget.attributes import pairs
from torchbudget.core import classes, saving
from torchbudget.core.calibration import Confidence
from torchbudget.core.classes import Coding, Label
from torchbudget.core.learner import Learner, LearnerOptions
from torchbudget.core.settings import PerRun
from torchbudget.engines.block import Block

_NOTED_CELLS_A_PIECE = 2**22


class ClassifyingLearner(Learner):
    """A regression, which answers with classes while its targets have all been of one pair.

    It learns from the targets as they are. Under 0/1 it must then know where its outputs lie, and
    one that keeps no moments sums the cells that it paid for by class.
    """

    _resizable: ClassVar[tuple[str, ...]] = ("class_reads",)
    _keeps_moments = False
    _class_slope = pairs.USUAL_SLOPE

    class_reads: Tensor  # [runs, features or 0, 2, 2]: see `pairs.note_reads`

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[LearnerOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        self._coding = Coding.numbered(2)
        if not self._keeps_moments:
            self._add_state("class_reads", 0, 2, 2)

    @property
    def classes(self) -> list[Label] | None:
        """The classes as they were given, in the order of ``predict_proba``; None for values."""
        return super().classes if self._n_classes or self._has_pair else None

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [rows, runs, classes], in the order of ``classes``."""
        with self._reading():
            return self.confidence()(
                self(x) if self._n_classes else self._pair_margins(x)[..., None]
            )

    def confidence(self) -> Confidence:
        if self.classes is None:
            raise self._no_classes()
        with self._reading():
            known = None if self._n_classes else self._margins_by_class()
            offset = torch.zeros_like(self.seed, dtype=torch.float64)
            slope = offset + (self._class_slope if self._n_classes else pairs.USUAL_SLOPE)
            if known is not None and known.variance is not None:
                slope, offset = known.log_odds()
            return Confidence(slope, offset + slope * self._middle(), self._n_examples())

    # What a subclass provides.

    def _margins_by_class(self) -> pairs.Margins | None:
        if not self.class_reads.shape[1]:
            return None
        return pairs.from_reads(self.class_reads, *self._linear())

    def _n_examples(self) -> Tensor:
        return self.examples_seen

    @property
    def _has_intercept(self) -> bool:
        return False

    # Deciding.

    @property
    def _n_classes(self) -> int:
        """Those of a OneVsRest, or 0."""
        return self._options.get("n_classes", 0)

    @property
    def _has_pair(self) -> bool:
        return self._coding is not None and not self._coding.is_open

    @property
    def _is_undecided(self) -> bool:
        """Whether the next target may start sums by class."""
        return not (self._keeps_moments or self._n_classes or self._has_pair or not self._coding)

    @property
    def _is_signed(self) -> bool:
        return self._coding is not None and self._coding.classes[0] == -1

    def _decide(self, x: Any) -> Tensor:
        with self._reading():
            return self._likeliest(self(x) if self._n_classes else self._pair_margins(x)[..., None])

    def _pair_margins(self, x: Any) -> Tensor:
        outputs = self(x)
        return outputs if self._is_signed else 2 * outputs - 1 - self._middle().to(outputs.dtype)

    def _middle(self) -> Tensor:
        known = None if self._is_signed or self._has_intercept else self._margins_by_class()
        return self._like.new_zeros(()) if known is None else known.middle()

    def _as_margins(
        self, mean: Tensor, joint: Tensor, variance: Tensor, mean_y: Tensor
    ) -> pairs.Margins:
        """Take the outputs' mean, their covariance with the target, and their variance."""
        if self._is_signed:
            return pairs.Margins.of_moments(mean, joint / 2, variance, (mean_y + 1) / 2)
        return pairs.Margins.of_moments(2 * mean - 1, 2 * joint, 4 * variance, mean_y)

    # Learning.

    def _coded(self, y: Any) -> tuple[Any, Coding | None]:
        if self._n_classes:
            return self._class_numbers(y)
        y, coding = super()._coded(y)
        found = coding and classes.pair_in(y)
        return y, None if coding is None or found is None else coding.seeing(found)

    def _coded_target(self, y: Any) -> tuple[float, Coding | None]:
        """As ``_coded``, for one target."""
        if self._n_classes:
            return self._class_number(y)
        y = y.item() if hasattr(y, "item") else y
        if not math.isfinite(target := float(y)):
            raise ValueError(f"the target must be finite, but is {target}; nothing was learnt.")
        return target, self._coding and self._coding.seeing((y,))

    def _take_coding(self, coding: Coding | None) -> None:
        if coding != self._coding:
            self._prepared.clear()
        super()._take_coding(coding)
        if not self._keeps_moments:
            is_noted = coding is not None and not self._is_signed and not self._n_classes
            if self.class_reads.shape[1] != (width := self.n_features * is_noted):
                self._add_state("class_reads", width, 2, 2)
                self._prepared.clear()

    def _restore_coding(self, coding: Coding | None) -> None:
        self._take_coding(None)  # which drops any sums by class
        super()._restore_coding(coding)

    def _is_noting(self) -> bool:
        if self._keeps_moments or not self.class_reads.shape[1]:
            return False
        return int(self.examples_seen.min()) < pairs.n_noted(self.n_features)

    def _learn_piece(self, block: Block, fault: Tensor, trace: bool) -> Any:
        if not self._is_noting():
            return self._advance(block, fault, trace)
        before = self.examples_seen.clone()
        traced = self._advance(block, fault, True)
        # A run that diverges may have read an example that it does not count.
        is_read = (traced.columns >= 0).any(2)
        is_learnt = is_read.cumsum(1) <= (self.examples_seen - before)[:, None]
        columns = traced.columns.where(is_learnt[..., None], -1)
        pairs.note_reads(self.class_reads, block, columns, before)
        return traced if trace else None

    def _piece_steps(self, block: Block) -> int:
        n_steps = super()._piece_steps(block)
        if not self._is_noting():
            return n_steps
        return min(n_steps, _NOTED_CELLS_A_PIECE // (self.n_runs * int(self.k.max())) + 1)  # type: ignore[operator]

    def _earlier_coding(self, state: dict[str, Tensor]) -> Coding | None:
        if self._n_classes or not state["examples_seen"].any():
            return Coding.numbered(self._n_classes or 2)
        return None

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        none = {} if self._keeps_moments else {"class_reads": torch.empty(self.n_runs, 0, 2, 2)}
        return super()._migrated(none | state, version)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if not self._keeps_moments:
            width = self.n_features if state["class_reads"].shape[1] else 0
            saving.check_shapes(state, {"class_reads": (self.n_runs, width, 2, 2)})
