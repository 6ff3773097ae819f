"""The prices of columns, and keeping sums of them under a limit despite rounding."""

import math
from typing import Any

import torch
from torch import Tensor

from torchbudget import inputs
from torchbudget.settings import Domain, SettingError

MAX_PRICE = 1e100
MONEY = Domain("must be an amount, 0 or more, or None.", lambda v: v >= 0, absent=math.inf)

# Multiples of this add exactly in float64, up to the total below.
_EXACT_UNIT = 2.0**-10
_EXACT_TOTAL = 2.0**42


def check_prices(prices: Any, n_features: int) -> Tensor:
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
        reason = f"each must be from 0 to {MAX_PRICE:g}, but column {column} has {checked[column]}."
        raise SettingError("prices", prices, reason)
    return checked


def rounding_slack(prices: Tensor, limit: Tensor) -> Tensor:
    """Return the share of each limit [runs] that one addition of a price may lose to rounding."""
    is_exact = (prices % _EXACT_UNIT == 0).all() & (limit <= _EXACT_TOTAL)
    return ~is_exact * torch.full_like(limit, 2 * torch.finfo(limit.dtype).eps)
