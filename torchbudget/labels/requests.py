"""Ask and tell for samplers: one row at a time, with labels that arrive later or never."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from torchbudget.core import inputs, saving
from torchbudget.core.classes import Label
from torchbudget.core.guard import Uninterrupted, is_one_call
from torchbudget.core.learner import PaidValueError
from torchbudget.core.settings import PerRun
from torchbudget.engines import sampler as engine
from torchbudget.labels.base import Sampler, SamplerOptions

_CHECKS_OF_THE_RATE = 64  # rows apart


class Request(NamedTuple):
    prediction: Label  # one of ``classes``
    margin: float  # with several classes, that of the predicted one
    wants_label: bool
    ticket: int  # the row's number in the stream, from 0; `tell` takes it


class _RowStepper(NamedTuple):
    x: Any  # quick views of the block's row, the record's one step and the run's state
    y: Any
    margins: Any
    queried: Any
    examples_seen: Any
    diverged: Any
    ask: Callable[[], None]
    tell: Callable[[], None]
    guard: Callable[[], AbstractContextManager[None]]  # none is needed around machine code


class RequestingSampler(Sampler):
    """A sampler that keeps the rows whose labels were asked for and have not come."""

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[SamplerOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        self._waiting: dict[int, np.ndarray] = {}  # by ticket

    @property
    def pending(self) -> list[int]:
        """The tickets of the requests that ``tell`` has not answered."""
        return list(self._waiting)

    def ask(self, x: Any) -> Request:
        """Predict one unlabelled row, and say whether its label is wanted."""
        self._follow(x)
        with self._lock:
            x = inputs.in_order(x, self.feature_names)
            row = _checked_row(x, self.n_features)
            stepper = self._stepper(row, engine.ASK)
            ticket, waiting, queried = int(stepper.examples_seen[0]), self._waiting, stepper.queried
            with stepper.guard():
                queried[0] = False
                try:
                    stepper.ask()
                finally:  # this makes no call, so Ctrl-C cannot part it from the step
                    if queried[0]:
                        waiting[ticket] = row
            if stepper.diverged[0]:
                raise ValueError("this run has diverged, and cannot go on. Scale the rows.")
            self.__dict__["feature_names"] = self.feature_names or inputs.column_names(x)
            margins = stepper.margins.tolist()
            if ticket in waiting and self._is_better_put_off(margins):
                with Uninterrupted():
                    self.labels_queried[0] -= 1
                    del waiting[ticket]
            wants_label = ticket in waiting
        if ticket % _CHECKS_OF_THE_RATE == _CHECKS_OF_THE_RATE - 1:
            self._warn_if_held_back()
        margin = max(margins)
        place = margins.index(margin) if len(margins) > 1 else margin > 0
        return Request(self._coding.classes[place], margin, wants_label, ticket)

    def tell(self, ticket: int, y: Any) -> None:
        """Take the label of a request, at any time and in any order."""
        with self._lock:
            row, (place, coding) = self._waiting_row(ticket), self._class_number(y)
            stepper = self._stepper(row, engine.TELL)
            stepper.y[0] = place if len(stepper.margins) > 1 else 2 * place - 1
            steps: tuple[Callable[[], object], ...] = (
                stepper.tell,
                partial(self._waiting.pop, ticket),
                partial(self.__dict__.update, _coding=coding),
            )
            with stepper.guard():
                list(map(operator.call, steps))  # one call, so that no signal comes between them
            if stepper.diverged[0]:
                self._waiting = dict(sorted({**self._waiting, ticket: row}.items()))
                raise ValueError(
                    f"this run has diverged, and cannot take the label of ticket {ticket}, which "
                    "stays pending. Keep the label, and teach it to a new learner on scaled rows."
                )

    def forget(self, ticket: int) -> None:
        """Drop a request that will never be answered. It still counts against the cap."""
        with self._lock:
            self._waiting_row(ticket)
            del self._waiting[ticket]

    def _is_better_put_off(self, margins: list[float]) -> bool:
        """Say whether a request with no margin to go by would run ahead of the rate.

        The answers on their way will tell rows apart. Steering could not slow such requests, and
        would then pay for them with a long stretch of none.
        """
        if not (len(self._waiting) > 1 and self.is_steered) or any(margins):
            return False
        rate, n_asked = float(self.rate), int(self.labels_queried)
        return rate >= 0 and n_asked > max(int(self.warmup), rate * int(self.examples_seen))

    def _waiting_row(self, ticket: int) -> np.ndarray:
        if ticket not in self._waiting:
            raise ValueError(
                f"ticket {ticket!r} is not pending: its label was not asked for, or came already."
            )
        return self._waiting[ticket]

    def _ready_row(self, row: np.ndarray, mode: int) -> np.ndarray:
        """Make room for a row in the dual form, and return it as the engine is to see it."""
        return row

    def _stepper(self, row: np.ndarray, mode: int) -> _RowStepper:
        """Return the prepared calls, with this row in their block."""
        if "stepper" not in self._prepared:
            self._require_one_run()
        if self._form == "dual":
            with Uninterrupted():
                row = self._ready_row(row, mode)
        if "stepper" not in self._views():
            with self._own_mode():
                block = self._one_row_block()
                record = self._record(self.seed.new_full((1, 2), -1), 1)
            bind = engine.ENGINES[self._form].bind
            calls = [
                bind(self._backend, block, *self._engine_arguments(record, half))
                for half in (engine.ASK, engine.TELL)
            ]
            guard = nullcontext if all(map(is_one_call, calls)) else Uninterrupted
            parts = block.x[0], block.y[0], record.margin[0, 0], record.queried[0]
            views = map(inputs.quick_view, (*parts, self.examples_seen, self.diverged))
            self._prepared["stepper"] = _RowStepper._make([*views, *calls, guard])
        stepper = self._prepared["stepper"]
        inputs.write_row(stepper.x, row)
        return stepper

    def _state(self) -> dict[str, Tensor]:
        rows = np.array(list(self._waiting.values())).reshape(-1, self.n_features)
        tickets = torch.tensor(self.pending, dtype=torch.int64, device="cpu")
        return super()._state() | {
            "pending_tickets": tickets,
            "pending_rows": torch.from_numpy(rows),
        }

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        none = {"pending_tickets": torch.empty(0), "pending_rows": torch.empty(0, self.n_features)}
        return super()._migrated(none | state, version)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        count = state["pending_tickets"].numel()
        shapes = {"pending_tickets": [count], "pending_rows": [count, self.n_features]}
        saving.check_shapes(state, shapes)

    def _loaded(self, state: dict[str, Tensor], identity: saving.Identity) -> None:
        super()._loaded(state, identity)
        rows = inputs.as_array(state["pending_rows"], "pending_rows").copy()
        self._waiting = dict(zip(state["pending_tickets"].tolist(), rows, strict=True))


def _checked_row(x: Any, n_features: int) -> np.ndarray:
    row = np.array(inputs.as_array(x.toarray() if hasattr(x, "tocsr") else x, "x"), np.float64)
    if row.shape not in ((n_features,), (1, n_features)):
        raise ValueError(f"ask takes one row of {n_features} features, not {list(row.shape)}.")
    row = row.ravel()
    if not math.isfinite(np.vdot(row, row)) and not np.isfinite(row).all():  # the first is quicker
        raise PaidValueError(f"column {np.isfinite(row).argmin()} is not finite; nothing changed.")
    return row
