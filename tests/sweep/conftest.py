import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from torchbudget import cli
from torchbudget.sweep import run_sweep
from torchbudget.sweep.running.batch import Batch


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def spec():
    """Twelve runs in two tiles."""
    return {
        "seeds": 3,
        "curve": 4,
        "validation": 0,
        "data": {"source": "digits", "classes": [3, 5], "normalize": True},
        "learners": [{"name": "aer", "k": [2, 4], "radius": 8}, {"name": "ss", "reg": [0.1, 1]}],
    }


@pytest.fixture
def sweep():
    def run(spec, out="out", **options):
        return run_sweep(spec, out, **{"device": "cpu", "progress": False} | options)

    return run


@pytest.fixture
def work_done():
    """Return the runs, or another count, of each process that has worked in a directory."""

    def read(out="out", key="runs"):
        return [s[key] for s in json.loads(Path(out, "manifest.json").read_text())["sessions"]]

    return read


@pytest.fixture
def files():
    def read(out="out", pattern="*.parquet"):
        found = {p.name: p.read_bytes() for p in Path(out).glob(pattern) if p.is_file()}
        assert found
        return found

    return read


@pytest.fixture
def at_block(monkeypatch):
    """Call ``action(batch)`` once, just after the n-th block of steps from now."""

    def arrange(n, action):
        advance, calls = Batch.advance, iter(range(1, 10**9))

        def counted(batch, *arguments, **options):
            advance(batch, *arguments, **options)
            if next(calls) == n:
                action(batch)

        monkeypatch.setattr(Batch, "advance", counted)

    return arrange


@pytest.fixture
def interrupt(sweep, at_block):
    """Run a sweep, and press Ctrl-C in its n-th block."""

    def run(n, *arguments, **options):
        at_block(n, lambda _: signal.raise_signal(signal.SIGINT))
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            sweep(*arguments, **options)
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler

    return run


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the program in this process, and return its status, output and error output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["torchbudget", *map(str, arguments)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with pytest.raises(SystemExit) as stop:
                cli.main()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def table():
    """Write a CSV file of three attributes and a class, and return its name."""

    def write(name="table.csv", seed=0, n_rows=60):
        x = np.random.default_rng(seed).normal(size=(n_rows, 3))
        rows = [f"{a},{b},{c},{'yes' if a + b > 0 else 'no'}" for a, b, c in x]
        Path(name).write_text("\n".join(["a,b,c,label", *rows]))
        return name

    return write
