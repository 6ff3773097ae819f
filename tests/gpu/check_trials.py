"""The kernels pass the trials of a card's first use. Run as check_samplers.py is."""

import contextlib

import pytest

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda
from tests.gpu.comparing import DEVICE, Band, rows
from torchbudget.engines import gpu_trust

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse CSR")

LEARNERS = {
    "gradient": lambda **options: tb.AER(150, **options),
    "fused": lambda **options: Band(5, **options),
    "blocked": lambda **options: tb.OneVsRest(tb.SSMD(20, **options), 3),
    "dual": lambda **options: tb.SS(5, kernel="rbf", **options),
    "first order": lambda **options: tb.DKMPerceptron(5, **options),
}


@pytest.mark.long
@pytest.mark.parametrize("path", LEARNERS)
def test_the_real_kernels_pass(path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(gpu_trust, "_FAULTS", {})
    with simulated_cuda(self_check=True) if DEVICE == "cpu" else contextlib.nullcontext():
        learner = LEARNERS[path](device="cuda", backend="triton")
        learner.learn(*rows(1, learner.n_features, getattr(learner, "n_classes", 2)))
    assert [path.read_text() for path in tmp_path.glob("*/kernel-checks/*")] == ["agreed"]
