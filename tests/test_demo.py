import sys

import pytest

from scripts import _demo
from torchbudget import cli


@pytest.fixture(autouse=True)
def _keep_this_process_as_it_is(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo"])
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)


def test_the_demo_ends_in_a_clear_verdict(tmp_path, capsys):
    _demo.demo(str(tmp_path))
    tables, verdict = capsys.readouterr().out.split("\nVerdict\n")
    assert "120 runs (120 ok)" in tables
    lines = [line for line in verdict.splitlines() if line.startswith("- ")]
    assert len(lines) == 3
    assert all("ss beats random-sampler" in line and "it saves" in line for line in lines)
    assert any((tmp_path / "report").rglob("*.png"))


def test_a_failed_sweep_fails_the_demo(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="2"):
        _demo.demo(str(tmp_path / "file"))
