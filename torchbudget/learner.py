"""The module that every learner is: independent runs, with all their state in buffers."""

import copy
from collections.abc import Callable, Iterable, Sequence
from inspect import get_annotations
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, TypedDict

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from torchbudget import inputs, memory
from torchbudget.engines.block import Block
from torchbudget.engines.engine import BACKENDS
from torchbudget.errors import UsageError
from torchbudget.settings import SEED, Domain, PerRun, SettingError, broadcast

STATE_FORMAT = 1
MAX_FEATURES = 2**27

Family: TypeAlias = Literal["attributes", "labels"]  # what a learner pays for
BUILT_IN: list[type["Learner"]] = []


class Footprint(NamedTuple):
    run_bytes: int
    shared_bytes: int = 0  # of sums that the runs of one stream and budget share


class LearnerOptions(TypedDict, total=False):
    seed: PerRun
    dtype: torch.dtype | None
    device: torch.device | str | None
    backend: str


class PaidValueError(UsageError):
    """A value that a run paid for is not finite. That run stopped just before the step."""


class Learner(nn.Module):
    """R independent runs of one algorithm. Each hyper-parameter is a scalar or one value a run.

    Args:
        n_features: The number of attributes in an example.
        seed: Fixes a run's random draws, whatever else is in the batch.
        dtype: The type of ``weight`` and of predictions. Learning is always in float64.
        device: Where the state lives.
        backend: "auto", "reference" (plain torch), "cpu" (numba) or "triton".
    """

    # What `description.describe` reports. A class adds to the parameters that its bases name.
    _family: ClassVar[Family]
    _algorithm_version: ClassVar[int] = 1
    _domains: ClassVar[dict[str, Domain]] = {"seed": SEED}  # the per-run parameters
    _budgets: ClassVar[tuple[str, ...]] = ()
    _appetites: ClassVar[tuple[str, ...]] = ()
    _lists: ClassVar[tuple[str, ...]] = ()

    _default_dtype: ClassVar[torch.dtype] = torch.float32
    # Buffers whose shape follows the data, and so is taken from a loaded state.
    _resizable: ClassVar[tuple[str, ...]] = ()

    n_features: int
    backend: str
    seed: Tensor
    examples_seen: Tensor  # [runs], int64
    diverged: Tensor  # [runs], bool: such a run keeps its last finite state and learns no more
    _like: Tensor

    def __init_subclass__(cls, version: int | None = None) -> None:
        """A class of this package that states a ``version`` is one that specs can name."""
        if version is not None:
            cls._algorithm_version = version
            if cls.__module__.startswith("torchbudget."):
                BUILT_IN.append(cls)

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        /,
        *,
        seed: PerRun = 0,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(n_features, Integral) or not 1 <= n_features <= MAX_FEATURES:
            reason = f"must be a whole number from 1 to {MAX_FEATURES:,}."
            raise SettingError("n_features", n_features, reason)
        if backend not in BACKENDS:
            raise SettingError("backend", backend, f"must be one of {', '.join(BACKENDS)}.")
        dtype = dtype or self._default_dtype
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise SettingError("dtype", dtype, "must be a floating-point torch dtype.")
        self.n_features, self.backend = int(n_features), backend
        self._prepared: dict[Any, Any] = {}  # views of the buffers, for one row at a time
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)
        for name, values in broadcast({**settings, "seed": seed}, self._all_domains()).items():
            self.register_buffer(name, values.to(self.device))
        self._add_state("examples_seen", dtype=torch.int64)
        self._add_state("diverged", dtype=torch.bool)

    @property
    def n_runs(self) -> int:
        return self.seed.shape[0]

    @property
    def device(self) -> torch.device:
        return self._like.device

    @property
    def dtype(self) -> torch.dtype:
        return self._like.dtype

    @property
    def weight(self) -> Tensor:
        """Each run's predictor, [runs, features]."""
        return self._linear()[0].to(self.dtype, copy=True)

    @property
    def bias(self) -> Tensor:
        """Each run's intercept, [runs]."""
        return self._linear()[1].to(self.dtype, copy=True)

    @property
    def status(self) -> list[str]:
        """For each run "ok", "diverged" or (for samplers) "stalled"."""
        return ["diverged" if flag else "ok" for flag in self.diverged.tolist()]

    def learn(
        self, x: Any, y: Any, *, order: Any = None, stream: Any = None, trace: bool = False
    ) -> Any:
        """Advance every run over the rows, paying for what it looks at. Call again to go on.

        Args:
            x: [rows, features], or [streams, rows, features] for a data set a stream.
            y: [rows], [runs, rows], or [streams, rows] beside a three-dimensional ``x``.
            order: [streams, steps] row numbers, where -1 skips a step. Default: as given.
            stream: [runs], the stream that each run follows. Default: one for all, or one each.
            trace: Return each step's margin and what was bought, as [runs, steps, ...] tensors.
        """
        return self._checked_call(self._advance, x, y, order, stream, trace)

    def learn_from(self, data: Dataset[Any] | Iterable[Any], batch_size: int = 1024) -> None:
        """Learn from a Dataset, a DataLoader or any iterable of (x, y) batches, one at a time.

        Examples with several dimensions, such as images, are flattened.
        """
        if isinstance(data, Dataset):
            # A loader with no generator of its own draws from torch's global one.
            data = DataLoader(data, batch_size, generator=torch.Generator())
        for x, y in data:
            x = inputs.as_tensor(x, "x")
            self.learn(x.flatten(1) if x.dim() > 2 else x, inputs.as_tensor(y, "y").flatten())

    def forward(self, x: Any) -> Tensor:
        """Return every run's prediction, [rows, runs], in the wider of x's type and ``dtype``."""
        x = inputs.as_tensor(x, "x")
        inputs.check_width(x, self.n_features)
        with torch.autocast(self.device.type, enabled=False):
            return self._predict(x.to(self.device, torch.promote_types(x.dtype, self.dtype)))

    def select(self, runs: int | Sequence[int] | Tensor) -> Self:
        """Return a new learner that holds copies of these runs."""
        index = torch.atleast_1d(torch.arange(self.n_runs, device=self.device)[runs])
        if len(index) == 0:
            raise ValueError("select needs at least one run.")
        buffers = dict(self.named_buffers(remove_duplicate=False))
        chosen = self._select_buffers(buffers, index)
        return copy.deepcopy(self, {id(buffers[name]): chosen[name] for name in chosen})

    def to_linear(self, run: int | None = None) -> nn.Linear:
        """Return one run, or all of them, as an ``nn.Linear`` with the same outputs."""
        source = self if run is None else self.select(run)
        weight, bias = (part.to(self.dtype, copy=True) for part in source._linear())
        weight = weight.flatten(0, -2)
        # On the meta device, initialising the layer takes nothing from the global generator.
        layer = nn.Linear(self.n_features, len(weight), device="meta")
        layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias.flatten())
        layer.n_runs = source.n_runs  # type: ignore[assignment]  # the other outputs are classes
        return layer

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_runs={self.n_runs}, backend={self.backend!r}"

    # What a subclass provides.

    def _check_block(self, block: Block) -> None:
        """Raise if the targets or the layout do not suit this learner."""
        raise NotImplementedError

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> Any:
        """Run the steps. ``fault`` [runs, 2] takes the row and column of a non-finite value."""
        raise NotImplementedError

    @property
    def _is_linear(self) -> bool:
        return True

    def _linear(self) -> tuple[Tensor, Tensor]:
        """Return the float64 weights [runs, features] and intercepts [runs]."""
        raise NotImplementedError

    def _predict(self, x: Tensor) -> Tensor:
        weight, bias = self._linear()
        return x @ weight.to(x.dtype).T + bias.to(x.dtype)

    def _select_buffers(self, buffers: dict[str, Tensor], runs: Tensor) -> dict[str, Tensor]:
        return {name: value[runs] for name, value in buffers.items() if name != "_like"}

    def _footprint(self, n_steps: int) -> Footprint:
        return Footprint(sum(buffer.nbytes for buffer in self.buffers()) // self.n_runs)

    # What a subclass uses.

    @classmethod
    def _all_domains(cls) -> dict[str, Domain]:
        bases = reversed(cls.__mro__)
        return {name: d for base in bases for name, d in vars(base).get("_domains", {}).items()}

    @classmethod
    def _own_defaults(cls) -> dict[str, float]:
        """Return the parameters that a user's class declares."""
        return {}

    @classmethod
    def _reserved_names(cls) -> set[str]:
        """Return the names of the methods and the state, which no parameter can share."""
        return {*dir(cls), *(name for base in cls.__mro__ for name in get_annotations(base))}

    @classmethod
    def _declared(cls, kind: str) -> set[str]:
        return {name for base in cls.__mro__ for name in vars(base).get(kind, ())}

    def _add_state(self, name: str, *shape: int, dtype: torch.dtype = torch.float64) -> None:
        """Register a buffer of zeros, [runs, *shape]."""
        size = torch.Size([self.n_runs, *shape])
        what = f"{type(self).__name__}'s {name} {list(size)}"
        memory.require(size.numel() * dtype.itemsize, self.device, what)
        with self._own_mode():
            self.register_buffer(name, torch.zeros(size, dtype=dtype, device=self.device))

    def _own_mode(self) -> torch.inference_mode:
        """A tensor made under a caller's inference mode could not be updated after it ends."""
        return torch.inference_mode(self._like.is_inference())

    def _gather(self, part: Any, **given: Tensor) -> Any:
        """Fill an engine's named tuple from the buffers of the same names."""
        found = {**self._buffers, **given}
        return part(*(found[name] for name in part._fields))

    def _require_one_run(self) -> None:
        if self.n_runs != 1:
            raise ValueError(
                f"ask and tell buy data for one run, but this learner holds {self.n_runs}; "
                "take one with learner.select(run)."
            )

    def _one_row_block(self) -> Block:
        x, y = self.seed.new_zeros(1, self.n_features).double(), self.seed.new_zeros(1)
        return inputs.make_block(x, y, None, None, self.n_features, 1, self.device)[0]

    def _checked_call(
        self, advance: Callable[..., Any], x: Any, y: Any, order: Any, stream: Any, trace: bool
    ) -> Any:
        block, n_rows = inputs.make_block(
            x, y, order, stream, self.n_features, self.n_runs, self.device
        )
        self._check_block(block)
        with torch.autocast(self.device.type, enabled=False), self._own_mode():
            fault = self.seed.new_full((self.n_runs, 2), -1)
            result = advance(block, fault, trace)
        stopped = (fault[:, 0] >= 0).nonzero().flatten().tolist()
        if stopped:
            row, column = fault[stopped[0]].tolist()
            data_set = f" of data set {row // n_rows}" if block.y.shape[1] > n_rows else ""
            raise PaidValueError(
                f"row {row % n_rows}, column {column}{data_set} is not finite. "
                f"Run {stopped[0]} read it and stopped before that step "
                f"({len(stopped)} of {self.n_runs} runs stopped at such a value)."
            )
        return result

    # Behaving as a module.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `.float()` and `.half()` set the type of predictions, and must not round the state.
        self._like = fn(self._like)
        self._prepared.clear()

        def keeping_type(tensor: Tensor) -> Tensor:
            if tensor is self._like:
                return tensor
            same_type = fn(tensor.new_empty(0)).dtype == tensor.dtype
            return fn(tensor) if same_type else tensor.to(self._like.device)

        return super()._apply(keeping_type, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": {}}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, buffer in self._buffers.items():
            if buffer is not None and name not in self._non_persistent_buffers_set:
                # A copy: the kernels change the buffers in place.
                destination[prefix + name] = buffer if keep_vars else buffer.clone()
        destination[prefix + "format_version"] = torch.tensor(STATE_FORMAT)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        version = int(state_dict.pop(prefix + "format_version", STATE_FORMAT))
        if version > STATE_FORMAT:
            raise ValueError(
                f"this state has format {version}, from a newer torchbudget; "
                f"this release reads formats up to {STATE_FORMAT}. Upgrade torchbudget."
            )
        saved = {
            name: (buffer, state_dict[prefix + name])
            for name, buffer in self.named_buffers(recurse=False)
            if prefix + name in state_dict
        }
        # torch would copy the tensors that fit before it complained of the rest.
        for name, (buffer, value) in saved.items():
            if name not in self._resizable and value.shape != buffer.shape:
                raise RuntimeError(
                    f"size mismatch for {prefix}{name}: the state has {list(value.shape)} and this "
                    f"learner {list(buffer.shape)}. Build it with the same features and runs."
                )
        for name in saved.keys() & self._resizable:
            buffer, value = saved[name]
            setattr(self, name, buffer.new_empty(value.shape))
        self._prepared.clear()
        super()._load_from_state_dict(state_dict, prefix, *args)
