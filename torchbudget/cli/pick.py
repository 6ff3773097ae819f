"""The command that labels a table through spreadsheets."""

from pathlib import Path
from typing import Annotated, Any

import typer

from torchbudget.cli.table_flags import with_reading_flags


@with_reading_flags
def pick(
    table: Annotated[Path, typer.Argument(help="A CSV, XLSX, Parquet, ARFF or NPZ file.")],
    target: Annotated[str, typer.Option(help="The column of labels. It may be empty or absent.")],
    out: Annotated[Path, typer.Option(help="The CSV file of rows to label next.", metavar="FILE")],
    n: Annotated[int, typer.Option("-n", min=0, help="How many rows to pick.")] = 50,
    text: Annotated[
        list[str] | None, typer.Option(help="A column of free text. May be repeated.")
    ] = None,
    labels: Annotated[
        list[Path] | None,
        typer.Option(help="An earlier --out, filled in. Give each, oldest first.", metavar="FILE"),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="A CSV file for every row's prediction.", metavar="FILE")
    ] = None,
    audit: Annotated[float, typer.Option(help="The share of rows picked at random.")] = 0.1,
    regression: Annotated[
        bool | None,
        typer.Option("--regression/--classes", help="What labels are. Default: as they look."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Keep it the same in every call.")] = 0,
    *,
    keys: dict[str, Any],
) -> None:
    """Pick the next rows of a table to label, and say how good the model is so far."""
    from torchbudget.labelling.job import Job, run

    files = [path.expanduser() for path in labels or []]
    outputs = out.expanduser(), predictions and predictions.expanduser()
    job = Job(table.expanduser(), target, text or [], files, *outputs, n, audit, regression, seed)
    for line in run(job, keys):
        print(line)


COMMANDS = (pick,)
