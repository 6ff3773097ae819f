"""What can be known of the kernels on each card without one. The program `resources` has more."""

import inspect

import pytest
import torch

import torchbudget as tb
from scripts.gpu_check.compiling import ARCHITECTURES, compile_launches
from scripts.gpu_check.counting import count
from scripts.gpu_check.resources import MOST_SPILLED, has_float32
from scripts.gpu_check.workloads import Workload
from tests.gpu.comparing import Band, rows
from tests.learners.test_own_rules import RULES, sampler_of
from torchbudget.engines.gradient import gpu as gradient_gpu
from torchbudget.engines.sampler import gpu as sampler_gpu

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")

FUSED = [Workload("AER", 784), Workload("TwoPhaseAELR", 64), Workload("AERR", 4096)]
FUSED += [Workload("SSNL", 16)]
BLOCKED = [Workload("DGS", 784, n_classes=3), Workload("SOLE", 4096, sparse=True)]
BLOCKED += [Workload("DKMPerceptron", 64)]


# Between them these launch every kernel, each in its shapes that are nearest to spilling.
EVERY_KERNEL = [Workload("AER", 128), Workload("AELR", 784), Workload("SSNL", 16)]
EVERY_KERNEL += [Workload("SS", 64), *BLOCKED[:2], Workload("AdaptiveMoments", 784)]
QUICK = [(FUSED[0], 90), (Workload("SS", 64), 86), (Workload("SSNL", 16), 120)]
SLOW = [(workload, card) for workload in EVERY_KERNEL for card in ARCHITECTURES]
SLOW += [(Workload("AELR", 784, {"k": 784}), 90), (Workload("SS", 32), 120)]
SLOW += [(Workload("AdaptiveMoments", 784, {"k": 400}), card) for card in (90, 120)]
SLOW += [(workload, 90) for workload in (*FUSED[1:3], BLOCKED[2])]


def assert_sound(kernels):
    assert kernels
    for kernel in kernels:
        assert not has_float32(kernel.ttir), kernel.name
        assert kernel.spilled <= MOST_SPILLED, kernel.name
        # The assembler may fuse a product that names no rounding; see gpu.options.
        assert "mul.f64" not in kernel.ptx, kernel.name


@pytest.mark.parametrize(
    ("workload", "architecture"),
    QUICK + [pytest.param(*case, marks=pytest.mark.long) for case in SLOW if case not in QUICK],
    ids=str,
)
def test_kernels_compile_in_float64_and_hardly_spill(workload, architecture):
    assert_sound(compile_launches(workload.prepare(), architecture))


@pytest.mark.long
@pytest.mark.parametrize("architecture", [89, 90])
def test_a_users_rule_compiles_in_float64_and_hardly_spills(architecture):
    assert_sound(compile_launches(lambda: Band(16).learn(*rows(3, 16)), architecture))


@pytest.mark.long
def test_every_operation_of_a_rule_compiles_in_float64():
    def any_of_them(margin, variance, norm, step, stored, asked, coin):
        given = dict(locals())
        answer = (norm.log2() + norm.log10().ceil() * norm.cos()) < 0
        for rule in RULES.values():
            answer = answer | rule(*(given[name] for name in inspect.signature(rule).parameters))
        return answer

    sampler = sampler_of(any_of_them)(5, form="dual")
    kernels = compile_launches(lambda: sampler.learn(*rows(3, 5)))
    assert "scan_window" in [kernel.name for kernel in kernels]
    assert not any(has_float32(kernel.ttir) for kernel in kernels)


@pytest.mark.long
def test_teaching_and_asking_compile():
    learner, x = tb.DKMPerceptron(3), torch.eye(3, dtype=torch.float64)
    kernels = compile_launches(lambda: (learner.teach(x, torch.ones(3)), learner.ask(x[0])))
    assert [kernel.name for kernel in kernels].count("scan_window") == 2
    assert not any(has_float32(kernel.ttir) for kernel in kernels)


def test_the_search_for_float32_finds_it():
    assert has_float32("%0 = arith.constant dense<0.1> : tensor<8xf32> loc(#loc1)")
    assert has_float32("%0 = arith.extf %1 : f32 to f64")


@pytest.mark.parametrize(
    "workload", [FUSED[0], pytest.param(FUSED[3], marks=pytest.mark.long)], ids=str
)
def test_other_runs_and_lengths_compile_nothing_new(workload):
    calls = [workload.prepare(*size) for size in ((1, 1), (3, 16), (16, 37))]
    assert len(compile_launches(lambda: [learn() for learn in calls])) == 1


@pytest.mark.parametrize("workload", FUSED, ids=str)
def test_a_fused_block_is_one_launch(workload):
    assert count(workload.prepare(n_runs=3, n_steps=500)).kernels == 1


@pytest.mark.parametrize("workload", [*BLOCKED, Workload("SS", 9, {"kernel": "rbf"})], ids=str)
def test_a_second_window_adds_launches_and_no_waits(workload):
    one, two = (count(workload.prepare(n_runs=2, n_steps=n_steps)) for n_steps in (64, 128))
    assert two.waits == one.waits
    assert 0 < two.kernels + two.operations - one.kernels - one.operations <= 60


def test_sizes_past_a_tile_run_as_plain_torch(monkeypatch):
    monkeypatch.setattr(gradient_gpu, "MOST_SLOTS", 2)
    monkeypatch.setattr(sampler_gpu, "MOST_HEADS", 2)
    learners = tb.AERR(3, k=3), tb.OneVsRest(tb.SS(3), 3)
    x, y = torch.eye(3), torch.arange(3)
    assert compile_launches(lambda: [learner.learn(x, y) for learner in learners]) == []
    assert [learner.examples_seen.item() for learner in learners] == [3, 3]
