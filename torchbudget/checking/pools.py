"""A pool under test, and the promises as they apply to it."""

from typing import Any

from torch import Tensor

from torchbudget.checking.subject import Subject, assert_close, assert_identical, expect, outcome
from torchbudget.pool import PoolSampler, PoolStrategy

_N_LABELS, _BATCH = 12, 4


class PoolSubject(Subject):
    """``cls`` is a pool's class, or a strategy, which runs on the logistic model by default."""

    @property
    def reads_attributes(self) -> bool:
        return False

    def make(self, **options: Any) -> Any:
        cls, given = self.cls, {"seed": (3, 7, 9), **self.options, **options}
        if issubclass(cls, PoolStrategy):
            cls, given = PoolSampler, {"strategy": cls, "model": "logistic"} | given
        return cls(self.rows_to_load(), self.n_classes or 2, **given)

    def trained(self, pair: Any = None, **options: Any) -> Any:
        pool = self.make(**options)
        self.go_on(pool, pair)
        return pool

    def go_on(self, thing: Any, pair: Any = None) -> None:
        goal = int(thing.labels_queried.max()) + _N_LABELS
        thing.learn(self.coded(self.stream()[1], pair), goal, _BATCH)

    def rows_to_load(self) -> Tensor:
        return self.stream()[0]


def labels_not_asked_for_have_no_effect(subject: Subject) -> None:
    y, honest, misled = subject.stream()[1], subject.trained(), subject.make()
    misled.learn(subject.other_label(y).where(honest.labels.isnan(), y), _N_LABELS, _BATCH)
    assert_identical(misled.labels, honest.labels)
    assert_identical(outcome(misled), outcome(honest))


def no_row_is_asked_for_twice_or_past_the_cap(subject: Subject) -> None:
    y, pool = subject.stream()[1], subject.make(max_labels=[0, 7, None])
    pool.learn(y, 2 * _BATCH, _BATCH)
    pool.ask(3)  # these stay out, unanswered
    rows = pool.ask(len(y))[2]
    counts = pool.labels_queried.tolist()
    expect(counts == [0, 7, len(y)], f"under caps of 0, 7 and none, it asked for {counts} rows.")
    expect(len(rows.unique()) == len(y) - 2 * _BATCH - 3, "a row was asked for twice.")


def ask_and_tell_give_what_learn_gives(subject: Subject) -> None:
    y, pool = subject.stream()[1], subject.make()
    for _ in range(_N_LABELS // _BATCH):
        state, pool = pool.state_dict(), subject.make(seed=[0, 0, 0])
        pool.load_state_dict(state)
        rows = pool.ask(_BATCH)
        pool.tell(rows, y[rows])
    learnt = subject.trained()
    assert_identical(pool.labels, learnt.labels)
    assert_close(outcome(pool), outcome(learnt))
