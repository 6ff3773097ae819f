"""A user's four functions for one value of k, checked and ready to be called on many runs."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from torchbudget.core.errors import warn
from torchbudget.engines.own import batching
from torchbudget.user_code import own

# What each function may name, besides the parameters, the state, `n_features` and `k`.
OFFERED = {
    "start": ("step",),
    "choose": ("step", "uniform"),
    "update": ("step", "uniform", "columns", "values", "y"),
    "linear": ("step",),
}
ARGUMENTS = {"n_features", "k", *OFFERED["update"]}
_WARNED: set[type] = set()


class Recipe:
    """``backend="reference"`` calls the user's code at every step, where the others trace it."""

    def __init__(
        self, cls: Any, n_features: int, k: int, device: torch.device, backend: str
    ) -> None:
        self.cls, self.k, self._device = cls, k, device
        self._sizes = {"n_features": n_features, "k": k}
        self.column_type = torch.int64  # reals will do, if they are whole
        self._traces = backend != "reference"
        self._batched: dict[str, tuple[tuple[str, ...], batching.OneRun]] = {}
        self._like: dict[str, Tensor] = {}  # one run's state
        self._changed: list[str] = []  # the keys that `update` returns

    def start(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return each run's first state, from its parameters and a ``step`` of 0."""
        names = own.arguments(self.cls, "start", [*given, *self._sizes])
        per_run = torch.stack([given["step"], *(given[n] for n in names if n in given)], 1)
        distinct, which = per_run.unique(dim=0, return_inverse=True)
        keys = ["step", *(name for name in names if name in given)]
        states = [self._first_state(dict(zip(keys, run, strict=True))) for run in distinct]
        if len({str({key: value.shape for key, value in s.items()}) for s in states}) > 1:
            raise self._error("start", "must give every run a state of the same keys and shapes.")
        return {key: torch.stack([s[key] for s in states])[which] for key in states[0]}

    def prepare(
        self, members: tuple[str, ...], parameters: dict[str, Tensor], state: dict[str, Tensor]
    ) -> None:
        """Try each function on made-up data, and batch it."""
        self._like = {key: values[0] for key, values in state.items()}
        n_runs, real = (
            len(next(iter(state.values()))),
            {"dtype": torch.float64, "device": self._device},
        )
        uniform = (torch.arange(self.k, **real) + 0.5).div(self.k).repeat(n_runs, 1)  # type: ignore[call-overload]
        ones = torch.ones_like(uniform[:, 0])
        made_up = {"step": ones, "uniform": uniform, "values": uniform / 2, "y": ones}
        made_up["columns"] = (uniform * self._sizes["n_features"]).long()
        for member in members:
            self._batch(member, parameters | state | {n: made_up[n] for n in OFFERED[member]})

    def choose(self, given: dict[str, Tensor]) -> Tensor:
        return self._call("choose", given)[0]

    def update(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._changed, self._call("update", given), strict=True))

    def linear(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return self._call("linear", given)

    def _call(self, member: str, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        names, function = self._batched[member]
        return function(*[given[name] for name in names])

    def _batch(self, member: str, given: dict[str, Tensor]) -> None:
        wanted = own.arguments(self.cls, member, [*given, *self._sizes])
        names = tuple(dict.fromkeys(["step", *(name for name in wanted if name in given)]))
        sizes = {name: size for name, size in self._sizes.items() if name in wanted}

        def one_run(*values: Tensor) -> tuple[Tensor, ...]:
            named = {n: value for n, value in zip(names, values, strict=True) if n in wanted}
            with batching.UserCode(self._device, named.get("columns")):
                result = getattr(self.cls, member)(**named, **sizes)
            return getattr(self, f"_checked_{member}")(result)

        examples = [given[name] for name in names]
        with own.blamed(self.cls, member), torch.inference_mode(False), torch.no_grad():
            trials = [[example[0].clone() for example in examples] for _ in range(2)]
            first, second = (one_run(*trial) for trial in trials)
        function = batching.vectorised(one_run, [value._version > 0 for value in trials[0]])
        try:
            if not all(map(_same, first, second)):
                raise RuntimeError("it gives other results for the same arguments")
            if self._traces and member != "linear":
                function = batching.traced(function, examples)
            else:
                function(*examples)
        except (RuntimeError, TypeError, ValueError) as error:
            function = batching.looped(one_run)
            self._warn(member, str(error))
        self._batched[member] = names, function

    def _warn(self, member: str, cause: str) -> None:
        if self._traces and self.cls not in _WARNED:
            _WARNED.add(self.cls)
            warn(
                f"{self.cls.__name__}.{member} cannot be batched, so it runs once for each run, "
                f"which is far slower. The cause: {cause.partition('. ')[0]}."
            )

    def _first_state(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        with batching.UserCode(self._device):
            state = own.call(self.cls, "start", given | self._sizes)
        if not isinstance(state, dict) or not state:
            raise self._error("start", f"must return the state as a dict, but returned {state!r}.")
        for key in state:
            if not str(key).isidentifier() or key in ARGUMENTS or key in self.cls.defaults:
                cause = f"returned the key {key!r}, but a key must be a name of its own."
                raise self._error("start", f"{cause} Rename it.")
        return {key: self._tensor("start", key, value) for key, value in state.items()}

    def _checked_choose(self, result: Any) -> tuple[Tensor]:
        if isinstance(result, list | tuple | range):
            result = torch.stack([self._tensor("choose", "a column", c).double() for c in result])
        columns = self._tensor("choose", "the columns", result)
        if columns.shape != (self.k,) and (self.k, columns.shape) != (1, ()):
            cause = f"must return k = {self.k} columns, but returned shape {list(columns.shape)}."
            raise self._error("choose", cause)
        self.column_type = columns.dtype if columns.is_floating_point() else self.column_type
        return (columns.reshape(self.k),)

    def _checked_update(self, result: Any) -> tuple[Tensor, ...]:
        if not isinstance(result, dict) or not result:
            cause = f"must return the new state as a dict, but returned {type(result).__name__}."
            raise self._error("update", cause)
        if unknown := [key for key in result if key not in self._like]:
            raise self._error("update", f"returned the key {unknown[0]!r}, which start did not.")
        self._changed = self._changed or list(result)
        if set(result) != set(self._changed):
            raise self._error("update", "must return the same keys at every step.")
        return tuple(self._fitted("update", k, result[k], self._like[k]) for k in self._changed)

    def _checked_linear(self, result: Any) -> tuple[Tensor, ...]:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._error("linear", "must return a pair: the weight and the bias.")
        zeros = torch.zeros(self._sizes["n_features"], dtype=torch.float64, device=self._device)
        parts = zip(("the weight", "the bias"), result, (zeros, zeros[0]), strict=True)
        return tuple(self._fitted("linear", *part) for part in parts)

    def _fitted(self, member: str, name: str, given: Any, like: Tensor) -> Tensor:
        value = self._tensor(member, name, given)
        if value.shape != like.shape and not value.numel() == like.numel() == 1:
            shapes = f"shape {list(value.shape)} for {name}, which must be {list(like.shape)}"
            raise self._error(member, f"returned {shapes}.")
        if value.is_floating_point() and not like.is_floating_point() and type(given) is not int:
            raise self._error(member, f"returned reals for {name}, which started as {like.dtype}.")
        return value.to(like.dtype).reshape(like.shape)

    def _tensor(self, member: str, name: str, value: Any) -> Tensor:
        """Reals and Python's numbers become float64, and other integers int64."""
        if not isinstance(value, Tensor):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                value = torch.tensor(
                    value, dtype=torch.bool if type(value) is bool else torch.float64
                )
        if not isinstance(value, Tensor) or value.is_complex():
            raise self._error(member, f"returned {value!r} for {name}, which must hold reals.")
        wide = torch.float64 if value.is_floating_point() else torch.int64
        return value.to(self._device, torch.bool if value.dtype == torch.bool else wide)

    def _error(self, member: str, cause: str) -> own.LearnerError:
        return own.LearnerError(self.cls, member, cause)


def _same(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a != a) & (b != b)).all())
