"""The commands that compute runs."""

from typing import Annotated, Any

import typer

from torchbudget.cli.options import (
    Backend,
    Device,
    DryRun,
    Memory,
    Out,
    Progress,
    Recompute,
    ShardOption,
    SweepDirectory,
    Threads,
)
from torchbudget.cli.results import best_text


def sweep(
    spec: Annotated[str, typer.Argument(help="A TOML file, or the name of an example spec.")],
    out: Out = None,
    device: Device = None,
    backend: Backend = "auto",
    threads: Threads = None,
    memory: Memory = None,
    shard: ShardOption = None,
    recompute: Recompute = False,
    dry_run: DryRun = False,
    progress: Progress = True,
) -> None:
    """Run a spec and print its best settings. The same command resumes."""
    from torchbudget.data.reading.options import printable
    from torchbudget.sweep.results.tables import summarise
    from torchbudget.sweep.running import estimate, workers
    from torchbudget.sweep.running.run import Sweep

    resources = {"device": device, "backend": backend, "threads": threads, "memory": memory}
    job = Sweep(spec, out, shard=shard, recompute=recompute, **resources)
    if dry_run:
        print(estimate.dry_run(job))
        return
    tables = job.run(progress)
    if not workers.is_leader():
        return
    summary, path = summarise(job.about(), tables, tables.compact(), None), job.directory.path
    if summary.n_finished < summary.n_planned:
        done = f"{summary.n_finished:,} of {summary.n_planned:,} runs are finished"
        print(f"This shard is done; {done}. The last shard writes the tables.")
        return
    print(best_text(summary))
    for note in summary.notes:
        print(f"\nNote: {printable(note)}")
    counts = summary.results["status"].value_counts()
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    print(f"\n{summary.n_finished:,} runs ({statuses}), {job.tally.runs:,} computed here.")
    print(f"Tables: {path / 'results.parquet'} and {path / 'curves.parquet'}")


def status(directory: SweepDirectory) -> None:
    """Show how far a sweep has come."""
    from torchbudget.sweep.results.status import status_text

    print(status_text(directory))


def reproduce(
    name: Annotated[str, typer.Argument(help="Such as mnist-pairs or low-noise.")],
    quick: Annotated[bool, typer.Option("--quick", help="A small form, for a first look.")] = False,
    out: Out = None,
    device: Device = None,
    backend: Backend = "auto",
    threads: Threads = None,
    memory: Memory = None,
    shard: ShardOption = None,
    recompute: Recompute = False,
    dry_run: DryRun = False,
    progress: Progress = True,
) -> None:
    """Run a published experiment, and write its figures and tables. The same command resumes."""
    from torchbudget import experiments
    from torchbudget.sweep.running import estimate
    from torchbudget.sweep.running.run import Sweep

    options: dict[str, Any] = {"device": device, "threads": threads, "memory": memory}
    options |= {"backend": backend, "shard": shard, "recompute": recompute}
    if dry_run:
        if not (sweeps := experiments.sweeps(name, out, quick)):
            print(f"{name} has no sweeps, so there is nothing to estimate.")
        for folder, spec in sweeps.items():
            print(estimate.dry_run(Sweep(spec, folder, **options)), end="\n\n")
        return
    page = experiments.reproduce(name, out, quick, progress=progress, **options)
    if page is None:
        print("This worker is done. The page is written once every sweep is finished.")
    else:
        print((page.parent / "tables.md").read_text(encoding="utf-8"))
        print(f"Report: {page}")


COMMANDS = (sweep, status, reproduce)
