"""AdaptiveMoments' terms of purchase: prices, panels, free columns, and limits in money."""

from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions, RowStepper
from torchbudget.attributes.solved import SolvedLearner
from torchbudget.core.errors import UsageError, warn
from torchbudget.core.prices import (
    MAX_PRICE,
    MONEY,
    PriceList,
    has_names,
    price_list,
    rounding_slack,
    stated_terms,
    within,
)
from torchbudget.core.saving import Identity, StateError
from torchbudget.core.settings import NO_CAP, STREAM_LENGTH, Domain, PerRun, SettingError, broadcast
from torchbudget.engines.moments import draws, formulas, parts

Panels = Sequence[tuple[Sequence[int | str], float]]

_READS = Domain("must be a whole number, 1 or more, or None.", lambda v: v >= 1, True, NO_CAP)
_WELL_BELOW = 0.6  # of the money that an example could spend


class PayingLearner(SolvedLearner):
    """A learner whose reads have prices."""

    _domains = {"k": _READS, "n_examples": STREAM_LENGTH, "budget": MONEY, "max_cost": MONEY}
    _budgets = ("prices", "panels", "free", "budget", "max_cost")
    _lists = ("prices", "panels", "free")
    _common = ("prices", "_fees", "_members", "_is_free")

    k: Tensor
    n_examples: Tensor
    budget: Tensor
    max_cost: Tensor
    cost: Tensor  # [runs]: the money spent so far
    prices: Tensor  # these four are a PriceList
    _fees: Tensor
    _members: Tensor
    _is_free: Tensor

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        terms: tuple[Any, Panels | None, Sequence[int | str] | None, str],
        /,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, settings, **options)
        prices, panels, free, empty = terms
        if empty not in ("raise", "skip"):
            raise SettingError("empty", empty, 'must be "raise" or "skip".')
        self._options |= stated_terms(self.n_features, prices, panels, free) | {"empty": empty}
        self._take_terms(self._resolved(self._stated_names()))
        if not self._lacks_names():
            self._check_budget(self.budget)
            self._warn_of_unspent_money()
        self._add_state("cost")

    def price_list(self) -> PriceList:
        return PriceList(self.prices, self._fees, self._members, self._is_free)

    def set_budget(self, **budgets: PerRun) -> None:
        if "budget" in budgets and not self._lacks_names():
            self._check_budget(
                broadcast({"budget": budgets["budget"]}, self._all_domains())["budget"]
            )
        super().set_budget(**budgets)

    @property
    def _skips_empty(self) -> bool:
        return self._options["empty"] == "skip"

    @property
    def _has_terms(self) -> bool:
        """Whether the buying is more than the kernels can do."""
        return bool(self._options["panels"] or self._options["free"] or self._skips_empty)

    # Terms that name columns wait for the first DataFrame, whose order the columns then take.

    def _terms_changed(self) -> None:
        raise NotImplementedError

    def _stated_terms(self) -> list[Any]:
        return [self._options[name] for name in ("prices", "panels", "free")]

    def _stated_names(self, prices: Any = None) -> list[str] | None:
        """Rows with no names are in the order of the prices, if those name every column."""
        prices = prices or self._options["prices"]
        return list(prices) if isinstance(prices, dict) and len(prices) == self.n_features else None

    def _lacks_names(self) -> bool:
        return not (self.feature_names or self._stated_names()) and has_names(*self._stated_terms())

    def _resolved(self, names: list[str] | None) -> PriceList:
        prices, panels, free = self._stated_terms()
        if names is None and has_names(prices, panels, free):
            return price_list(self.n_features)
        return price_list(self.n_features, prices, panels, free, names)

    def _take_terms(self, listed: PriceList) -> None:
        with self._own_mode():
            for name, part in zip(PayingLearner._common, listed, strict=True):
                self.register_buffer(name, part.to(self.device, copy=True), name == "prices")
        self._prepared.clear()

    def _known_names(self, names: list[str] | None) -> list[str] | None:
        if self.feature_names or not has_names(*self._stated_terms()):
            return super()._known_names(names)
        names = self._stated_names() if names is None or self._has_learnt() else names
        if names is None:
            raise UsageError(
                "prices, panels or free name columns, but the learner does not know the names yet. "
                "Start with a DataFrame, if only an empty one: learner.teach(frame[:0], [])."
            )
        if len(names) == self.n_features:
            self._check_budget(self.budget, self._resolved(names).to(self.device))
        return names

    def _take_names(self, names: list[str] | None) -> None:
        if names != self.feature_names and has_names(*self._stated_terms()):
            self._take_terms(self._resolved(names))
            if not self._has_learnt():
                self._terms_changed()
        super()._take_names(names)

    def _stepper(self) -> RowStepper:
        if "stepper" not in self._prepared:
            self._known_names(None)
        return super()._stepper()

    def _check_identity(self, identity: Identity) -> None:
        try:
            self._loaded_terms(identity)
        except SettingError as error:
            raise StateError(f"this state has {error}") from None

    def _loaded_terms(self, identity: Identity) -> PriceList | None:
        stated = self._options | identity.options
        terms = stated["prices"], stated["panels"], stated["free"]
        if not has_names(*terms):
            return None
        names = identity.feature_names or self._stated_names(terms[0])
        return price_list(self.n_features, *terms, names) if names else price_list(self.n_features)

    def _loaded(self, state: dict[str, Tensor], identity: Identity) -> None:
        if (listed := self._loaded_terms(identity)) is not None:
            self._take_terms(listed._replace(prices=state["prices"]))
        super()._loaded(state, identity)

    def _lone_prices(self, listed: PriceList | None = None) -> Tensor:
        """Return what each column costs by itself, with infinity for one that is never drawn."""
        prices, fees, members, is_free = listed or self.price_list()
        if self._options["panels"]:
            prices = (prices + fees @ members.double()) * (1 - draws.ROUNDING)
        return prices.masked_fill(is_free, torch.inf)

    def _read_rates(self) -> Tensor:
        """For a given sum, errors of 1/reads add up to least when reads follow 1/√price."""
        prices = self.prices
        if self._options["panels"]:
            prices = (
                prices + self._fees / self._members.sum(1).clamp_min(1) @ self._members.double()
            )
        # A column of price 0 still takes one of the k reads.
        return (formulas.ratio(prices, prices.mean()) + 0.01).rsqrt().masked_fill(self._is_free, 0)

    def _settings(self) -> parts.Settings:
        sorted_prices, by_price = self._lone_prices().sort(stable=True)
        budget = self.budget.clamp(max=torch.finfo(torch.float64).max)
        amounts = torch.cat([self.prices, self._fees])
        cheapest_first = self.prices.masked_fill(self._is_free, torch.inf).sort().values.cumsum(0)
        most = torch.searchsorted(cheapest_first * (1 - draws.ROUNDING), budget, right=True)
        return self._gather(
            parts.Settings,
            reads=self.k.where(self.k < NO_CAP, most).clamp(1, self.n_features),
            budget=budget,
            budget_slack=rounding_slack(amounts, budget),
            cost_slack=rounding_slack(amounts, self.max_cost),
            by_price=by_price,
            sorted_prices=sorted_prices,
            read_rates=self._read_rates()[by_price],
        )

    def _terms(self, by_price: Tensor) -> parts.Purchases | None:
        if not self._has_terms:
            return None
        free = by_price[self.n_features - len(self._options["free"]) :]
        members = self._members[:, by_price].double()
        return parts.Purchases(free, self.prices[by_price], self._fees, members, self._skips_empty)

    def _bill(self, columns: list[int]) -> tuple[int, Tensor]:
        """Return how many of one example's columns are paid for, and their price."""
        bought = torch.zeros_like(self._is_free)
        bought[columns] = True
        bill = torch.minimum(self.price_list().bill(bought), self.budget)
        return len(columns) - len(self._options["free"]), bill

    def _check_budget(self, budget: Tensor, listed: PriceList | None = None) -> None:
        least, cheapest = float(budget.min()), float(self._lone_prices(listed).min())
        if least < cheapest and not self._options["free"]:
            raise SettingError("budget", least, f"buys nothing: the lowest price is {cheapest:g}.")

    def _warn_of_unspent_money(self) -> None:
        limited = self.budget.isfinite() & (self.k < self.n_features)
        if not limited.any():
            return
        k, budget = torch.stack([self.k.double(), self.budget])[:, limited].unique(dim=1)[:, :100]
        affordable = within(self._lone_prices(), budget[:, None])
        weight = self._read_rates() * affordable
        mean_price = formulas.ratio(
            weight @ self._lone_prices().nan_to_num(posinf=0), weight.sum(1)
        )
        usual, possible = k * mean_price, torch.minimum(budget, self.price_list().bill(affordable))
        for run in ((usual < _WELL_BELOW * possible) & (k < affordable.sum(1))).nonzero()[:1, 0]:
            warn(
                f"k = {k[run]:.0f} reads cost about {usual[run]:.3g} an example, well below "
                f"budget = {budget[run]:g}. Pass k=None to buy as many as the budget allows."
            )

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if not ((state["prices"] >= 0) & (state["prices"] <= MAX_PRICE)).all():
            raise StateError(f"this state is damaged: prices is not from 0 to {MAX_PRICE:g}.")
