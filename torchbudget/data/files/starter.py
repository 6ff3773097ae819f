"""The commented spec that ``torchbudget init`` writes for a user's table."""

import os
import textwrap
from pathlib import Path
from typing import Any

from torchbudget.data.files.file import File
from torchbudget.data.files.reading import MendableError, listed, literal, printable
from torchbudget.data.source import DataError, Dataset

_MOST_MENDS = 100
_READS = (2, 4, 8)
_RATES = (0.05, 0.1, 0.2)


def starter_spec(path: str | Path, target: str | int | None, spec_path: str | Path) -> str:
    """Return a spec that runs as written from ``spec_path``.

    Where the file needs a key, the spec sets it, under a comment that says what was found.
    """
    path = Path(path).expanduser().absolute()
    keys, reasons, data = _mended(path, target)
    classes = _classes(File(path=path, **keys))
    relative = os.path.relpath(path.parent.resolve() / path.name, Path(spec_path).parent.resolve())
    lines = [
        *_comment(f"Run this with: torchbudget sweep {Path(spec_path).name}"),
        "",
        "seeds = 5  # each seed orders the rows, and holds out a fifth if there is no test set",
        "",
        "[data]",
        'source = "file"',
        f"path = {literal(Path(relative).as_posix())}  # relative to this file",
        '# test_path = "test.csv"',
    ]
    for key, value in keys.items():
        for reason in reasons.get(key, ()):
            lines += _comment(reason.replace(f"{path}, ", "").replace(str(path), path.name))
        lines.append(f"{key} = {literal(value)}")
    if data.feature_names:
        lines += _comment(f"The features are {listed(data.feature_names)}.")
        if "drop" not in keys:
            lines.append("# drop = []  # columns to leave out, such as ids")
    if classes:
        lines += _about_classes(classes, data)
    lines += _learners(data.x.shape[1], with_samplers=bool(classes))
    return "\n".join(lines) + "\n"


def _mended(
    path: Path, target: str | int | None
) -> tuple[dict[str, Any], dict[str, list[str]], Dataset]:
    """Return the keys with which the file loads, what called for each, and the data."""
    keys: dict[str, Any] = {}
    if target is not None:
        keys["target"] = target
    reasons: dict[str, list[str]] = {}
    for _ in range(_MOST_MENDS):
        try:
            return keys, reasons, File(path=path, **keys).load()
        except MendableError as error:
            before = dict(keys)
            for key, value in error.mend.items():
                is_list = isinstance(value, tuple)
                keys[key] = tuple(dict.fromkeys(keys.get(key, ()) + value)) if is_list else value
                reasons.setdefault(key, []).append(f"Check this: {error}")
            if keys == before:
                raise
    raise DataError(f"{path} has over {_MOST_MENDS} faults to mend. Is it a table?")


def _classes(source: File) -> tuple[str, ...]:
    try:
        return source.load(for_samplers=True).class_names
    except DataError:  # the file has loaded, so samplers refuse only its kind of target
        return ()


def _about_classes(classes: tuple[str, ...], data: Dataset) -> list[str]:
    about = f"The classes are {listed(classes)}. "
    if len(classes) == 2:
        about += "The last is +1 unless `positive` names the other."
    else:
        regression = data.task == "regression"
        use = "predicts the number" if regression else "tells the last from the rest"
        about += (
            f"The samplers tell them all apart, and adaptive-moments {use}. "
            "`positive` gives every learner one task: these classes against the rest."
        )
    return [*_comment(about), f"# positive = {literal(classes[-1:])}"]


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
    return textwrap.wrap(printable(text), 100, initial_indent="# ", subsequent_indent="# ")
