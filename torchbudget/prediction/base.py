"""What every predictor on a budget has: a price list, counters, and a state of plain tensors."""

import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import torch
from torch import Tensor, nn

from torchbudget.core import inputs
from torchbudget.core.errors import UsageError
from torchbudget.core.prices import PriceList
from torchbudget.core.saving import StateError

STATE_FORMAT = 1

Fetch: TypeAlias = Callable[[int, list[int]], Any]
Layout: TypeAlias = dict[str, str]  # each saved tensor's axes, by name

SHARED_LAYOUT: Layout = {
    "names": "bytes",
    "prices": "features",
    "fees": "panels",
    "members": "panels features",
    "is_free": "features",
    "attributes_read": "runs",
    "cost": "runs",
}


class Predictor(nn.Module):
    """Runs that each predict an example from some of its cells, and count what they paid."""

    _layout: ClassVar[Layout]

    names: Tensor  # ``feature_names`` as JSON
    prices: Tensor
    fees: Tensor
    members: Tensor
    is_free: Tensor
    attributes_read: Tensor  # [runs], over all predictions so far
    cost: Tensor  # [runs], likewise

    @property
    def n_features(self) -> int:
        return self.prices.shape[0]

    @property
    def feature_names(self) -> list[str] | None:
        """The columns' names, if it was fitted on a DataFrame. Later frames are matched by them."""
        return json.loads(bytes(self.names.tolist()))

    @property
    def n_runs(self) -> int:
        return self.cost.shape[0]

    @property
    def device(self) -> torch.device:
        return self.cost.device

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_runs={self.n_runs}"

    def _start(self, listed: PriceList, n_runs: int, names: list[str] | None) -> None:
        cost = listed.prices.new_zeros(n_runs)
        text = cost.new_tensor(list(json.dumps(names).encode()), dtype=torch.uint8)
        self._hold(listed._asdict() | {"attributes_read": cost.long(), "cost": cost, "names": text})

    def _hold(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.contiguous())

    def _tensor(self, x: Any, name: str = "x") -> Tensor:
        if inputs.column_names(x):
            x = inputs.in_order(x, self.feature_names)
        return inputs.as_tensor(x, name)

    def _price_list(self) -> PriceList:
        return PriceList(self.prices, self.fees, self.members, self.is_free)

    def _count(self, reads: Tensor, costs: Tensor) -> None:
        self.attributes_read += reads.reshape(-1, self.n_runs).sum(0)
        self.cost += costs.reshape(-1, self.n_runs).sum(0)

    def _require_one_run(self, what: str) -> None:
        if self.n_runs != 1:
            raise UsageError(f"{what} is for one run, but this has {self.n_runs}.")

    def _fetched(self, answer: Any, row: int, columns: list[int]) -> Tensor:
        values = inputs.as_tensor(answer, "the fetched values").detach().to(self.cost)
        if values.shape != (len(columns),):
            raise UsageError(
                f"expected {len(columns)} values, for columns {columns} of row {row}, "
                f"but got shape {list(values.shape)}."
            )
        return values

    # Behaving as a module.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `.float()` must not round the state: a column's mean can dwarf its spread.
        def keeping_type(tensor: Tensor) -> Tensor:
            trial = fn(tensor.new_empty(0))
            return fn(tensor) if trial.dtype == tensor.dtype else tensor.to(trial.device)

        return super()._apply(keeping_type, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name in self._layout:
            buffer = getattr(self, name)
            destination[prefix + name] = buffer if keep_vars else buffer.clone()
        destination[prefix + "format_version"] = torch.tensor(STATE_FORMAT, device="cpu")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *reports: Any) -> None:
        keys = [key for key in state_dict if key.startswith(prefix)]
        if not keys:
            return super()._load_from_state_dict(state_dict, prefix, *reports)
        state = {key.removeprefix(prefix): state_dict[key].detach() for key in keys}
        fixed = {"features": self.n_features, "runs": self.n_runs}
        if "format_version" not in state:
            state, fixed = self._from_unversioned(state), {}
        self._hold(self._checked(state, fixed, self.device))

    def _from_unversioned(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state

    @classmethod
    def _checked(
        cls, state: Mapping[str, Tensor], fixed: dict[str, int], device: torch.device
    ) -> dict[str, Tensor]:
        """Return a copy of a whole state of this class. Other axes than ``fixed`` are its own."""
        version = int(state.get("format_version", STATE_FORMAT))
        if version > STATE_FORMAT and "members" in state:  # learners number their formats apart
            raise StateError(
                f"this state has format {version}, from a newer torchbudget; "
                f"this release reads formats up to {STATE_FORMAT}. Upgrade torchbudget."
            )
        if unlike := sorted((state.keys() - {"format_version"}) ^ cls._layout.keys()):
            raise StateError(f"this is not a state of {cls.__name__}: they differ in {unlike}.")
        sizes = dict(fixed)
        for name, layout in cls._layout.items():
            shape, axes = list(state[name].shape), layout.split()
            needed = [sizes.setdefault(axis, n) for axis, n in zip(axes, shape, strict=False)]
            if len(axes) != len(shape) or needed != shape:
                wanted = ", ".join(f"{sizes.get(axis, 'any')} {axis}" for axis in axes)
                raise StateError(
                    f"size mismatch for {name}: the state has {shape}, and this {cls.__name__} "
                    f"needs [{wanted}]."
                )
        return {name: state[name].detach().to(device, copy=True) for name in cls._layout}
