"""The command that predicts raw rows."""

import os
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from torchbudget.cli.table_flags import with_file_flags
from torchbudget.core.errors import UsageError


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
    from torchbudget.data.reading.options import printable
    from torchbudget.data.reading.writing import csv_text, write_csv
    from torchbudget.data.starter import shell_word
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


COMMANDS = (predict,)
