import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from torchbudget.core.files import Bundle, DamagedError, read_bundle, write_bundle
from torchbudget.sweep import SweepError, read_sweep
from torchbudget.sweep.running import tile
from torchbudget.sweep.running.batch import Batch


@pytest.fixture
def unbroken(sweep, spec, files):
    sweep(spec, "unbroken")
    return files("unbroken")


def flip_a_bit(path, at=-20):
    content = bytearray(path.read_bytes())
    content[at] ^= 4
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("block", [1, 3, 4, 6, 8])
def test_ctrl_c_loses_no_step(sweep, spec, interrupt, files, work_done, unbroken, block):
    interrupt(block, spec)
    partial = read_sweep("out")
    assert (partial.n_finished, partial.n_planned) == (block // 4 * 6, 12)
    assert (len(partial.results), len(partial.curves)) == (block // 4 * 6, block // 4 * 24)
    sweep(spec)
    assert files() == unbroken
    assert sum(work_done(key="run_steps")) == work_done("unbroken", "run_steps")[0]


@pytest.mark.parametrize(
    "learner",
    [{"name": "ss", "form": "dual"}, {"name": "adaptive-moments"}, {"name": "baseline"}],
    ids=lambda learner: learner["name"],
)
def test_each_kind_of_state_resumes_bit_for_bit(sweep, interrupt, files, learner):
    data = {"source": "tsybakov", "n_examples": 300}
    spec = {"seeds": 2, "curve": 4, "data": data, "learners": [learner]}
    interrupt(2, spec)
    sweep(spec), sweep(spec, "unbroken")
    assert files() == files("unbroken")


@pytest.mark.parametrize("fault", ["ctrl-c", "half-written checkpoint", "half-written part"])
def test_six_runs_survive_a_fault_in_the_third(sweep, spec, interrupt, work_done, fault):
    data = spec["data"] | {"classes": [[0, other] for other in range(1, 7)]}
    six = {"curve": 2, "data": data, "learners": [{"name": "aer"}]}
    interrupt(5, six)
    [checkpoint] = Path("out/work").glob("*.checkpoint")
    if fault != "ctrl-c":
        truncate(checkpoint)
    if fault == "half-written part":
        checkpoint.rename(f"out/parts/{checkpoint.stem}.safetensors")
    results = sweep(six)
    assert results["classes"].tolist() == [f"0,{other}" for other in range(1, 7)]
    assert results["test_mse"].notna().all()
    sweep(six)
    assert work_done() == [2, 4]


@pytest.mark.long
def test_real_kills_at_random_moments():
    program = Path(__file__).with_name("killing.py")
    done = subprocess.run([sys.executable, program, "5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "5 kills" in done.stdout


def test_a_further_call_changes_no_file(sweep, spec):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.*")}

    sweep(spec)
    before = stamps()
    sweep(spec)
    assert stamps() == before


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
def test_a_damaged_part_alone_is_recomputed(sweep, spec, files, work_done, caplog, damage):
    sweep(spec)
    before, part = files(), min(Path("out/parts").iterdir())
    damage(part)
    assert read_sweep("out").n_finished == 6
    sweep(spec)
    assert f"{part} is damaged" in caplog.text
    assert work_done() == [12, 6]
    assert files() == before


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
@pytest.mark.parametrize("pattern", ["manifest.json", "grid.*", "work/plan-*", "work/*.checkpoint"])
def test_other_damage_costs_no_finished_run(
    sweep, spec, interrupt, files, work_done, unbroken, caplog, damage, pattern
):
    interrupt(6, spec)
    [path] = Path("out").glob(pattern)
    damage(path)
    sweep(spec)
    assert f"{path} is damaged" in caplog.text
    assert work_done()[-1] == 6
    assert files() == unbroken


def test_a_damaged_table_is_written_again(sweep, spec, files):
    sweep(spec)
    before = files()
    flip_a_bit(Path("out/curves.parquet"))
    sweep(spec)
    assert files() == before


def test_no_flipped_bit_changes_a_file_unnoticed():
    path, bundle = Path("small"), Bundle({"a": [1.5]}, {"x": torch.arange(3.0).numpy()})
    write_bundle(path, bundle)
    sound = path.read_bytes()
    for bit in range(8 * len(sound)):
        content = bytearray(sound)
        content[bit // 8] ^= 1 << bit % 8
        path.write_bytes(content)
        with pytest.raises(DamagedError):
            read_bundle(path)


@pytest.mark.parametrize("room", [100, 2_000, 9_000])
def test_a_full_disk_is_named_and_loses_nothing(sweep, spec, interrupt, files, unbroken, room):
    interrupt(4, spec)
    parts, limits = files(pattern="parts/*"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(SweepError, match=r"cannot write out/.*File too large"):
            sweep(spec)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert parts.items() <= files(pattern="parts/*").items()
    assert not list(Path("out/work").glob(".tmp*"))
    sweep(spec)
    assert files() == unbroken


def test_a_read_only_directory_is_named_and_can_still_be_read(sweep, spec, monkeypatch):
    sweep(spec)
    open_file = Path.open

    # Permissions would not stop root, as whom tests often run.
    def read_only(path, mode="r", *arguments, **options):
        if "r" not in mode:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", read_only)
    with pytest.raises(SweepError, match=r"cannot write out/.*Read-only file system"):
        sweep(spec | {"seeds": 4})
    assert read_sweep("out").n_finished == 12


def test_a_newer_format_is_refused_untouched(sweep, spec, files):
    sweep(spec)
    manifest = Path("out/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 4}))
    before = files(pattern="**/*")
    for use in (lambda: sweep(spec), lambda: read_sweep("out")):
        with pytest.raises(SweepError, match="format 4, from a newer torchbudget"):
            use()
    assert files(pattern="**/*") == before


def test_a_directory_of_something_else_is_left_alone(sweep, spec):
    Path("manifest.json").write_text("mine")
    with pytest.raises(SweepError, match="is not a sweep"):
        sweep(spec, ".")
    assert os.listdir() == ["manifest.json"]


def test_a_batch_shrinks_after_running_out_of_memory(sweep, spec, monkeypatch, caplog):
    expected, advance = sweep(spec, "roomy"), Batch.advance

    def cramped(batch, *arguments):
        if batch.step and batch.driver.learner.n_runs > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        advance(batch, *arguments)

    monkeypatch.setattr(Batch, "advance", cramped)
    pd.testing.assert_frame_equal(sweep(spec), expected, rtol=1e-5)
    assert "Out of memory with 6 runs at a time" in caplog.text


def test_a_dual_form_that_outgrows_its_allowance_shrinks_its_batch(sweep, monkeypatch, caplog):
    monkeypatch.setattr("torchbudget.labels.least_squares._USUAL_STORED", 8)
    data = {"source": "digits", "classes": [3, 5]}
    spec = {"seeds": 8, "data": data, "learners": [{"name": "ss", "form": "dual", "warmup": 999}]}
    pd.testing.assert_frame_equal(sweep(spec, memory="12MB"), sweep(spec, "roomy"))
    assert "Out of memory with 8 runs" in caplog.text
    with pytest.raises(SweepError, match=r"single run is out of memory, with 1\.0 MB"):
        sweep(spec, "tiny", memory="1MB")


def test_a_tile_of_several_batches_resumes_between_and_within_them(
    sweep, spec, interrupt, files, monkeypatch
):
    monkeypatch.setattr(tile, "CHECKPOINT_SECONDS", 0)
    spec |= {"seeds": 8, "keep_weights": True, "learners": [{"name": "rls", "reg": [1, 2]}]}
    for block in (4, 2, 3):
        interrupt(block, spec, memory="1MB")
    sweep(spec, memory="1MB"), sweep(spec, "unbroken", memory="1MB")
    assert files() == files("unbroken")
    assert files(pattern="parts/*").keys() == files("unbroken", "parts/*").keys()


def test_a_sweep_resumes_with_other_threads_and_less_memory(sweep, spec, interrupt):
    spec |= {"seeds": 20}
    interrupt(6, spec)
    resumed = sweep(spec, threads=2, memory="1MB")
    pd.testing.assert_frame_equal(resumed, sweep(spec, "unbroken"), rtol=1e-5)
    assert torch.get_num_threads() == 1
