"""From what people typed to labels: one class for each spelling, and what looks wrong named."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from typing import NamedTuple

from torchbudget.core.classes import MAX_CLASSES
from torchbudget.data.reading.cells import gap_marks
from torchbudget.data.reading.options import NUMBER, listed, plain, quoted
from torchbudget.data.reading.table import Table
from torchbudget.data.source import DataError
from torchbudget.data.targets import decide_target, label_text

COULD_NOT = "?"
_UNDECODED = re.compile(r"\ufffd|^\?[?\s]*\?$")  # a spreadsheet saves ? for a letter it lacks
_MOST_NAMED = 20
_MOST_COMPARED = 200  # classes that are searched for misspellings


class Answer(NamedTuple):
    row: int
    text: str  # as it was typed; "" if nothing was
    source: Table
    line: int

    @property
    def place(self) -> str:
        return self.source.place(self.line)

    def __str__(self) -> str:
        return f"{quoted(self.text)} at {self.place}"


class Labelling(NamedTuple):
    labels: dict[int, float]  # by row, in the order given; NaN where there is none to use
    given: dict[int, Answer]  # by row, for each label that is used
    classes: list[str] | None  # None for a real target
    is_closed: bool  # the classes are those of --names, and no other will come
    blank: set[int]  # rows that were picked, and have no answer yet
    remarks: list[str]


def read_names(path: Path) -> list[str]:
    """Return the classes that a file lists, one a line."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    names: dict[str, str] = {}
    for number, name in enumerate(map(str.strip, lines), 1):
        if "\ufffd" in name or "\0" in name:
            raise DataError(f"{path}, line {number} is not UTF-8 text. Save the file as that.")
        if name not in ("", COULD_NOT) and names.setdefault(_key(name), name) != name:
            raise DataError(
                f"{path}, line {number}: {quoted(name)} differs from {quoted(names[_key(name)])} "
                "only in case or spacing. Keep one of them."
            )
    if not 2 <= len(names) <= MAX_CLASSES:
        raise DataError(
            f"--names takes 2 to {MAX_CLASSES:,} classes, one a line; {path} has {len(names):,}."
        )
    return list(names.values())


def labels_in(table: Table, column: int) -> list[str]:
    if fault := table.faults.get(table.names[column]):
        raise DataError(fault)
    return table.text(column)


def answers_in(
    table: Table, column: int, marks: Collection[str], names: Collection[str], is_told: bool
) -> tuple[list[Answer], list[str]]:
    """Return the table's own labels, and a note if a word was taken to mark the others.

    Args:
        is_told: Whether the user has said what the labels are.
    """
    cells = labels_in(table, column)
    # R writes NA in every empty cell. Beside cells that are empty, NA may be a class.
    gaps = {"", *(mark.lower() for mark in marks)} if "" in cells else gap_marks(marks)
    gaps -= {name.lower() for name in names}
    spelt = {cell: label_text(cell).lower() for cell in set(cells)}
    gaps = {cell for cell, text in spelt.items() if text in gaps or cell.lower() in gaps}
    answers = [Answer(row, cell, table, row) for row, cell in enumerate(cells) if cell not in gaps]
    counts = Counter(spelt[answer.text] for answer in answers)
    is_likely_a_gap = 2 * counts["-1"] > len(answers) or (
        counts["-1"] and not gaps and not any(text.startswith("-") for text in {*counts} - {"-1"})
    )
    if is_likely_a_gap and not is_told and "-1" not in names and {*counts} != {"-1", "1"}:
        raise DataError(
            f"{table.path} has the label -1 in {counts['-1']:,} of {len(table):,} rows. What does "
            '-1 mean? For "no label", give --missing-values=-1. If it is a label, give --classes '
            "or --regression."
        )
    found = sorted(gaps - {""})
    return answers, [f"Rows whose label is {listed(found)} count as unlabelled."] * bool(found)


def interpret(
    answers: list[Answer], regression: bool | None, marks: Collection[str], names: list[str]
) -> Labelling:
    no_label = {"", COULD_NOT, *(mark.lower() for mark in marks)}
    spellings: dict[str, list[Answer]] = defaultdict(list)
    undecoded = []
    for answer in answers:
        if _UNDECODED.search(answer.text):
            undecoded.append(
                f"The label {answer} could not be decoded, and is left out. Save that file as "
                "CSV UTF-8, or as a workbook."
            )
        elif answer.text.lower() not in no_label:
            spellings[_key(answer.text)].append(answer)
    classes, values, remarks = _meanings(spellings, regression, names)

    labels = {answer.row: math.nan for answer in answers if answer.text}
    first: dict[int, Answer] = {}
    conflicts = []
    meant = {answer.text: values.get(key) for key, group in spellings.items() for answer in group}
    for answer in answers:
        if (value := meant.get(answer.text)) is None:
            continue
        if (earlier := first.setdefault(answer.row, answer)) is answer:
            labels[answer.row] = value
        elif meant[earlier.text] != value:
            labels[answer.row] = math.nan
            conflicts.append(
                f"Conflict: row {answer.row} is {earlier} and {answer}. It is left out until they "
                "agree."
            )
    given = {row: answer for row, answer in first.items() if not math.isnan(labels[row])}
    blank = {answer.row for answer in answers} - labels.keys()
    remarks = few(undecoded) + few(conflicts) + few(remarks)
    return Labelling(labels, given, classes, bool(names), blank, remarks)


def few(lines: Iterable[str]) -> list[str]:
    lines = list(lines)
    more = len(lines) - _MOST_NAMED
    return lines[:_MOST_NAMED] + [f"… and {more:,} more like these."] * (more > 0)


def _meanings(
    spellings: dict[str, list[Answer]], regression: bool | None, listed_names: list[str]
) -> tuple[list[str] | None, dict[str, float], list[str]]:
    """Return the classes, the label that each spelling stands for, and remarks."""
    if listed_names:
        names = {_key(name): name for name in listed_names}
        remarks = _strangers(spellings, names)
    else:
        if regression or (regression is None and spellings and _is_a_quantity(spellings)):
            return None, {key: _real(group[0]) for key, group in spellings.items()}, []
        if len(spellings) > MAX_CLASSES:
            raise DataError(
                f"the labels hold {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Is --target the right column?"
            )
        names = {key: _commonest(spellings[key]) for key in sorted(spellings)}
        _require_one_each(spellings, names)
        remarks = _misspelt(spellings, names)
    merged = [
        f"{answer} is read as {quoted(name)}."
        for key, name in names.items()
        for text, answer in {a.text: a for a in reversed(spellings.get(key, ()))}.items()
        if label_text(text) != label_text(name)
    ]
    return list(names.values()), {key: float(i) for i, key in enumerate(names)}, remarks + merged


def _key(text: str) -> str:
    """Case and spacing make no class of their own, nor does 1.0 beside 1, or 1,5 beside 1.5."""
    if re.fullmatch(NUMBER, number := text.replace(",", ".")):
        return label_text(number)
    return plain(text) or text


def _is_a_quantity(spellings: dict[str, list[Answer]]) -> bool:
    n_names = sum(not re.fullmatch(NUMBER, key) for key in spellings)
    if 5 * n_names > len(spellings):
        return False
    # A stray word among numbers is then named by _real, with its place.
    numbers = [key for key, group in spellings.items() if re.fullmatch(NUMBER, key) for _ in group]
    flags = "--classes", "--regression"
    return decide_target(numbers, numbered="few", subject="the target", keys=flags).classes is None


def _real(answer: Answer) -> float:
    if re.fullmatch("[-+]?[1-9][0-9]{0,2},[0-9]{3}", answer.text):
        raise DataError(
            f"{answer.place}: the comma in {quoted(answer.text)} could mark decimals or thousands. "
            "Write the label with a point, or with no mark."
        )
    if not re.fullmatch(NUMBER, key := _key(answer.text)) or not math.isfinite(float(key)):
        raise DataError(
            f"{answer.place}: the label {quoted(answer.text)} is no number, and the target is "
            f"taken for a quantity. Mend it, write {COULD_NOT} if it cannot be labelled, or give "
            "--classes."
        )
    return float(key)


def _commonest(group: list[Answer]) -> str:
    counts = Counter(label_text(answer.text) for answer in group)
    return min(counts, key=lambda text: (-counts[text], text))


def _require_one_each(spellings: dict[str, list[Answer]], names: Collection[str]) -> None:
    for answer, *_ in spellings.values():
        parts = [part.strip() for part in re.split(r"[;|\n,/+&]| and ", answer.text)]
        known = [_key(part) in names for part in parts if part]
        is_a_list = all(known) or (any(known) and re.search(r"[;|\n]", answer.text))
        if len(known) > 1 and is_a_list and not re.fullmatch(NUMBER, _key(answer.text)):
            raise DataError(
                f"{answer.place}: {quoted(answer.text)} holds several labels, and a row takes one. "
                "Keep one of them. If it is a class of its own, list the classes with --names."
            )


def _strangers(spellings: dict[str, list[Answer]], names: dict[str, str]) -> list[str]:
    """Name the labels that are not among the classes of --names."""
    unknown = {key: group for key, group in spellings.items() if key not in names}
    _require_one_each(unknown, names)
    answers = [answer for group in unknown.values() for answer in group]
    if 2 * len(answers) > sum(map(len, spellings.values())):
        raise DataError(
            f"most labels are not in --names, such as {answers[0]}. Is it the right file?"
        )
    meant = {key: get_close_matches(key, names, 1) for key in list(unknown)[:_MOST_NAMED]}
    return [
        f"{answer} is not in --names, and is left out."
        + "".join(f" Is it a misspelling of {quoted(names[near])}?" for near in meant.get(key, ()))
        for key, group in unknown.items()
        for answer in group
    ]


def _misspelt(spellings: dict[str, list[Answer]], names: dict[str, str]) -> list[str]:
    common = sorted(names, key=lambda key: -len(spellings[key]))[:_MOST_COMPARED]
    remarks = []
    for key, group in spellings.items():
        # What is typed time and again is meant, unless the other is far commoner.
        least = (2 if len(group) <= 2 else 10) * len(group)
        likelier = (other for other in common if len(spellings[other]) >= least)
        if meant := next((other for other in likelier if _is_a_slip(key, other)), None):
            remarks.append(
                f"{group[0]} looks like a misspelling of {quoted(names[meant])}. Until it is "
                "mended, it is a class of its own."
            )
        elif key in gap_marks(()):
            remarks.append(
                f"{group[0]} counts as a class. If it means no label, write {COULD_NOT} or name "
                "it with --missing-values."
            )
    return remarks


def _is_a_slip(word: str, meant: str) -> bool:
    """Whether one letter is wrong or two have changed places; in a long word, twice that."""
    allowed = 1 + (len(meant) >= 9)
    if len(meant) < 3 or abs(len(word) - len(meant)) > allowed or max(len(word), len(meant)) > 200:
        return False
    if re.sub(r"[\d.-]", "", word) == re.sub(r"[\d.-]", "", meant) and re.search(r"\d", meant):
        return False  # type 1 and type 2
    if len(word) == len(meant) == 3 and sorted(word) != sorted(meant):
        return False  # neg and neu
    if word in (prefix + meant for prefix in ("un", "in", "no", "ir")):
        return False
    kept = sum(block.size for block in SequenceMatcher(None, word, meant).get_matching_blocks())
    return max(len(word), len(meant)) - kept <= allowed
