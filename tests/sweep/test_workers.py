import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from torchbudget.sweep import SweepError, read_sweep
from torchbudget.sweep.results.status import status_text
from torchbudget.sweep.spec.parsing import read_spec

SPEC = {
    "seeds": 2,
    "curve": 3,
    "data": {"source": "tsybakov", "alpha": [0.5, 1, 2, 3, 4, 5], "n_examples": 500},
    "learners": [{"name": "ss", "threshold": [0.1, 1]}],
}
# Each worker waits in its first tile until both have one. With "die", one of them is then killed,
# just after a checkpoint.
WORKER = """
import os, runpy, signal, sys, time
from pathlib import Path
from torchbudget.sweep.running import tile

save, dies = tile.TileRun._save, sys.argv.pop(1) == "die"

def saved(self, batch):
    save(self, batch)
    Path(f"rank-{os.environ['RANK']}").touch()
    while len(list(Path().glob("rank-*"))) < 2:
        time.sleep(0.05)
    if dies and os.environ["RANK"] == "1" and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    while dies and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and not self._signals.pending:
        time.sleep(0.05)

tile.CHECKPOINT_SECONDS, tile._WORK_TO_SAVING, tile.TileRun._save = 0, 0, saved
runpy.run_module("torchbudget", run_name="__main__")
"""


def torchrun(fate, *launches):
    Path("spec.toml").write_text(read_spec(SPEC).text)
    Path("worker.py").write_text(WORKER)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    program = ["worker.py", fate, "sweep", "spec.toml", "--out=out", "--device=cpu", "--threads=1"]
    nodes = [
        subprocess.Popen(
            [*launcher, f"--master-port={port}", *options.split(), *program],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for options in launches
    ]
    try:
        output = "".join(node.communicate(timeout=400)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0] * len(nodes), output
    return output


def test_two_nodes_share_the_work(sweep, files, work_done):
    sweep(SPEC, "alone")
    output = torchrun("live", "--nnodes=2 --node-rank=0", "--nnodes=2 --node-rank=1")
    assert files() == files("alone")
    assert (len(work_done()), sum(work_done())) == (2, 24)
    assert output.count("Best settings") == 1


@pytest.mark.long
def test_a_dead_worker_is_restarted_from_its_checkpoint(sweep, files, work_done):
    sweep(SPEC, "alone")
    torchrun("die", "--nproc-per-node=2 --max-restarts=1")
    assert Path("died").exists()
    assert files() == files("alone")
    # The dead worker could not record its steps, and nobody took them again.
    assert sum(work_done(key="run_steps")) == 24 * 500 - 4 * 10


def test_shards_in_any_order_make_the_whole(sweep, files, work_done):
    sweep(SPEC, "alone")
    assert len(sweep(SPEC, shard="2/4")) == 4
    assert not Path("out/results.parquet").exists()
    assert [len(sweep(SPEC, shard=(i, 4))) for i in (0, 2, 3, 1)] == [12, 12, 16, 24]
    assert work_done() == [4, 8, 4, 8]
    assert files() == files("alone")


def test_shards_of_a_halving_sweep_need_not_run_at_the_same_time(sweep, files):
    learners = [{"name": "ss", "rate": 0.1, "reg": [0.1, 1, 10]}]
    spec = SPEC | {"validation": 0.2, "halving": {}, "learners": learners}
    sweep(spec, "alone"), sweep(spec, shard="1/2"), sweep(spec, shard="0/2")
    assert files() == files("alone")


@pytest.mark.long
def test_the_slurm_script_runs_its_shard(work_done):
    Path("spec.toml").write_text(read_spec(SPEC).text)
    task = {"ARRAY_TASK_ID": 2, "ARRAY_TASK_MIN": 1, "ARRAY_TASK_COUNT": 3}
    slurm = task | {"CPUS_PER_TASK": 1, "MEM_PER_NODE": 1000}
    environment = os.environ | {f"SLURM_{key}": str(value) for key, value in slurm.items()}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    script = Path(__file__).parents[2] / "scripts" / "slurm-array.sh"
    subprocess.run([script, "spec.toml", "out"], env=environment, check=True, capture_output=True)
    assert read_sweep("out").results["alpha"].unique().tolist() == [1, 4]
    assert work_done(key="memory") == [500e6]


def test_a_second_sweep_helps_if_its_spec_is_the_same_and_is_refused_if_not(
    sweep, at_block, work_done
):
    expected, helper = sweep(SPEC, "alone"), threading.Thread(target=sweep, args=(SPEC,))

    def meanwhile(_):
        assert "0 of 24 runs finished" in (status := status_text("out"))
        assert "1 worker(s) running" in status
        with pytest.raises(SweepError, match="another process is running a different spec"):
            sweep(SPEC | {"seeds": 3})
        helper.start()
        while read_sweep("out").n_finished < 20:
            helper.join(0.1)
            assert helper.is_alive()

    at_block(1, meanwhile)
    pd.testing.assert_frame_equal(sweep(SPEC), expected)
    helper.join()
    assert sorted(work_done()) == [4, 20]
