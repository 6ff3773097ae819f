"""What every predictor on a budget has: limits, a price list, and counters of what it paid."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import torch
from torch import Tensor

from torchbudget.core import inputs, saving
from torchbudget.core.devices import device_for
from torchbudget.core.errors import UsageError
from torchbudget.core.prices import MAX_PRICE, MONEY, PriceList
from torchbudget.core.runs import Runs
from torchbudget.core.saving import StateError
from torchbudget.core.settings import CAP, COUNT, PerRun, broadcast

Fetch: TypeAlias = Callable[[int, list[int]], Any]
State: TypeAlias = dict[str, Tensor]
# Each tensor's type, and then its axes by name or by length.
Layout: TypeAlias = dict[str, tuple[torch.dtype, str]]

REAL, WHOLE, FLAG = torch.float64, torch.int64, torch.bool
SHARED_LAYOUT: Layout = {
    "prices": (REAL, "features"),
    "fees": (REAL, "panels"),
    "members": (FLAG, "panels features"),
    "is_free": (FLAG, "features"),
    "model": (WHOLE, "runs"),
    "attributes_read": (WHOLE, "runs"),
    "cost": (REAL, "runs"),
}


class Predictor(Runs):
    """Runs that each predict an example from some of its cells, and count what they paid."""

    _family = "prediction"
    _domains = {"k": CAP, "budget": MONEY}
    _budgets: ClassVar[tuple[str, ...]] = ("k", "budget")
    _lists: ClassVar[tuple[str, ...]] = ("prices", "panels", "free")
    _layout: ClassVar[Layout] = SHARED_LAYOUT  # all the state but the per-run parameters

    k: Tensor
    budget: Tensor
    prices: Tensor
    fees: Tensor
    members: Tensor
    is_free: Tensor
    model: Tensor  # [runs]: the run of the trained model that each is built from
    attributes_read: Tensor  # [runs], over all predictions so far
    cost: Tensor  # [runs], likewise

    def __init_subclass__(cls, version: int | None = None) -> None:
        super().__init_subclass__(version)
        cls._common = tuple(name for name, (_, axes) in cls._layout.items() if "runs" not in axes)
        cls._resizable = tuple(name for name, (_, axes) in cls._layout.items() if axes != "runs")

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        device: torch.device,
        n_models: int,
    ) -> None:
        """Start with one run for each run of the model, or for each value of a setting."""
        settings, domains = {"seed": 0} | settings, self._run_domains()
        models = {"the model's runs": range(n_models)}
        per_run = broadcast(models | settings, domains | dict.fromkeys(models, COUNT))
        model = per_run.pop("the model's runs")
        given = {name: domains[name].as_given(values) for name, values in per_run.items()}
        super().__init__(n_features, given, torch.float32, device)
        for name, (dtype, axes) in self._layout.items():
            shape = [self.n_runs] if axes == "runs" else [0] * len(axes.split())
            self.register_buffer(name, torch.zeros(shape, dtype=dtype, device=self.device))
        self.model.copy_(model)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], using: Iterable[Any] = ()) -> Self:
        """Return the predictor that was saved, on its state's device. ``using`` has its policy."""
        own = cls.upgraded(state)
        identity, device = saving.read_identity(own), device_for(None, own.get("cost"))
        if identity.name != cls.__name__:
            raise StateError(f"this is not a state of {cls.__name__}, but of {identity.name}.")
        return cls.rebuilt(saving.Saved(identity, own, None, list(using), None, "auto", device))

    @classmethod
    def upgraded(cls, state: Mapping[str, Tensor]) -> State:
        """Return a state in today's format. One of format 1 has no header, and other keys."""
        if "learner" in state:
            return dict(state)
        try:
            old = {name: part.detach() for name, part in state.items()}
            if int(old.pop("format_version", 1)) != 1:
                raise ValueError("it has no header")
            names, d = json.loads(bytes(old.pop("names").tolist())), len(old["prices"])
            new, identity = cls._from_format_1(old, saving.Identity(cls.__name__, 2, d, {}, names))
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise StateError(f"this is not a state of {cls.__name__}: {cause}.") from error
        return new | {"seed": torch.zeros_like(new["k"])} | saving.header(identity)

    @property
    def status(self) -> list[str]:
        return ["ok"] * self.n_runs

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_runs={self.n_runs}"

    # What a subclass provides.

    @classmethod
    def _from_format_1(cls, old: State, identity: saving.Identity) -> tuple[State, saving.Identity]:
        raise NotImplementedError

    # What a subclass uses.

    def _hold(self, tensors: Mapping[str, Tensor]) -> None:
        self._buffers.update({n: part.to(self.device).contiguous() for n, part in tensors.items()})

    def _tensor(self, x: Any, name: str = "x") -> Tensor:
        return inputs.as_tensor(inputs.in_order(x, self.feature_names), name)

    def _price_list(self) -> PriceList:
        return PriceList(self.prices, self.fees, self.members, self.is_free)

    def _reading(self) -> Any:
        return contextlib.nullcontext() if torch.compiler.is_compiling() else self._lock

    def _count(self, reads: Tensor, costs: Tensor) -> None:
        with contextlib.nullcontext() if torch.compiler.is_compiling() else self._own_mode():
            self.attributes_read.add_(reads.reshape(-1, self.n_runs).sum(0))
            self.cost.add_(costs.reshape(-1, self.n_runs).sum(0))

    def _require_one_run(self, what: str = "this call") -> None:
        if self.n_runs != 1:
            raise UsageError(
                f"{what} is for one run, but this has {self.n_runs}. Take one with select(run)."
            )

    def _fetched(self, answer: Any, row: int, columns: list[int]) -> Tensor:
        values = inputs.as_tensor(answer, "the fetched values").detach().to(self.cost)
        if values.shape != (len(columns),):
            raise UsageError(
                f"expected {len(columns)} values, for columns {columns} of row {row}, "
                f"but got shape {list(values.shape)}."
            )
        return values

    # Standing on Runs.

    @classmethod
    def _movable(cls) -> list[str]:
        return sorted({*super()._movable(), "k"})

    @classmethod
    def _blank(cls, saved: saving.Saved) -> Self:
        return cls.__new__(cls)._made_for(saved)

    def _made_for(self, saved: saving.Saved) -> Self:
        settings = dict.fromkeys(self._all_domains()) | self._settings_in(saved.state)
        Predictor.__init__(self, saved.identity.n_features, settings, device_for(saved.device), 1)
        return self.to(saved.dtype or self.dtype)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *report: Any) -> None:
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        if state and "learner" not in state:
            state_dict = {prefix + name: part for name, part in self._opened(state).items()}
        super()._load_from_state_dict(state_dict, prefix, *report)

    def _opened(self, state: State) -> State:
        return self.upgraded(state)

    def _check_state(self, state: State) -> None:
        super()._check_state(state)
        sizes = {"features": self.n_features, "runs": self.n_runs}
        for name, (_, layout) in self._layout.items():
            for axis, n in zip(layout.split(), state[name].shape, strict=True):
                if n != (wanted := int(axis) if axis.isdigit() else sizes.setdefault(axis, n)):
                    raise StateError(
                        f"size mismatch for {name}: the state has {list(state[name].shape)}, "
                        f"and this {type(self).__name__} needs {wanted} {axis}."
                    )
        if not all(((state[n] >= 0) & (state[n] <= MAX_PRICE)).all() for n in ("prices", "fees")):
            raise StateError(f"this state is damaged: a price is not from 0 to {MAX_PRICE:g}.")

    def _select_buffers(self, buffers: State, runs: Tensor) -> State:
        # What was fitted is never changed in place, so a selection shares it.
        shared = {name: buffers[name] for name in self._common}
        return shared | super()._select_buffers(buffers, runs)
