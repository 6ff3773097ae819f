"""A pool of a table's different rows, told what the sheets say."""

import math
from collections import defaultdict
from statistics import fmean, multimode
from typing import Any

import numpy as np
import torch

from torchbudget.labelling import audit
from torchbudget.labelling.answers import Answer, Labelling, few
from torchbudget.labelling.keys import Key
from torchbudget.labelling.rows import Rows
from torchbudget.pool.ledger import Labels
from torchbudget.pool.sampler import PoolSampler


class Learning:
    """A *place* is a position in the pool, which holds one of each set of copies and no blank.

    Args:
        x: The features of every row of the table.
        named: The features of the classes' names, if they are to give a first model.
    """

    def __init__(self, rows: Rows, x: Any, found: Labelling, named: Any, seed: int) -> None:
        self.rows, self.found, self.seed, is_usable = rows, found, seed, rows.is_usable
        self.members = np.unique(rows.original[is_usable])  # [places]: their rows
        self.places = np.where(is_usable, self.members.searchsorted(rows.original), -1)  # [rows]
        self.answers: dict[int, list[Answer]] = defaultdict(list)  # by place
        for row, answer in found.given.items():
            self.answers[int(self.places[row])].append(answer)
        self.answers.pop(-1, None)
        self.labels = {place: self._agreed(copies) for place, copies in self.answers.items()}
        self.is_taken = np.zeros(len(self.members), bool)
        self.is_taken[self._places_of([*found.labels, *found.blank])] = True

        self.pool = PoolSampler(
            x if len(self.members) == len(rows) else x[self.members],
            None if found.classes is None else max(len(found.classes), 2),
            class_rows=named,
            more_classes=not found.is_closed,
            cache=True,
            seed=seed,
            device="cpu",
        )
        taken = np.flatnonzero(self.is_taken).tolist()
        self.pool.tell(taken, [self.labels.get(place, math.nan) for place in taken])
        self.model = self.pool.fitted()
        self.n_labels = int(self.pool.examples_seen)
        # [places, classes], or [places, 1] for a quantity
        self.outputs = self.model.on_pool()[0] if self.n_labels or named is not None else None

    def label(self, answer: Answer) -> float:
        return self.found.labels[answer.row]

    def remarks(self) -> list[str]:
        n_copies = int((self.places >= 0).sum()) - len(self.members)
        n_blank = int((self.places < 0).sum())
        lines = [f"Copies of other rows, which share their labels: {n_copies:,}."] * bool(n_copies)
        lines += [f"Rows with nothing to learn from, left out: {n_blank:,}."] * bool(n_blank)
        return lines + few(
            f"Copies of a row have different labels: {first} and {other}."
            for first, *rest in self.answers.values()
            for other in [a for a in rest if self.label(a) != self.label(first)][:1]
        )

    def paid(self) -> list[Answer | None]:
        """Return each row's own answer, or else that of its copies if they agree."""
        shared = {
            place: copies[0]
            for place, copies in self.answers.items()
            if len(set(map(self.label, copies))) == 1
        }
        places = enumerate(self.places.tolist())
        return [self.found.given.get(row) or shared.get(place) for row, place in places]

    def unanswered(self) -> list[int]:
        answered = set(self._places_of(list(self.found.labels)))
        return sorted(set(self._places_of(list(self.found.blank))) - answered)

    def sample(self, keys: dict[int, Key], sheets: list[list[Answer]]) -> audit.Sample:
        """Return the audit, by place, from the sheets and the keys that they have."""
        usable = {int(self.places[row]): key for row, key in keys.items() if self.places[row] >= 0}
        sample = audit.sample(self.rows.keys[self.members], self.is_taken, usable, self.seed)
        if keyless := [
            answer.row for sheet in sheets for answer in sheet if answer.row not in keys
        ]:
            is_picked = np.isin(np.arange(len(self.rows)), keyless)
            sample.is_in[self._places_of(audit.drawn_by_number(is_picked, self.seed))] = True
        return sample

    def in_order(self, batches: list[list[Answer]]) -> Labels:
        """Return the model's labels as they came, and mixed within each batch."""
        age = np.zeros(len(self.members))
        for number, batch in reversed(list(enumerate(batches))):
            age[self._places_of([answer.row for answer in batch if answer.text])] = number
        places = self.model.labels.rows[0].numpy()
        order = np.lexsort((self.rows.keys[self.members[places]], age[places]))
        return self.model.labels.take(torch.from_numpy(order)[None])

    def ask(self, n: int, audited: list[int]) -> list[int]:
        """Return n places with these among them. Rows that were left blank come last of all."""
        self.pool.tell(audited, [math.nan] * len(audited))
        return [*audited, *self.pool.ask(n - len(audited))[0].tolist(), *self.unanswered()][:n]

    def _places_of(self, rows: Any) -> list[int]:
        places = self.places[np.asarray(rows, int)]
        return places[places >= 0].tolist()

    def _agreed(self, copies: list[Answer]) -> float:
        labels = list(map(self.label, copies))
        if self.found.classes is None:
            return fmean(labels)
        return commonest[0] if len(commonest := multimode(labels)) == 1 else math.nan
