"""The commands that read a sweep's results."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torchbudget.cli.options import SweepDirectory
from torchbudget.core.errors import UsageError

if TYPE_CHECKING:
    from torchbudget.sweep import SweepTables


class Figures(enum.StrEnum):
    PDF = "pdf"
    SVG = "svg"


class Format(enum.StrEnum):
    TEXT = "text"
    CSV = "csv"
    LATEX = "latex"


_BY_SUFFIX = {".txt": Format.TEXT, ".csv": Format.CSV, ".tex": Format.LATEX}


def report(
    directory: SweepDirectory,
    figures: Annotated[
        Figures | None,
        typer.Option(help="Also write each plot for a paper, a column wide.", case_sensitive=False),
    ] = None,
    control: Annotated[
        bool, typer.Option(help="Train random labels as a control, if the sweep has none.")
    ] = True,
) -> None:
    """Write a sweep's page and figures. The sweep may still be running."""
    from torchbudget.report import write_report

    print(f"Report: {write_report(directory, figures=figures, control=control)}")


def compare(
    directory: SweepDirectory,
    out: Annotated[
        Path | None, typer.Option(help="Write the table to a .csv or .tex file.", metavar="FILE")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", help="Default: by --out's suffix, or text.", case_sensitive=False),
    ] = None,
) -> None:
    """Print the differences between contestants, paired by seed, and the verdict."""
    if out and not form and not (form := _BY_SUFFIX.get(out.suffix.lower())):
        raise UsageError(f"--out {out}: name a .csv, .tex or .txt file, or give --format.")

    from torchbudget.data.reading.writing import csv_text
    from torchbudget.sweep.results import outputs, printing
    from torchbudget.sweep.results.comparing import comparisons, table_of
    from torchbudget.sweep.results.reading import open_runs
    from torchbudget.sweep.results.verdict import verdict

    if out:
        outputs.check_replaceable(out)
    found = comparisons(open_runs(directory))
    writers = {Format.CSV: csv_text, Format.LATEX: printing.comparison_latex}
    table = writers.get(form or Format.TEXT, printing.comparison_text)(table_of(found))
    if out:
        outputs.write_own(out, table if form in writers else outputs.signed(table))
        print(f"Table: {out}")
    else:
        print(table, end="")
    if out or form not in writers:
        print(f"\n{printing.verdict_text(verdict(found))}")


def best_text(summary: "SweepTables") -> str:
    from torchbudget.sweep.results import printing

    return printing.best_text(summary)


COMMANDS = (report, compare)
