"""The Acquirer's interface and state."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import PaidValueError
from torchbudget.core.prices import MONEY, column_mask
from torchbudget.core.settings import CAP, COUNT, Domain, PerRun, broadcast
from torchbudget.prediction.acquirer import sources
from torchbudget.prediction.acquirer.belief import Belief
from torchbudget.prediction.acquirer.walk import Limits, Read, Visit, walk
from torchbudget.prediction.base import SHARED_LAYOUT, Fetch, Predictor
from torchbudget.prediction.models import names_in, prices_for

_DOMAINS = {
    "the model's runs": COUNT,
    "k": CAP,
    "budget": MONEY,
    "confidence": Domain(
        "must be a probability above 0, or None.", lambda v: 0 < v <= 1, absent=math.inf
    ),
}
_PER_RUN = dict.fromkeys(("model", "k", "budget", "confidence"), "runs")


class Step(NamedTuple):
    """One read of an example. An empty result has the value NaN."""

    column: int
    value: float
    price: float  # with the fee of any panel that it opened
    probabilities: list[float]  # of each class, after this read


class Acquirer(Predictor):
    """A classifier that picks each next read of an example from what it has seen of it.

    It buys what tells most about the class for its price, and stops at k reads, at the budget or
    once it is confident. Its settings are chosen on held-out training rows.

    Args:
        x: Training rows [rows, features], unscaled, with NaN for gaps. Or a trained
            ``AdaptiveMoments``, alone or in a ``OneVsRest``, whose moments then stand for them.
        y: Their class numbers [rows], from 0; or ±1, which become classes 0 and 1.
        k: The most attributes to pay for: one value, or one a run.
        prices: The price of each column. Default: 1 each. A learner lends its own, and its
            panels and free columns too.
        panels: (columns, fee) pairs. A fee is paid once if any of its columns is read.
        free: Columns that are read first, cost nothing and are not counted.
        budget: The most that one example may cost: one value, or one a run.
        confidence: Stop once a class has this probability: one value, or one a run.
    """

    _layout = SHARED_LAYOUT | _PER_RUN | sources.LAYOUT

    model: Tensor  # [runs]: the run of the learner that each is built from
    k: Tensor
    budget: Tensor
    confidence: Tensor
    class_counts: Tensor

    def __init__(
        self,
        x: Any,
        y: Any = None,
        k: PerRun = None,
        *,
        prices: Any = None,
        panels: Any = None,
        free: Any = None,
        budget: PerRun = None,
        confidence: PerRun = None,
    ) -> None:
        super().__init__()
        source = sources.source_of(x, y)
        settings = {"k": k, "budget": budget, "confidence": confidence}
        per_run = broadcast({"the model's runs": range(source.n_models), **settings}, _DOMAINS)
        per_run["model"] = per_run.pop("the model's runs")
        listed = prices_for(x, source.n_features, (prices, panels, free))
        names = inputs.column_names(x) or names_in(x)
        self._start(listed.to(source.device), len(per_run["k"]), names)
        self._hold({name: values.to(source.device) for name, values in per_run.items()})
        with torch.autocast(self.device.type, enabled=False):
            self._hold(source.fit())
            self._belief(0)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        """Return the Acquirer that was saved, with no need of its training rows."""
        acquirer = cls.__new__(cls)
        Predictor.__init__(acquirer)
        device = state["cost"].device if "cost" in state else torch.device("cpu")
        acquirer._hold(cls._checked(state, {}, device))
        return acquirer

    @property
    def n_classes(self) -> int:
        return self.class_counts.shape[0]

    def forward(self, x: Any, bought: Any = None) -> Tensor:
        """Return the probabilities [rows, runs, classes], and count the reads and their cost.

        A cell that is read and is NaN is an empty result: it is paid for, and tells nothing.

        Args:
            bought: The cells that were paid for before, as a mask or as columns of every row.
                They count toward ``k`` and ``budget``, but are not charged again.
        """
        x = self._tensor(x)
        probabilities, reads, costs = self._predict(x, bought)
        self._count(reads, costs)
        return probabilities.to(torch.promote_types(x.dtype, torch.float32))

    def reads(self, x: Any, bought: Any = None) -> Tensor:
        """Return how many cells of each row each run pays for, without counting them."""
        return self._predict(self._tensor(x), bought)[1]

    def costs(self, x: Any, bought: Any = None) -> Tensor:
        """Return what each row costs each run, without counting it."""
        return self._predict(self._tensor(x), bought)[2]

    def ask(self, row: Any, empty: Iterable[int] = ()) -> list[int]:
        """Return the columns to get next, or ``[]``. The row has NaN for what is not bought.

        Args:
            empty: Columns that were paid for and gave no result.
        """
        row = self._one_row(row, "ask")
        given = ~row.isnan() | column_mask("empty", empty, self.n_features).to(self.device)
        if missing := (self.is_free & ~given[0]).nonzero().flatten().tolist():
            return missing
        column = int(self._take_in(row, given).column)
        return [column] if column >= 0 else []

    def probabilities(self, row: Any) -> Tensor:
        """Return [classes], from the cells of a row that are not NaN. It buys nothing."""
        row = self._one_row(row, "probabilities")
        return self._take_in(row, ~row.isnan()).probabilities[0]

    def explain(self, row: Any, bought: Any = None) -> list[Step]:
        """Return the reads that a call makes of this row, in order, without counting them."""
        row = self._one_row(row, "explain")
        visits = list(self._walk([0], _reader(row), self._mask(bought, row)))
        return [
            Step(
                int(before.column),
                float(row[0, before.column]),
                0.0 if before.is_given else float(before.price),
                after.probabilities[0].tolist(),
            )
            for before, after in itertools.pairwise(visits)
        ]

    def predict_by_fetching(self, fetch: Fetch, rows: Iterable[int]) -> Tensor:
        """Return probabilities [rows, classes], buying cells through ``fetch(row, columns)``."""
        self._require_one_run("fetching")
        found = [self._fetch_row(fetch, int(row)) for row in rows]
        return torch.cat([self.cost.new_zeros(0, self.n_classes), *found])

    def select(self, runs: int | Sequence[int] | Tensor) -> Self:
        """Return an Acquirer of these runs, which shares the fitted tables."""
        index = torch.atleast_1d(torch.arange(self.n_runs, device=self.device)[runs])
        if len(index) == 0:
            raise UsageError("select needs at least one run.")
        chosen = copy.copy(self)
        chosen._buffers = dict(self._buffers)
        chosen._hold({n: getattr(self, n)[index] for n, a in self._layout.items() if a == "runs"})
        chosen._beliefs = dict(self._beliefs)
        return chosen

    def _predict(self, x: Tensor, bought: Any) -> tuple[Tensor, Tensor, Tensor]:
        inputs.check_width(x, self.n_features)
        rows = x.detach().to(self.device).to_dense().reshape(-1, self.n_features)
        given, listed = self._mask(bought, x), self._price_list()
        probabilities = self.cost.new_zeros(len(rows), self.n_runs, self.n_classes)
        bills = self.cost.new_zeros(len(rows), self.n_runs)
        reads = torch.zeros_like(bills, dtype=torch.int64)
        for runs in self._sharing_reads():
            numbers = self.k.new_tensor(runs)
            for visit in self._walk(runs, _reader(rows), given):
                at, run = visit.stops.nonzero().T
                place = visit.rows[at], numbers[run]
                probabilities[place] = visit.probabilities[at]
                reads[place], bills[place] = visit.n_paid[at], visit.bill[at]
        bills = bills.minimum(self.budget)
        if bought is not None:
            reads -= (given & ~self.is_free).sum(1, keepdim=True)
            bills = (bills - listed.bill(given)[:, None]).where(reads > 0, 0).clamp_min(0)
        shape = *x.shape[:-1], self.n_runs
        return probabilities.view(*shape, self.n_classes), reads.view(shape), bills.view(shape)

    def _fetch_row(self, fetch: Fetch, row: int) -> Tensor:
        def read(_: Tensor, column: Tensor) -> Tensor:
            columns = column.tolist()
            answer = fetch(row, list(columns))
            self._count(~visit.is_given, visit.price)
            return _checked(self._fetched(answer, row, columns), column.new_tensor([row]), column)

        for visit in self._walk([0], read, torch.zeros_like(self.is_free)[None]):
            probabilities = visit.probabilities
        return probabilities

    def _take_in(self, row: Tensor, given: Tensor) -> Visit:
        """Return the only run's visit once it has seen what is given, before it buys anything."""
        return next(visit for visit in self._walk([0], _reader(row), given) if not visit.is_given)

    def _sharing_reads(self) -> Iterable[list[int]]:
        """Group the runs that read in the same order, and differ only in where they stop."""
        is_flat = self._price_list().is_flat()
        settings = [self.model] if is_flat else [self.model, self.k, self.budget]
        groups: dict[Any, list[int]] = {}
        for run, key in enumerate(zip(*(values.tolist() for values in settings), strict=True)):
            groups.setdefault(key, []).append(run)
        return groups.values()

    def _walk(self, runs: list[int], read: Read, given: Tensor) -> Iterator[Visit]:
        limits = Limits(self.k[runs], self.budget[runs], self.confidence[runs])
        return walk(self._belief(int(self.model[runs[0]])), self._price_list(), limits, read, given)

    def _one_row(self, row: Any, what: str) -> Tensor:
        self._require_one_run(what)
        values = self._tensor(row, "the row").detach().to(self.device).to_dense().double()
        if values.shape not in ((self.n_features,), (1, self.n_features)):
            raise UsageError(
                f"{what} takes one row of {self.n_features} features, not {list(values.shape)}."
            )
        return values.reshape(1, -1)

    def _mask(self, bought: Any, x: Tensor) -> Tensor:
        mask = self._tensor([] if bought is None else bought, "bought")
        if mask.dtype != torch.bool:
            mask = column_mask("bought", mask, self.n_features)
        if mask.shape not in (x.shape, x.shape[-1:]):
            raise UsageError(f"bought has shape {list(mask.shape)}, but x has {list(x.shape)}.")
        return mask.to(self.device).expand(x.shape).reshape(-1, self.n_features)

    # The tables that a walk reads are many times the state's size, so they are a cache.

    def _belief(self, model: int) -> Belief:
        if model not in self._beliefs:
            self._beliefs[model] = sources.belief_of(dict(self.named_buffers()), model)
        return self._beliefs[model]

    def _hold(self, tensors: Mapping[str, Tensor]) -> None:
        if not tensors.keys().isdisjoint(sources.LAYOUT):
            self._beliefs: dict[int, Belief] = {}
        super()._hold(tensors)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self._beliefs = {}
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_beliefs": {}}


def _reader(x: Tensor) -> Read:
    return lambda rows, columns: _checked(x[rows, columns].double(), rows, columns)


def _checked(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    if (is_infinite := values.isinf()).any():
        row, column = (int(numbers[is_infinite][0]) for numbers in (rows, columns))
        raise PaidValueError(f"row {row}, column {column} is infinite. An empty result is NaN.")
    return values
