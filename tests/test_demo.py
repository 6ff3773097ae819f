import sys

import pytest

from scripts import _demo
from torchbudget import cli


@pytest.fixture(autouse=True)
def _keep_this_process_as_it_is(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo"])
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)


def test_the_demo_ends_in_a_verdict(tmp_path, capsys):
    _demo.demo(str(tmp_path))
    tables, verdict = capsys.readouterr().out.split("\nVerdict\n")
    assert "580 runs (580 ok)" in tables
    assert "adaptive-moments   aer" in tables
    assert verdict.count("- At ") == 6
    assert any((tmp_path / "report").rglob("*.png"))


def test_a_failed_sweep_fails_the_demo(tmp_path, monkeypatch):
    monkeypatch.setattr(_demo, "COMPILE_SAMPLER", "")
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="2"):
        _demo.demo(str(tmp_path / "file"))
