"""The parts of scripts/gpu-check that would otherwise first run on a card."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import torchbudget as tb
from scripts.gpu_check import __main__ as program
from scripts.gpu_check import families, needs, resume, shapes

ROOT = Path(__file__).parents[2]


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
    monkeypatch.chdir(ROOT)
    check, log = program.checks(rehearse)[name], tmp_path / "collected.log"
    collecting = check._replace(arguments=[*check.arguments, "--collect-only"])
    assert program.run(collecting, log, None) == "passed", log.read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a card")
def test_with_no_card_it_says_how_to_rehearse(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu-check"])
    with pytest.raises(SystemExit, match="2"):
        program.main()
    assert "no CUDA device. --rehearse" in capsys.readouterr().err


def rehearse(checks, folder, monkeypatch):
    monkeypatch.setattr(program, "checks", lambda rehearse: checks)
    monkeypatch.setattr(sys, "argv", ["gpu-check", "--rehearse", "--out", str(folder)])
    return program.main()


def test_it_first_says_what_it_lacks_and_what_that_costs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCHBUDGET_DATA", str(tmp_path))
    wants = {"one": ("absent",), "two": ("absent", needs.MNIST), "three": ("numpy",)}
    checks = {name: program.Check(20, ["-c", ""], {}, own) for name, own in wants.items()}
    assert rehearse(checks, tmp_path, monkeypatch) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Lacks absent, which costs: one, two (pip install absent)."
    assert lines[1].startswith(f"Lacks MNIST in {tmp_path}, which costs: two (")
    assert lines[-1] == "one SKIPPED, two SKIPPED, three passed"


def test_a_run_that_is_cut_short_keeps_what_it_has(tmp_path, monkeypatch):
    stop = f"import os, time; print('begun'); os.kill({os.getpid()}, {signal.SIGTERM:d})"
    codes = {"first": "", "second": f"{stop}; time.sleep(99)", "third": ""}
    checks = {name: program.Check(20, ["-c", code], {}) for name, code in codes.items()}
    assert rehearse(checks, tmp_path, monkeypatch) == 1
    summary = (tmp_path / "summary.txt").read_text()
    assert summary.endswith("first passed, second CUT SHORT, third NOT REACHED\n")
    assert (tmp_path / "second.log").read_text() == "begun\n"


@pytest.mark.long
def test_the_checks_that_do_not_ask_for_pydantic_start_without_it():
    checks = program.checks(rehearse=False).values()
    modules = {c.arguments[1] for c in checks if "pydantic" not in c.needs} - {"pytest"}
    modules |= {"benchmarks.__main__", "benchmarks.plain_torch", "tests.contract.cases"}
    code = (
        f"import sys; sys.modules['pydantic'] = None; import {', '.join(modules)}; "
        "import torchbudget as tb; tb.PoolSampler, tb.Acquirer, tb.sklearn, tb.save"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_the_main_job_has_both_families_and_thousands_of_runs():
    job = resume.job(is_small=False)
    settings = [{k: v for k, v in table.items() if k != "name"} for table in job["learners"]]
    assert sum(len(tb.grid(**own, seed=range(job["seeds"]))["seed"]) for own in settings) == 4212


@pytest.mark.long
def test_a_small_main_job_is_killed_and_resumed_on_the_simulated_card(tmp_path, capsys):
    resume.check(resume.job(is_small=True), "simulated", tmp_path)
    assert "78 runs on digits wrote the same tables" in capsys.readouterr().out
    assert (tmp_path / "resumed" / "report" / "index.html").exists()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("family", ["pools", "predictors", "estimators"])
def test_each_family_gives_the_host_s_answers_on_the_simulated_card(family, capsys):
    assert families.main(family, "simulated") == 0, capsys.readouterr().out


def test_the_fastest_shape_is_named_past_one_that_fails(monkeypatch, capsys):
    trial = next(trial for trial in shapes.TRIALS if len(trial.shapes) == 4)
    rates = [1e6, RuntimeError("too large"), 2e6, 3e6, 1e5]
    monkeypatch.setattr(shapes, "TRIALS", [trial])
    monkeypatch.setattr(shapes, "rate", mock.Mock(side_effect=rates))
    assert shapes.main("cpu") == 1
    printed = capsys.readouterr().out
    assert "too large" in printed
    assert f"fastest: {tuple(trial.shapes[2])}, 3.00x" in printed
