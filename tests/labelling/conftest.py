import sys

import pytest
import typer

from tests.labelling.tables import NAMES, numbers
from torchbudget import cli
from torchbudget.cli.pick import pick as command


@pytest.fixture
def pick(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command, and gives its exit status and all that it said."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer(pretty_exceptions_enable=False)
    app.command()(command)
    monkeypatch.setattr(cli, "app", app)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(out, *labels, table="table.csv", more=(), target="label"):
        flags = [word for path in labels for word in ("--labels", path)]
        words = [table, "--target", target, "--out", out, "-n", "20", *flags, *more]
        monkeypatch.setattr(sys, "argv", ["torchbudget", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def truth(pick):
    """Write table.csv, of 200 rows with no labels, and return their classes."""
    frame, y = numbers(200)
    frame.assign(label="").to_csv("table.csv", index=False)
    return NAMES[y]
