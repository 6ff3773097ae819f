"""The values that one key of a spec takes: a list, an even spread over a range, or random draws."""

import math
import zlib
from typing import Any

import numpy as np

from torchbudget.core.settings import Domain
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.settings import Draws
from torchbudget.sweep.spec.writing import shown

MAX_VALUES = 100_000
_SCALES = ("log", "linear")
_SEARCH_SALT = 0x736561726368
_DIGITS = 12  # so that 0.1 is the same value in every spread, on every machine


def axis(value: Any, takes_list: bool, place: str) -> list[Any]:
    if not isinstance(value, list) or (takes_list and not any(isinstance(v, list) for v in value)):
        return [value]
    if not value:
        raise SweepError(f"{place} = []: an axis needs at least one value.")
    return value


def is_range(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint((*_SCALES, "n"))


def is_count(value: Any) -> bool:
    return type(value) is int and 1 <= value <= MAX_VALUES


def from_range(
    value: dict[str, Any], key: str, place: str, whole: Domain | None, samples: int | None = None
) -> list[Any]:
    """Return ``n`` values over a range, or ``samples`` draws from one that has no ``n``.

    Args:
        whole: The whole numbers that the key takes, if it takes no others.
    """
    if fault := _fault(value, samples):
        raise SweepError(f"{place} = {shown(value)}: {fault}")
    low, high = sorted(value.get("log") or value["linear"])
    if "n" in value:
        shares, margin = np.linspace(0, 1, value["n"]), 0.0
    else:
        # Each key has a stream of its own, so more samples or more keys leave its draws alone.
        bits = np.random.PCG64([_SEARCH_SALT, zlib.crc32(key.encode())]).random_raw(samples)
        shares = np.asarray(bits) / 2.0**64
        margin = 0.5 if whole and (low >= 1 or "linear" in value) else 0.0
    start, stop = low - margin, high + margin  # an end is then as likely as its neighbour
    if "log" in value:
        points = np.exp(math.log(start) * (1 - shares) + math.log(stop) * shares)
    else:
        points = start * (1 - shares) + stop * shares
        points[abs(points) < 1e-14 * max(abs(start), abs(stop))] = 0
    values: list[Any] = [float(f"{point:.{_DIGITS}g}") for point in points.tolist()]
    if whole:
        values = [_nearest(point, whole, low, high) for point in values]
    return list(dict.fromkeys(values)) if "n" in value else Draws(values)


def _fault(value: dict[str, Any], samples: int | None) -> str | None:
    scales = [key for key in value if key != "n"]
    if len(scales) != 1 or scales[0] not in _SCALES:
        return "a range is {log = [a, b], n = 9} or {linear = [a, b], n = 9}."
    ends = value[scales[0]]
    if not (isinstance(ends, list) and len(ends) == 2 and all(map(_is_finite, ends))):
        return f"{scales[0]} must be two finite numbers, the ends of the range."
    if scales[0] == "log" and min(ends) <= 0:
        return "the ends of a log range must be above 0."
    if "n" in value and not (is_count(value["n"]) and value["n"] > 1):
        return f"n must be a whole number from 2 to {MAX_VALUES:,}."
    if "n" not in value and samples is None:
        return "add n for an axis of n values, or `samples` to a learner for random search."
    return None


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _nearest(point: float, whole: Domain, low: float, high: float) -> int:
    """Return the nearest number that the key takes, such as an even one for AER's k."""
    near = sorted(range(math.floor(point) - 1, math.floor(point) + 3), key=lambda n: abs(n - point))
    return next((n for n in near if low <= n <= high and whole.accepts(n)), near[0])
