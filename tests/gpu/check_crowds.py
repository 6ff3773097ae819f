"""What only a card can show. Run by scripts/gpu-check."""

import functools

import pytest
import torch

import torchbudget as tb
from tests.gpu.check_samplers import PATHS, SAMPLERS
from tests.gpu.comparing import (
    DEVICE,
    rows,
)
from torchbudget.engines.engine import Engine

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse CSR")


def crowds():
    """Yield a maker of many runs, and their rows, for every kernel."""
    for name, d in [("AER", 16), ("AER", 784), ("TwoPhaseAELR", 784), ("AERR", 70_000)]:
        yield functools.partial(getattr(tb, name), d, k=6), *rows(200, d)
    for name, d, is_sparse, settings in [*PATHS.values(), ("SS", 784, False, {})]:
        x, y = rows(200, d, density=0.1 if is_sparse and d > 20 else 1)
        make = functools.partial(getattr(tb, name), d, **SAMPLERS[name], **settings)
        yield make, x.to_sparse_csr() if is_sparse else x, y


@pytest.mark.skipif(DEVICE == "cpu", reason="the interpreter runs one thread at a time")
def test_equal_runs_in_a_crowd_show_no_race_and_the_host_never_waits(monkeypatch):
    engine_call = Engine.__call__

    def without_waiting(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            engine_call(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    for make, x, y in crowds():
        alone = make(seed=1, device=DEVICE, backend="reference", dtype=torch.float64)
        alone.learn(x, y)
        options = {"device": DEVICE, "backend": "triton", "dtype": torch.float64}
        first, *twice = [make(seed=[1] * 600, **options) for _ in range(3)]
        first.learn(x, y)  # a kernel's trial waits, on its first use
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "__call__", without_waiting)
            for crowd in twice:
                crowd.learn(x, y)
        torch.testing.assert_close(*(dict(c.named_buffers()) for c in twice), rtol=0, atol=0)
        probe = x.to_dense()[:5]
        torch.testing.assert_close(twice[0](probe), alone(probe).expand(-1, 600))
