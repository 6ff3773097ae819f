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
    table: Annotated[Path, typer.Argument(help="The raw rows, or a folder of images or texts.")],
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
    with_rows: Annotated[
        bool, typer.Option("--with-rows", help="Let the saved model hold training rows.")
    ] = False,
    encoder: Annotated[
        str | None, typer.Option(help="Where the model's encoder now is.", metavar="NAME")
    ] = None,
    *,
    keys: dict[str, Any],
) -> None:
    """Predict a table's rows, or a folder's files, with a sweep's best setting or a saved model."""
    from torchbudget.data.reading.options import printable
    from torchbudget.data.reading.writing import csv_text, write_csv
    from torchbudget.data.starter import shell_word
    from torchbudget.model import file, load_model, predictions

    named = [os.path.realpath(path.expanduser()) for path in (table, model, out, save) if path]
    if twice := [path for path in named if named.count(path) > 1]:
        raise UsageError(f"{shell_word(twice[0])} would be overwritten. Name another file.")
    if out:
        predictions.earlier_predictions(out)
    if save:
        file.require_replaceable(save)
    chosen = dict(map(_key_and_value, where or ())) | ({"encoder": encoder} if encoder else {})
    loaded = load_model(model, spec=spec, **chosen)
    if out and os.path.realpath(out.expanduser()) in map(os.path.realpath, loaded.data_files):
        raise UsageError(f"{shell_word(out)} is the sweep's own data. Name another file.")
    if not model.is_dir():
        print(f"{shell_word(model)} holds {loaded!r}.", file=sys.stderr)
    outcome = loaded.outcome(table, keys)
    for note in outcome.notes:
        print(printable(note), file=sys.stderr)
    frame = predictions.predictions_frame(
        outcome.table, loaded.class_names, outcome.predicted, outcome.chances
    )
    if save:
        loaded.save(save, with_rows=with_rows)
    if not out:
        print(csv_text(frame), end="")
        return
    if old := predictions.earlier_predictions(out):  # it may have changed meanwhile
        schema = loaded.preparation.schema
        predictions.require_no_loss(old, frame, schema.target if schema else "")
    write_csv(out, frame)
    print(f"Wrote {len(frame):,} predictions to {shell_word(out)}.")


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise UsageError(f"--where takes KEY=VALUE, such as learner=ss or k=4, and not {text!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value == "none" else value


COMMANDS = (predict,)
