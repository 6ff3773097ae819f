"""From what people typed to labels: one class for each spelling, and what looks wrong named."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from decimal import Decimal
from difflib import SequenceMatcher
from typing import NamedTuple

from torchbudget.data.reading.cells import gap_marks
from torchbudget.data.reading.options import listed, plain, quoted
from torchbudget.data.reading.table import Table
from torchbudget.data.source import DataError
from torchbudget.labelling.sheets import Answer, as_number
from torchbudget.pool.sampler import MAX_CLASSES

COULD_NOT = "?"
_MOST_NUMBERED_CLASSES = 20
_MOST_NAMED = 20
_MOST_COMPARED = 200  # classes that are searched for misspellings


class Labelling(NamedTuple):
    labels: dict[int, float]  # by row, in the order given; NaN where there is none to use
    classes: list[str] | None  # None for a real target
    blank: set[int]  # rows that were picked, and have no answer yet
    remarks: list[str]


def answers_in(table: Table, column: int, marks: Collection[str]) -> tuple[list[Answer], list[str]]:
    """Return the table's own labels, and a note if a word was taken to mark the others."""
    cells = table.text(column)
    words = gap_marks(marks)
    # R writes NA in every empty cell. Beside cells that are empty, NA may be a class.
    gaps = {"", *(mark.lower() for mark in marks)} if "" in cells else words
    answers = [Answer(row, c, table, row) for row, c in enumerate(cells) if c.lower() not in gaps]
    found = sorted({cell for cell in cells if cell and cell.lower() in gaps})
    return answers, [f"Rows whose label is {listed(found)} count as unlabelled."] * bool(found)


def interpret(answers: list[Answer], regression: bool | None, marks: Collection[str]) -> Labelling:
    no_label = {"", COULD_NOT, *(mark.lower() for mark in marks)}
    given = [answer for answer in answers if answer.text.lower() not in no_label]
    spellings: dict[str, list[Answer]] = defaultdict(list)
    for answer in given:
        spellings[_key(answer.text)].append(answer)
    if regression is None:
        regression = _look_real(spellings, len(given))
    if regression:
        classes, remarks = None, []
        values = {key: _real(group[0]) for key, group in spellings.items()}
    else:
        if len(spellings) > MAX_CLASSES:
            raise DataError(
                f"the labels hold {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Is --target the right column?"
            )
        names = {key: _commonest(spellings[key]) for key in sorted(spellings)}
        classes, values = list(names.values()), {key: float(i) for i, key in enumerate(names)}
        remarks = _merged(spellings, names) + _misspelt(spellings, names)

    labels = {answer.row: math.nan for answer in answers if answer.text}
    first: dict[int, Answer] = {}
    conflicts = []
    for answer in given:
        earlier = first.setdefault(answer.row, answer)
        if earlier is answer:
            labels[answer.row] = values[_key(answer.text)]
        elif _key(earlier.text) != _key(answer.text):
            labels[answer.row] = math.nan
            conflicts.append(
                f"Conflict: row {answer.row} is {quoted(earlier.text)} at {earlier.place} and "
                f"{quoted(answer.text)} at {answer.place}. It is left out until they agree."
            )
    blank = {answer.row for answer in answers} - labels.keys()
    return Labelling(labels, classes, blank, _few(conflicts) + _few(remarks))


def _key(text: str) -> str:
    """Case and spacing make no class of their own, nor does 1.0 beside 1."""
    if as_number(text) is None:
        return plain(text) or text
    return str(Decimal(text.replace(",", ".")).normalize() + 0)


def _look_real(spellings: dict[str, list[Answer]], n_labels: int) -> bool:
    """Whether most labels are numbers, with fractions or with too many values for classes."""
    numbers = [number for key in spellings if (number := as_number(key)) is not None]
    if len(numbers) <= 0.8 * len(spellings):
        return False
    has_fractions = len(numbers) > 2 and not all(number.is_integer() for number in numbers)
    return has_fractions or len(numbers) > max(_MOST_NUMBERED_CLASSES, n_labels / 2)


def _real(answer: Answer) -> float:
    if re.fullmatch("[-+]?[1-9][0-9]{0,2},[0-9]{3}", answer.text):
        raise DataError(
            f"{answer.place}: the comma in {quoted(answer.text)} could mark decimals or thousands. "
            "Write the label with a point, or with no mark."
        )
    if (number := as_number(answer.text)) is None:
        raise DataError(
            f"{answer.place}: the label {quoted(answer.text)} is no number, and the target is "
            f"taken for a quantity. Mend it, write {COULD_NOT} if it cannot be labelled, or give "
            "--classes."
        )
    return number


def _commonest(group: list[Answer]) -> str:
    counts = Counter(answer.text for answer in group)
    return min(counts, key=lambda text: (-counts[text], text))


def _merged(spellings: dict[str, list[Answer]], names: dict[str, str]) -> list[str]:
    return [
        f"{quoted(text)} at {answer.place} is read as {quoted(name)}."
        for key, name in names.items()
        for text, answer in {a.text: a for a in reversed(spellings[key])}.items()
        if text != name
    ]


def _misspelt(spellings: dict[str, list[Answer]], names: dict[str, str]) -> list[str]:
    common = sorted(names, key=lambda key: -len(spellings[key]))[:_MOST_COMPARED]
    remarks = []
    for key, name in names.items():
        group = spellings[key]
        likelier = (k for k in common if len(spellings[k]) >= 2 * len(group))
        if meant := next((other for other in likelier if _is_a_slip(key, other)), None):
            remarks.append(
                f"{quoted(name)} at {group[0].place} looks like a misspelling of "
                f"{quoted(names[meant])}. Until it is mended, it is a class of its own."
            )
        elif key in gap_marks(()):
            remarks.append(
                f"{quoted(name)} at {group[0].place} counts as a class. If it means no label, "
                f"write {COULD_NOT} or name it with --missing-values."
            )
    return remarks


def _is_a_slip(word: str, meant: str) -> bool:
    """Whether one letter is wrong or two have changed places; in a long word, twice that."""
    allowed = 1 + (len(meant) >= 9)
    if len(meant) < 3 or abs(len(word) - len(meant)) > allowed or max(len(word), len(meant)) > 200:
        return False
    if re.sub(r"[\d.-]", "", word) == re.sub(r"[\d.-]", "", meant) and re.search(r"\d", meant):
        return False  # type 1 and type 2
    if word in (prefix + meant for prefix in ("un", "in", "no", "ir")):
        return False
    kept = sum(block.size for block in SequenceMatcher(None, word, meant).get_matching_blocks())
    return max(len(word), len(meant)) - kept <= allowed


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_NAMED
    return lines[:_MOST_NAMED] + [f"… and {more:,} more like these."] * (more > 0)
