"""The commands that take the user's own table."""

from pathlib import Path
from typing import Annotated

import typer

from torchbudget.errors import UsageError


def init(
    data: Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet, NPZ or LIBSVM file.")],
    target: Annotated[
        str | None, typer.Option(help="The column to predict: a name, or a position from 0.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Default: the data's name with .toml.", metavar="SPEC")
    ] = None,
) -> None:
    """Write a commented starter spec for your own table."""
    from torchbudget.data.files.starter import starter_spec

    out = out or Path(f"{data.name.lstrip('.').partition('.')[0]}.toml")
    if out.exists():
        raise UsageError(f"{out} exists already, and is left as it is. Name another with --out.")
    text = starter_spec(data, target, out)
    out.write_text(text, encoding="utf-8")
    print(f"Wrote {out}. Read it, then run: torchbudget sweep {out}")


COMMANDS = (init,)
