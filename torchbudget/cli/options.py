"""The flags and arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[
    Path | None, typer.Option(help="Where results go. Default: checkpoints/NAME.", metavar="DIR")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: each learner's faster one.")
]
Backend = Annotated[str, typer.Option(help="auto, reference, cpu or triton.")]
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
Recompute = Annotated[
    bool, typer.Option("--recompute", help="Do again the runs of a learner's other versions.")
]
Progress = Annotated[bool, typer.Option(help="Show a progress bar.")]
SweepDirectory = Annotated[Path, typer.Argument(help="A sweep's directory.", metavar="DIR")]
