"""Which rows each run has asked for or been given, and what came back. It is all a pool's state."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbudget.core.errors import UsageError

EMPTY, PENDING, ANSWERED, GIVEN = range(4)


class Labels(NamedTuple):
    """Each run's labelled rows in the ledger's order, then padding."""

    rows: Tensor  # [runs, n]; -1 pads
    values: Tensor  # [runs, n]; 0 pads

    @property
    def used(self) -> Tensor:
        return self.rows >= 0

    @property
    def n_classes_seen(self) -> Tensor:
        ordered = pad(self.values.masked_fill(~self.used, -1).sort().values, (1, 0), value=-1)
        return (ordered.diff() != 0).sum(1)

    def take(self, places: Tensor) -> "Labels":
        """Return the labels at these places [runs, k], where -1 pads."""
        return Labels(taken(self.rows, places, -1), taken(self.values, places, 0))

    def first(self, counts: Tensor) -> "Labels":
        return self.take(places_of(_positions(self.rows) < counts[:, None]))


class Ledger(NamedTuple):
    """Entries stand in the order in which they were made. A change gives a new ledger."""

    rows: Tensor  # [runs, entries], int64; -1 pads
    labels: Tensor  # [runs, entries], float64; NaN for no label
    standing: Tensor  # [runs, entries], int8

    @property
    def n_entries(self) -> Tensor:
        return (self.rows >= 0).sum(1)

    @property
    def n_asked(self) -> Tensor:
        return ((self.standing == PENDING) | (self.standing == ANSWERED)).sum(1)

    def of_runs(self, runs: Tensor | slice) -> "Ledger":
        return Ledger(*(part[runs] for part in self))._packed()

    def labelled(self) -> Labels:
        return Labels(self.rows, self.labels).take(places_of(self.labels.isfinite()))

    def pending(self) -> Tensor:
        return taken(self.rows, places_of(self.standing == PENDING), -1)

    def is_taken(self, n_rows: int) -> Tensor:
        """Return [runs, n_rows]: whether the row has an entry."""
        taken = self.rows.new_zeros(len(self.rows), n_rows + 1, dtype=torch.bool)
        return taken.scatter_(1, self.rows + 1, True)[:, 1:]

    def label_table(self, n_rows: int) -> Tensor:
        """Return [runs, n_rows]: each row's label, or NaN."""
        table = self.labels.new_full((len(self.rows), n_rows + 1), torch.nan)
        return table.scatter_(1, self.rows + 1, self.labels)[:, 1:]

    def asking(self, rows: Tensor) -> "Ledger":
        return self._with(rows, self.labels.new_full(rows.shape, torch.nan), PENDING)

    def told(self, rows: Tensor, labels: Tensor) -> "Ledger":
        """Answer or correct the rows that have an entry, and enter the others as given."""
        rows, labels = _once_each(rows, labels)
        if not rows.shape[1]:
            return self
        place = torch.searchsorted(rows, self.rows.contiguous()).clamp_max(rows.shape[1] - 1)
        is_told = (rows.gather(1, place) == self.rows) & (self.rows >= 0)
        answered = Ledger(
            self.rows,
            labels.gather(1, place).where(is_told, self.labels),
            self.standing.masked_fill(is_told & (self.standing == PENDING), ANSWERED),
        )
        has_entry = torch.zeros_like(rows).scatter_add_(1, place, is_told.long()) > 0
        return answered._with(rows.masked_fill(has_entry, -1), labels, GIVEN)

    def _with(self, rows: Tensor, labels: Tensor, standing: int) -> "Ledger":
        new = (rows, labels, self.standing.new_full(rows.shape, standing))
        return Ledger(*(torch.cat(pair, 1) for pair in zip(self, new, strict=True)))._packed()

    def _packed(self) -> "Ledger":
        places = places_of(self.rows >= 0)
        fills = (-1, torch.nan, EMPTY)
        return Ledger(*(taken(part, places, fill) for part, fill in zip(self, fills, strict=True)))


def places_of(mask: Tensor) -> Tensor:
    """Return the places that are true in each row of a mask, in order, padded with -1."""
    counts = mask.sum(1)
    places = (~mask).byte().argsort(dim=1, stable=True)[:, : int(counts.max())]
    return places.masked_fill(_positions(places) >= counts[:, None], -1)


def packed(rows: Tensor) -> Tensor:
    """Move the padding of [runs, n] row numbers to the end, and drop what all the runs pad."""
    return taken(rows, places_of(rows >= 0), -1)


def _positions(like: Tensor) -> Tensor:
    return torch.arange(like.shape[1], device=like.device)


def taken(values: Tensor, places: Tensor, fill: float) -> Tensor:
    return values.gather(1, places.clamp_min(0)).masked_fill(places < 0, fill)


def _once_each(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each run's rows in rising order, after -1 for the padding and any repeats."""
    rows, order = rows.sort(stable=True)
    labels = labels.gather(1, order)
    repeats = (rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= 0)
    differs = repeats & ~labels[:, 1:].isclose(labels[:, :-1], 0, 0, equal_nan=True)
    if differs.any():
        run, place = differs.nonzero()[0].tolist()
        first, second = labels[run, place : place + 2].tolist()
        raise UsageError(
            f"row {int(rows[run, place])} is told as both {first:g} and {second:g}. "
            "To correct a label, tell it again in a later call."
        )
    rows[:, 1:].masked_fill_(repeats, -1)
    rows, order = rows.sort(stable=True)
    return rows.contiguous(), labels.gather(1, order)
