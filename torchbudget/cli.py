"""The ``torchbudget`` command. Each subcommand imports what it needs, to keep starting quick."""

import signal
import sys
import warnings
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchbudget import __version__

if TYPE_CHECKING:
    from torchbudget.sweep import SweepTables

_MOST_ROWS = 40
_USER_FAULT = 2

app = typer.Typer(
    help="Sweeps of learners that pay for attributes or labels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


Out = Annotated[
    Path | None, typer.Option(help="Where results go. Default: checkpoints/NAME.", metavar="DIR")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: cuda where there is one.")
]
Threads = Annotated[int | None, typer.Option(help="Default: torch's number of threads.")]
Memory = Annotated[
    str | None, typer.Option(help="A bound such as 2GB. Default: from what is free.")
]
ShardOption = Annotated[
    str | None, typer.Option(help="Run every n-th tile, from i = 0 to n - 1.", metavar="i/n")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the runs, memory, disk and time, and stop.")
]
Progress = Annotated[bool, typer.Option(help="Show a progress bar.")]
SweepDirectory = Annotated[Path, typer.Argument(help="A sweep's directory.", metavar="DIR")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"torchbudget {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def sweep(
    spec: Annotated[str, typer.Argument(help="A TOML file, or the name of an example spec.")],
    out: Out = None,
    device: Device = None,
    threads: Threads = None,
    memory: Memory = None,
    shard: ShardOption = None,
    dry_run: DryRun = False,
    progress: Progress = True,
) -> None:
    """Run a spec and print its best settings. The same command resumes."""
    from torchbudget.sweep.results.tables import summarise
    from torchbudget.sweep.running import estimate, workers
    from torchbudget.sweep.running.run import Sweep

    job = Sweep(spec, out, device=device, threads=threads, memory=memory, shard=shard)
    if dry_run:
        print(estimate.dry_run(job))
        return
    results, tables = job.run(progress)
    if not workers.is_leader():
        return
    summary, path = summarise(job.about(), tables, results, None), job.directory.path
    if summary.n_finished < summary.n_planned:
        done = f"{summary.n_finished:,} of {summary.n_planned:,} runs are finished"
        print(f"This shard is done; {done}. The last shard writes the tables.")
        return
    print(_best_text(summary))
    counts = summary.results["status"].value_counts()
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    print(f"\n{summary.n_finished:,} runs ({statuses}), {job.tally.runs:,} computed here.")
    print(f"Tables: {path / 'results.parquet'} and {path / 'curves.parquet'}")


@app.command()
def status(directory: SweepDirectory) -> None:
    """Show how far a sweep has come."""
    from torchbudget.sweep.results.status import status_text

    print(status_text(directory))


@app.command()
def report(directory: SweepDirectory) -> None:
    """Write a sweep's page and figures. The sweep may still be running."""
    from torchbudget.report import write_report

    print(f"Report: {write_report(directory)}")


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help="Such as mnist-pairs or low-noise.")],
    quick: Annotated[bool, typer.Option("--quick", help="A small form, for a first look.")] = False,
    out: Out = None,
    device: Device = None,
    threads: Threads = None,
    memory: Memory = None,
    shard: ShardOption = None,
    dry_run: DryRun = False,
    progress: Progress = True,
) -> None:
    """Run a published experiment, and write its figures and tables. The same command resumes."""
    from torchbudget import experiments
    from torchbudget.sweep.running import estimate
    from torchbudget.sweep.running.run import Sweep

    options: dict[str, Any] = {"device": device, "threads": threads, "memory": memory}
    if dry_run:
        for folder, spec in experiments.sweeps(name, out, quick).items():
            print(estimate.dry_run(Sweep(spec, folder, shard=shard, **options)), end="\n\n")
        return
    page = experiments.reproduce(name, out, quick, shard=shard, progress=progress, **options)
    if page is None:
        print("This worker is done. The page is written once every sweep is finished.")
    else:
        print((page.parent / "tables.md").read_text(encoding="utf-8"))
        print(f"Report: {page}")


@app.command()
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
        raise ValueError(f"{out} exists already, and is left as it is. Name another with --out.")
    text = starter_spec(data, target, out)
    out.write_text(text, encoding="utf-8")
    print(f"Wrote {out}. Read it, then run: torchbudget sweep {out}")


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        app(prog_name="torchbudget")
    except (ValueError, OSError, MemoryError) as error:
        print(f"torchbudget: {error}", file=sys.stderr)
        sys.exit(_USER_FAULT)


def _stop(number: int, _: FrameType | None) -> None:
    print(f"\nStopped by {signal.Signals(number).name}. The same command resumes.", file=sys.stderr)
    sys.exit(128 + number)


def _best_text(summary: "SweepTables") -> str:
    from torchbudget.data.files.reading import printable
    from torchbudget.sweep import best_settings

    best = best_settings(summary)
    if best.empty:
        return "There are no scores to rank by: set `validation` or give test rows."
    keys = [*summary.learner_columns, *summary.data_columns]
    blocks = ["Best settings, by mean over seeds, for each learner, budget and task:"]
    for (name, score), rows in best.groupby(["learner", "ranked_by"], sort=False):
        runs = summary.results.loc[summary.results["learner"] == name, keys]
        rows = rows.drop(columns=[key for key in keys if runs[key].nunique(dropna=False) < 2])
        rows = rows.drop(columns=["learner", "ranked_by", score], errors="ignore")
        rows = rows.rename(columns={"score": score}).dropna(axis=1, how="all")
        caveat = "" if score.startswith("validation") else " (not on validation data)"
        cells = rows.head(_MOST_ROWS).map(lambda value: printable(_cell(value)))
        more = f"\n… and {len(rows) - _MOST_ROWS:,} more" * (len(rows) > _MOST_ROWS)
        blocks.append(f"{name}, ranked by {score}{caveat}\n{cells.to_string(index=False)}{more}")
    return "\n\n".join(blocks)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return str(value)
