"""The commented spec that ``torchbudget init`` writes for a user's table."""

import os
import re
import shlex
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from torchbudget.data.disk import stamp
from torchbudget.data.file import File
from torchbudget.data.keys import EVERY_COLUMN, checked
from torchbudget.data.preparing.encode import encode_files
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.price_file import Prices, read_prices
from torchbudget.data.reading.options import Reading, ReadingKeys, listed, literal, printable
from torchbudget.data.source import DataError

_READS = (2, 4, 8)
_RATES = (0.05, 0.1, 0.2)
_MOST_PICKED = 300
_MOST_CLASSES_SHOWN = 8
_SHARES_OF_THE_BILL = (0.03, 0.1, 0.3, 0.6)  # for every column, which is the last budget
_SAMPLERS = {
    "ss": "Pays for labels: it asks for those of about this share of the rows.",
    "random-sampler": "The control: the same share of labels, chosen at random.",
}


class Starter(NamedTuple):
    text: str
    findings: list[str]  # each a key that was set, and why


def starter(
    path: str | Path, given: dict[str, Any], spec_path: str | Path, prices: Path | None = None
) -> Starter:
    """Return a spec that runs as written from ``spec_path``, with the keys that are given.

    Where the file needs another key, the spec sets it, under a comment that says what was found.
    With a price list, it sweeps the predictors, to which a gap is a test that gave no result.
    """
    given = given | ({"missing": "keep"} if prices else {})
    source = checked(File, given | {"path": path})
    paths = [stamp(file).path for file in (source.path, source.test_path) if file]
    reading = {key: value for key, value in given.items() if key in ReadingKeys.model_fields}
    found = Reading(ReadingKeys(**reading), guesses=True)
    table = encode_files(paths, found)
    keys, reasons, preparation = found.keys, found.reasons, table.preparation
    notes = [note for note in table.notes if not (prices and "were filled" in note)]
    names = [name for column in preparation.columns for name in column.feature_names]
    relative = [_relative(file, Path(spec_path)) for file in paths]
    lines = [
        *_comment(f"Run this with: torchbudget sweep {shell_word(Path(spec_path).name)}"),
        "",
        "seeds = 5  # each seed orders the rows, and holds out a fifth if there is no test set",
        "validation = 0.2  # the share of training rows on which the best setting is chosen",
        "",
        "[data]",
        'source = "file"',
        f"path = {relative[0]}  # relative to this file",
        f"test_path = {relative[1]}" if source.test_path else '# test_path = "test.csv"',
    ]
    findings = []
    for key in dict.fromkeys([*reading, *reasons]):
        why = [_without_paths(reason, paths[0]) for reason in reasons.get(key, ())]
        lines += [line for reason in why for line in _comment(f"Check this: {reason}")]
        lines.append(f"{key} = {literal(_as_written(getattr(keys, key)))}")
        findings += [lines[-1], *(f"    {printable(reason)}" for reason in why)] * bool(why)
    lines += [line for note in notes for line in _comment(note)]
    if names:
        lines += _comment(f"The features are {listed(names)}.")
        if not keys.drop:
            lines.append("# drop = []  # columns to leave out")
    lines += [f"{key} = {literal(given[key])}" for key in ("task", "positive") if key in given]
    classes = source.labels(table, False).class_names
    if classes and not source.positive:
        lines += _comment(f"The classes are {listed(classes)}. To tell some from the rest:")
        lines.append(f"# positive = {literal(classes[-1:])}")
    if prices and preparation.schema:
        lines += _predictors(
            read_prices(prices, list(preparation.schema.names), preparation.schema.used), classes
        )
    elif prices:
        raise DataError(f"{paths[0]} has no names for its columns, so none can have a price.")
    else:
        lines += _learners(preparation, int((~table.is_test).sum()), with_samplers=bool(classes))
    return Starter("\n".join(lines) + "\n", findings + list(map(printable, notes)))


def shell_word(path: str | Path) -> str:
    """Return a path as one word of a shell command, with nothing that a terminal would act on."""
    text = f"./{path}" if str(path).startswith("-") else str(path)
    if text.isprintable():
        return shlex.quote(text)
    escaped = re.sub(rb"[^\w./ -]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(text))
    return f"$'{escaped.decode()}'"


def _relative(path: Path, spec_path: Path) -> str:
    relative = os.path.relpath(path.parent.resolve() / path.name, spec_path.parent.resolve())
    if any("\ud800" <= char <= "\udfff" for char in relative):
        raise DataError(
            f"{printable(relative)}: a spec can hold only UTF-8 names. Rename the file."
        )
    return literal(f"./{relative}" if relative.startswith("~") else Path(relative).as_posix())


def _without_paths(reason: str, path: Path) -> str:
    return reason.replace(f"{path}, ", "").replace(str(path), path.name)


def _as_written(value: Any) -> Any:
    """Return marks for a gap as a table by column, if any of them names one."""
    if not isinstance(value, tuple) or not any(isinstance(item, tuple) for item in value):
        return value
    by_column: dict[str, list[str]] = {}
    for item in value:
        column, mark = item if isinstance(item, tuple) else (EVERY_COLUMN, item)
        by_column.setdefault(column, []).append(mark)
    return by_column


def _learners(preparation: Preparation, n_rows: int, *, with_samplers: bool) -> list[str]:
    if preparation.columns != preparation.plain_columns:
        about = "Pays for labels, and picks them from all the rows. Random picks are the control."
        most = min(max(n_rows // 4, 2), _MOST_PICKED)
        lines = _learner("pool-sampler", about, strategy=["auto", "random"], max_labels=most)
    elif preparation.is_sparse and with_samplers:
        lines = []
    else:
        about = (
            "Pays for attributes: it reads k of each training row. A list is an axis of the grid."
        )
        reads = sorted({min(k, preparation.n_inputs) for k in _READS})
        lines = _learner("adaptive-moments", about, k=reads)
    for name, about in _SAMPLERS.items() if with_samplers else ():
        lines += _learner(name, about, rate=_RATES)
    return lines


def _predictors(prices: Prices, classes: tuple[str, ...]) -> list[str]:
    total = sum(prices.by_column.values()) + sum(fee for _, fee in prices.panels)
    cheapest = min(filter(None, prices.by_column.values()), default=0)
    budgets = sorted(
        {max(float(f"{share * total:.2g}"), cheapest) for share in _SHARES_OF_THE_BILL}
    )
    keys: dict[str, Any] = {
        "budget": [b for b in budgets if b < total] + [round(total, 10)],
        "prices": prices.by_column,
    }
    keys |= {"panels": prices.panels} if prices.panels else {}
    lines, losses = [], []
    if 0 < len(classes) <= _MOST_CLASSES_SHOWN:
        table = [[round(10 * total) * (true != said) for said in classes] for true in classes]
        losses = [f"# losses = {literal(table)}"]
        lines = [
            "",
            *_comment(
                "To weigh tests against mistakes, give each learner `losses`: a row for the true "
                f"class and a column for the predicted one, in the order {listed(classes)}."
            ),
        ]
    about = "Chooses each next test by the results so far, within a budget for each case."
    lines += _learner("acquirer", about, policy=["auto", "fixed", "random"], **keys) + losses
    lines += (
        _learner("best-subset", "The plain alternative: the same tests for all.", **keys) + losses
    )
    if classes:
        lines += (
            _learner("early-exit", "One order of tests, until the class is clear.", **keys) + losses
        )
    return lines


def _learner(name: str, about: str, **keys: Any) -> list[str]:
    lines = (f"{key} = {literal(value)}" for key, value in ({"name": name} | keys).items())
    return ["", *_comment(about), "[[learners]]", *lines]


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text), 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
    )
