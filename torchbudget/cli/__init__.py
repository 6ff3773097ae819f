"""The ``torchbudget`` command. Each subcommand imports what it needs, to keep starting quick."""

import signal
import sys
import warnings
from types import FrameType
from typing import Annotated

import typer

from torchbudget import __version__
from torchbudget.cli import ask, cache, init, pick, predict, results, running
from torchbudget.core.errors import UsageError

_USER_FAULT = 2

app = typer.Typer(
    help="Sweeps of learners that pay for attributes or labels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for _module in (running, results, init, predict, ask, pick, cache):
    for _command in _module.COMMANDS:
        app.command()(_command)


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


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        app(prog_name="torchbudget")
    except (UsageError, OSError, MemoryError) as error:
        print(f"torchbudget: {error}", file=sys.stderr)
        sys.exit(_USER_FAULT)


def _stop(number: int, _: FrameType | None) -> None:
    print(f"\nStopped by {signal.Signals(number).name}. The same command resumes.", file=sys.stderr)
    sys.exit(128 + number)
