"""Learners, sweeps and commands on a simulated card: the CPU's results, for bounded work."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import torchbudget as tb
from scripts.gpu_check.workloads import Workload
from scripts.gpu_simulator import simulated_cuda
from tests.gpu.comparing import rows
from torchbudget.cli import app
from torchbudget.engines.moments.solvers import cells_a_batch
from torchbudget.sweep import run_sweep
from torchbudget.sweep.running.batch import Batch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")

SPEC = {
    "seeds": 3,
    "curve": 4,
    "validation": 0.2,
    "data": {"source": "digits", "classes": [3, 5], "normalize": True},
    "learners": [
        {"name": "ss", "threshold": [0.1, 1]},
        {"name": "aer", "k": [2, 8], "radius": 8, "lam": 0.1},
        {"name": "adaptive-moments", "k": 4},
        {"name": "ridge"},
    ],
}


def assert_same_tables(found, expected, flipped=0.0, **tolerance):
    """Rounding can turn a margin next to 0: ``flipped`` is the share of test rows that may."""
    tables = sorted(expected.rglob("results.parquet")) + sorted(expected.rglob("curves.parquet"))
    assert tables
    for table in tables:
        pair = [pd.read_parquet(root / table.relative_to(expected)) for root in (found, expected)]
        pd.testing.assert_series_equal(*(t.pop("test_error") for t in pair), rtol=0, atol=flipped)
        pd.testing.assert_frame_equal(*pair, **tolerance)


@pytest.mark.parametrize(
    "workload",
    [Workload("AER", 30), Workload("SS", 30, n_classes=3), Workload("PAA", 300, sparse=True)],
    ids=str,
)
def test_the_work_around_a_kernel_does_not_grow_with_the_runs_or_the_rows(workload):
    costs = []
    for n_runs, n_steps in (2, 10), (40, 200):
        with simulated_cuda() as counts:
            learn = workload.prepare(n_runs, n_steps, "cuda")
            counts.clear()
            learn()
        costs.append((counts.kernels.total(), counts.operations.total(), counts.waits.total()))
    n_kernels, n_operations, n_waits = costs[0]
    assert costs[1] == costs[0]
    assert (n_kernels, n_operations <= 90, n_waits <= 15) == (1, True, True), str(counts)


@pytest.mark.parametrize(
    ("k", "n_classes", "most"),
    [([4], 2, (150, 10)), ([2, 16, 200], 2, (150, 10)), ([4], 3, (4000, 60))],
    ids=["one k", "mixed k", "classes"],
)
def test_moments_cost_the_same_operations_for_any_number_of_runs(k, n_classes, most):
    costs = []
    for n_runs in 3, 12:
        workload = Workload("AdaptiveMoments", 200, {"k": k * (n_runs // len(k))}, n_classes)
        with simulated_cuda() as counts:
            learn = workload.prepare(n_runs, 200, "cuda")
            counts.clear()
            learner = learn.func.__self__
            learn()
            learning = counts.operations.total(), counts.waits.total()
            counts.clear()
            assert learner.weight.is_cuda
        assert all(n <= limit for n, limit in zip(learning, most, strict=True)), learning
        assert (counts.operations.total() <= 700, counts.waits.total() <= 5) == (True, True)
        costs.append(learning)
    assert costs[0] == costs[1]


@pytest.mark.parametrize("cls", [tb.AER, tb.AdaptiveMoments])
def test_a_fetch_may_return_a_list_of_the_card_s_scalars(cls):
    x, y = torch.arange(24.0).view(4, 6) / 24, torch.tensor([1.0, -1, -1, 1])
    expected = cls(6, k=2)
    expected.learn(x, y)
    with simulated_cuda():
        learner, on_card = cls(6, k=2, device="cuda"), x.cuda()
        learner.learn_by_fetching(lambda row, columns: [on_card[row, j] for j in columns], y)
        torch.testing.assert_close(learner.weight.cpu(), expected.weight)


@pytest.mark.parametrize(
    ("cls", "options"),
    [(tb.SS, {"form": "dual"}), (tb.TwoPhaseAERR, {"k": 12}), (tb.AdaptiveMoments, {"k": 4})],
)
def test_plain_torch_leaves_no_sum_to_chance(cls, options):
    x, y = rows(20, 6)
    with simulated_cuda() as counts:
        cls(6, device="cuda", backend="reference", **options).learn(x, y)
    assert not counts.unordered


def test_chunks_do_not_follow_the_free_memory():
    with simulated_cuda(memory=2**22):
        card = torch.device("cuda:0")
        before, held = cells_a_batch(card), torch.zeros(2**19, device=card)
        assert cells_a_batch(held.device) == before


def test_an_interrupted_sweep_resumes_to_the_same_tables(tmp_path, monkeypatch):
    def sweep(name, device="cuda"):
        run_sweep(SPEC, tmp_path / name, device=device, memory="64MB", progress=False)

    def interrupting(batch, *arguments):
        advance(batch, *arguments)
        if batch.step < batch.n_steps // 2:
            signal.raise_signal(signal.SIGINT)

    sweep("host", "cpu")
    with simulated_cuda() as counts:
        sweep("whole")
        cost = counts.kernels.total(), counts.operations.total(), counts.waits.total()
        assert all(n <= most for n, most in zip(cost, (16, 30_000, 1100), strict=True)), str(counts)
        advance, n_interruptions = Batch.advance, 0
        monkeypatch.setattr(Batch, "advance", interrupting)
        while not (tmp_path / "broken" / "results.parquet").exists():
            try:
                sweep("broken")
            except KeyboardInterrupt:
                n_interruptions += 1
                assert any(tmp_path.glob("broken/work/*.checkpoint"))
    assert n_interruptions >= len(SPEC["learners"])
    assert_same_tables(tmp_path / "broken", tmp_path / "whole", check_exact=True)
    assert_same_tables(tmp_path / "whole", tmp_path / "host", rtol=1e-5)


@pytest.mark.long
def test_a_sample_of_the_contract_holds():
    # In another process, because the suite reads its device when it is imported.
    sample = "two-phase-aelr or adaptive-moments or lasso or ssnl or dkm or rbf"
    options = ["-q", "-p", "scripts.gpu_simulator.plugin", "-p", "no:cacheprovider", "--tb=short"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "tests/contract", "-k", sample],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TORCHBUDGET_TEST_DEVICE": "cuda", "TORCHBUDGET_TEST_BACKENDS": "triton"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


@pytest.mark.long
@pytest.mark.parametrize("command", ["sweep mnist-3-5", "reproduce ten-class --quick"])
def test_mnist_gives_the_tables_of_the_cpu(command, tmp_path, data_file):
    def run(device):
        options = ["--device", device, "--out", str(tmp_path / device), "--no-progress"]
        app([*command.split(), *options], standalone_mode=False)

    data_file("MNIST")
    run("cpu")
    with simulated_cuda() as counts:
        run("cuda")
    print(counts)
    assert counts.kernels
    assert_same_tables(tmp_path / "cuda", tmp_path / "cpu", flipped=1e-3, rtol=1e-5)
