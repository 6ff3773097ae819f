"""Decide whether a target holds classes or a quantity: one rule, for every way in."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from torchbudget.core.classes import MAX_CLASSES
from torchbudget.data.reading.options import NUMBER, listed, literal, plain, quoted
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError, Task

# Which whole numbers a caller takes for classes, where they could be either. Of others it asks.
Numbered = Literal["none", "few", "from zero"]

FEW_CLASSES = 30
_WIDEST_SPAN_OF_CLASSES = 1_000
_ROWS_TO_TELL_A_QUANTITY = 10_000  # the rest then need no sorting
_SPEC_KEYS = ('task = "multiclass"', 'task = "regression"')


class Target(NamedTuple):
    y: np.ndarray  # [rows], float64: the quantity or a position in classes, and NaN for no label
    classes: np.ndarray | None  # sorted, and of the labels' own type; None for a quantity

    @property
    def names(self) -> tuple[str, ...]:
        return () if self.classes is None else tuple(map(label_text, self.classes.tolist()))


def decide_target(
    labels: Any,
    task: str | None = None,
    *,
    numbered: Numbered = "none",
    subject: str = "y",
    keys: tuple[str, str] = _SPEC_KEYS,
) -> Target:
    """Return the classes or the quantity in a list, an array, a tensor or a Series.

    Names, booleans and two values are classes. Fractions are a quantity, and so are whole numbers
    that seldom repeat and span over a thousand. Other whole numbers could be either.

    Args:
        task: What the user said: "regression", or any other word for classes.
        keys: How the user says "classes" and "a quantity", for the error that asks.
    """
    import pandas as pd

    if hasattr(labels, "detach"):
        labels = labels.detach().cpu()
        labels = (labels.double() if labels.is_floating_point() else labels).numpy()
    if np.shape(labels)[1:] == (1,):
        labels = np.asarray(labels)[:, 0]
    if np.ndim(labels) != 1:
        raise DataError(f"{subject} must hold one label a row, but is {list(np.shape(labels))}.")
    column = pd.Series(labels)
    if task is None and column.dtype == "category":
        task = "multiclass"
    if task in (None, "regression") and column.dtype == np.float64:
        head = np.unique(column.to_numpy()[:_ROWS_TO_TELL_A_QUANTITY])
        if len(head) > 2 * FEW_CLASSES and not np.isinf(column).any() and (head % 1 > 0).any():
            return Target(column.to_numpy(), None)
    codes, distinct = pd.factorize(column)
    return decide_coded(np.array(distinct.tolist()), codes, task, numbered, subject, keys)


def decide_coded(
    distinct: np.ndarray,
    codes: np.ndarray,
    task: str | None,
    numbered: Numbered,
    subject: str,
    keys: tuple[str, str] = _SPEC_KEYS,
) -> Target:
    """Do as ``decide_target`` does, for the labels ``distinct[codes]``, with -1 for none."""
    if distinct.dtype.kind in "biuf":
        numbers = distinct.astype(np.float64)
    else:
        texts, merged = np.unique(np.array(list(map(label_text, distinct))), return_inverse=True)
        distinct, codes = texts.astype(object), np.append(merged, -1)[codes]
        numbers = np.array([float(t) if re.fullmatch(NUMBER, t) else np.nan for t in distinct])
    if np.isinf(numbers).any():
        raise DataError(f"{subject} holds a value that is not finite.")
    is_name, n_labels = np.isnan(numbers), int((codes >= 0).sum())
    if task is None and distinct.dtype != bool and is_name.sum() <= 0.2 * len(numbers):
        task = _task_of(numbers[~is_name], n_labels, numbered)
        if task is None and not is_name.any():
            shown = listed(label_text(label) for label in np.sort(distinct)[:5].tolist())
            raise DataError(
                f"{subject} has {len(numbers):,} different numbers, such as {shown}, which may be "
                f"classes or a quantity. Say which, with {keys[0]} or {keys[1]}."
            )
    if task == "regression":
        if is_name.any():
            raise DataError(
                f"{subject} is taken for a quantity, but holds text: {listed(distinct[is_name])}. "
                f"For classes, say {keys[0]}."
            )
        return Target(np.append(numbers, np.nan)[codes], None)
    if len(distinct) > MAX_CLASSES:
        raise DataError(
            f"{subject} has {len(distinct):,} different values, and the limit is {MAX_CLASSES:,} "
            "classes. Is it the right column?"
        )
    by_number = distinct.dtype == object and not is_name.any()
    order = np.argsort(numbers if by_number else distinct, kind="stable")
    return Target(np.append(np.argsort(order), np.nan)[codes], distinct[order])


def label_text(label: Any) -> str:
    """Return a class's name. 1.10 and 007 stay as they are, but programs write 1 as 1.0 or +1."""
    text = unicodedata.normalize("NFC", str(label))
    if re.fullmatch(r"[-+]?[0-9]\.[0-9]{6,}e[-+][0-9]+", text):  # as C's printf has it
        text = repr(float(text))
    whole = re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,99})(\.0*)?", text)
    return str(int(text.partition(".")[0])) if whole else text


def _task_of(numbers: np.ndarray, n_labels: int, numbered: Numbered) -> Task | None:
    """Return the task of these different labels, or None if it could be either."""
    if len(numbers) <= 2:
        return "multiclass"
    are_few, seldom_repeat = len(numbers) <= FEW_CLASSES, 2 * len(numbers) > n_labels
    is_crowded = len(numbers) > MAX_CLASSES
    # Who writes both 1.1 and 1.10, time and again, means two things by them.
    if not is_crowded and len(set(numbers.tolist())) < len(numbers):
        if are_few and not seldom_repeat:
            return "multiclass"
        if are_few or not seldom_repeat:
            return None
    if (numbers % 1).any():
        return "regression"
    if (seldom_repeat or is_crowded) and np.ptp(numbers) > _WIDEST_SPAN_OF_CLASSES:
        return "regression"
    counts_up = numbers.min() == 0 and numbers.max() == len(numbers) - 1
    takes = {
        "none": False,
        "few": are_few,
        "from zero": counts_up and (are_few or not seldom_repeat),
    }
    return "multiclass" if takes[numbered] else None


def as_task(
    target: Target, task: str | None, positive: Sequence[str], subject: str
) -> tuple[np.ndarray, Task, tuple[str, ...]]:
    """Return y as a Dataset holds it, its task, and the names of its classes."""
    if target.classes is None:
        return target.y, "regression", ()
    names, codes = target.names, target.y.astype(np.int64)
    if len(names) == 1:
        raise DataError(f"{subject} has only one class, {listed(names)}, and two are needed.")
    if len(names) > 2 and not positive:
        if task == "binary":
            raise DataError(
                f'task = "binary", but {subject} has {len(names):,} classes: {listed(names)}. '
                "Name those to tell from the rest in `positive`."
            )
        return codes, "multiclass", names
    chosen = {_class_of(wanted, names, subject) for wanted in positive} or {1}
    if len(chosen) == len(names):
        raise DataError(f"positive = {literal(positive)} leaves no class to be negative.")
    is_plus = np.isin(np.arange(len(names)), list(chosen))
    minus, plus = (", ".join(np.array(names, object)[side]) for side in (~is_plus, is_plus))
    return np.where(is_plus, 1.0, -1.0)[codes], "binary", (minus, plus)


def _class_of(wanted: str, names: tuple[str, ...], subject: str) -> int:
    def meaning(name: str) -> Any:
        name = {"true": "1", "false": "0"}.get(plain(name), name)
        return float(name) if re.fullmatch(NUMBER, name) else plain(name)

    if (name := label_text(wanted if wanted in names else unguarded(wanted))) in names:
        return names.index(name)
    if len(alike := [i for i, other in enumerate(names) if meaning(other) == meaning(name)]) == 1:
        return alike[0]
    raise DataError(
        f"positive = {quoted(wanted)}: {subject} has no such class. "
        f"Its classes are {listed(names)}."
    )
