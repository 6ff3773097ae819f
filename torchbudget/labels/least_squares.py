"""The state of the RLS family: a d × d inverse, or in the dual form the rows themselves."""

from typing import Any, ClassVar, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbudget.core import inputs, memory, saving
from torchbudget.core.learner import Footprint
from torchbudget.core.settings import NON_NEGATIVE, POSITIVE, PerRun, SettingError
from torchbudget.engines import sampler as engine
from torchbudget.engines.block import Block
from torchbudget.engines.sampler import stored
from torchbudget.engines.sampler.forms import rbf
from torchbudget.labels import origin
from torchbudget.labels.base import RATE, SamplerOptions
from torchbudget.labels.requests import RequestingSampler

WIDEST_PRIMAL = 2048  # P is then 34 MB a run
_LEAST_ROOM = 128  # rows that the dual form can take between two checks of its capacity
_ROOM_OF_A_BATCH = 512
_USUAL_STORED = 1000  # what a sweep allows the dual form for, until it outgrows that
_CELLS_AT_A_TIME = 2**22


class LeastSquaresOptions(SamplerOptions, total=False):
    reg: PerRun
    kernel: str
    gamma: PerRun
    form: str


class LeastSquaresSampler(RequestingSampler):
    """Regularised least squares over the rows stored, and a rule for which labels to ask for.

    Args:
        reg: The ridge term: ``P = (reg·I + Σxxᵀ)⁻¹``.
        kernel: "linear" or "rbf". An RBF sampler has no ``weight``.
        gamma: The RBF kernel is ``exp(-gamma·‖a − b‖²)``.
        form: "primal", "dual", or "auto": dual for the RBF kernel and above 2,048 features.
    """

    _domains = {"reg": POSITIVE, "gamma": POSITIVE}
    _for_engine: ClassVar[tuple[str, ...]] = ("reg", "gamma")
    _common = ("origin",)
    _least_piece = 32
    _resizable = (
        "stored_columns",
        "stored_values",
        "stored_length",
        "stored_norm",
        "factor",
        "dual_weights",
    )

    reg: Tensor
    gamma: Tensor
    origin: Tensor  # [features], under the RBF kernel
    inverse: Tensor
    stored_columns: Tensor
    stored_values: Tensor
    stored_length: Tensor
    stored_norm: Tensor
    factor: Tensor
    dual_weights: Tensor

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        /,
        *,
        reg: PerRun = 1.0,
        kernel: str = "linear",
        gamma: PerRun = 1.0,
        form: str = "auto",
        **options: Unpack[SamplerOptions],
    ) -> None:
        if kernel not in ("linear", "rbf"):
            raise SettingError("kernel", kernel, "must be 'linear' or 'rbf'.")
        if form not in ("auto", "primal", "dual"):
            raise SettingError("form", form, "must be 'auto', 'primal' or 'dual'.")
        if kernel == "rbf" and form == "primal":
            raise SettingError("form", form, "the RBF kernel exists in the dual form only.")
        self._variant = self._variant._replace(rbf=int(kernel == "rbf"))
        super().__init__(n_features, {**settings, "reg": reg, "gamma": gamma}, **options)
        if form == "auto":
            form = "dual" if kernel == "rbf" or n_features > WIDEST_PRIMAL else "primal"
        self._form = form
        self._options |= {"kernel": kernel, "form": form}
        if kernel == "rbf":
            self.register_buffer("origin", self.reg.new_zeros(n_features))
        if form == "primal":
            self._add_state("inverse", n_features, n_features)
            self.inverse.diagonal(dim1=1, dim2=2).copy_(1 / self.reg[:, None])
        else:
            self._grow(0, 0)

    def __getattr__(self, name: str) -> Any:
        # A property's AttributeError lands here, where nn.Module would replace its message.
        if name in ("weight", "bias"):
            self._linear()
        return super().__getattr__(name)

    def _add_heads(self, n_heads: int) -> None:
        super()._add_heads(n_heads)
        if self._form == "dual":
            self._add_state("dual_weights", n_heads, self.stored_norm.shape[1])

    @property
    def _is_linear(self) -> bool:
        return not self._variant.rbf

    def _linear(self) -> tuple[Tensor, Tensor]:
        if self._variant.rbf:
            raise AttributeError("a sampler with the RBF kernel has no weight.")
        return super()._linear()

    def _predict(self, x: Tensor) -> Tensor:
        if not self._variant.rbf:
            return super()._predict(x)
        if x.layout == torch.strided:
            rows = x.reshape(-1, self.n_features)
            chunks = iter(rows.split(self._rows_at_a_time()))
        else:
            rows, every = x.to_sparse_coo(), torch.arange(x.shape[0], device=x.device)
            parts = every.split(self._rows_at_a_time())
            chunks = (rows.index_select(0, part).to_dense() for part in parts)
        margins = torch.cat([self._rbf_margins(chunk - self.origin) for chunk in chunks])
        return margins.reshape(*x.shape[:-1], *margins.shape[1:]).squeeze(-1).to(x.dtype)

    def _rows_at_a_time(self) -> int:
        return max(_CELLS_AT_A_TIME // max(self.n_features, self.stored_norm.shape[1]), 1)

    def _rbf_margins(self, x: Tensor) -> Tensor:
        """Return [rows, runs, heads] for dense float64 rows."""
        margins, squared = [], x.square().sum(1, keepdim=True)
        for run in range(self.n_runs):
            if self.n_features <= WIDEST_PRIMAL or self.stored_values.numel() == 0:
                inner = x @ self._stored_rows(run).T
            else:
                columns, values = self.stored_columns[run].long(), self.stored_values[run]
                starts = stored.starts(self.stored_length[run])
                inner = embedding_bag(columns, x.T, starts, mode="sum", per_sample_weights=values).T
            kernel = rbf(inner, squared, self.stored_norm[run], self.gamma[run])
            margins.append(kernel @ self.dual_weights[run].T)
        return torch.stack(margins, 1)

    def _stored_rows(self, run: int) -> Tensor:
        """Return [capacity, features]."""
        values, length = self.stored_values[run], self.stored_length[run : run + 1]
        cells = stored.owners(length, len(values))[0] * self.n_features + self.stored_columns[run]
        rows = values.new_zeros(length.numel() * self.n_features).scatter_add(0, cells, values)
        return rows.view(length.numel(), self.n_features)

    def _footprint(self, n_steps: int) -> Footprint:
        fixed = super()._footprint(n_steps)
        if self._form == "primal":
            return fixed
        keeps_all = self._variant.takes_all and not self._variant.mistakes_only
        rows = min(n_steps, int(self.max_labels.max()), n_steps if keeps_all else _USUAL_STORED)
        # Twice over: growing holds the old buffers beside the new.
        growth = 2 * rows * (4 * rows + 12 * min(self.n_features, _USUAL_STORED))
        return Footprint(fixed.run_bytes + growth)

    def _piece_steps(self, block: Block) -> int:
        n_steps = super()._piece_steps(block)
        if self._form == "primal":
            return n_steps
        # Each stored row makes later steps dearer, so a piece ends before the estimate goes stale.
        n_stored, seen = torch.stack([self.examples_stored, self.examples_seen]).amax(1).tolist()
        return min(n_steps, (n_stored // 2 + _LEAST_ROOM) * (seen + 1) // (n_stored + 1))

    def _step_seconds(self, block: Block) -> float:
        counts = torch.stack([self.examples_stored, self.labels_queried, self.examples_seen])
        n_stored, asked, seen = counts.amax(1).tolist()
        # A rule may need the matrix for more rows than it asks about; SS's seldom does.
        least = 0.1 if self._rule.function is engine.small_margin else 0.5
        share, margins = (
            max((max(n_stored, asked) + 1) / (seen + 1), least),
            super()._step_seconds(block),
        )
        if self._form == "primal":
            return margins + share * (1e-7 + 1.3e-10 * self.n_features**2)
        rows = n_stored + _LEAST_ROOM
        return rows * (margins * (0.5 if self._variant.rbf else share) + share * 4e-10 * rows)

    def _from_origin(self, block: Block) -> Block:
        if not self._variant.rbf or not block.y.numel():
            return block
        if not self.examples_stored.any() and len(rows := origin.first_rows(block)):
            self.origin.copy_(origin.choose(rows, self.gamma))
        return origin.moved(block, self.origin)

    def _ready_row(self, row: np.ndarray, mode: int) -> np.ndarray:
        if self._variant.rbf:
            if mode == engine.TELL and not self.examples_stored.any():
                rows = torch.from_numpy(np.array(list(self._waiting.values()))).to(self.device)
                self.origin.copy_(origin.choose(rows, self.gamma))
            row = row - inputs.as_array(self.origin, "origin")
        self._make_room(1, int(np.count_nonzero(row)) if mode == engine.TELL else 0, mode)
        return row

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        unmoved = {"origin": torch.zeros(self.n_features)} if self._variant.rbf else {}
        return super()._migrated(unmoved | _packed(state), version)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if self._form == "dual":
            capacity, n_entries = state["stored_norm"].shape[1], state["stored_values"].shape[1]
            shapes = self._dual_shapes(capacity, n_entries)
            saving.check_shapes(
                state, {n: [self.n_runs, *shape] for n, (shape, _) in shapes.items()}
            )
            saving.check_range(state, "examples_stored", 0, capacity)
            saving.check_range(state, "stored_length", 0)
            name = "the sum of stored_length"
            saving.check_range({name: state["stored_length"].sum(1)}, name, 0, n_entries)
            saving.check_range(state, "stored_columns", 0, self.n_features - 1)

    def _stored_width(self, block: Block) -> int:
        if self._form == "primal" or not block.y.numel():
            return 0
        if block.is_sparse or self.n_features <= WIDEST_PRIMAL:
            return block.widest_row()
        return int(block.x.count_nonzero(1).max())

    def _make_room(self, n_steps: int, width: int, mode: int) -> int:
        if self._form == "primal":
            return n_steps
        capacity, n_entries = self.stored_norm.shape[1], self.stored_values.shape[1]
        allowed = self.max_labels - self.labels_queried if mode == engine.LEARN else n_steps
        new, width = torch.as_tensor(allowed).clamp(0, n_steps), max(width, 1)
        held = self.examples_stored, self.stored_length.sum(1)
        counts = torch.stack([*held, held[0] + new, held[1] + new * width])
        n_stored, used, all_rows, all_entries = counts.amax(1).tolist()
        # Each check costs as much as many steps of a few runs, so those take more room.
        spare = max(_LEAST_ROOM, min(n_stored, _ROOM_OF_A_BATCH // self.n_runs))
        rooms = (
            # The factor goes as the square of the rows, so it too grows by about a quarter.
            _with_room(capacity, min(all_rows, n_stored + spare), capacity // 8),
            _with_room(n_entries, min(all_entries, used + spare * width), n_entries // 4),
        )
        if rooms != (capacity, n_entries):
            self._grow(*rooms)
        return min(
            n_steps if all_rows <= rooms[0] else rooms[0] - n_stored,
            n_steps if all_entries <= rooms[1] else (rooms[1] - used) // width,
        )

    def _dual_shapes(self, capacity: int, n_entries: int) -> dict[str, tuple[Any, torch.dtype]]:
        return {
            "stored_columns": ((n_entries,), torch.int32),
            "stored_values": ((n_entries,), torch.float64),
            "stored_length": ((capacity,), torch.int32),
            "stored_norm": ((capacity,), torch.float64),
            "factor": ((stored.triangle(capacity),), torch.float64),
            "dual_weights": ((self._n_heads, capacity), torch.float64),
        }

    def _grow(self, capacity: int, n_entries: int) -> None:
        shapes = {
            name: (shape, dtype)
            for name, (shape, dtype) in self._dual_shapes(capacity, n_entries).items()
            if name not in self._buffers or getattr(self, name).shape[1:] != shape
        }
        size = self.n_runs * sum(torch.Size(s).numel() * t.itemsize for s, t in shapes.values())
        what = f"{self.n_runs} run(s) in the dual form, with room for {capacity:,} rows each,"
        memory.require(size, self.device, what)
        with self._own_mode():  # all are made before any is taken, since memory may run out
            grown = {
                name: memory.zeros((self.n_runs, *shape), dtype, self.device)
                for name, (shape, dtype) in shapes.items()
            }
        for name, buffer in grown.items():
            if (old := self._buffers.get(name)) is not None:
                buffer[tuple(map(slice, old.shape))] = old
            self.register_buffer(name, buffer)
        self._prepared.clear()


def _with_room(size: int, needed: int, least_growth: int) -> int:
    return size if size >= max(needed, 1) else max(needed, size + least_growth, 1)


def _packed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 pads each stored row to one width, and its factor is square."""
    if "factor" not in state or state["factor"].dim() != 3:
        return state
    n_runs, capacity, _ = state["factor"].shape
    padded = "stored_columns", "stored_values"
    shapes = dict.fromkeys(padded, (n_runs, capacity, None)) | {"stored_length": (n_runs, capacity)}
    saving.check_keys(state.keys() & shapes.keys(), shapes)
    saving.check_shapes(state, shapes | {"factor": (n_runs, capacity, capacity)})
    rows = {name: stored.without_padding(state[name], state["stored_length"]) for name in padded}
    return state | rows | {"factor": stored.packed(state["factor"])}


class UnselectiveSampler(LeastSquaresSampler):
    """A sampler that takes every label."""

    @staticmethod
    def asks() -> bool:
        return True

    def __init__(self, n_features: int, **options: Unpack[LeastSquaresOptions]) -> None:
        super().__init__(n_features, {}, **options)


class ThresholdSampler(LeastSquaresSampler):
    """A sampler whose rule has a threshold.

    Args:
        threshold: Larger asks for more labels.
        rate: The share of labels to ask for. The threshold is then multiplied, at step t, by
            ``exp(min(50, rate·t − labels asked))``.
    """

    _domains = {"threshold": NON_NEGATIVE, "rate": RATE}
    _spending_rules = ("threshold",)
    _for_engine = ("rate",)

    def __init__(
        self,
        n_features: int,
        threshold: PerRun = 1.0,
        *,
        rate: PerRun = None,
        **options: Unpack[LeastSquaresOptions],
    ) -> None:
        super().__init__(n_features, {"threshold": threshold, "rate": rate}, **options)
