"""The query rules. Each is plain arithmetic, so torch, numba and Triton all run the same one.

A rule sees the margin m, the variance v = xᵀPx, the row's squared norm, the number N of rows
stored, a uniform coin, and a level: the threshold times the rule's clock and the budget's
steering. A rule must not turn from yes to no as v grows: screening relies on that.
"""

from typing import Any


def always(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    return norm >= 0


def small_margin(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    return stored * m * m <= level * norm * (1 + v) * (1 + v)


def margin_against_coin(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    # coin < level / (level + |m| / (1 + v))
    bar = level * (1 - coin) * (1 + v)
    return (coin * m < bar) & (-coin * m < bar)


def large_variance(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    return level * v > 1 + v


def margin_within_variance(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    return m * m <= level * v


def coin_alone(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    return coin < level


def small_angle(m: Any, v: Any, norm: Any, stored: Any, level: Any, coin: Any) -> Any:
    # The level carries ‖w‖ and the halvings.
    return m * m <= level * level * norm


RULES = (
    always,
    small_margin,
    margin_against_coin,
    large_variance,
    margin_within_variance,
    coin_alone,
    small_angle,
)
(
    ALWAYS,
    SMALL_MARGIN,
    MARGIN_AGAINST_COIN,
    LARGE_VARIANCE,
    MARGIN_WITHIN_VARIANCE,
    COIN_ALONE,
    SMALL_ANGLE,
) = range(len(RULES))
