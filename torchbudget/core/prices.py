"""What reads cost: prices, panels and free columns, and limits that hold despite rounding."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.settings import Domain, SettingError

MAX_PRICE = 1e100
MONEY = Domain("must be an amount, 0 or more, or None.", lambda v: v >= 0, absent=math.inf)

# Multiples of this add exactly in float64, up to the total below.
_EXACT_UNIT = 2.0**-10
_EXACT_TOTAL = 2.0**42
# A bill over its budget by less than this share is the budget itself: 0.1 + 0.2 fits 0.3.
_ROUNDING = 2.0**-44

_NO_NAMES = "These rows have no column names: give a DataFrame, or number the columns."
_FEE = Domain(f"a fee must be from 0 to {MAX_PRICE:g}.", lambda v: 0 <= v <= MAX_PRICE)


class PriceList(NamedTuple):
    """An example's bill: each column read, and once the fee of each panel that holds one of them.

    Panels may overlap. A free column has price 0 and is in no panel.
    """

    prices: Tensor  # [features], float64
    fees: Tensor  # [panels], float64
    members: Tensor  # [panels, features], bool
    is_free: Tensor  # [features], bool

    def to(self, device: torch.device | str) -> "PriceList":
        return PriceList(*(part.to(device) for part in self))

    def among(self, columns: Tensor) -> "PriceList":
        """Return the list for a table of these columns alone."""
        return PriceList(
            self.prices[columns], self.fees, self.members[:, columns], self.is_free[columns]
        )

    def is_flat(self) -> bool:
        """Whether every paid read costs the same."""
        return not self.fees.any() and len(self.prices[~self.is_free].unique()) < 2

    def opened(self, bought: Tensor) -> Tensor:
        """Return the panels [..., panels] whose fee is paid, for ``bought`` [..., features]."""
        return bought.double() @ self.members.double().T > 0

    def bill(self, bought: Tensor) -> Tensor:
        """Return what these columns of one example cost together, [...]."""
        return (bought * self.prices).sum(-1) + (self.opened(bought) * self.fees).sum(-1)

    def next_prices(self, bought: Tensor) -> Tensor:
        """Return what each column [..., features] would add to the bill, were it not yet bought."""
        return self.prices + (~self.opened(bought) * self.fees) @ self.members.double()


def price_list(
    n_features: int,
    prices: Any = None,
    panels: Any = None,
    free: Any = None,
    names: Sequence[Any] | None = None,
) -> PriceList:
    """Check a user's ``prices``, ``panels`` and ``free``. The result is on the CPU.

    With the columns' ``names``, each may give columns by name, and a dict or a Series of prices
    is matched by them. It may leave out the free columns.
    """
    is_free = column_mask("free", free, n_features, names)
    pairs = panel_pairs(panels)
    members = is_free.new_zeros(len(pairs), n_features)
    fees = is_free.new_zeros(len(pairs), dtype=torch.float64)
    for panel, (columns, fee) in enumerate(pairs):
        members[panel] = column_mask("panels", columns, n_features, names) & ~is_free
        fees[panel] = _fee(fee)
    prices = _in_column_order(prices, names, is_free)
    prices = _checked_prices(prices, n_features, names).cpu().masked_fill(is_free, 0)
    return PriceList(prices, fees, members, is_free)


def within(bill: Tensor, budget: Tensor | float) -> Tensor:
    """Whether each bill fits its budget. Report one that does as the lesser of the two."""
    return bill <= budget * (1 + _ROUNDING)


def has_names(prices: Any, panels: Any, free: Any) -> bool:
    """Return whether any of these terms gives a column by its name."""
    named = [*(prices.keys() if hasattr(prices, "keys") else ()), *column_list("free", free)]
    named += [name for columns, _ in panel_pairs(panels) for name in column_list("panels", columns)]
    return any(isinstance(column, str) for column in named)


def stated_terms(n_features: int, prices: Any, panels: Any, free: Any) -> dict[str, Any]:
    """Return the terms as plain values, for a state's header. Names stay names."""
    if not has_names(prices, panels, free):
        listed = price_list(n_features, prices, panels, free)
        members = (row.nonzero().flatten().tolist() for row in listed.members)
        return {
            "prices": None if prices is None else listed.prices.tolist(),
            "panels": list(zip(members, listed.fees.tolist(), strict=True)),
            "free": listed.is_free.nonzero().flatten().tolist(),
        }
    if has_names(prices, None, None):
        names = list(prices.keys())
        amounts = price_list(len(names), prices, names=names).prices
        prices = dict(zip(names, amounts.tolist(), strict=True))
    elif prices is not None:
        prices = price_list(n_features, prices).prices.tolist()
    pairs = [(column_list("panels", columns), _fee(fee)) for columns, fee in panel_pairs(panels)]
    columns = list(dict.fromkeys(column_list("free", free)))
    if len({type(column) for column in columns}) > 1:
        raise SettingError("free", free, "give all its columns by name, or all by number.")
    return {"prices": prices, "panels": pairs, "free": columns}


def _fee(fee: Any) -> float:
    return _FEE.check("panels", fee.tolist() if hasattr(fee, "tolist") else fee)


def panel_pairs(panels: Any) -> list[tuple[Any, Any]]:
    """Return (columns, fee) for each panel. A dict's keys are the panels' own names."""
    listed = panels.values() if isinstance(panels, Mapping) else panels
    try:
        return [] if panels is None else [(columns, fee) for columns, fee in listed]
    except (TypeError, ValueError):
        reason = "must be a list of (columns, fee), such as [([4, 5], 2.1)]."
        raise SettingError("panels", panels, reason) from None


def _in_column_order(prices: Any, names: Sequence[Any] | None, is_free: Tensor) -> Any:
    """Return a dict or a Series as a list. A Series goes by position only if no name can match."""
    if not hasattr(prices, "keys"):
        return prices
    keys, numbers = list(prices.keys()), range(len(is_free))
    has_names = any(isinstance(key, str) for key in keys)
    if names is None or not (has_names or set(keys) == set(names)):
        if not isinstance(prices, Mapping) and (has_names or set(keys) != set(numbers)):
            return prices
        if has_names:
            raise SettingError("prices", prices, _NO_NAMES)
        names = numbers
    given, known = dict(prices.items()), set(names)
    paid = [name for name, free in zip(names, is_free.tolist(), strict=True) if not free]
    faults = {
        "has no price for": [name for name in paid if name not in given],
        "has no column for": [key for key in keys if key not in known],
        "repeats": [key for key, count in Counter(keys).items() if count > 1],
    }
    if said := [f"{fault} {which[:5]}" for fault, which in faults.items() if which]:
        raise SettingError("prices", given, f"it {' and '.join(said)}.")
    return [given.get(name, 0.0) for name in names]


def _checked_prices(prices: Any, n_features: int, names: Sequence[Any] | None) -> Tensor:
    """Return one float64 price a column. With none given, each costs 1."""
    if prices is None:
        return torch.ones(n_features, dtype=torch.float64, device="cpu")
    try:
        checked = inputs.as_tensor(prices, "prices").detach().to(torch.float64, copy=True)
    except ValueError:
        raise SettingError("prices", prices, "must be a list of numbers, one a column.") from None
    if checked.shape != (n_features,):
        reason = f"must hold one price for each of the {n_features} columns."
        raise SettingError("prices", prices, reason)
    is_valid = (checked >= 0) & (checked <= MAX_PRICE)
    if not is_valid.all():
        column = int(is_valid.byte().argmin())
        which = f"column {column if names is None else names[column]!r} has {checked[column]}"
        reason = f"each must be from 0 to {MAX_PRICE:g}, but {which}."
        raise SettingError("prices", prices, reason)
    return checked


def rounding_slack(prices: Tensor, limit: Tensor) -> Tensor:
    """Return the share of each limit [runs] that one addition of a price may lose to rounding."""
    is_exact = (prices % _EXACT_UNIT == 0).all() & (limit <= _EXACT_TOTAL)
    return ~is_exact * torch.full_like(limit, 2 * torch.finfo(limit.dtype).eps)


def column_mask(
    name: str, columns: Any, n_features: int, names: Sequence[Any] | None = None
) -> Tensor:
    """Check a user's columns, by number or by name, and return them as [features] on the CPU."""
    places, numbers = {column: place for place, column in enumerate(names or ())}, []
    for column in column_list(name, columns):
        if isinstance(column, str):
            if column not in places:
                reason = f"{column!r} is not one of the columns."
                raise SettingError(name, columns, reason + f" {_NO_NAMES}" * (names is None))
            column = places[column]
        is_whole = isinstance(column, Integral) and not isinstance(column, bool)
        if not (is_whole and 0 <= column < n_features):
            reason = f"columns are numbered from 0 to {n_features - 1}, so {column!r} is not one."
            raise SettingError(name, columns, reason)
        numbers.append(column)
    mask = torch.zeros(n_features, dtype=torch.bool, device="cpu")
    mask[numbers] = True
    return mask


def column_list(name: str, columns: Any) -> list[Any]:
    """Return the columns in a list, in one name, or that are true in a dict or a Series."""
    if columns is None:
        return []
    try:
        if hasattr(columns, "keys") and not hasattr(columns, "columns"):
            flags = dict(columns.items())
            is_mask = all(isinstance(flag, bool | np.bool_) for flag in flags.values())
            if is_mask or isinstance(columns, Mapping):
                columns = [column for column, flag in flags.items() if flag]
        columns = [columns] if isinstance(columns, str) else columns
        return [column.item() if hasattr(column, "item") else column for column in columns]
    except (TypeError, ValueError, RuntimeError):
        reason = "must give its columns as a list of numbers or names."
        raise SettingError(name, columns, reason) from None
