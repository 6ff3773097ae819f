"""Examples that overlap: those whose columns are paid for, and whose values or outcome are due."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchbudget.attributes.purchases import PayingLearner
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.learner import PaidValueError
from torchbudget.core.saving import Identity, StateError, check_range, check_shapes
from torchbudget.engines.moments.parts import LARGEST_VALUE


class Open(NamedTuple):
    columns: list[int]
    values: list[float] | None = None
    outcome: float | None = None


class OverlappingLearner(PayingLearner):
    """An example is paid for when it is requested, and learnt once both of its parts have come."""

    _pending: dict[int, Open]

    @property
    def pending(self) -> list[int]:
        """The tickets whose values or outcome have not come, oldest first."""
        with self._lock:
            return list(self._pending)

    def request(self) -> tuple[int | None, list[int]]:
        """Pay for the next example's columns. Return a ticket and them, or (None, []) once spent.

        The ticket is the example's number in the stream, from 0.
        """
        with self._lock, self._own_mode():
            if not (columns := self.ask()):
                return None, []
            ticket, (n_paid, bill) = int(self.examples_seen), self._bill(columns)
            with Uninterrupted():
                self._state_changed()
                self._pending[ticket] = Open(columns)
                self.attributes_read.add_(n_paid)
                self.cost.add_(bill)
                self._begin_example()
            return ticket, list(columns)

    def tell_values(self, ticket: int, values: Any) -> None:
        """Give the values of a request's columns, in their order."""
        with self._lock:
            ticket, example = self._open(ticket, "values")
            told = torch.tensor(
                self._told_values(example.columns, values), dtype=torch.float64, device="cpu"
            )
            check_size(told, "values")
            self._note(ticket, example._replace(values=told.tolist()))

    def tell_outcome(self, ticket: int, y: Any) -> None:
        """Give a request's target, before or after its values."""
        with self._lock:
            ticket, example = self._open(ticket, "outcome")
            y, coding = self._coded_target(y)
            check_size(torch.tensor(y, dtype=torch.float64, device="cpu"), "y")
            with Uninterrupted():
                self._note(ticket, example._replace(outcome=y))
                self._take_coding(coding)

    def forget(self, ticket: int) -> None:
        """Give up on a request. What it cost stays spent."""
        with self._lock:
            del self._pending[self._open(ticket)[0]]

    def _begin_example(self) -> None:
        raise NotImplementedError

    def _finish_example(self, columns: Tensor, values: Tensor, y: Tensor) -> None:
        """Learn from columns and values [1, 1, reads], and y [1, 1]."""
        raise NotImplementedError

    def _open(self, ticket: Any, part: str | None = None) -> tuple[int, Open]:
        ticket = ticket.item() if hasattr(ticket, "item") else ticket
        if ticket not in self._pending:
            raise ValueError(f"ticket {ticket!r} is not pending: it was never given, or is done.")
        if part and getattr(self._pending[ticket], part) is not None:
            raise ValueError(f"ticket {ticket} has had its {part} already; nothing changed.")
        return ticket, self._pending[ticket]

    def _note(self, ticket: int, example: Open) -> None:
        if example.values is None or example.outcome is None:
            self._pending[ticket] = example
            return
        if self.diverged:
            raise ValueError(f"this run has diverged, and learns no more. Ticket {ticket} stays.")
        with self._own_mode(), Uninterrupted():
            self._state_changed()
            columns, values = (
                self.k.new_tensor([[example.columns]]),
                self.cost.new_tensor([[example.values]]),
            )
            self._finish_example(columns, values, self.cost.new_tensor([[example.outcome]]))
            del self._pending[ticket]

    def _state(self) -> dict[str, Tensor]:
        return super()._state() | to_tensors(self._pending)

    def _loaded(self, state: dict[str, Tensor], identity: Identity) -> None:
        super()._loaded(state, identity)
        self._pending = from_tensors(state)


def check_size(values: Tensor, name: str) -> None:
    """Refuse what the sums could not hold. NaN passes."""
    too_large = values.abs() > min(LARGEST_VALUE, torch.finfo(values.dtype).max)
    if too_large.any():
        place = too_large.nonzero()[0].tolist()
        raise PaidValueError(
            f"{name}{place or ''} is beyond ±{LARGEST_VALUE:g}; nothing was learnt."
        )


def to_tensors(pending: dict[int, Open]) -> dict[str, Tensor]:
    """Columns are padded with -1. An outcome that has not come is NaN."""

    def tensor(items: list[Any], dtype: torch.dtype) -> Tensor:
        return torch.tensor(items, dtype=dtype, device="cpu")

    def table(rows: list[list[Any]], dtype: torch.dtype) -> Tensor:
        padded = pad_sequence([tensor([], dtype), *(tensor(row, dtype) for row in rows)], True, -1)
        return padded[1:].clone()

    examples = pending.values()
    outcomes = [math.nan if e.outcome is None else e.outcome for e in examples]
    return {
        "pending_tickets": tensor(list(pending), torch.int64),
        "pending_columns": table([e.columns for e in examples], torch.int64),
        "pending_values": table(
            [e.values or [0.0] * len(e.columns) for e in examples], torch.float64
        ),
        "pending_has_values": tensor([e.values is not None for e in examples], torch.bool),
        "pending_outcomes": tensor(outcomes, torch.float64),
    }


def check(state: dict[str, Tensor], n_features: int, n_classes: int) -> None:
    n = state["pending_tickets"].numel()
    lists = dict.fromkeys(("pending_tickets", "pending_has_values", "pending_outcomes"), (n,))
    check_shapes(state, lists | {"pending_columns": (n, None)})
    check_shapes(state, {"pending_values": state["pending_columns"].shape})
    check_range(state, "pending_columns", -1, n_features - 1)
    if n_classes:
        check_range(state, "pending_outcomes", 0, n_classes - 1)
    if n and len(state["seed"]) > 1:
        raise StateError("this state is damaged: it has open requests and several runs.")


def from_tensors(state: dict[str, Tensor]) -> dict[int, Open]:
    pending = {}
    lists = (state[name].tolist() for name in to_tensors({}))
    for ticket, padded, values, has_values, outcome in zip(*lists, strict=True):
        columns = [int(column) for column in padded if column >= 0]
        told = values[: len(columns)] if has_values else None
        pending[ticket] = Open(columns, told, None if math.isnan(outcome) else outcome)
    return pending
