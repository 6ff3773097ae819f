"""AdaptiveMoments, this library's own learner."""

from collections.abc import Callable, Sequence
from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions, AttributeTrace
from torchbudget.attributes.prices import MONEY, PriceList, check_prices, price_list, rounding_slack
from torchbudget.attributes.solved import SolvedLearner
from torchbudget.engines.block import Block
from torchbudget.engines.moments import formulas, parts, planning
from torchbudget.engines.moments.solvers import adaptive
from torchbudget.engines.moments.solvers.columns import Sums
from torchbudget.engines.moments.solvers.covariance import Gaussian
from torchbudget.inputs import quick_view
from torchbudget.settings import STREAM_LENGTH, Domain, PerRun, SettingError

# Up to this width every pair of columns is tracked; beyond it, the pairs of the most read.
ALL_TRACKED_UP_TO = 512
TRACKED_WHEN_WIDER = 128

_AT_LEAST_ONE = Domain("must be a whole number, 1 or more.", lambda v: v >= 1, whole=True)


class AdaptiveMoments(SolvedLearner, version=2):
    """Least squares from moments of the reads, which go where they tell most for their price.

    It needs no tuning, centring or scaling. Each column is regressed on y, and the correlation of
    the residuals comes from columns read together. Shrinkage vanishes as the counts grow.

    Args:
        k: Distinct reads of each example. Above ``n_features`` it reads them all.
        n_examples: The stream's length, to plan the phases by. Without it, they double.
        prices: The price of each column, the same for all runs. Default: 1 each.
        budget: The most that one example may cost. It buys at most k reads.
        max_cost: A cap on a run's total ``cost``, which acts as ``max_attributes`` does.
        n_tracked: How many columns' correlations to keep, at 40·n_tracked² bytes a run.
            Default: all of up to 512 columns, or else 128.
    """

    _domains = {"k": _AT_LEAST_ONE, "n_examples": STREAM_LENGTH, "budget": MONEY, "max_cost": MONEY}
    _budgets = ("prices", "budget", "max_cost")
    _lists = ("prices",)
    _solver = "adaptive:solve"
    _solver_reads = Sums._fields[1:]

    k: Tensor
    n_examples: Tensor
    budget: Tensor
    max_cost: Tensor
    prices: Tensor  # [features]
    cost: Tensor  # [runs]: the money spent so far
    phase_end: Tensor

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        n_examples: PerRun = None,
        prices: Sequence[float] | Tensor | None = None,
        budget: PerRun = None,
        max_cost: PerRun = None,
        n_tracked: int | None = None,
        **options: Unpack[AttributeOptions],
    ) -> None:
        settings = {"k": k, "n_examples": n_examples, "budget": budget, "max_cost": max_cost}
        super().__init__(n_features, settings, **options)
        d = self.n_features
        self.register_buffer("prices", check_prices(prices, d).to(self.device))
        if (least := float(self.budget.min())) < (cheapest := float(self.prices.min())):
            raise SettingError("budget", least, f"buys nothing: the lowest price is {cheapest:g}.")
        if n_tracked is None:
            n_tracked = d if d <= ALL_TRACKED_UP_TO else TRACKED_WHEN_WIDER
        n_slots = min(int(_AT_LEAST_ONE.check("n_tracked", n_tracked)), d)
        self._add_state("cost")
        self._add_state("phase_end", dtype=torch.int64)
        self._add_state("tickets", d + 1, dtype=torch.int64)
        self._add_state("slot", d, dtype=torch.int64)
        self._add_state("target_sums", parts.TARGET_SUMS)
        self._add_state("landmarks", d, parts.LANDMARKS)
        self._add_state("column_sums", d, parts.COLUMN_SUMS)
        self._add_state("pair_sums", n_slots * (n_slots - 1) // 2, parts.PAIR_SUMS)
        planning.start(*self._engine_arguments())

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> AttributeTrace | None:
        settings, state = self._engine_arguments()
        record = self._record(settings, fault, block.n_steps if trace else 0)
        if block.y.numel() and block.n_steps:
            parts.ENGINE(self.backend, block, settings, state, record, parts.Variant(peek=0))
        if not trace:
            return None
        return AttributeTrace(block.y.new_full(record.columns.shape[:2], torch.nan), record.columns)

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        settings, state = self._engine_arguments()
        record = self._record(settings, self.seed.new_full((1, 2), -1), 1)
        peek, learn = (
            parts.ENGINE.bind(self.backend, block, settings, state, record, parts.Variant(peeks))
            for peeks in (1, 0)
        )
        columns = quick_view(record.columns[0, 0])

        def wanted() -> Sequence[int]:
            columns[:] = -1
            peek()
            return columns.tolist()

        return wanted, learn

    def _gaussian(self) -> Gaussian:
        """Return the joint law of the tracked columns and the target, as the reads show it."""
        return adaptive.gaussian(*self._gather(Sums))

    def _price_list(self) -> PriceList:
        return price_list(self.n_features, self.prices).to(self.device)

    def _engine_arguments(self) -> tuple[parts.Settings, parts.State]:
        sorted_prices, by_price = self.prices.sort(stable=True)
        # For a given sum of money, errors of 1/reads add up to least when reads follow 1/√price.
        # A column of price 0 still takes one of the k reads.
        thrift = (formulas.ratio(sorted_prices, sorted_prices.mean()) + 0.01).rsqrt()
        settings = self._gather(
            parts.Settings,
            reads=self.k.clamp(max=self.n_features),
            budget_slack=rounding_slack(self.prices, self.budget),
            cost_slack=rounding_slack(self.prices, self.max_cost),
            by_price=by_price,
            sorted_prices=sorted_prices,
            thrift=thrift,
        )
        return settings, self._gather(parts.State)

    def _record(self, settings: parts.Settings, fault: Tensor, n_steps: int) -> parts.Record:
        columns = self.k.new_full((self.n_runs, n_steps, int(settings.reads.max())), -1)
        return parts.Record(fault, columns)

    def _select_buffers(self, buffers: dict[str, Tensor], runs: Tensor) -> dict[str, Tensor]:
        per_run = {name: value for name, value in buffers.items() if name != "prices"}
        return super()._select_buffers(per_run, runs)
