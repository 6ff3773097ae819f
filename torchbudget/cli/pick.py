"""The command that labels a table or a folder through sheets."""

from pathlib import Path
from typing import Annotated, Any

import typer

from torchbudget.cli.table_flags import with_reading_flags


def _file(about: str) -> Any:
    return typer.Option(help=about, metavar="FILE")


@with_reading_flags
def pick(
    table: Annotated[
        Path,
        typer.Argument(help="A table, or a folder of images or texts.", metavar="TABLE_OR_FOLDER"),
    ],
    target: Annotated[str, typer.Option(help="The column of labels. It may be empty or absent.")],
    out: Annotated[Path, _file("The rows to label next: .csv, .xlsx, or .json for Label Studio.")],
    n: Annotated[int, typer.Option("-n", min=0, help="How many rows to pick.")] = 50,
    labels: Annotated[
        list[Path] | None, _file("An earlier --out, filled in. Give each, oldest first.")
    ] = None,
    names: Annotated[Path | None, _file("The classes, one a line.")] = None,
    encoder: Annotated[
        str | None, typer.Option(help="A pretrained encoder: a hub name or a folder.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A column of free text. May be repeated.")
    ] = None,
    predictions: Annotated[Path | None, _file("A CSV file for every row's prediction.")] = None,
    save: Annotated[Path | None, _file("Save the model, for `torchbudget predict`.")] = None,
    audit: Annotated[float, typer.Option(help="The share of rows picked at random.")] = 0.1,
    width: Annotated[
        float | None,
        typer.Option(help="Pick at random until the accuracy's interval is this wide, as in 0.1."),
    ] = None,
    regression: Annotated[
        bool | None,
        typer.Option("--regression/--classes", help="What labels are. Default: as they look."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Keep it the same in every call.")] = 0,
    *,
    keys: dict[str, Any],
) -> None:
    """Pick the next rows to label, and say how good the model is so far."""
    from torchbudget.labelling.job import Job, run

    job = Job(
        table.expanduser(),
        target,
        out.expanduser(),
        label_files=tuple(path.expanduser() for path in labels or ()),
        predictions=predictions and predictions.expanduser(),
        save=save and save.expanduser(),
        names=names and names.expanduser(),
        texts=tuple(text or ()),
        encoder=encoder,
        n=n,
        audit=audit,
        width=width,
        regression=regression,
        seed=seed,
    )
    for line in run(job, keys):
        print(line)


COMMANDS = (pick,)
