"""The command that writes a starter spec for the user's own table."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from torchbudget.cli.table_flags import with_reading_flags
from torchbudget.core.errors import UsageError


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
    prices: Annotated[
        Path | None,
        typer.Option(
            help="A price list, with the columns column, price, panel and fee.", metavar="FILE"
        ),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A column of free text. May be repeated.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="A pretrained encoder for the texts.", metavar="NAME")
    ] = None,
    *,
    keys: dict[str, Any],
) -> None:
    """Write a commented starter spec for your own table."""
    from torchbudget.core.files import write_whole
    from torchbudget.data.starter import shell_word, starter

    out = out or Path(f"{data.name.lstrip('.').partition('.')[0] or 'table'}.toml")
    if os.path.lexists(out := out.expanduser()):
        raise UsageError(
            f"{shell_word(out)} exists already, and is left as it is. Name another with --out."
        )
    chosen = {"target": target, "task": task, "positive": positive or None, "test_path": test_path}
    chosen |= {"free_text": text or None, "encoder": encoder}
    spec = starter(data, {k: v for k, v in chosen.items() if v is not None} | keys, out, prices)
    write_whole(out, spec.text.encode())
    for line in spec.findings:
        print(line)
    print(f"Wrote {shell_word(out)}. Read it, then run: torchbudget sweep {shell_word(out)}")


COMMANDS = (init,)
