"""What the wide samplers' kernels cost, counted in the interpreter."""

import pytest
import torch
import triton

import torchbudget as tb
from scripts.gpu_check.arithmetic import interpreted_operations
from scripts.gpu_simulator import simulated_cuda
from tests.gpu.comparing import assert_same, rows

pytestmark = pytest.mark.skipif(not triton.knobs.runtime.interpret, reason="counts the interpreter")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_seven_labels_in_a_hundred_cost_under_one_and_a_half_d_squared():
    d, n_before, n_steps = 784, 300, 128
    x, y = rows(n_before + n_steps, d)
    # Every decision of this rule needs the variance, so no bound on it could save the work.
    reference = tb.DGS(d, threshold=0.003, rate=0.07, warmup=0, backend="reference")
    reference.learn(x[:n_before], y[:n_before])
    with simulated_cuda() as counts, interpreted_operations() as in_kernels:
        kernel = reference.select(0).cuda()
        kernel.backend = "triton"
        found = kernel.learn(x[n_before:], y[n_before:], trace=True)
        found, state = type(found)(*map(torch.Tensor.cpu, found)), kernel.cpu().state_dict()
    expected = reference.learn(x[n_before:], y[n_before:], trace=True)
    assert_same(found, expected)
    assert_same(state, reference.state_dict())
    assert expected.stored.sum() >= 0.07 * n_steps
    cost = (in_kernels.total() + counts.product_flops) / (n_steps * d**2)
    print(f"{cost:.3f} d² operations a step, with {int(expected.stored.sum())} of {n_steps} stored")
    assert 1 < cost <= 1.5
