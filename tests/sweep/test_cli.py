import signal
from pathlib import Path

import pytest

from torchbudget.sweep import read_sweep
from torchbudget.sweep.spec.parsing import read_spec


@pytest.fixture
def small(spec):
    Path("small.toml").write_text(read_spec(spec).text)
    return "small.toml"


def test_sweep_shows_progress_and_the_best_settings(command, small):
    code, out, err = command("sweep", small)
    assert code == 0
    assert "ss, ranked by test_error (not on validation data)" in out
    assert "12 runs (12 ok), 12 computed here" in out
    assert "12/12 runs" in err
    assert "steps/s" in err
    assert "0 computed here" in command("sweep", small)[1]
    assert "12 of 12 runs finished" in command("status", "checkpoints/small")[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(command, small, at_block, number):
    at_block(6, lambda _: signal.raise_signal(number))
    before = signal.signal(number, signal.SIG_DFL)
    code, _, err = command("sweep", small, "--out", "out")
    signal.signal(number, before)
    assert code == 128 + number
    assert "The same command resumes" in err
    status = command("status", "out")[1]
    assert "6 of 12 runs finished (50%)" in status
    assert "checkpoints hold the work of" in status
    assert "no worker" in status


def test_a_dry_run_writes_nothing(command, small):
    code, out, _ = command("sweep", small, "--dry-run", "--memory", "1GB")
    assert code == 0
    assert [line.split()[0] for line in out.splitlines()] == ["runs", "memory", "disk", "time"]
    assert "12, of which 0 are finished" in out
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep absent.toml", "absent.toml: No such file"),
        ("sweep .", "Is a directory"),
        ("sweep small.toml --out small.toml", "cannot write small.toml"),
        ("sweep small.toml --memory 2XB", "memory = '2XB'"),
        ("sweep small.toml --thread 2", "No such option"),
        ("status nowhere", "nowhere is not a sweep"),
        ("report nowhere", "nowhere is not a sweep"),
        ("reproduce everything", "Choose from mnist-pairs"),
        ("init absent.csv --target y", "absent.csv"),
        ("init small.csv --target y", "small.toml exists already"),
    ],
)
def test_a_mistake_gives_status_2_and_a_few_lines(command, small, arguments, message):
    code, _, err = command(*arguments.split())
    assert code == 2
    assert message in err
    assert len(err.splitlines()) <= 5


def test_from_a_table_to_a_report(command, table):
    assert command("init", table(), "--target", "label")[0] == 0
    assert command("sweep", "table.toml")[0] == 0
    assert set(read_sweep("checkpoints/table").results["learner"]) > {"ss", "adaptive-moments"}
    code, out, _ = command("report", "checkpoints/table")
    assert code == 0
    assert Path(out.removeprefix("Report: ").strip()).is_file()


def test_reproduce_takes_the_flags_of_sweep(command):
    code, out, _ = command("reproduce", "attribute-limits", "--quick", "--dry-run", "--threads", 1)
    assert code == 0
    assert "1 threads" in out
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize("name", ["...toml", "..toml", ".toml"])
def test_a_spec_of_any_name_writes_inside_checkpoints(command, small, name):
    Path(small).rename(name)
    assert command("sweep", name)[0] == 0
    assert [*Path().rglob("manifest.json")] == [Path("checkpoints", name, "manifest.json")]


def test_a_fault_of_ours_while_a_spec_is_checked_is_not_blamed_on_it(command, small, monkeypatch):
    def broken(*_):
        raise ValueError("ours")

    monkeypatch.setattr("torchbudget.sweep.drivers.streams._build", broken)
    with pytest.raises(ValueError, match=r"^ours$"):
        command("sweep", small)


def test_notes_on_the_data_are_printed(command, table):
    data = {"source": "file", "path": table(), "target": "label"}
    Path("noted.toml").write_text(read_spec({"data": data, "learners": [{"name": "ss"}]}).text)
    assert 'Note: For the target "label", +1 stands for "yes"' in command("sweep", "noted.toml")[1]
