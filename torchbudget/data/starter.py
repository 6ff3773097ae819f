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
from torchbudget.data.reading.options import Reading, ReadingKeys, listed, literal, printable
from torchbudget.data.source import DataError

_READS = (2, 4, 8)
_RATES = (0.05, 0.1, 0.2)


class Starter(NamedTuple):
    text: str
    findings: list[str]  # each a key that was set, and why


def starter(path: str | Path, given: dict[str, Any], spec_path: str | Path) -> Starter:
    """Return a spec that runs as written from ``spec_path``, with the keys that are given.

    Where the file needs another key, the spec sets it, under a comment that says what was found.
    """
    source = checked(File, given | {"path": path})
    paths = [stamp(file).path for file in (source.path, source.test_path) if file]
    reading = {key: value for key, value in given.items() if key in ReadingKeys.model_fields}
    found = Reading(ReadingKeys(**reading), guesses=True)
    table = encode_files(paths, found)
    keys, reasons, preparation = found.keys, found.reasons, table.preparation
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
    lines += [line for note in table.notes for line in _comment(note)]
    if names:
        lines += _comment(f"The features are {listed(names)}.")
        if not keys.drop:
            lines.append("# drop = []  # columns to leave out")
    lines += [f"{key} = {literal(given[key])}" for key in ("task", "positive") if key in given]
    classes = source.labels(table, False).class_names
    if classes and not source.positive:
        lines += _comment(f"The classes are {listed(classes)}. To tell some from the rest:")
        lines.append(f"# positive = {literal(classes[-1:])}")
    lines += _learners(preparation.n_inputs, with_samplers=bool(classes))
    return Starter("\n".join(lines) + "\n", findings + list(map(printable, table.notes)))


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


def _learners(n_features: int, *, with_samplers: bool) -> list[str]:
    reads = sorted({min(k, n_features) for k in _READS})
    lines = [
        "",
        "# Pays for attributes: it reads k of each training row. A list is an axis of the grid.",
        "[[learners]]",
        'name = "adaptive-moments"',
        f"k = {literal(reads)}",
    ]
    if with_samplers:
        for name, about in (
            ("ss", "Pays for labels: it asks for those of about this share of the rows."),
            ("random-sampler", "The control: the same share of labels, chosen at random."),
        ):
            lines += ["", f"# {about}", "[[learners]]", f'name = "{name}"']
            lines.append(f"rate = {literal(_RATES)}")
    return lines


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text), 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
    )
