"""Turn a target column, in any coding, into what a family of learners takes."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torchbudget.data.reading.options import listed, literal, plain, quoted
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError, Task

if TYPE_CHECKING:
    from torchbudget.data.reading.columns import Column, Values

MAX_CLASSES = 1_000
# More whole numbers than this are a count or a score, unless `task` says otherwise.
MOST_NUMBERED_CLASSES = 30
_ROWS_TO_TELL_A_TASK = 10_000  # if these show a regression, the rest need no sorting


class Target(NamedTuple):
    y: np.ndarray
    task: Task
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def make_target(
    target: "Values",
    is_test: np.ndarray,
    task: Task | None,
    positive: tuple[str, ...],
    for_samplers: bool,
) -> Target:
    import pandas as pd

    column, numbers = target.column, target.numbers
    values = np.unique(numbers[:_ROWS_TO_TELL_A_TASK])
    if (
        len(values) <= MAX_CLASSES
        or task not in (None, "regression")
        or positive
        or column.categories
    ):
        values = np.sort(pd.unique(numbers))
    subject = f"the target {quoted(column.name)}"
    task = task or ("binary" if positive else _natural_task(column, values, for_samplers))
    if task == "regression":
        examples = listed(_names(column, values[:5]))
        if column.categories is not None:
            raise DataError(f'task = "regression", but {subject} holds text: {examples}.')
        if for_samplers:
            raise DataError(
                f"samplers need classes, but {subject} holds numbers to regress on, such as "
                f'{examples}. Use an attribute learner, or set `positive` or task = "multiclass".'
            )
        return Target(numbers, task)

    if len(values) > MAX_CLASSES:
        raise DataError(
            f"{subject} has {len(values):,} different values, and the limit is {MAX_CLASSES:,} "
            "classes. Is `target` the right column?"
        )
    names = _names(column, values)
    if len(names) == 1:
        raise DataError(f"{subject} has only one class, {listed(names)}, and two are needed.")
    codes = np.searchsorted(values, numbers)
    if is_test.any() and len(unseen := np.setdiff1d(codes[is_test], codes[~is_test])):
        raise DataError(
            f"{subject} has classes among the test rows that no training row has: "
            f"{listed(names[i] for i in unseen)}. The training classes are "
            f"{listed(names[i] for i in np.unique(codes[~is_test]))}."
        )
    if task == "multiclass" and len(names) > 2:
        return Target(codes, task, names)

    chosen = {_class_of(p, column, values, names) for p in positive} or {len(names) - 1}
    if len(chosen) == len(names):
        raise DataError(f"positive = {literal(positive)} leaves no class to be negative.")
    plus, minus = ([n for i, n in enumerate(names) if (i in chosen) == s] for s in (True, False))
    note = f"For {subject}, +1 stands for {listed(plus)} and -1 for {listed(minus)}."
    y = np.array([1.0 if i in chosen else -1.0 for i in range(len(names))])[codes]
    return Target(y, "binary", (", ".join(minus), ", ".join(plus)), (note,))


def _natural_task(column: "Column", values: np.ndarray, for_samplers: bool) -> Task:
    """Attribute learners regress on numbers, and pit the last named class against the rest."""
    if len(values) == 2:
        return "binary"
    if column.categories is not None:
        return "multiclass" if for_samplers else "binary"
    numbered = len(values) <= MOST_NUMBERED_CLASSES and not (values % 1).any()
    return "multiclass" if for_samplers and numbered else "regression"


def _names(column: "Column", values: np.ndarray) -> tuple[str, ...]:
    if column.categories is not None:
        return tuple(column.categories[int(value)] for value in values)
    return tuple(repr(value + 0.0).removesuffix(".0") for value in values.tolist())


def _class_of(wanted: str, column: "Column", values: np.ndarray, names: tuple[str, ...]) -> int:
    if (wanted := wanted if wanted in names else unguarded(wanted)) in names:
        return names.index(wanted)
    if column.categories is None:
        with suppress(ValueError):
            number = {"true": "1", "false": "0"}.get(plain(wanted), wanted)
            return values.tolist().index(float(number))
    if len(alike := [i for i, name in enumerate(names) if plain(name) == plain(wanted)]) == 1:
        return alike[0]
    raise DataError(
        f"positive = {quoted(wanted)}: the target {quoted(column.name)} has no such class. "
        f"Its classes are {listed(names)}."
    )
