"""The commands that take the user's own table."""

import functools
import inspect
import os
import re
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from torchbudget.errors import UsageError

Command = Callable[..., None]

# The keys of a spec's [data] table that say how a file is written.
_FILE_FLAGS: dict[str, tuple[Any, str]] = {
    "format": (str, "csv, xlsx, parquet, arff, npz or libsvm. Default: by the suffix."),
    "encoding": (str, "Such as cp1252 or utf-16. Default: UTF-8."),
    "separator": (str, "The character between cells."),
    "sheet": (str, "A workbook's sheet. Default: the first."),
    "skip_rows": (int, "Lines above the table."),
    "skip_footer": (int, "Rows below the table."),
    "header": (bool, "Whether the first row names the columns."),
    "units_row": (bool, "Whether the row under the header holds units."),
    "row_names": (bool, "Whether each row starts with its name."),
    "single_quotes": (bool, "Whether cells may be in single quotes."),
    "decimal": (str, "The decimal mark."),
    "thousands": (str, "The mark between thousands."),
    "day_first": (bool, "Whether 9/3/2021 is in March."),
    "missing_values": (list[str], "A mark for a gap. May be repeated."),
}
# And those that say what its columns mean.
_COLUMN_FLAGS: dict[str, tuple[Any, str]] = {
    "drop": (list[str], "A column to leave out. May be repeated, as may the next four."),
    "categorical": (list[str], "A column to read as categories."),
    "units": (list[str], "A column of numbers with a unit or a currency."),
    "dates": (list[str], "A column of dates."),
    "times": (list[str], "A column of times of day."),
    "similar_names": (str, "merge or keep names that differ only in case or spacing."),
}


def _with_flags(flags: dict[str, tuple[Any, str]], command: Command) -> Command:
    """Give a command these options. It gets those that were set as its parameter ``keys``."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        from torchbudget.data import DataError

        given = {key: arguments.pop(key, None) for key in flags}
        try:
            command(**arguments, keys={k: v for k, v in given.items() if v not in (None, [])})
        except DataError as error:
            named = [key for key in flags if re.search(rf"`{key}`|\b{key} = ", str(error))]
            hints = [f"--{key.replace('_', '-')}" for key in named]
            hints = [
                f"{hint} or --no-{hint[2:]}" if flags[key][0] is bool else hint
                for key, hint in zip(named, hints, strict=True)
            ]
            if not hints:
                raise
            raise DataError(f"{error}\nThis command takes that as {', '.join(hints)}.") from None

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "keys"]
    added = [
        inspect.Parameter(
            key,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=about, show_default=False)],
        )
        for key, (kind, about) in flags.items()
    ]
    wrapped.__dict__["__signature__"] = inspect.Signature([*own, *added])
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapped


with_reading_flags = functools.partial(_with_flags, _FILE_FLAGS | _COLUMN_FLAGS)
with_file_flags = functools.partial(_with_flags, _FILE_FLAGS)


@with_reading_flags
def init(
    data: Annotated[Path, typer.Argument(help="A CSV, XLSX, Parquet, ARFF, NPZ or LIBSVM file.")],
    target: Annotated[
        str | None, typer.Option(help="The column to predict: a name, or a position from 0.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Default: the data's name with .toml.", metavar="SPEC")
    ] = None,
    task: Annotated[str | None, typer.Option(help="binary, multiclass or regression.")] = None,
    positive: Annotated[
        list[str] | None, typer.Option(help="A class to tell from the rest. May be repeated.")
    ] = None,
    test_path: Annotated[Path | None, typer.Option(help="A file of test rows.")] = None,
    *,
    keys: dict[str, Any],
) -> None:
    """Write a commented starter spec for your own table."""
    from torchbudget.data.files.starter import shell_word, starter
    from torchbudget.data.files.writing import write_whole

    out = out or Path(f"{data.name.lstrip('.').partition('.')[0] or 'table'}.toml")
    if out.exists():
        raise UsageError(
            f"{shell_word(out)} exists already, and is left as it is. Name another with --out."
        )
    chosen = {"target": target, "task": task, "positive": positive or None, "test_path": test_path}
    spec = starter(data, {k: v for k, v in chosen.items() if v is not None} | keys, out)
    write_whole(out, spec.text.encode())
    for line in spec.findings:
        print(line)
    print(f"Wrote {shell_word(out)}. Read it, then run: torchbudget sweep {shell_word(out)}")


@with_file_flags
def predict(
    model: Annotated[Path, typer.Argument(help="A sweep's directory, or a saved model.")],
    table: Annotated[Path, typer.Argument(help="The raw rows, with columns in any order.")],
    out: Annotated[
        Path | None,
        typer.Option(help="The CSV to write. Default: standard output.", metavar="FILE"),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            help="Choose among the runs with this value. May be repeated.", metavar="KEY=VALUE"
        ),
    ] = None,
    spec: Annotated[
        Path | None,
        typer.Option(help="The sweep's spec: to run your own code, or find moved data."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Also save the model to this file.", metavar="FILE")
    ] = None,
    *,
    keys: dict[str, Any],
) -> None:
    """Predict a table's rows with a sweep's best setting, or with a saved model."""
    from torchbudget.data.files.reading import printable
    from torchbudget.data.files.starter import shell_word
    from torchbudget.data.files.writing import csv_text, write_csv
    from torchbudget.model import load_model
    from torchbudget.model.model import predict_file

    named = [os.path.realpath(path.expanduser()) for path in (table, model, out, save) if path]
    if twice := [path for path in named if named.count(path) > 1]:
        raise UsageError(f"{shell_word(twice[0])} would be overwritten. Name another file.")
    loaded = load_model(model, spec=spec, **dict(map(_key_and_value, where or ())))
    if not model.is_dir():
        print(f"{shell_word(model)} holds {loaded!r}.", file=sys.stderr)
    frame, notes = predict_file(loaded, table, keys)
    for note in notes:
        print(printable(note), file=sys.stderr)
    if save:
        loaded.save(save)
    if out:
        write_csv(out, frame)
        print(f"Wrote {len(frame):,} predictions to {shell_word(out)}.")
    else:
        print(csv_text(frame), end="")


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise UsageError(f"--where takes KEY=VALUE, such as learner=ss or k=4, and not {text!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value == "none" else value


COMMANDS = (init, predict)
