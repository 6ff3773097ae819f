"""Backends, cards and hosts: where a sweep runs, and what it takes there."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from scripts.gpu_simulator import simulated_cuda
from torchbudget.core import cgroups, memory
from torchbudget.core.files import read_bundle
from torchbudget.sweep import SweepError
from torchbudget.sweep.running import machine, trial
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.machine import Machine
from torchbudget.sweep.running.plan import cut
from torchbudget.sweep.running.run import Sweep
from torchbudget.sweep.running.streams import StoredStreams

WIDE = {"source": "tsybakov", "n_features": 784, "n_examples": 11_000}
GRIDS = {
    "aer": {"seeds": 40, "learners": [{"name": "aer", "k": [2, 4, 8], "lam": [*range(1, 10)]}]},
    "ss": {"seeds": 100, "learners": [{"name": "ss", "threshold": [*range(1, 33)]}]},
}


@pytest.fixture
def learnt(monkeypatch):
    """The (class, device, backend) of every learner that was scored at its end."""
    found, points = set(), Batch.points

    def recorded(batch):
        learner = batch.driver.learner
        found.add((type(learner).__name__, learner.device.type, learner.backend))
        return points(batch)

    monkeypatch.setattr(Batch, "points", recorded)
    return found


def set_environment(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def test_the_backend_reaches_the_learners(sweep, spec, learnt):
    spec["data"]["n_examples"] = 40
    plain = sweep(spec, backend="reference")
    assert learnt == {("AER", "cpu", "reference"), ("SS", "cpu", "reference")}
    pd.testing.assert_frame_equal(plain, sweep(spec, "compiled"), rtol=1e-5)


@pytest.mark.parametrize("command_line", ["sweep digits", "reproduce low-noise --quick"])
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_a_backend_that_cannot_run_is_refused(command, monkeypatch, command_line, backend):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    code, _, err = command(*command_line.split(), "--device", "cpu", "--backend", backend)
    assert code == 2
    assert f"backend = '{backend}'" in err
    assert not Path("checkpoints").exists()


def test_a_backend_settles_the_device():
    with simulated_cuda():
        assert Machine.of(backend="cpu").device.type == "cpu"
        assert Machine.of().may_choose
        assert not Machine.of("cuda").may_choose
        with pytest.raises(SweepError, match="cannot run on cuda:0"):
            Machine.of("cuda", "cpu")


def test_each_learner_goes_where_its_trial_was_faster_and_stays_there(
    sweep, spec, interrupt, monkeypatch, caplog, learnt
):
    def seconds(costs, sizer, runs, divisor):
        is_aer = costs.grid.learner_of(runs[0]) == "aer"
        return 1 if is_aer == (sizer.machine.device.type == "cuda") else 2

    with simulated_cuda():
        monkeypatch.setattr(trial, "_seconds_a_run", seconds)
        interrupt(2, spec, device=None)
        monkeypatch.delattr(trial, "_seconds_a_run")
        placed = sweep(spec, device=None)
    assert caplog.text.count("aer on cuda; ss on cpu") == 2
    assert learnt == {("AER", "cuda", "auto"), ("SS", "cpu", "auto")}
    plan = read_bundle(Path("out/work/plan-1.safetensors"))
    assert plan.header["placement"] == {"aer": "cuda", "ss": "cpu"}
    pd.testing.assert_frame_equal(placed, sweep(spec, "host"), rtol=1e-5)


@pytest.mark.parametrize("fault", [None, RuntimeError("no kernel image is available")])
def test_a_real_trial_keeps_learners_off_a_slow_or_broken_card(
    sweep, spec, monkeypatch, caplog, learnt, fault
):
    advance, clock = Batch.advance, [0.0]

    def timed(batch, *arguments, **options):
        on_card = batch.driver.learner.device.type == "cuda"
        if on_card and fault:
            raise fault
        advance(batch, *arguments, **options)
        clock[0] += 30 if on_card else 3

    monkeypatch.setattr(Batch, "advance", timed)
    monkeypatch.setattr(trial, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    with simulated_cuda():
        sweep(spec, device=None)
    assert "aer, ss on cpu" in caplog.text
    assert ("no kernel image" in caplog.text) == bool(fault)
    assert {device for _, device, _ in learnt} == {"cpu"}


@pytest.mark.parametrize("learner", GRIDS)
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_eight_cards_each_get_several_tiles_that_save_quickly(monkeypatch, learner, launcher):
    if launcher == "torchrun":
        set_environment(monkeypatch, WORLD_SIZE=8, LOCAL_WORLD_SIZE=8, LOCAL_RANK=5)
    else:
        set_environment(monkeypatch, SLURM_NTASKS=8, SLURM_TASKS_PER_NODE="8(x1)", SLURM_LOCALID=5)
    free = {"cpu": 32 * 2**30, "cuda": 80 * 2**30}
    monkeypatch.setattr(machine, "free_bytes", lambda device: free[device.type])
    with simulated_cuda(n_cards=8):
        job = Sweep(GRIDS[learner] | {"data": WIDE}, "out", device="cuda")
    assert job.machine.device == torch.device("cuda", 5)
    assert (job.machine.memory, job.machine.host_memory) == (32 * 2**30, 2 * 2**30)
    tiles = cut(job.grid, np.arange(len(job.grid)), 1, job.costs, job.machine)
    assert 3 * 8 <= len(tiles) <= 200
    assert sorted(np.concatenate([tile.runs for tile in tiles])) == [*range(len(job.grid))]
    for tile in tiles:
        sizer = job.costs.sizer(tile.runs[0], job.machine)
        largest = np.diff(sizer.batch_ends(job.grid.places(tile.runs), 1), prepend=0).max()
        assert largest * sizer.cost.size.state_bytes <= 500e6


def test_more_workers_cut_the_plan_again_and_give_the_same_tables(
    sweep, spec, interrupt, monkeypatch, work_done
):
    monkeypatch.setattr("torchbudget.sweep.running.plan._LEAST_SHARED_SECONDS", 0)
    expected = sweep(spec, "alone")
    interrupt(2, spec)
    set_environment(monkeypatch, WORLD_SIZE=4)
    pd.testing.assert_frame_equal(sweep(spec), expected, rtol=1e-5)
    assert len(list(Path("out/parts").iterdir())) == 1 + 6
    assert sum(work_done(key="run_steps")) == work_done("alone", "run_steps")[0]


@pytest.mark.parametrize(
    ("membership", "contents"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 900_000_000,
                "job/memory.current": 800_000_000,
                "job/memory.stat": "anon 1\nactive_file 20000000\ninactive_file 30000000",
                "job/cpu.max": "150000 100000",
            },
        ),
        (
            "4:memory:/named/by/the/host\n3:cpu,cpuacct:/",
            {
                "memory/memory.limit_in_bytes": 900_000_000,
                "memory/memory.usage_in_bytes": 800_000_000,
                "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 50000000",
                "cpu,cpuacct/cpu.cfs_quota_us": 150_000,
                "cpu,cpuacct/cpu.cfs_period_us": 100_000,
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_cgroup_bounds_memory_and_threads(monkeypatch, membership, contents):
    for name, content in (contents | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_MOUNT", Path())
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert memory.free_bytes(torch.device("cpu")) == 150_000_000
    assert (Machine.of("cpu").memory, Machine.of("cpu").threads) == (2**26, 2)


def test_sparse_rows_are_scored_on_the_host(sweep, monkeypatch):
    Path("wide.svm").write_text(
        "".join(f"{i % 2} {1 + i % 2}:1 {3 + i % 7}:2 30000:1\n" for i in range(40))
    )
    learners = [{"name": "ss", "kernel": ["linear", "rbf"], "reg": [1, 2]}]
    data = {"source": "file", "path": "wide.svm"}
    spec = {"curve": 1, "validation": 0.25, "data": data, "learners": learners}
    places, holdouts = set(), StoredStreams.validations

    def recorded(streams, wanted):
        found = list(holdouts(streams, wanted))
        places.update(holdout.x.device.type for holdout in (*found, *streams.tests()))
        return found

    monkeypatch.setattr(StoredStreams, "validations", recorded)
    with simulated_cuda():
        on_card = sweep(spec, device="cuda")
    assert places == {"cpu"}
    pd.testing.assert_frame_equal(on_card, sweep(spec, "host"), rtol=1e-5)
