"""What the two predictors that stand for a linear model share: each reads in a fixed order."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from torchbudget.core import inputs, memory, saving
from torchbudget.core.classes import Coding
from torchbudget.core.devices import Device, device_for
from torchbudget.core.errors import UsageError
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.learner import PaidValueError
from torchbudget.core.prices import PriceList, price_list
from torchbudget.core.saving import StateError
from torchbudget.core.settings import NO_CAP, PerRun
from torchbudget.prediction import sample as moments
from torchbudget.prediction import selection, sharpness
from torchbudget.prediction.base import (
    FLAG,
    REAL,
    SHARED_LAYOUT,
    WHOLE,
    Fetch,
    Layout,
    Predictor,
    State,
)
from torchbudget.prediction.models import Linear, linear_parts, names_in, prices_for
from torchbudget.prediction.sample import Sample

# What ``set_budget`` plans from. A state of format 1 has none of it.
_MOMENTS: Layout = {
    "sample_columns": (WHOLE, "tables tracked"),
    "sample_mean": (REAL, "tables tracked"),
    "sample_per_unit": (REAL, "tables tracked"),
    "sample_correlation": (REAL, "tables tracked tracked"),
    "sample_target_mean": (REAL, "models targets"),
    "sample_target_variance": (REAL, "models"),
    "sample_covariance": (REAL, "models targets tracked"),
    "sharpness_curves": (REAL, "curves two sizes"),
    "is_one_hot": (FLAG, ""),
    "neutral": (REAL, ""),
}
LINEAR_LAYOUT: Layout = {
    **SHARED_LAYOUT,
    **_MOMENTS,
    "columns": (WHOLE, "runs reads"),
    "centre": (REAL, "runs reads"),
    "paid": (WHOLE, "runs stages"),
    "bills": (REAL, "runs stages"),
    "sharpness": (REAL, "runs stages"),
}


class Plan(NamedTuple):
    """One run's columns, and its fit after each number of them."""

    sample: Sample
    columns: list[int]  # among the sample's, with the free ones first
    slopes: Tensor  # [columns + 1, outputs, columns], on the sample's z
    levels: Tensor  # [columns + 1, outputs]


class LinearPredictor(Predictor):
    """One run for each run of the model, or for each value of a setting."""

    _needs_classes: ClassVar[bool] = False

    columns: Tensor  # [runs, most reads], in the order of reading and padded with -1
    centre: Tensor  # [runs, most reads]: the means of those columns
    paid: Tensor  # [runs, most reads + 1]: how many of the first t columns are not free
    bills: Tensor  # [runs, most reads + 1]: what they cost
    sharpness: Tensor  # [runs, most reads + 1]: what turns the margins on them into logits
    sharpness_curves: Tensor
    sample_mean: Tensor
    sample_covariance: Tensor
    neutral: Tensor  # one output above this stands for the second class

    def forward(self, x: Any) -> Tensor:
        """Return the predictions, [rows, runs] or [rows, runs, classes], and count their reads."""
        with self._reading():
            outputs, _, dtype = self._counted(x)
            return outputs.squeeze(-1).to(dtype)

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [rows, runs, classes], and count their reads."""
        if self._coding is None:
            raise self._no_classes()
        with self._reading():
            outputs, stage, dtype = self._counted(x)
            margins = sharpness.by_class(outputs - self.neutral)
            return (margins * _at(self.sharpness, stage)[..., None]).softmax(-1).to(dtype)

    def reads(self, x: Any) -> Tensor:
        """Return how many cells of each row each run pays for, without counting them."""
        with self._reading():
            return _at(self.paid, self._predict(self._values(self._tensor(x)))[1])

    def costs(self, x: Any) -> Tensor:
        """Return what each row costs each run, without counting it."""
        with self._reading():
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

    def wanted(self, row: Tensor) -> list[int]:
        """Return the columns that the only run needs next, of a row with NaN where unread."""
        self._require_one_run("wanted")
        columns, n = [column for column in self.columns[0].tolist() if column >= 0], 0
        values, is_unread = self._values(row), row.isnan().tolist()
        while needed := columns[n : self._next_stage(values.nan_to_num(0), n)]:
            if unread := [column for column in needed if is_unread[column]]:
                return unread
            n += len(needed)
        return []

    def set_budget(self, **budgets: PerRun) -> None:
        """Change ``k`` or ``budget``, and choose each run's columns again. None lifts a limit."""
        with self._lock, self._own_mode():
            if not len(self.sample_mean):
                raise UsageError(
                    "a state of format 1 holds no moments to choose other columns from. "
                    f"Build the {type(self).__name__} again."
                )
            trial, models = self.select(range(self.n_runs)), set(self.model.tolist())
            Predictor.set_budget(trial, **budgets)
            trial._plan({model: moments.from_state(self._buffers, model) for model in models})
            with Uninterrupted():
                self._buffers.update(trial._buffers)

    # What a subclass provides.

    def _choose(self, search: selection.Search) -> list[int]:
        raise NotImplementedError

    def _fits(self, plans: list[Plan], shape: tuple[int, int], paid: Tensor) -> State:
        """Return the subclass's own state, for ``shape`` = (runs, most reads)."""
        raise NotImplementedError

    def _predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predictions [..., runs, outputs] and the columns used [..., runs]."""
        raise NotImplementedError

    def _next_stage(self, values: Tensor, n: int) -> int:
        """Return how many columns the only run needs next, given the first n ``values``."""
        raise NotImplementedError

    # What a subclass uses.

    def _build(
        self,
        model: Any,
        x: Any,
        y: Any,
        priced: tuple[Any, Any, Any],
        settings: dict[str, PerRun],
        device: Device,
    ) -> None:
        linear = linear_parts(model)
        n_models, n_outputs, d = linear.weight.shape
        Predictor.__init__(self, d, settings, device_for(device, x, linear.weight), n_models)
        if x is None and y is not None:
            raise UsageError("y holds the targets of the rows x, but no x is given.")
        self.feature_names = names_in(model) or inputs.column_names(x)
        lender = model if x is None or settings["budget"] is not None else None
        self._hold(prices_for(lender, d, priced, self.feature_names)._asdict())
        target = moments.target_of(model, y, n_outputs, self._needs_classes)
        linear, self._coding = Linear(*(part.to(self.device) for part in linear)), target.coding
        if x is None:
            samples = moments.from_own_moments(model, self.device)
        else:
            samples = moments.summarise(linear, x := self._tensor(x), target)
        self._hold(moments.as_state(samples) | {"neutral": self.cost.new_tensor(target.neutral)})
        if target.coding is not None:
            self._hold({"sharpness_curves": sharpness.fit(model, linear, x, target, samples)})
        self._plan(dict(enumerate(samples)))

    def _plan(self, samples: dict[int, Sample]) -> None:
        """Choose and fit each run's columns."""
        listed, k, d = self._price_list(), self.k, self.n_features
        n_bytes = 8 * self.sample_covariance.shape[1] * int(k.clamp(max=d).square().sum())
        memory.require(n_bytes, self.device, f"{len(k):,} runs' fits")
        plans, models = [], self.model.tolist()
        for model, limit, budget in zip(models, k.tolist(), self.budget.tolist(), strict=True):
            free, search = selection.begin(samples[model], listed, limit, budget)
            chosen = free + self._choose(search)
            plans.append(
                Plan(samples[model], chosen, *selection.nested_fits(samples[model], chosen))
            )
        most = int(k.where(k != NO_CAP, 0).clamp(1, d).max())
        shape = len(k), max(most, *(len(plan.columns) for plan in plans))
        columns, centre = self.attributes_read.new_full(shape, -1), self.cost.new_zeros(shape)
        factors = self.cost.new_ones(len(k), shape[1] + 1)
        for run, (sample, chosen, *_) in enumerate(plans):
            columns[run, : len(chosen)] = sample.columns[chosen]
            centre[run, : len(chosen)] = sample.mean[chosen]
            if len(self.sharpness_curves):
                shares = selection.explained_shares(sample, chosen)
                factors[run, : len(shares)] = sharpness.at(
                    self.sharpness_curves[models[run]], shares
                )
        paid, bills = _running_totals(listed, columns)
        order = {"columns": columns, "centre": centre, "paid": paid, "sharpness": factors}
        bills = bills.minimum(self.budget[:, None])
        self._hold(order | {"bills": bills} | self._fits(plans, shape, paid))

    def _counted(self, x: Any) -> tuple[Tensor, Tensor, torch.dtype]:
        x = self._tensor(x)
        outputs, stage = self._predict(self._values(x))
        self._count(_at(self.paid, stage), _at(self.bills, stage))
        return outputs, stage, torch.promote_types(x.dtype, self.dtype)

    def _decide(self, x: Any) -> Tensor:
        with self._reading():
            margins = sharpness.by_class(self._counted(x)[0] - self.neutral)
        if not torch.compiler.is_compiling() and (is_lost := margins.isnan()).any():
            raise PaidValueError(
                f"a cell that was read of row {int(is_lost.nonzero()[0, 0])} is not finite, so it "
                "has no class. Fill the gaps, or use an Acquirer, which takes them."
            )
        return margins.argmax(-1)

    def _values(self, x: Tensor) -> Tensor:
        """Return each run's columns less their means, [..., runs, most reads]."""
        inputs.check_width(x, self.n_features)
        values = x.to(self.device).to_dense()[..., self.columns].to(self.centre.dtype)
        return (values - self.centre).where(self.columns >= 0, 0)

    # States.

    def _check_state(self, state: State) -> None:
        super()._check_state(state)
        saving.check_range(state, "columns", -1, self.n_features - 1)
        saving.check_range(state, "sample_columns", 0, self.n_features - 1)
        saving.check_range(state, "model", 0, max(len(state["sample_covariance"]) - 1, 0))
        if state["paid"].shape[1] != state["columns"].shape[1] + 1:
            raise StateError("this state is damaged: its bills do not match its columns.")

    @classmethod
    def _from_format_1(cls, old: State, identity: saving.Identity) -> tuple[State, saving.Identity]:
        """It does not say its classes. Several outputs are numbered, and one is read as ±1."""
        n_outputs, k = old["level"].shape[-1], old["paid"][:, -1].clone()
        has_classes = n_outputs > 1 or cls._needs_classes
        coding = Coding(tuple(range(n_outputs)) if n_outputs > 1 else (-1, 1))
        new = {
            name: k.new_zeros([0] * len(axes.split()), dtype=dtype)
            for name, (dtype, axes) in _MOMENTS.items()
        }
        new |= {"k": k, "budget": torch.full_like(old["cost"], torch.inf), "model": 0 * k}
        new["sharpness"] = torch.ones_like(old["bills"])
        return old | new, identity._replace(coding=coding if has_classes else None)

    def _opened(self, state: State) -> State:
        """The first release saved no version, no prices and one output a run."""
        if "format_version" in state or not {"columns", "attributes_read"} <= state.keys():
            return self.upgraded(state)
        columns, reads = state["columns"], state["attributes_read"]
        saving.check_range(state, "columns", -1, self.n_features - 1)
        listed = price_list(self.n_features).to(columns.device)
        paid, bills = _running_totals(listed, columns)
        no_names = columns.new_tensor(list(b"null"))
        added = {"names": no_names, "cost": reads.double(), "paid": paid, "bills": bills}
        return self.upgraded(self._with_outputs(state) | listed._asdict() | added)

    def _with_outputs(self, state: State) -> State:
        raise NotImplementedError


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
