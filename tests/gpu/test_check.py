"""The parts of scripts/gpu-check that would otherwise first run on a card."""

import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from scripts.gpu_check import __main__ as program
from scripts.gpu_check import resume, shapes
from torchbudget.data.source import DataError


def test_a_failed_or_slow_check_stops_no_other(tmp_path, monkeypatch, capsys):
    codes = {"failing": "1 / 0", "slow": "import time; time.sleep(99)", "sound": "print('hello')"}
    checks = {name: program.Check(20, ["-c", code], {}) for name, code in codes.items()}
    run = program.run
    monkeypatch.setattr(program, "checks", lambda rehearse: checks)
    monkeypatch.setattr(
        program, "run", lambda check, log, _: run(check, log, 0.1 if log.stem == "slow" else None)
    )
    monkeypatch.setattr(sys, "argv", ["gpu-check", "--rehearse", "--out", str(tmp_path)])
    assert program.main() == 1
    assert capsys.readouterr().out.endswith("failing FAILED, slow OUT OF TIME, sound passed\n")
    assert (tmp_path / "sound.log").read_text() == "hello\n"


def test_the_checks_fit_in_ten_minutes():
    assert sum(check.seconds for check in program.checks(rehearse=False).values()) <= 570


@pytest.mark.long
@pytest.mark.parametrize("rehearse", [False, True])
@pytest.mark.parametrize("name", ["kernels", "contract"])
def test_each_choice_of_tests_finds_some(name, rehearse, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    check, log = program.checks(rehearse)[name], tmp_path / "collected.log"
    collecting = check._replace(arguments=[*check.arguments, "--collect-only"])
    assert program.run(collecting, log, None) == "passed", log.read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a card")
def test_with_no_card_it_says_how_to_rehearse(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu-check"])
    with pytest.raises(SystemExit, match="2"):
        program.main()
    assert "no CUDA device. --rehearse" in capsys.readouterr().err


@pytest.mark.long
def test_a_sweep_is_killed_and_resumed_where_mnist_cannot_be_had(tmp_path, monkeypatch, capsys):
    write_noise = resume.write_noise
    monkeypatch.setattr(resume, "write_noise", lambda folder, _: write_noise(folder, 1200))
    with mock.patch.object(resume.mnist, "mnist_images", side_effect=DataError("offline")):
        root = resume.mnist_root(tmp_path)
    resume.check("aer", root, 2, "cpu", tmp_path)
    printed = capsys.readouterr().out
    assert "IN PLACE OF MNIST" in printed
    assert "36 runs of aer wrote the same tables" in printed


def test_the_fastest_shape_is_named_past_one_that_fails(monkeypatch, capsys):
    trial = next(trial for trial in shapes.TRIALS if len(trial.shapes) == 4)
    rates = [1e6, RuntimeError("too large"), 2e6, 3e6, 1e5]
    monkeypatch.setattr(shapes, "TRIALS", [trial])
    monkeypatch.setattr(shapes, "rate", mock.Mock(side_effect=rates))
    assert shapes.main("cpu") == 1
    printed = capsys.readouterr().out
    assert "too large" in printed
    assert f"fastest: {tuple(trial.shapes[2])}, 3.00x" in printed
