"""What every learner that pays for attributes shares: its counters, and buying row by row."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Unpack

import torch
from torch import Tensor

from torchbudget.attributes import pairs
from torchbudget.attributes.classes import ClassifyingLearner
from torchbudget.core import inputs
from torchbudget.core.guard import Uninterrupted, is_one_call
from torchbudget.core.learner import LearnerOptions, PaidValueError
from torchbudget.core.settings import CAP, PerRun
from torchbudget.engines.block import Block


class AttributeOptions(LearnerOptions, total=False):
    max_attributes: PerRun


class AttributeTrace(NamedTuple):
    margin: Tensor  # [runs, steps]: the estimate of w·x from the reads, or NaN where there is none
    columns: Tensor  # [runs, steps, most reads]: the attributes read, padded with -1


class RowStepper(NamedTuple):
    """One example's block, prepared once so that a step costs microseconds."""

    x: Any  # quick views: [features]
    y: Any  # [1]
    examples_seen: Any
    class_reads: Any  # or None, where none are kept
    wanted: Callable[[], Sequence[int]]  # the next example's columns; changes no state
    step: Callable[[], None]
    is_one_call: bool  # and nothing else is to be done


class AttributeBuyer(ClassifyingLearner):
    """Linear regression that pays for each attribute it reads.

    Args:
        max_attributes: A cap on a run's total reads. The run ignores every example from the first
            that it cannot pay for in full.
    """

    _family = "attributes"
    _domains = {"max_attributes": CAP}
    _budgets: ClassVar[tuple[str, ...]] = ("k", "max_attributes")

    max_attributes: Tensor
    attributes_read: Tensor  # [runs], int64

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        /,
        *,
        max_attributes: PerRun = None,
        **options: Unpack[LearnerOptions],
    ) -> None:
        super().__init__(n_features, {**settings, "max_attributes": max_attributes}, **options)
        self._add_state("attributes_read", dtype=torch.int64)

    @property
    def scales_itself(self) -> bool:
        """Whether its results depend on no column's offset or unit."""
        return False

    def ask(self) -> list[int]:
        """Return the distinct columns wanted of the next example, or [] once the budget is spent.

        Asking changes nothing, so the answer stays the same until ``tell``.
        """
        with self._lock:
            return list(self._prepared.get("wanted") or self._wanted(self._stepper()))

    def tell(self, values: Any, y: Any) -> None:
        """Learn from the values of the columns that ``ask`` returned, in that order."""
        with self._lock:
            stepper = self._stepper()
            columns = self._wanted(stepper)
            values, (target, coding) = self._told_values(columns, values), self._coded_target(y)
            if stepper.is_one_call and coding is self._coding:  # nothing to hold Ctrl-C back for
                self._step(stepper, columns, values, target)
                self._wanted(stepper)  # which spares the next `ask` a check of the views
                return
            with Uninterrupted():
                if coding is not self._coding or (coding and coding.is_open):
                    self._take_coding(coding)
                    self._wanted(stepper := self._stepper())
                seen = int(stepper.examples_seen[0])
                self._step(stepper, columns, values, target)
                if stepper.class_reads is not None:
                    self._note_row(stepper, columns, seen)

    def learn_by_fetching(
        self, fetch: Callable[[int, list[int]], Any], y: Any, rows: Iterable[int] | None = None
    ) -> None:
        """Learn from ``fetch(row, columns)``, which is called once a row and returns the values.

        ``rows`` defaults to every position of ``y``. If ``fetch`` raises, the learner is as it was
        after the previous row; to go on, call again with the rows that remain.
        """
        targets, coding = self._coded(y)
        if targets.dim() != 1:
            raise ValueError(f"y must be [rows], but is {list(targets.shape)}.")
        self._check_targets(targets)
        by_row = (coding.decode(targets) if coding and self._n_classes else targets).tolist()
        for row in range(len(by_row)) if rows is None else map(int, rows):
            target, columns = by_row[row], self.ask()
            if not columns:
                break
            try:
                self.tell(fetch(row, columns), target)
            except Exception as error:
                error.add_note(f"While fetching row {row}. The rows before it were learnt.")
                raise

    def _told_values(self, columns: list[int], values: Any) -> list[float]:
        if not columns:
            raise ValueError(
                "this learner wants no more values: its budget is spent or it diverged."
            )
        if isinstance(values, list | tuple):
            values = [math.nan if value is None else value for value in values]
        values = inputs.as_array(values, "values")
        if values.shape != (len(columns),):
            raise ValueError(
                f"expected {len(columns)} values, for columns {list(columns)}, "
                f"but got shape {list(values.shape)}."
            )
        told = values.tolist()
        for column, value in () if math.isfinite(sum(told)) else zip(columns, told, strict=True):
            if math.isinf(value) or (math.isnan(value) and not self._skips_empty):
                raise PaidValueError(
                    f"the value of column {column} is not finite; nothing was learnt."
                )
        return told

    def _step(self, stepper: RowStepper, columns: list[int], values: list[float], y: float) -> None:
        """The row's other cells keep older values, which no step reads."""
        inputs.write_cells(stepper.x, columns, values)
        stepper.y[0] = y
        self._state_changed()
        stepper.step()

    def _note_row(self, stepper: RowStepper, columns: list[int], seen: int) -> None:
        if seen < stepper.examples_seen[0] <= pairs.n_noted(self.n_features):
            sums = stepper.class_reads[:, int(stepper.y[0] > 0)]
            sums[columns, 0] += 1
            sums[columns, 1] += stepper.x[columns]

    def _check_targets(self, y: Tensor) -> None:
        if not y.isfinite().all():
            place = (~y.isfinite()).nonzero()[0].tolist()
            raise ValueError(f"targets must be finite, but row {place[-1]} has {y[*place].item()}.")

    @property
    def _skips_empty(self) -> bool:
        return False

    def _state_changed(self) -> None:
        self._prepared.pop("wanted", None)

    def _wanted(self, stepper: RowStepper) -> list[int]:
        if "wanted" not in self._prepared:
            found = stepper.wanted()
            self._prepared["wanted"] = found if type(found) is range else sorted({*found} - {-1})
        return self._prepared["wanted"]

    def _check_block(self, block: Block) -> None:
        if block.is_sparse:
            raise ValueError(f"{type(self).__name__} reads dense rows, but x is sparse.")
        self._check_targets(block.y)

    def _stepper(self) -> RowStepper:
        if "stepper" not in self._views():
            self._require_one_run()
            with self._own_mode():
                block = self._one_row_block()
                bound = self._bind_row(block)
            views = map(inputs.quick_view, (block.x[0], block.y[0], self.examples_seen))
            sums = inputs.quick_view(self.class_reads[0]) if self._is_noting() else None
            is_all = is_one_call(bound[1]) and sums is None and not self._is_undecided
            self._prepared["stepper"] = RowStepper._make([*views, sums, *bound, is_all])
        return self._prepared["stepper"]

    def _advance_row(self, block: Block) -> None:
        """The step of a learner that has no quicker one."""
        with self._own_mode():
            self._advance(block, self.seed.new_full((1, 2), -1), trace=False)

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        """Return RowStepper's ``wanted`` and ``step`` over a block of one float64 row."""
        raise NotImplementedError
