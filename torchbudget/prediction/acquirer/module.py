"""The Acquirer's interface."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.devices import Device, device_for
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import PaidValueError
from torchbudget.core.prices import column_mask
from torchbudget.core.settings import PerRun
from torchbudget.prediction.acquirer import goals, sources, state
from torchbudget.prediction.acquirer.lone import Lone, lone
from torchbudget.prediction.acquirer.runs import AcquirerRuns, on_the_host
from torchbudget.prediction.acquirer.walk import Limits, walk
from torchbudget.prediction.base import Fetch
from torchbudget.prediction.models import prices_for

_MOST_NUMBERED = 1000


class _Read(NamedTuple):
    column: int | str  # its name, where the row was a dict
    value: Any  # NaN for an empty result
    price: float  # with the fee of any panel that it opened
    probabilities: Any  # of each class, after this read; for a quantity, its estimate


class Step(_Read):
    """One read of an example.

    Attributes:
        saving: The loss that the read was expected to spare, before its own price, with what the
            reads that it leads to save beyond theirs. With no ``losses`` it is a fall in impurity,
            or in a quantity's squared error.
    """

    saving: float = math.nan


class Acquirer(AcquirerRuns, version=2):
    """A predictor that picks each next read of an example from what it has seen of it.

    It buys what tells most for its price, and stops at k reads, at the budget, once it is
    confident or, with ``losses``, once nothing more is worth its price. Its settings are chosen on
    held-out training rows, and it keeps none of them.

    Args:
        x: Training rows [rows, features], unscaled, with NaN for gaps. A DataFrame may hold
            categories and text. Or a trained ``AdaptiveMoments``, alone or in a ``OneVsRest``,
            whose moments then stand for them.
        y: Their classes, or a quantity, [rows].
        k: The most attributes to pay for: one value, or one a run.
        prices: The price of each column. Default: 1 each. A learner lends its own, and its
            panels and free columns too.
        panels: (columns, fee) pairs. A fee is paid once if any of its columns is read.
        free: Columns that are read first, cost nothing and are not counted.
        budget: The most that one example may cost: one value, or one a run.
        confidence: Stop once a class has this probability: one value, or one a run.
        losses: What each mistake costs in the prices' money, [true class, predicted class].
        task: "regression" or "multiclass", for whole numbers that could be either.
        policy: "auto"; "fixed", one order for every example; "random"; or a ``ReadPolicy``, whose
            parameters follow as keywords, with one value or one a run.
        seed: Fixes a policy's draws: one value, or one a run.
        device: Where it lives. Default: with ``x``.
    """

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
        losses: Any = None,
        task: str | None = None,
        policy: Any = "auto",
        seed: PerRun = 0,
        device: Device = None,
        **parameters: PerRun,
    ) -> None:
        device = device_for(device, x)
        settings = {"k": k, "budget": budget, "confidence": confidence, "seed": seed}
        with on_the_host():
            table, coding, span, n_models, rows, fit = sources.source_of(x, y, task)
            self._start(table.n_features, settings, policy, parameters, device, n_models)
            self.feature_names, self._coding = table.names, coding
            self._check_suits_a_quantity(confidence=confidence, losses=losses)
            losses = None if losses is None else goals.checked_losses(losses, self.classes or [])
            listed = prices_for(x, table.n_features, (prices, panels, free), table.names)
            self._hold(listed._asdict() | state.of_fit(fit(), table, span, losses))
            if policy == "fixed":
                self._fix_orders(rows)

    def forward(self, x: Any, bought: Any = None) -> Tensor:
        """Return the probabilities [rows, runs, classes], and count the reads and their cost.

        Where the classes are whole numbers, each is at its own number. For a quantity, it returns
        the estimates [rows, runs]. A cell that is read and is NaN is an empty result: it is paid
        for, and tells nothing.

        Args:
            bought: The cells that were paid for before, as a mask or as columns of every row.
                They count toward ``k`` and ``budget``, but are not charged again.
        """
        probabilities, dtype = self._counted(x, bought)
        return self._shown(probabilities).to(dtype)

    def predict(self, x: Any, bought: Any = None) -> Any:
        """Return the classes of least expected loss, or the estimates, [rows, runs]."""
        probabilities, dtype = self._counted(x, bought)
        answers = self._answers(probabilities)
        return answers if self._coding else answers.to(dtype)

    def predict_proba(self, x: Any, bought: Any = None) -> Tensor:
        """Return the probabilities [rows, runs, classes], in the order of ``classes``."""
        if self._coding is None:
            raise self._no_classes()
        probabilities, dtype = self._counted(x, bought)
        return probabilities.to(dtype)

    def reads(self, x: Any, bought: Any = None) -> Tensor:
        """Return how many cells of each row each run pays for, without counting them."""
        return self.outcome(x, bought).reads

    def costs(self, x: Any, bought: Any = None) -> Tensor:
        """Return what each row costs each run, without counting it."""
        return self.outcome(x, bought).costs

    def outcome(self, x: Any, bought: Any = None) -> "Outcome":
        """Return the predictions, probabilities, reads and costs at once, without counting them."""
        probabilities, reads, costs = self._walked(self._table().numbers(x), bought)
        return Outcome(self._answers(probabilities), self._coding and probabilities, reads, costs)

    def ask(self, row: Any, empty: Any = ()) -> list[Any]:
        """Return the columns to get next, or ``[]``.

        Args:
            row: What is known: a dict by name, which gets names back, or a row with NaN elsewhere.
            empty: Columns that were paid for and gave no result.
        """
        values = self._one_row(row, "ask")
        is_empty = column_mask("empty", empty, self.n_features, self.feature_names)
        is_known = ~self._table().numbers(row, unseen=0).to_dense().flatten().isnan()
        given = is_known.to(self.device) | is_empty.to(self.device)
        if not (wanted := (self.is_free & ~given).nonzero().flatten().tolist()):
            column = self._knowing(values, given).next_column()
            wanted = [column] * (column >= 0)
        return [self._called(column, row) for column in wanted]

    def probabilities(self, row: Any) -> Tensor:
        """Return [classes], from what is known of a row. It buys nothing."""
        if self._coding is None:
            raise self._no_classes()
        return self._shown(self._from_known(row, "probabilities"))

    def decision(self, row: Any) -> Any:
        """Return the class of least expected loss, or the estimate, from what is known of a row."""
        return self._answers(self._from_known(row, "decision")[None]).item()

    def explain(self, row: Any, bought: Any = None) -> list[Step]:
        """Return the reads that a call makes of this row, in order, without counting them."""
        values, table, steps = self._one_row(row, "explain"), self._table(), []
        given = (self._mask(bought, values[None])[0] | self.is_free).nonzero().flatten().tolist()
        unit = 1 if self._coding else float(self.span.diff()) ** 2 / 2
        one = self._lone()
        while (column := given.pop(0) if (is_given := bool(given)) else one.next_column()) >= 0:
            price, saving = 0.0 if is_given else one.price(column), one.saving(column)
            one.take(column, value := _finite(float(values[column]), 0, column))
            after = self._shown(one.probabilities()).tolist()
            steps.append(Step(self._called(column, row), table.label(column, value), price, after))
            steps[-1].saving = saving * unit
        return steps

    def predict_by_fetching(self, fetch: Fetch, rows: Iterable[int]) -> Tensor:
        """Return a call's output for one run, buying cells through ``fetch(row, columns)``."""
        self._require_one_run("fetching")
        found = [self._fetch_row(fetch, int(row)) for row in rows]
        none = self.cost.new_zeros(0, len(self.classes or range(2)))
        return self._shown(torch.stack(found) if found else none)

    def _counted(self, x: Any, bought: Any) -> tuple[Tensor, torch.dtype]:
        x = self._table().numbers(x)
        with self._lock:
            probabilities, reads, costs = self._walked(x, bought)
            self._count(reads, costs)
        return probabilities, torch.promote_types(x.dtype, self.dtype)

    def _walked(self, x: Tensor, bought: Any) -> tuple[Tensor, Tensor, Tensor]:
        if torch.compiler.is_compiling():  # the reads follow the values, so no graph holds them
            return torch.compiler.disable(self._walked)(x, bought)
        inputs.check_width(x, self.n_features)
        rows = x.detach().to(self.device).to_dense().reshape(-1, self.n_features)
        given, n_classes = self._mask(bought, x), len(self.classes or range(2))
        probabilities = self.cost.new_zeros(len(rows), self.n_runs, n_classes)
        bills = self.cost.new_zeros(len(rows), self.n_runs)
        reads = torch.zeros_like(bills, dtype=torch.int64)

        def read(some: Tensor, columns: Tensor) -> Tensor:
            values = rows[some, columns].double()
            for place in values.isinf().nonzero()[:1]:
                _finite(math.inf, int(some[place]), int(columns[place]))
            return values

        with self._lock:
            for reader, runs in self._sharing_reads():
                limits = Limits(self.k[runs], self.budget[runs], self.confidence[runs])
                for visit in walk(reader, limits, read, given):
                    at, run = visit.stops.nonzero().T
                    place = visit.rows[at], runs[run]
                    probabilities[place] = visit.probabilities[at]
                    reads[place], bills[place] = visit.n_paid[at], visit.spent[at]
        reads -= (given & ~self.is_free).sum(1, keepdim=True)
        bills, shape = bills.minimum(self.budget), (*x.shape[:-1], self.n_runs)
        return probabilities.view(*shape, n_classes), reads.view(shape), bills.view(shape)

    def _fetch_row(self, fetch: Fetch, row: int) -> Tensor:
        one, table = self._lone(), self._table()
        free, n_paid, bill = self.is_free.nonzero().flatten().tolist(), 0, 0.0
        try:
            while (column := free.pop(0) if free else one.next_column()) >= 0:
                answer = fetch(row, [column])
                n_paid, bill = n_paid + (not one.is_free[column]), bill + one.price(column)
                if column in table.levels:
                    answer = table.column_numbers(column, list(answer))
                if not (isinstance(answer, Tensor | np.ndarray) and answer.shape == (1,)):
                    answer = self._fetched(answer, row, [column])
                one.take(column, _finite(float(answer.item()), row, column))
            return one.probabilities()
        finally:  # what was bought is counted, whatever comes of it
            with self._lock:
                paid = self.cost.new_tensor(bill).minimum(self.budget)
                self._count(self.k.new_tensor(n_paid), paid)

    def _lone(self) -> Lone:
        with self._lock:
            return lone(self._sharing_reads()[0][0], float(self.confidence))

    def _knowing(self, values: Tensor, given: Tensor) -> Lone:
        one, cells = self._lone(), values.tolist()
        for column in given.nonzero().flatten().tolist():
            one.take(column, _finite(cells[column], 0, column))
        return one

    def _from_known(self, row: Any, what: str) -> Tensor:
        values = self._one_row(row, what)
        return self._knowing(values, ~values.isnan()).probabilities()

    def _answers(self, probabilities: Tensor) -> Any:
        if self._coding is None:
            return self._shown(probabilities)
        return self._coding.decode(goals.decide(probabilities, self._losses()))

    def _shown(self, probabilities: Tensor) -> Tensor:
        """Return a quantity's estimates, or probabilities with each class at its number."""
        if (classes := self.classes) is None:
            return self.span[0].lerp(self.span[1], probabilities[..., 1])
        if not all(type(label) is int and 0 <= label < _MOST_NUMBERED for label in classes):
            return probabilities
        numbers = self.k.new_tensor(classes)
        spread = probabilities.new_zeros(*probabilities.shape[:-1], int(max(classes)) + 1)
        return spread.index_copy_(-1, numbers, probabilities)

    def _called(self, column: int, row: Any) -> Any:
        names = self.feature_names
        return names[column] if names and isinstance(row, Mapping) else column

    def _one_row(self, row: Any, what: str) -> Tensor:
        self._require_one_run(what)
        values = self._table().numbers(row, "the row").detach().to(self.device).to_dense().double()
        if values.shape not in ((self.n_features,), (1, self.n_features)):
            raise UsageError(
                f"{what} takes one row of {self.n_features} features, not {list(values.shape)}."
            )
        return values.flatten()

    def _mask(self, bought: Any, x: Tensor) -> Tensor:
        if _is_mask(bought):
            mask = self._tensor(bought, "bought")
        else:
            columns = () if bought is None else bought
            mask = column_mask("bought", columns, self.n_features, self.feature_names)
        if mask.dtype != torch.bool or mask.shape not in (x.shape, x.shape[-1:], x.shape[1:]):
            raise UsageError(f"bought has shape {list(mask.shape)}, but x has {list(x.shape)}.")
        return mask.to(self.device).expand(x.shape).reshape(-1, self.n_features)


class Outcome(NamedTuple):
    """Each is [rows, runs], and the probabilities have the classes too."""

    predictions: Any
    probabilities: Tensor | None
    reads: Tensor
    costs: Tensor


def _is_mask(bought: Any) -> bool:
    """Whether it marks cells by position, as against listing columns or flagging them by name."""
    if bought is None or isinstance(bought, Mapping | str | set | frozenset):
        return False
    if hasattr(bought, "columns"):
        return True
    if inputs.column_names(bought):
        return False
    dtype = bought.dtype if hasattr(bought, "dtype") else np.asarray(bought).dtype
    return dtype in (torch.bool, bool)


def _finite(value: float, row: int, column: int) -> float:
    if math.isinf(value):
        raise PaidValueError(f"row {row}, column {column} is infinite. An empty result is NaN.")
    return value
