"""AdaptiveMoments, this library's own learner."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from torchbudget.attributes import overlap
from torchbudget.attributes.base import AttributeOptions, AttributeTrace
from torchbudget.attributes.bends import BendingLearner
from torchbudget.attributes.pairs import Margins
from torchbudget.attributes.purchases import Panels
from torchbudget.core import inputs, saving
from torchbudget.core.settings import Domain, PerRun
from torchbudget.engines.block import Block
from torchbudget.engines.moments import adding, bending, parts, planning, reference
from torchbudget.engines.moments.solvers import adaptive, cells_a_batch, classes
from torchbudget.engines.moments.solvers.columns import Sums, regress, target_moments
from torchbudget.engines.moments.solvers.covariance import Gaussian

# Up to this width every pair of columns is tracked; beyond it, the pairs of the most read.
ALL_TRACKED_UP_TO = 512
TRACKED_WHEN_WIDER, TRACKED_FOR_CLASSES = 128, 384

_AT_LEAST_ONE = Domain("must be a whole number, 1 or more.", lambda v: v >= 1, whole=True)


class AdaptiveMoments(BendingLearner, version=3):
    """Least squares from moments of the reads, which go where they tell most for their price.

    It needs no tuning, centring or scaling. Each column is regressed on y, and the correlation of
    the residuals comes from columns read together. Shrinkage vanishes as the counts grow.

    Args:
        k: Distinct paid reads of each example. None buys as many as ``budget`` allows.
        n_examples: The stream's length, to plan the phases by. Without it, they double.
        prices: The price of each column, the same for all runs. Default: 1 each. Here and in
            ``panels`` and ``free``, columns may go by the names of the first DataFrame.
        budget: The most that one example may cost. It buys at most k reads.
        max_cost: A cap on a run's total ``cost``, which acts as ``max_attributes`` does.
        n_tracked: How many columns' correlations to keep, at 40·n_tracked² bytes a run.
            Default: all of up to 512 columns, or else 128 (384 under OneVsRest).
        panels: (columns, fee) pairs. An example pays a fee once, if it reads any of those columns.
        free: Columns that are always read, and count neither as reads nor as cost.
        empty: For a paid NaN, "raise" stops before that example; "skip" charges it and goes on.
        bend: Bend long-tailed columns, by scales from the first paid reads. ``weight`` is then on
            the bent columns.
    """

    takes_classes = True

    _resizable = ("pair_sums", "class_pair_sums")  # a state may be from another default width
    _keeps_moments = True
    _class_slope = 1.0  # its margins are log-probabilities
    _solver = "adaptive:solve"
    _solver_reads: tuple[str, ...] = Sums._fields[1:]

    phase_end: Tensor
    extra_targets: Tensor
    target_sums: Tensor
    pair_sums: Tensor

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        n_examples: PerRun = None,
        prices: Any = None,
        budget: PerRun = None,
        max_cost: PerRun = None,
        n_tracked: int | None = None,
        *,
        panels: Panels | None = None,
        free: Sequence[int | str] | None = None,
        empty: Literal["raise", "skip"] = "raise",
        bend: bool = False,
        **options: Unpack[AttributeOptions],
    ) -> None:
        settings = {"k": k, "n_examples": n_examples, "budget": budget, "max_cost": max_cost}
        super().__init__(n_features, settings, (prices, panels, free, empty), **options)
        d = self.n_features
        if n_tracked is not None:
            n_tracked = min(int(_AT_LEAST_ONE.check("n_tracked", n_tracked)), d)
        self._options |= {"n_tracked": n_tracked, "n_classes": 0}
        self._pending = {}
        self._add_bends(bend)
        for name in ("extra_targets", "phase_end"):
            self._add_state(name, dtype=torch.int64)
        self._add_state("lots", d + 1, dtype=torch.int64)
        self._add_state("slot", d, dtype=torch.int64)
        self._add_state("target_sums", parts.TARGET_SUMS)
        self._add_state("landmarks", d, parts.LANDMARKS)
        self._add_state("column_sums", d, parts.COLUMN_SUMS)
        self._add_pairs(TRACKED_WHEN_WIDER)

    def teach(self, x: Any, y: Any, *, order: Any = None, stream: Any = None) -> None:
        """Learn from past records, with NaN for a gap. They are not charged or counted as seen."""
        self._checked_call(self._teach, x, y, order, stream, False)

    def gaussian(self) -> Gaussian:
        """Return the joint law of the tracked columns and the target, as the reads show it."""
        with self._lock:
            self._require_straight("a joint law of the raw columns")
            sums = *self._gather(Sums), *(self._class_sums() or ())
            return (classes if self._n_classes else adaptive).gaussian(*sums)

    def set_budget(self, **budgets: PerRun) -> None:
        with self._lock, self._own_mode():
            before = self.budget.clone()
            super().set_budget(**budgets)
            # The plan gives next to no reads to a column that was too dear.
            is_stale = (self.budget > before) & (self.examples_seen > 0)
            self.phase_end.copy_(self.examples_seen.where(is_stale, self.phase_end))

    def _terms_changed(self) -> None:
        planning.start(self._settings(), self._gather(parts.State))

    def _add_pairs(self, tracked_when_wider: int) -> None:
        d = self.n_features
        n_slots = self._options["n_tracked"] or (
            d if d <= ALL_TRACKED_UP_TO else tracked_when_wider
        )
        self._add_state("pair_sums", n_slots * (n_slots - 1) // 2, parts.PAIR_SUMS)
        with self._own_mode():
            planning.start(self._settings(), self._gather(parts.State))

    def _add_heads(self, n_classes: int) -> None:
        self._options["n_classes"] = n_classes
        self._add_pairs(TRACKED_FOR_CLASSES)
        self._add_state("class_counts", n_classes)
        self._add_state("class_column_sums", self.n_features, n_classes, 2)
        self._add_state("class_pair_sums", self.pair_sums.shape[1], n_classes, 3)
        self._solver = "classes:solve"
        self._solver_reads += parts.ClassSums._fields
        self._add_solution(n_classes)
        self._prepared.clear()

    @property
    def _has_intercept(self) -> bool:
        return True

    def _has_learnt(self) -> bool:
        return super()._has_learnt() or bool(self.extra_targets.any())

    def _n_examples(self) -> Tensor:
        return self.examples_seen + self.extra_targets

    def _margins_by_class(self) -> Margins:
        """The weights are least squares under the fitted law, so they say how well they fit."""
        weight, _ = self._linear()
        mean_y, deviation_y = (part[:, 0] for part in target_moments(self._gather(Sums)))
        slope = regress(self._gather(Sums), adaptive.MOST_EXCESS).slope
        joint = (weight * slope).sum(1).clamp(0, 1) * deviation_y**2
        mean_y = mean_y + self.target_sums[:, parts.ORIGIN]
        return self._as_margins(mean_y, joint, joint, mean_y)

    def _class_sums(self) -> parts.ClassSums | None:
        return self._gather(parts.ClassSums) if self._n_classes else None

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> AttributeTrace | None:
        settings = self._settings()
        record = self._record(settings, fault, block.n_steps if trace else 0)
        if block.y.numel() and block.n_steps:
            self._engine(block, settings, record, peek=False, once=True)()
        if not trace:
            return None
        return AttributeTrace(block.y.new_full(record.columns.shape[:2], torch.nan), record.columns)

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        settings = self._settings()
        record = self._record(settings, self.seed.new_full((1, 2), -1), 1)
        peek, learn = (
            self._engine(block, settings, record, peeks, once=False) for peeks in (True, False)
        )
        columns = inputs.quick_view(record.columns[0, 0])

        def wanted() -> Sequence[int]:
            columns[:] = -1
            peek()
            return columns.tolist()

        return wanted, learn

    def _engine(
        self, block: Block, settings: parts.Settings, record: parts.Record, peek: bool, once: bool
    ) -> Callable[[], None]:
        """Return the call of the engine, to be made ``once`` or row after row."""
        call = block, settings, self._gather(parts.State), record, parts.Variant(int(peek))
        extras = self._terms(settings.by_price), self._class_sums(), self._bends_in_play()
        if any(extras):
            return functools.partial(reference.advance, *call, *extras)
        if once:
            return functools.partial(parts.ENGINE, self.backend, *call)
        return parts.ENGINE.bind(self.backend, *call)

    def _record(self, settings: parts.Settings, fault: Tensor, n_steps: int) -> parts.Record:
        width = int(settings.reads.max()) + len(self._options["free"])
        return parts.Record(fault, self.k.new_full((self.n_runs, n_steps, width), -1))

    def _step_seconds(self, block: Block) -> float:
        settings = self._settings()
        k = float(settings.reads.double().square().mean().sqrt()) + len(self._options["free"])
        seconds = 5e-8 * (k + 2) + 1e-8 * min(k, parts.count_slots(self.pair_sums)) ** 2
        return seconds * (1 if self._has_kernel(block, settings) else 20)

    def _has_kernel(self, block: Block, settings: parts.Settings) -> bool:
        def call() -> tuple[Any, ...]:
            record = self._record(settings, self.seed.new_full((self.n_runs, 2), -1), 0)
            return block, settings, self._gather(parts.State), record, parts.Variant(0)

        if self._n_classes or self._has_terms or self._bends_in_play():
            return False
        return not parts.ENGINE.is_plain(self.backend, self.device, call)

    def _teach(self, block: Block, fault: Tensor, trace: bool) -> None:
        overlap.check_size(block.x, "x")
        overlap.check_size(block.y, "y")
        every_column = torch.arange(self.n_features, device=self.device)
        cells = self.n_runs * (self.n_features + self.pair_sums.shape[1])
        chunks = block.order.split(max(4 * cells_a_batch(self.device) // cells, 1), 1)

        def examples(order: Tensor) -> adding.Examples:
            rows = order[block.stream]
            live, x = (rows >= 0) & ~self.diverged[:, None], block.x[rows].double()
            y, known = block.y[block.target[:, None], rows], live[..., None] & ~x.isnan()
            return adding.Examples(live, y, known, every_column.expand_as(x), x)

        if block.y.numel() and block.n_steps:
            self._add_examples(lambda: map(examples, chunks), retrack=True)

    def _add_examples(self, chunks: Callable[[], Iterable[adding.Examples]], retrack: bool) -> None:
        """Columns go first, so that the pairs summed are those of the columns that then matter."""
        state, class_sums = self._gather(parts.State), self._class_sums()
        if bends := self._bends_in_play():
            n_summed, raw = bends.first_count.clone(), chunks
            for examples in itertools.takewhile(lambda _: not bending.is_settled(bends), raw()):
                bending.record(bends, examples)
            bending.refit(bends, state, class_sums, n_summed)

            def chunks() -> Iterable[adding.Examples]:
                return (bending.applied(bends, examples) for examples in raw())

        for examples in chunks():
            adding.add_columns(state, class_sums, examples)
            self.extra_targets.add_(examples.live.sum(1))
        if retrack:
            planning.retrack(self._settings(), state, class_sums)
        for examples in chunks():
            adding.add_pairs(state, class_sums, examples)
        self._forget_solution()

    def _begin_example(self) -> None:
        was_due = bool(self.examples_seen >= self.phase_end)
        self.examples_seen.add_(1)
        self.extra_targets.sub_(1)
        # A phase that ends here waits one example, for an answer that may come at once.
        if was_due:
            self._renew()

    def _finish_example(self, columns: Tensor, values: Tensor, y: Tensor) -> None:
        examples = adding.Examples(y.isfinite(), y, ~values.isnan(), columns, values)
        self._add_examples(lambda: [examples], retrack=False)
        if self.examples_seen >= self.phase_end:
            self._renew()

    def _renew(self) -> None:
        due = torch.ones_like(self.diverged)[:, None]
        planning.renew(self._settings(), self._gather(parts.State), self._class_sums(), due)

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        if "tickets" in state:
            state = {"lots" if name == "tickets" else name: part for name, part in state.items()}
            state["extra_targets"] = torch.zeros_like(self.extra_targets)
            state |= overlap.to_tensors({})
        return super()._migrated(state, version)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        overlap.check(state, self.n_features, self._n_classes)
        saving.check_range(state, "lots", 0, 2**31 - 1)
        if state["lots"][:, 0].any() or (state["lots"].diff() < 1).any():
            raise saving.StateError("this state is damaged: lots does not rise from 0.")
        n_slots = min(parts.count_slots(state["pair_sums"]), self.n_features)
        tables = {name: part.shape for name, part in self._buffers.items() if "pair_sums" in name}  # type: ignore[union-attr]
        n_pairs = n_slots * (n_slots - 1) // 2
        saving.check_shapes(state, {n: (s[0], n_pairs, *s[2:]) for n, s in tables.items()})
        places = torch.arange(self.n_features, device=state["slot"].device)
        places = (places + n_slots - self.n_features).clamp_min(-1)
        if (state["slot"].sort().values != places).any():
            raise saving.StateError("this state is damaged: slot does not fill the table of pairs.")
