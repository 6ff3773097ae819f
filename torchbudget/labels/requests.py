"""Ask and tell for samplers: one row at a time, with labels that arrive later or never."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch

from torchbudget import inputs
from torchbudget.engines import sampler as engine
from torchbudget.learner import PaidValueError

if TYPE_CHECKING:
    from torchbudget.labels.base import Sampler


class Request(NamedTuple):
    prediction: int  # ±1, or a class number under OneVsRest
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


class Requests:
    """The rows whose labels were asked for and have not come, by ticket."""

    def __init__(self) -> None:
        self.rows: dict[int, np.ndarray] = {}

    def ask(self, sampler: "Sampler", x: Any) -> Request:
        row = _checked_row(x, sampler.n_features)
        if sampler._form == "dual":
            sampler._make_room(1, 0, engine.ASK)
        stepper = _stepper(sampler)
        ticket = int(stepper.examples_seen[0])
        inputs.write_row(stepper.x, row)
        stepper.ask()
        if stepper.diverged[0]:
            raise ValueError("this run has diverged, and cannot go on. Scale the rows.")
        margins, wants_label = stepper.margins.tolist(), bool(stepper.queried[0])
        if wants_label:
            self.rows[ticket] = row
        margin = max(margins)
        prediction = margins.index(margin) if len(margins) > 1 else 1 if margin > 0 else -1
        return Request(prediction, margin, wants_label, ticket)

    def tell(self, sampler: "Sampler", ticket: int, y: float) -> None:
        row, label, n_heads = self.row(ticket), float(y), sampler._n_heads
        if label not in (range(n_heads) if n_heads > 1 else (-1, 1)):
            raise sampler._label_error([label])
        sampler._make_room(1, int(np.count_nonzero(row)), engine.TELL)
        stepper = _stepper(sampler)
        inputs.write_row(stepper.x, row)
        stepper.y[0] = label
        stepper.tell()
        del self.rows[ticket]

    def row(self, ticket: int) -> np.ndarray:
        if ticket not in self.rows:
            raise ValueError(
                f"ticket {ticket!r} is not pending: its label was not asked for, or came already."
            )
        return self.rows[ticket]

    def save(self, destination: Any, prefix: str, n_features: int) -> None:
        rows = np.array(list(self.rows.values())).reshape(-1, n_features)
        destination[prefix + "pending_tickets"] = torch.tensor(list(self.rows), dtype=torch.int64)
        destination[prefix + "pending_rows"] = torch.from_numpy(rows)

    @classmethod
    def load(cls, state_dict: Any, prefix: str) -> Self:
        requests = cls()
        tickets, rows = (
            state_dict.pop(prefix + name, torch.empty(0))
            for name in ("pending_tickets", "pending_rows")
        )
        requests.rows = dict(zip(tickets.tolist(), rows.cpu().numpy().copy(), strict=True))
        return requests


def _checked_row(x: Any, n_features: int) -> np.ndarray:
    if not isinstance(x, np.ndarray):
        x = inputs.as_tensor(x, "x").detach().to_dense().to("cpu", torch.float64).numpy()
    row = np.array(x, np.float64)
    if row.shape not in ((n_features,), (1, n_features)):
        raise ValueError(f"ask takes one row of {n_features} features, not {list(row.shape)}.")
    if not np.isfinite(row).all():
        raise PaidValueError(f"column {np.isfinite(row).argmin()} is not finite; nothing changed.")
    return row.ravel()


def _stepper(sampler: "Sampler") -> _RowStepper:
    if "stepper" not in sampler._prepared:
        sampler._require_one_run()
        with sampler._own_mode():
            block = sampler._one_row_block()
            record = sampler._record(sampler.seed.new_full((1, 2), -1), 1)
        ask, tell = (
            engine.ENGINES[sampler._form].bind(
                sampler._backend, block, *sampler._engine_arguments(record, mode)
            )
            for mode in (engine.ASK, engine.TELL)
        )
        parts = block.x[0], block.y[0], record.margin[0, 0], record.queried[0]
        views = map(inputs.quick_view, (*parts, sampler.examples_seen, sampler.diverged))
        sampler._prepared["stepper"] = _RowStepper._make([*views, ask, tell])
    return sampler._prepared["stepper"]
