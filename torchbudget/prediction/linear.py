"""What the two predictors that stand for a linear model share: each reads in a fixed order."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core import inputs, memory
from torchbudget.core.errors import UsageError
from torchbudget.core.learner import PaidValueError
from torchbudget.core.prices import MONEY, PriceList, price_list
from torchbudget.core.saving import StateError
from torchbudget.core.settings import CAP, COUNT, NO_CAP, Domain, PerRun, broadcast
from torchbudget.prediction import selection
from torchbudget.prediction.base import SHARED_LAYOUT, Fetch, Predictor
from torchbudget.prediction.models import linear_parts, names_in, prices_for
from torchbudget.prediction.sample import Sample, from_own_moments, summarise

_DOMAINS = {
    "the model's runs": COUNT,
    "k": CAP,
    "budget": MONEY,
    "tolerance": Domain("must be a share, from 0 to below 1.", lambda v: 0 <= v < 1),
}

LINEAR_LAYOUT = SHARED_LAYOUT | {
    "columns": "runs reads",
    "centre": "runs reads",
    "paid": "runs stages",
    "bills": "runs stages",
}


class Plan(NamedTuple):
    """One run's columns, and its fit after each number of them."""

    sample: Sample
    columns: list[int]  # among the sample's, with the free ones first
    slopes: Tensor  # [columns + 1, outputs, columns], on the sample's z
    levels: Tensor  # [columns + 1, outputs]
    settings: dict[str, Any]


class LinearPredictor(Predictor):
    """One run for each run of the model, or for each value of a setting."""

    columns: Tensor  # [runs, most reads], in the order of reading and padded with -1
    centre: Tensor  # [runs, most reads]: the means of those columns
    paid: Tensor  # [runs, most reads + 1]: how many of the first t columns are not free
    bills: Tensor  # [runs, most reads + 1]: what they cost

    def forward(self, x: Any) -> Tensor:
        """Return the predictions, [rows, runs] or [rows, runs, classes], and count their reads."""
        x = self._tensor(x)
        prediction, stage = self._predict(self._values(x))
        self._count(_at(self.paid, stage), _at(self.bills, stage))
        return prediction.squeeze(-1).to(torch.promote_types(x.dtype, torch.float32))

    def reads(self, x: Any) -> Tensor:
        """Return how many cells of each row each run pays for, without counting them."""
        return _at(self.paid, self._predict(self._values(self._tensor(x)))[1])

    def costs(self, x: Any) -> Tensor:
        """Return what each row costs each run, without counting it."""
        return _at(self.bills, self._predict(self._values(self._tensor(x)))[1])

    def predict_by_fetching(self, fetch: Fetch, rows: Iterable[int]) -> Tensor:
        """Return [rows] or [rows, classes], buying each cell through ``fetch(row, columns)``."""
        self._require_one_run("fetching")
        columns, rows = [column for column in self.columns[0].tolist() if column >= 0], list(rows)
        predictions = self._predict(self.centre.new_zeros(len(rows), *self.centre.shape))[0][:, 0]
        for place, row in enumerate(map(int, rows)):
            values, n = torch.zeros_like(self.centre), 0
            while wanted := columns[n : self._next_stage(values, n)]:
                stop, answer = n + len(wanted), fetch(row, list(wanted))
                self._count(*(sums[:, stop] - sums[:, n] for sums in (self.paid, self.bills)))
                bought = self._fetched(answer, row, wanted)
                if not bought.isfinite().all():
                    column = wanted[int(bought.isfinite().byte().argmin())]
                    raise PaidValueError(f"row {row}, column {column} is not finite.")
                values[0, n:stop], n = bought - self.centre[0, n:stop], stop
            predictions[place] = self._predict(values)[0][0]
        return predictions.squeeze(-1)

    # What a subclass provides.

    def _choose(self, search: selection.Search) -> list[int]:
        raise NotImplementedError

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predictions [..., runs, outputs] and the columns used [..., runs]."""
        raise NotImplementedError

    def _next_stage(self, values: Tensor, n: int) -> int:
        """Return how many columns the only run needs next, given the first n ``values``."""
        raise NotImplementedError

    # What a subclass uses.

    def _plan(
        self, model: Any, x: Any, y: Any, priced: tuple[Any, Any, Any], **settings: PerRun
    ) -> list[Plan]:
        """Choose and fit each run's columns, and register the shared buffers."""
        linear = linear_parts(model)
        n_models, n_outputs, d = linear.weight.shape
        per_run = broadcast({"the model's runs": range(n_models), **settings}, _DOMAINS)
        if x is None and y is not None:
            raise UsageError("y holds the targets of the rows x, but no x is given.")
        lender = model if x is None or settings["budget"] is not None else None
        listed, k = prices_for(lender, d, priced).to(linear.weight.device), per_run["k"]
        self._start(listed, len(k), names_in(model) or inputs.column_names(x))
        memory.require(
            8 * n_outputs * int(k.clamp(max=d).square().sum()),
            self.device,
            f"{len(k):,} runs' fits",
        )
        samples = (
            from_own_moments(model) if x is None else summarise(model, linear, self._tensor(x), y)
        )
        plans = []
        for values in zip(*(values.tolist() for values in per_run.values()), strict=True):
            own = dict(zip(per_run, values, strict=True))
            sample = samples[own["the model's runs"]]
            free, search = selection.begin(sample, listed, own["k"], own["budget"])
            chosen = free + self._choose(search)
            plans.append(Plan(sample, chosen, *selection.nested_fits(sample, chosen), own))
        most = int(k.where(k != NO_CAP, 0).clamp(1, d).max())
        shape = len(k), max(most, *(len(plan.columns) for plan in plans))
        columns, centre = self.attributes_read.new_full(shape, -1), self.cost.new_zeros(shape)
        for run, plan in enumerate(plans):
            columns[run, : len(plan.columns)] = plan.sample.columns[plan.columns]
            centre[run, : len(plan.columns)] = plan.sample.mean[plan.columns]
        paid, bills = _running_totals(listed, columns)
        bills = bills.minimum(per_run["budget"].to(self.device)[:, None])
        self._hold({"columns": columns, "centre": centre, "paid": paid, "bills": bills})
        return plans

    def _values(self, x: Tensor) -> Tensor:
        """Return each run's columns less their means, [..., runs, most reads]."""
        inputs.check_width(x, self.n_features)
        values = x.to(self.device).to_dense()[..., self.columns].to(self.centre.dtype)
        return (values - self.centre).where(self.columns >= 0, 0)

    def _from_unversioned(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Version 0.1 saved no version, no prices and one output a run."""
        if not {"columns", "attributes_read"} <= state.keys():
            return state
        columns, reads = state["columns"].to(self.device), state["attributes_read"]
        if (last := int(columns.max())) >= self.n_features:
            raise StateError(f"this state reads column {last} of {self.n_features} features.")
        listed = price_list(self.n_features).to(self.device)
        paid, bills = _running_totals(listed, columns)
        exact = {name: v.double() if v.is_floating_point() else v for name, v in state.items()}
        added = {"names": self.names, "cost": reads.double(), "paid": paid, "bills": bills}
        return exact | listed._asdict() | added


def _running_totals(listed: PriceList, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the paid reads and the bill [runs, reads + 1] after each number of these columns."""
    is_paid = (columns >= 0) & ~listed.is_free[columns]
    opened = listed.members[:, columns].logical_and(is_paid).cumsum(2) > 0
    fees = (opened * listed.fees[:, None, None]).sum(0)
    bills = (listed.prices[columns] * is_paid).cumsum(1) + fees
    paid, bills = (torch.nn.functional.pad(sums, (1, 0)) for sums in (is_paid.cumsum(1), bills))
    return paid, bills


def _at(totals: Tensor, stage: Tensor) -> Tensor:
    return totals[torch.arange(len(totals), device=totals.device), stage]
