"""What every learner that pays for labels shares: the budget, the online scores, teaching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple, Unpack

import torch
from torch import Tensor

from torchbudget.core.calibration import Confidence
from torchbudget.core.classes import SIGNS, Coding
from torchbudget.core.errors import UsageError, warn
from torchbudget.core.learner import Learner, LearnerOptions
from torchbudget.core.saving import check_range
from torchbudget.core.settings import CAP, COUNT, Domain, PerRun
from torchbudget.engines import sampler as engine
from torchbudget.engines.block import Block
from torchbudget.engines.rules import Rule, rule_of

RATE = Domain("must be a share from 0 to 1, or None.", lambda v: 0 <= v <= 1, absent=-1.0)

# Among several classes, least squares errs more often on the rows that a margin rule asks for than
# their margins say. On other rows the best slope is about this much steeper.
_AWAY_FROM_BORDERS = 1.2

_RULE_SECONDS = 1e-4  # of a user's rule that is called for each run

# The engine's value for a setting that a sampler does not have.
_NEUTRAL = {"rate": -1.0, "reg": 1.0, "patience": 1, "eigenvalue": 0.0, "C": 0.0, "gamma": 0.0}
# The dimensions after the first, and the type, of state that only some forms have.
_FORM_STATE = {
    "inverse": (2, torch.float64),
    "stored_columns": (1, torch.int32),
    "stored_values": (1, torch.float64),
    "stored_length": (1, torch.int32),
    "stored_norm": (1, torch.float64),
    "factor": (1, torch.float64),
    "dual_weights": (2, torch.float64),
}


class SamplerOptions(LearnerOptions, total=False):
    warmup: PerRun
    max_labels: PerRun


class LabelTrace(NamedTuple):
    margin: Tensor  # [runs, steps] or [runs, steps, classes]: before the label; NaN if skipped
    queried: Tensor  # [runs, steps], bool
    stored: Tensor  # [runs, steps], bool


class Sampler(Learner):
    """An online classifier that predicts each row, then may ask for its label.

    Args:
        warmup: The first labels, which are asked for whatever the rule says.
        max_labels: A hard cap on the labels asked for. Predictions go on after it.
    """

    takes_classes = True

    _family = "labels"
    _domains = {"warmup": COUNT, "max_labels": CAP}
    _budgets = ("rate", "max_labels")
    _default_dtype = torch.float64
    _variant = engine.Variant()
    _for_engine: ClassVar[tuple[str, ...]] = ()  # its parameters that replace those of _NEUTRAL
    _form = "first_order"
    _has_warned = False

    asks: ClassVar[Callable[..., Any]]  # the query rule, written as for RuleSampler
    _coding: Coding
    rate: Tensor  # where the sampler has one
    warmup: Tensor
    max_labels: Tensor
    labels_queried: Tensor  # [runs], int64; pending requests included
    examples_stored: Tensor  # [runs], int64: the rows that changed the model
    confusion: Tensor
    class_counts: Tensor
    primed: Tensor
    streak: Tensor
    shrink: Tensor
    weight_norm: Tensor
    calibration: Tensor
    weights: Tensor

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        /,
        *,
        warmup: PerRun = 10,
        max_labels: PerRun = None,
        **options: Unpack[LearnerOptions],
    ) -> None:
        budget = {"warmup": warmup, "max_labels": max_labels}
        super().__init__(n_features, {**settings, **budget}, **options)
        for name in ("labels_queried", "examples_stored", "streak"):
            self._add_state(name, dtype=torch.int64)
        self._add_state("primed", dtype=torch.bool)
        self._add_state("weight_norm")
        self._add_state("shrink")
        self.shrink.fill_(1)
        self._add_state("calibration", 3)
        self.calibration.copy_(self._first_calibration())
        self._rule = self._make_rule()
        self.is_steered = "rate" in self._declared("_for_engine")  # as opposed to a plain coin
        self._options["mistakes_only"] = bool(self._variant.mistakes_only)
        self._add_heads(1)

    @property
    def online_mistakes(self) -> Tensor:
        """Wrong predictions among those that ``learn`` made before each label, [runs]."""
        return self.confusion.sum((1, 2)) - self.confusion.diagonal(dim1=1, dim2=2).sum(1)

    @property
    def online_precision(self) -> Tensor:
        """Of the +1 class, [runs]; with several classes, the mean over them.

        Each online score is NaN before ``learn`` has predicted a row, and else 0 where undefined.
        """
        return self._share_of_hits(self.confusion.sum(1))

    @property
    def online_recall(self) -> Tensor:
        return self._share_of_hits(self.confusion.sum(2))

    @property
    def online_f1(self) -> Tensor:
        return 2 * self._share_of_hits(self.confusion.sum(1) + self.confusion.sum(2))

    @property
    def status(self) -> list[str]:
        """For each run "ok", "diverged", or "stalled": declining labels with a class unseen."""
        declined = self.examples_seen > self.labels_queried
        stalled = (declined & (self.class_counts == 0).any(1)).tolist()
        both = zip(super().status, stalled, strict=True)
        return ["stalled" if status == "ok" and flag else status for status, flag in both]

    def teach(self, x: Any, y: Any, *, order: Any = None, stream: Any = None) -> None:
        """Learn from rows whose labels are known already. They cost nothing and are not scored."""
        self._checked_call(partial(self._advance, mode=engine.TEACH), x, y, order, stream, False)

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [rows, runs, classes], in the order of ``classes``."""
        with self._reading():
            return self.confidence()(self(x)[..., None] if self._n_heads == 1 else self(x))

    def confidence(self) -> Confidence:
        slope = self.calibration[:, 0].clone()
        if self._n_heads > 1:
            is_at_borders = self._form != "first_order" and "margin" in self._rule.arguments
            slope = slope * (_AWAY_FROM_BORDERS if is_at_borders else 1) / 2
        return Confidence(slope, torch.zeros_like(slope), self.class_counts.sum(1))

    @property
    def runs_users_code(self) -> bool:
        # The dual form's room follows the cuts, and its rounding follows its room.
        return bool(self._rule.obstacle) and self._form != "dual"

    def _decide(self, x: Any) -> Tensor:
        return self._likeliest(self(x) if self._n_heads > 1 else self(x)[..., None])

    def _has_learnt(self) -> bool:
        return super()._has_learnt() or bool(self.class_counts.any())

    def _earlier_coding(self, state: dict[str, Tensor]) -> Coding:
        return Coding.numbered(self._n_heads) if self._n_heads > 1 else SIGNS

    def _first_calibration(self) -> Tensor:
        first = self.shrink.new_tensor([engine.FIRST_SLOPE, engine.LEAST_INFORMATION, 0])
        return first.expand(self.n_runs, 3)

    @property
    def _n_heads(self) -> int:
        return self.weights.shape[1]

    @property
    def _backend(self) -> str:
        return "reference" if self._rule.obstacle else self.backend

    def _make_rule(self) -> Rule:
        return rule_of(type(self).asks)

    def _add_heads(self, n_heads: int) -> None:
        n_classes = self._options["n_classes"] = max(n_heads, 2)
        self._coding = Coding.numbered(n_heads) if n_heads > 1 else SIGNS
        self._add_state("confusion", n_classes, n_classes, dtype=torch.int64)
        self._add_state("class_counts", n_classes, dtype=torch.int64)
        self._add_state("weights", n_heads, 0 if self._variant.rbf else self.n_features)
        self._prepared.clear()

    def _share_of_hits(self, totals: Tensor) -> Tensor:
        hits = self.confusion.diagonal(dim1=1, dim2=2).double()
        share = (hits / totals.clamp_min(1))[:, -self._n_heads :].mean(1)
        return share.where(totals.any(1), torch.nan)

    def _linear(self) -> tuple[Tensor, Tensor]:
        weights = self.weights.squeeze(1)
        return weights, weights.new_zeros(weights.shape[:-1])

    def _predict(self, x: Tensor) -> Tensor:
        margins = x @ self.weights.flatten(0, 1).to(x.dtype).T
        return margins.unflatten(-1, self.weights.shape[:2]).squeeze(-1)

    def _coded(self, y: Any) -> tuple[Any, Coding | None]:
        with self._naming_the_way_out():
            places, coding = self._class_numbers(y)
        return places if self._n_heads > 1 else 2 * places.double() - 1, coding

    @contextmanager
    def _naming_the_way_out(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if self._n_heads > 1:
                raise
            raise UsageError(
                f"{type(self).__name__} has two classes: {error} For other codings or more "
                "classes, use OneVsRest or torchbudget.sklearn.SelectiveSamplingClassifier."
            ) from None

    def _is_plain(self, block: Block) -> bool:
        def call() -> tuple[Any, ...]:
            record = self._record(self.seed.new_full((self.n_runs, 2), -1), 0)
            return block, *self._engine_arguments(record, engine.LEARN)

        return engine.ENGINES[self._form].is_plain(self._backend, self.device, call)

    def _step_cost(self, block: Block) -> tuple[float, int]:
        seconds, fewest = super()._step_cost(block)
        return seconds + self.n_runs * _RULE_SECONDS * bool(self._rule.obstacle), fewest

    def _advance(
        self, block: Block, fault: Tensor, trace: bool, mode: int = engine.LEARN
    ) -> LabelTrace | None:
        pieces, start, block = [], 0, self._from_origin(block)
        width = self._stored_width(block)
        while start < block.n_steps and block.y.numel():
            stop = start + self._make_room(block.n_steps - start, width, mode)
            record = self._record(fault, stop - start if trace else 0)
            piece = block._replace(order=block.order[:, start:stop].contiguous())
            engine.ENGINES[self._form](self._backend, piece, *self._engine_arguments(record, mode))
            pieces.append(record[1:])
            start = stop
        if not trace:
            return None
        pieces = pieces or [self._record(fault, block.n_steps)[1:]]
        margin, queried, stored = (
            torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            for parts in zip(*pieces, strict=True)
        )
        return LabelTrace(margin.squeeze(2), queried, stored)

    def _checked_call(self, *call: Any) -> Any:
        trace = super()._checked_call(*call)
        self._warn_if_held_back()
        return trace

    def _from_origin(self, block: Block) -> Block:
        """Return the rows as the engine is to see them."""
        return block

    def _stored_width(self, block: Block) -> int:
        """Return the room that storing one of these rows takes, in a form that keeps rows."""
        return 0

    def _make_room(self, n_steps: int, width: int, mode: int) -> int:
        """Grow the state if need be, and return how many of the steps it now has room for."""
        return n_steps

    def _record(self, fault: Tensor, n_steps: int) -> engine.Record:
        margin = self.weights.new_full((self.n_runs, n_steps, self._n_heads), torch.nan)
        queried = self.diverged.new_zeros(self.n_runs, n_steps)
        return engine.Record(fault, margin, queried, queried.clone())

    def _engine_arguments(self, record: engine.Record, mode: int) -> tuple[Any, ...]:
        unused = {
            name: self.weights.new_empty(self.n_runs, *[0] * n_dims, dtype=dtype)
            for name, (n_dims, dtype) in _FORM_STATE.items()
            if name not in self._buffers
        }
        # Where a label takes only nanoseconds, one in 8 calibrates.
        is_cheap = self._form == "first_order" or (self._form == "primal" and self.n_features < 48)
        thinning = 7 if is_cheap and self._n_heads == 1 else 0
        variant = self._variant._replace(mode=mode, rule=self._rule.number, thinning=thinning)
        variant = engine.Variant._make(map(int, variant))
        return self._engine_settings(), self._gather(engine.State, **unused), record, variant

    def _engine_settings(self) -> engine.Settings:
        own = self._declared("_for_engine")
        neutral = {
            name: (self.seed if isinstance(value, int) else self.shrink).new_full(
                (self.n_runs,), value
            )
            for name, value in _NEUTRAL.items()
            if name not in own
        }
        parameters = [getattr(self, name).double()[:, None] for name in self._rule.parameters]
        table = torch.cat([self.shrink.new_empty(self.n_runs, 0), *parameters], 1)
        return self._gather(engine.Settings, rule_parameters=table, **neutral)

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        return super()._migrated({"calibration": self._first_calibration()} | state, version)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        for name in ("labels_queried", "examples_stored"):
            check_range(state, name, 0)

    def _step_seconds(self, block: Block) -> float:
        entries = len(block.values) / block.y.shape[1] if block.is_sparse else self.n_features
        return 3e-8 + 6e-10 * entries * self._n_heads

    def _warn_if_held_back(self) -> None:
        """Steering gives way only to a rule that it cannot turn down, as at a margin of 0."""
        if self._has_warned or not self.is_steered or "level" not in self._rule.arguments:
            return
        ahead = self.labels_queried - self.rate * self.examples_seen - self.warmup
        if ((self.rate >= 0) & ((ahead - engine.MOST_AHEAD + 0.5).abs() < 1)).any():
            self._has_warned = True
            warn(
                f"{type(self).__name__} wants nearly every label, so `rate` takes rows as they "
                "come. Margins are 0 where no row resembles another: one-hot rows, texts that "
                "share no term, or an RBF kernel too narrow for the rows. Scale them."
            )
