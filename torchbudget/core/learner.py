"""The module that every learner is: independent runs, with all their state in buffers."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from torchbudget.core import classes, devices, inputs, memory, saving
from torchbudget.core.classes import Coding
from torchbudget.core.description import describe
from torchbudget.core.errors import UsageError
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.runs import Runs
from torchbudget.core.settings import PerRun, SettingError
from torchbudget.engines.block import Block
from torchbudget.engines.engine import BACKENDS

_PIECE_SECONDS = 0.8
# A step in plain torch is some hundreds of calls, each of which costs more on a card.
_PLAIN_STEP_SECONDS, _PLAIN_STEP_SECONDS_ON_A_CARD, _PLAIN_BYTES_A_SECOND = 8e-4, 4e-3, 3e8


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


class Learner(Runs):
    """R independent runs of one algorithm. Each hyper-parameter is a scalar or one value a run.

    Args:
        n_features: The number of attributes in an example.
        seed: Fixes a run's random draws, whatever else is in the batch.
        dtype: The type of ``weight`` and of predictions. Learning is always in float64.
        device: Where the state lives. Default: with the first rows that it learns from.
        backend: "auto", "reference" (plain torch), "cpu" (numba) or "triton".
    """

    takes_classes: ClassVar[bool] = False  # OneVsRest can wrap it

    _default_dtype: ClassVar[torch.dtype] = torch.float32
    _takes_signals: ClassVar[bool] = False  # within a piece, which it then drops whole
    _least_piece: ClassVar[int] = 128  # steps: each call of a kernel costs a pass over the state
    _card_lanes: ClassVar[int] = 256  # about how many threads of a CPU a card is worth

    backend: str
    longest_piece = 2**62  # steps; a check lowers it, to cut a short stream as a long one is cut
    examples_seen: Tensor  # [runs], int64
    diverged: Tensor  # [runs], bool: such a run keeps its last finite state and learns no more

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
        if backend not in BACKENDS:
            raise SettingError("backend", backend, f"must be one of {', '.join(BACKENDS)}.")
        super().__init__(
            n_features, {**settings, "seed": seed}, dtype or self._default_dtype, device
        )
        self.backend = backend
        self._add_state("examples_seen", dtype=torch.int64)
        self._add_state("diverged", dtype=torch.bool)

    @property
    def weight(self) -> Tensor:
        """Each run's predictor, [runs, features]."""
        with self._reading():
            return self._linear()[0].to(self.dtype, copy=True)

    @property
    def bias(self) -> Tensor:
        """Each run's intercept, [runs]."""
        with self._reading():
            return self._linear()[1].to(self.dtype, copy=True)

    @property
    def status(self) -> list[str]:
        """For each run "ok", "diverged" or (for samplers) "stalled"."""
        return ["diverged" if flag else "ok" for flag in self.diverged.tolist()]

    def learn(
        self,
        x: Any,
        y: Any,
        *,
        order: Any = None,
        stream: Any = None,
        trace: bool = False,
        progress: bool = False,
    ) -> Any:
        """Advance every run over the rows, paying for what it looks at. Call again to go on.

        Args:
            x: [rows, features], or [streams, rows, features] for a data set a stream.
            y: [rows], [runs, rows], or [streams, rows] beside a three-dimensional ``x``.
            order: [streams, steps] row numbers, where -1 skips a step. Default: as given.
            stream: [runs], the stream that each run follows. Default: one for all, or one each.
            trace: Return each step's margin and what was bought, as [runs, steps, ...] tensors.
            progress: Show a progress bar.
        """
        return self._checked_call(self._learn_piece, x, y, order, stream, trace, progress)

    def learn_from(self, data: Dataset[Any] | Iterable[Any], batch_size: int = 1024) -> None:
        """Learn from a Dataset, a DataLoader or any iterable of (x, y) batches, one at a time.

        Examples with several dimensions, such as images, are flattened.
        """
        if isinstance(data, Dataset):
            # A loader with no generator of its own draws from torch's global one.
            data = DataLoader(data, batch_size, generator=torch.Generator())
        for x, y in data:
            x = x if inputs.column_names(x) else inputs.as_tensor(x, "x")
            y = np.ravel(y) if self._has_text else inputs.as_tensor(y, "y").flatten()
            self.learn(x.flatten(1) if x.ndim > 2 else x, y)

    def forward(self, x: Any) -> Tensor:
        """Return every run's prediction, [rows, runs], in the wider of x's type and ``dtype``."""
        x = inputs.as_tensor(inputs.in_order(x, self.feature_names), "x")
        inputs.check_width(x, self.n_features)
        with self._reading(), torch.autocast(self.device.type, enabled=False):
            return self._predict(x.to(self.device, torch.promote_types(x.dtype, self.dtype)))

    def to_linear(self, run: int | None = None) -> nn.Linear:
        """Return one run, or all of them, as an ``nn.Linear`` with the same outputs."""
        self._require_straight("an nn.Linear")
        source = self if run is None else self.select(run)
        with self._lock:
            weight, bias = source.weight.flatten(0, -2), source.bias
        # On the meta device, initialising the layer takes nothing from the global generator.
        layer = nn.Linear(self.n_features, len(weight), device="meta")
        layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias.flatten())
        layer.n_runs = source.n_runs  # type: ignore[assignment]  # the other outputs are classes
        return layer

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_runs={self.n_runs}, backend={self.backend!r}"

    # What the rest of the library may ask of it.

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        """Return the float64 weights and intercepts, or None for a learner that is not linear."""
        with self._lock:
            return self._linear() if self._is_linear else None

    def footprint(self, n_steps: int) -> Footprint:
        """Return the memory that it is expected to need over a stream, to size batches by."""
        return self._footprint(n_steps)

    def step_seconds(self, x: Any = None) -> float:
        """Return a rough bound on one step of all the runs, on the path that really runs.

        It follows from sizes and counts. ``x``, some rows, shows how sparse they are.
        """
        with self._lock, self._own_mode():
            x = self.seed.new_zeros(1, self.n_features) if x is None else x
            y, sizes = self.seed.new_zeros(x.shape[:-1]), (self.n_features, self.n_runs)
            return self._step_cost(inputs.make_block(x, y, None, None, *sizes, self.device)[0])[0]

    @property
    def runs_users_code(self) -> bool:
        """Whether each step calls a user's Python, whose cost no size foretells.

        Its results are then the same however a stream is cut, so a clock may do the cutting.
        """
        return False

    def with_classes(self, coding: Coding) -> Self:
        """Return a copy with an output for each class, for OneVsRest."""
        if self._has_learnt():
            raise ValueError("OneVsRest needs a learner that has learnt nothing yet.")
        other = copy.deepcopy(self)
        type(self)._become_classifier(other, coding)
        return other

    # What a subclass provides.

    def _coded(self, y: Any) -> tuple[Any, Coding | None]:
        """Return the targets as the engine takes them, and the coding once they are learnt."""
        return inputs.as_tensor(y, "y"), self._coding

    def _check_block(self, block: Block) -> None:
        """Raise if the targets or the layout do not suit this learner."""

    def _add_heads(self, n_heads: int) -> None:
        """Make the state that depends on the number of classes."""
        raise NotImplementedError

    def _has_learnt(self) -> bool:
        return bool(self.examples_seen.any())

    def _learn_piece(self, block: Block, fault: Tensor, trace: bool) -> Any:
        return self._advance(block, fault, trace)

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
        weight, bias = (part.to(x.dtype) for part in self._linear())
        return (x @ weight.flatten(0, -2).T).unflatten(-1, bias.shape) + bias

    def _footprint(self, n_steps: int) -> Footprint:
        return Footprint(sum(buffer.nbytes for buffer in self.buffers()) // self.n_runs)

    def _step_seconds(self, block: Block) -> float:
        """Return a rough bound on a step of one run, on one thread. Long calls are cut by it."""
        return (30 + min(sum(self._footprint(0)) / 64, 50_000)) * 1e-9

    def _is_plain(self, block: Block) -> bool:
        """Return whether its steps really run one by one in plain torch, and not in a kernel."""
        return False

    def _step_cost(self, block: Block) -> tuple[float, int]:
        """Return a rough bound on a step of all the runs, and the fewest steps worth a call."""
        is_on_card = self.device.type == "cuda"
        lanes = self._card_lanes if is_on_card else torch.get_num_threads()
        if self._is_plain(block):
            calls = _PLAIN_STEP_SECONDS_ON_A_CARD if is_on_card else _PLAIN_STEP_SECONDS
            return calls + self.n_runs * sum(self._footprint(0)) / _PLAIN_BYTES_A_SECOND / lanes, 1
        return -(-self.n_runs // lanes) * self._step_seconds(block), self._least_piece

    def _require_straight(self, what: str) -> None:
        """Raise if ``weight`` does not apply to the rows as they are given."""

    def _known_names(self, names: list[str] | None) -> list[str] | None:
        """Return the columns' names, once rows with these names are learnt, or raise."""
        return self.feature_names or names

    def _take_names(self, names: list[str] | None) -> None:
        self.feature_names = names

    def _take_coding(self, coding: Coding | None) -> None:
        self._coding = coding

    def _restore_coding(self, coding: Coding | None) -> None:
        """Undo ``_take_coding`` on a learner that has learnt nothing."""
        self._coding = coding

    # What a subclass uses.

    def _become_classifier(self, coding: Coding) -> None:
        self._add_heads(len(coding.classes))
        self._take_coding(coding)

    @property
    def _has_text(self) -> bool:
        return self._coding is not None and isinstance(self._coding.classes[0], str)

    def _class_numbers(self, y: Any) -> tuple[Tensor, Coding]:
        """Return each label's place among the classes, and the coding once they are learnt."""
        assert self._coding is not None
        if not self._has_text:
            y = inputs.as_tensor(y, "y").detach()
            found = classes.pair_in(y) if len(self._coding.classes) == 2 else None
            if found and (coding := self._coding.seeing(found)):
                return y == coding.classes[1], coding
        coding = self._coding.meeting(y)
        if (places := coding.encode(y)).isnan().any():
            raise coding.refusal([torch.nan])
        return places, coding

    def _class_number(self, y: Any) -> tuple[int, Coding]:
        """As ``_class_numbers``, for one label."""
        assert self._coding is not None
        label = y.item() if hasattr(y, "item") else y
        if (coding := self._coding.seeing((label,))) is None:
            raise self._coding.refusal([classes.plain(label)])
        return coding.classes.index(label), coding

    def _likeliest(self, margins: Tensor) -> Tensor:
        """Return the places of the classes, for margins [..., runs, heads]."""
        is_blank = margins.isnan().flatten(-2).all(-1)
        if not torch.compiler.is_compiling() and is_blank.any():
            row = int(is_blank.flatten().byte().argmax())
            raise UsageError(
                f"row {row} has no class, since a cell of it is missing or not finite."
            )
        return margins.argmax(-1) if margins.shape[-1] > 1 else margins[..., 0] > 0

    def _follow(self, x: Any) -> None:
        """Move to the card of the first rows, unless a device was chosen."""
        if not self._is_placed:
            if (card := devices.card_of(x)) is not None and self.backend != "cpu":
                self.to(card)
            self._is_placed = True

    def _reading(self) -> Any:
        return contextlib.nullcontext() if torch.compiler.is_compiling() else self._lock

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        saving.check_range(state, "examples_seen", 0)

    @classmethod
    def _blank(cls, saved: saving.Saved) -> Self:
        identity, state, taken = saved.identity, saved.state, describe(cls).parameters
        # Every learner has a tensor as long as a row, and none larger than its whole state.
        if identity.n_features > max(part.numel() for part in state.values()):
            raise saving.StateError(f"it is damaged: it has no {identity.n_features:,} features.")
        options = {name: value for name, value in identity.options.items() if name in taken}
        options |= {"dtype": saved.dtype, "device": saved.device, "backend": saved.backend}
        with memory.at_most(sum(part.nbytes for part in state.values()) + 2**26):
            build: Callable[..., Self] = cls  # each subclass has a signature of its own
            learner = build(identity.n_features, **cls._settings_in(state), **options)
            if saved.is_wrapped:
                n_classes = classes.check_count(identity.options["n_classes"])
                cls._become_classifier(learner, Coding.numbered(n_classes))
        return learner

    def _one_row_block(self) -> Block:
        x, y = self.seed.new_zeros(1, self.n_features).double(), self.seed.new_zeros(1)
        return inputs.make_block(x, y, None, None, self.n_features, 1, self.device)[0]

    def _checked_call(
        self,
        advance: Callable[..., Any],
        x: Any,
        y: Any,
        order: Any,
        stream: Any,
        trace: bool,
        progress: bool = False,
    ) -> Any:
        self._follow(x)
        with self._lock, torch.autocast(self.device.type, enabled=False), self._own_mode():
            names = self._known_names(inputs.column_names(x))
            x, (y, coding) = inputs.in_order(x, names), self._coded(y)
            block, n_rows = inputs.make_block(
                x, y, order, stream, self.n_features, self.n_runs, self.device
            )
            self._check_block(block)
            earlier = self._coding
            with Uninterrupted():
                self._take_names(names)
                self._take_coding(coding)
            fault = self.seed.new_full((self.n_runs, 2), -1)
            try:
                traces = self._advance_in_pieces(advance, block, fault, trace, progress)
            except Exception:  # as from a user's code
                if not self._has_learnt():
                    self._restore_coding(earlier)
                raise
        stopped = (fault[:, 0] >= 0).nonzero().flatten().tolist()
        if stopped:
            row, column = fault[stopped[0]].tolist()
            data_set = f" of data set {row // n_rows}" if block.y.shape[1] > n_rows else ""
            raise PaidValueError(
                f"row {row % n_rows}, column {column}{data_set} is not finite. "
                f"Run {stopped[0]} read it and stopped before that step "
                f"({len(stopped)} of {self.n_runs} runs stopped at such a value)."
            )
        if not trace or len(traces) == 1:
            return traces[0]
        return type(traces[0])(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))

    def _advance_in_pieces(
        self, advance: Callable[..., Any], block: Block, fault: Tensor, trace: bool, progress: bool
    ) -> list[Any]:
        """Ctrl-C acts between pieces, where every run has taken the same steps."""
        traces: list[Any] = []
        start, bar = 0, tqdm(total=block.n_steps, unit=" steps") if progress else None
        is_timed = self.runs_users_code and not self._takes_signals
        timed = 4 if is_timed else block.n_steps
        with contextlib.nullcontext() if bar is None else bar:
            while start < block.n_steps or not traces:
                left, began = block.n_steps - start, time.monotonic()
                size = min(self._piece_steps(block), left, timed) if left > 1 else left
                piece = block._replace(order=block.order[:, start : start + size].contiguous())
                with Uninterrupted():
                    self._state_changed()
                    traces.append(advance(piece, fault, trace))
                start += size
                if is_timed:
                    share = _PIECE_SECONDS / max(time.monotonic() - began, 1e-3)
                    timed = max(int(size * min(share, 16)), 1)
                if bar is not None:
                    bar.update(size)
        return traces

    def _piece_steps(self, block: Block) -> int:
        """This follows from sizes and counts, never from a clock, so equal calls round alike."""
        seconds, fewest = self._step_cost(block)
        return min(max(int(_PIECE_SECONDS / seconds), fewest), self.longest_piece)
