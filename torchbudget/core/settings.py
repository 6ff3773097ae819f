"""Hyper-parameters that take one value a run: grids, allowed ranges and broadcasting."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.errors import SettingError as SettingError

PerRun: TypeAlias = float | Sequence[float | None] | np.ndarray | Tensor | None

MAX_RUNS = 10_000_000
NO_CAP = 2**63 - 1


@dataclass(frozen=True)
class Domain:
    """The values that one hyper-parameter may take."""

    expected: str
    accepts: Callable[[Any], bool]
    whole: bool = False
    absent: float | None = None  # what None is stored as, where None is allowed

    def check(self, name: str, value: object) -> float:
        if value is None and self.absent is not None:
            return self.absent
        if isinstance(value, Real) and not isinstance(value, bool):
            number: Any = value
            if self.whole and (isinstance(value, Integral) or float(value).is_integer()):
                number = int(number)
            fits = not self.whole or (isinstance(number, int) and -(2**63) <= number < 2**63)
            if fits and self.accepts(number):
                return number
        raise SettingError(name, value, self.expected)

    def as_given(self, values: Any) -> Any:
        """Return a tensor of stored values as a caller would write them."""
        if not isinstance(values, Tensor):
            return values
        return [None if value == self.absent else value for value in values.flatten().tolist()]


class _Column(list[Any]):
    """A list that ``grid`` made. An option that runs share takes the value that it repeats."""


POSITIVE = Domain("must be a finite number above 0.", lambda v: 0 < v < math.inf)
NON_NEGATIVE = Domain("must be a finite number, 0 or more.", lambda v: 0 <= v < math.inf)
COUNT = Domain("must be a whole number, 0 or more.", lambda v: v >= 0, whole=True)
CAP = Domain("must be a whole number, 0 or more, or None.", lambda v: v >= 0, True, NO_CAP)
STREAM_LENGTH = Domain("must be a whole number above 0, or None.", lambda v: v > 0, True, 0)
SEED = Domain("must be a whole number below 2**63.", lambda _: True, whole=True)


def check_switch(name: str, value: object) -> bool:
    if value not in (False, True):
        raise SettingError(name, value, "must be true or false.")
    return bool(value)


def grid(**axes: Any) -> dict[str, Any]:
    """Return every combination of the given values as equal-length lists; the last varies fastest.

    >>> grid(k=[2, 4], seed=range(2), lam=10)
    {'k': [2, 2, 4, 4], 'seed': [0, 1, 0, 1], 'lam': [10, 10, 10, 10]}
    """
    values = {name: _as_sequence(name, axis) for name, axis in axes.items()}
    _check_size(math.prod(map(len, values.values())))
    columns = zip(*itertools.product(*values.values()), strict=True)
    return {name: _Column(column) for name, column in zip(values, columns, strict=True)}


def taking_grids(init: Callable[..., None]) -> Any:
    """Let a learner's constructor take a grid in which its shared options have one value."""
    shared = {*inspect.signature(init).parameters, "dtype", "device", "backend"}

    @functools.wraps(init)
    def wrapped(self: Any, *given: Any, **named: Any) -> None:
        for name, values in named.items():
            is_per_run = self._takes_any_parameter and name not in shared
            if isinstance(values, _Column) and not is_per_run and name not in self._all_domains():
                if any(value is not values[0] for value in values):
                    reason = "all runs share this option. Build a learner for each value, or sweep."
                    raise SettingError(name, sorted(set(map(str, values))), reason)
                named[name] = values[0]
        init(self, *given, **named)

    return wrapped


def broadcast(values: Mapping[str, PerRun], domains: Mapping[str, Domain]) -> dict[str, Tensor]:
    """Check each setting against its domain and return it as a [runs] tensor."""
    given = {name: _as_sequence(name, value) for name, value in values.items()}
    lengths = {name: len(items) for name, items in given.items() if len(items) > 1}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"each parameter takes one value, or one for each run, but the lengths are {lengths}. "
            "For every combination, pass **torchbudget.grid(...)."
        )
    n_runs = max(lengths.values(), default=1)
    _check_size(n_runs)
    tensors = {}
    for name, items in given.items():
        domain = domains[name]
        checked = [domain.check(name, item) for item in items]
        dtype = torch.int64 if domain.whole else torch.float64
        tensors[name] = torch.tensor(checked, dtype=dtype, device="cpu").expand(n_runs).clone()
    return tensors


def _as_sequence(name: str, value: Any) -> Sequence[Any]:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    items = value if isinstance(value, Sequence) else list(value)
    if not items:
        raise SettingError(name, value, "needs at least one value.")
    if isinstance(items, range) or not any(isinstance(item, Tensor) for item in items):
        return items
    return [item.tolist() if isinstance(item, Tensor) else item for item in items]


def _check_size(n_runs: int) -> None:
    if n_runs > MAX_RUNS:
        raise ValueError(f"that is {n_runs:,} runs; one learner holds at most {MAX_RUNS:,}.")
