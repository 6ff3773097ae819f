"""A card's first use: each kernel is tried, the answer is kept, and a bad one does no harm."""

import contextlib
import signal
import sys
from unittest import mock

import pytest
import torch
import triton

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda
from tests.contract.cases import CASES, assert_close, outcome
from tests.gpu.comparing import Band, rows
from torchbudget.core.errors import UsageError
from torchbudget.engines import gpu_trust, gradient
from torchbudget.engines.engine import Engine
from torchbudget.engines.gradient import gpu_trial as gradient_trial
from torchbudget.engines.gradient import reference

pytestmark = pytest.mark.filterwarnings("error:Triton cannot")
START_TRITON = gpu_trust.start_triton


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "torchbudget" / "kernel-checks"


@contextlib.contextmanager
def new_process(after_kernel=None, **card):
    """A card that this process has not used, whose kernels end by calling ``after_kernel``."""
    with simulated_cuda(self_check=True, **card) as counts:
        function_for = Engine._function

        def function(engine, backend):
            def kernel(*parts):
                function_for(engine, backend)(*parts)
                after_kernel(*parts)

            spoiled = after_kernel and backend == "triton"
            return kernel if spoiled else function_for(engine, backend)

        with mock.patch.object(Engine, "_function", function):
            yield counts


def learn(cls=tb.AER, device="cuda", **options):
    learner, (x, y) = (
        cls(6, seed=[0, 1], device=device, dtype=torch.float64, **options),
        rows(20, 6),
    )
    learner.learn(x[:10], y[:10])
    learner.learn(x[10:], y[10:])
    return learner.weight.cpu(), learner.examples_seen.cpu()


def rounding_to_float32(block, settings, state, record, variant):
    state.weight_sum.mul_(1 + 2e-7)


def failing_to_compile(*_):
    cause = triton.CompilationError("def kernel(): ...", None, "no such instruction")
    raise triton.CompilationError("def caller(): ...", None) from cause


def failing_on_real_rows(block, *_):
    if block.n_steps == 10:
        raise RuntimeError("too many resources requested for launch")


def test_a_kernel_is_tried_once_for_a_card_and_its_versions(cache, monkeypatch):
    def trials(**card):
        with new_process(**card) as counts:
            learn()
        return counts.kernels.total() - 2

    assert [trials(), trials(), trials(capability=(8, 6)), trials(capability=(8, 6))] == [
        1,
        0,
        1,
        0,
    ]
    monkeypatch.setattr(triton, "__version__", "99.0")
    assert trials() == 1
    assert [path.read_text() for path in cache.iterdir()] == ["agreed"] * 3


def test_with_nowhere_to_write_each_process_tries_for_itself(cache):
    cache.parent.write_text("a file in the folder's place")
    for _ in range(2):
        with new_process() as counts:
            learn()
        assert counts.kernels.total() == 3


def test_each_rule_is_a_kernel_of_its_own():
    def deaf_to_the_rule(block, settings, state, record, variant):
        record.queried.logical_or_(torch.tensor(settings.rule_parameters.shape[1] == 2))

    with new_process(deaf_to_the_rule) as counts:
        learn(tb.SS)
        with pytest.warns(UserWarning, match="disagrees .* in queried"):
            found = learn(Band)
    assert counts.kernels.total() == 4
    assert_close(found, learn(Band, "cpu"))


def no_compiler():
    raise RuntimeError("Failed to find C compiler.")


FAULTS = {
    "disagrees with the reference on a small problem, in weight_sum": {
        "after_kernel": rounding_to_float32
    },
    "could not be compiled .* no such instruction": {"after_kernel": failing_to_compile},
    "failed .* too many resources": {"after_kernel": failing_on_real_rows},
    r"compute capability 8\.0, and the card has 6\.1": {"capability": (6, 1)},
    "built for ROCm": {"patch": lambda: mock.patch.object(torch.version, "hip", "6.4")},
    "needs a C compiler": {
        "patch": lambda: mock.patch.object(gpu_trust, "start_triton", no_compiler)
    },
    "cannot be imported": {"patch": lambda: without_triton()},
}


@contextlib.contextmanager
def without_triton():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_trust, "start_triton", START_TRITON)
        patch.setitem(sys.modules, "triton", None)
        yield


@contextlib.contextmanager
def faulty_card(patch=contextlib.nullcontext, **card):
    with new_process(**card) as counts, patch():
        yield counts


@pytest.mark.parametrize("cause", FAULTS)
def test_auto_warns_once_with_the_cause_and_learns_the_same(cause):
    with faulty_card(**FAULTS[cause]), pytest.warns(UserWarning, match=cause) as caught:
        found = learn(), learn()
    assert len(caught) == 1
    assert_close(found, (learn(device="cpu"),) * 2)


@pytest.mark.parametrize("cause", FAULTS)
def test_triton_by_name_raises_and_changes_nothing(cause):
    with faulty_card(**FAULTS[cause]):
        learner = tb.AER(6, device="cuda", backend="triton")
        before = learner.state_dict()
        with pytest.raises(UsageError, match=cause):
            learner.learn(*rows(10, 6))
        torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)


def test_a_wrong_kernel_is_remembered_but_a_missing_compiler_is_not(cache):
    with faulty_card(**FAULTS["needs a C compiler"]), pytest.warns(UserWarning, match="compiler"):
        learn()
    with new_process(rounding_to_float32), pytest.warns(UserWarning, match="disagrees"):
        learn()
    with new_process() as counts, pytest.warns(UserWarning, match=f"Delete {cache}"):
        learn()
    assert not counts.kernels


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, KeyboardInterrupt])
def test_an_interrupted_call_is_undone_and_the_kernel_stays_in_use(error):
    with new_process(mock.Mock(side_effect=[None, error, None])) as counts:
        learner, twin = tb.SS(6, device="cuda"), tb.SS(6)
        with pytest.raises(error):
            learner.learn(*rows(10, 6))
        for each in (learner, twin):
            each.learn(*rows(10, 6))
        assert_close(learner.cpu().state_dict(), twin.state_dict())
    assert counts.kernels.total() == 3


@pytest.mark.parametrize("n_calls_before", [0, 1], ids=["in the trial", "on real rows"])
@pytest.mark.parametrize(
    "words", ["Triton Error [CUDA]: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"]
)
def test_a_full_card_is_no_fault_of_the_kernel(cache, words, n_calls_before):
    outcomes = [None] * n_calls_before + [RuntimeError(words), *[None] * 3]
    with new_process(mock.Mock(side_effect=outcomes)):
        with pytest.raises(torch.OutOfMemoryError):
            learn()
        learn(backend="triton")
    assert [path.read_text() for path in cache.iterdir()] == ["agreed"]


def test_a_launch_that_fails_is_tried_again_by_the_next_process():
    busy = mock.Mock(side_effect=RuntimeError("Triton Error [CUDA]: device busy or unavailable"))
    with new_process(busy), pytest.warns(UserWarning, match="busy"):
        learn()
    with new_process():
        learn(backend="triton")


@pytest.mark.parametrize(
    ("card", "backend", "is_plain"),
    [
        ({}, "auto", False),
        ({}, "reference", True),
        ({"capability": (6, 1)}, "auto", True),
        ({"after_kernel": rounding_to_float32}, "auto", True),
    ],
)
def test_an_engine_knows_its_path_before_the_first_call(card, backend, is_plain):
    call = gradient_trial.Trial(6, 2, torch.float64, gradient.Variant(gradient.AER, 0))
    with new_process(**card):
        settings = tb.AER(6)._engine_arguments(None)[0]
        *tensors, variant = call.arguments(settings, call.variant)
        moved = [type(part)(*(item.cuda() for item in part)) for part in tensors]
        device = moved[0].y.device
        assert gradient.ENGINE.is_plain(backend, device, lambda: [*moved, variant]) == is_plain


def test_ctrl_c_does_not_wait_for_the_slow_fallback(monkeypatch):
    steps = mock.Mock(side_effect=lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(reference, "_moved", steps)
    with new_process(capability=(6, 1)):
        learner = tb.AER(6, device="cuda")
        with pytest.warns(UserWarning, match="6.1"), pytest.raises(KeyboardInterrupt):
            learner.learn(*rows(10, 6))
        assert (steps.call_count, learner.attributes_read.item()) == (1, 0)


def test_a_state_that_fills_most_of_the_card_still_learns():
    with simulated_cuda(memory=300_000):
        learner = tb.AER(100, seed=range(150), device="cuda")
        learner.learn(*rows(3, 100))
        assert learner.examples_seen.tolist() == [3] * 150


def test_asking_and_telling_fall_back_too():
    x, y = rows(3, 6)
    with new_process(failing_to_compile), pytest.warns(UserWarning, match="compiled"):  # noqa: PT031
        sampler = tb.SS(6, device="cuda")
        sampler.tell(sampler.ask(x[0]).ticket, y[0].item())
    assert sampler.examples_stored.tolist() == [1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("cls", "d", "k", "n_classes"),
    [
        (cls, d, k, 2)
        for cls in (tb.AER, tb.TwoPhaseAELR)
        for d, k in ((1, 2), (9, 18), (10**6, 200))
    ]
    + [(cls, d, None, n) for cls in (tb.DKMPerceptron, tb.SOP) for d, n in ((1, 2), (999, 300))],
)
def test_a_sound_kernel_passes_its_trial_at_any_size(cls, d, k, n_classes):
    with new_process() as counts:
        learner = cls(d, device="cuda", backend="triton", **{"k": k} if k else {})
        learner = tb.OneVsRest(learner, n_classes) if n_classes > 2 else learner
        learner.learn(*rows(1, d, n_classes))
    assert counts.kernels.total() == 2


@pytest.mark.long
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_sound_kernel_passes_its_trial_for_every_learner(case):
    on_host, (x, y) = case.make("cpu", device="cpu"), case.stream()
    with new_process():
        on_card = case.make("triton", device="cuda")
        for learner in (on_card, on_host):
            learner.learn(x, y)
        assert_close(outcome(on_card), outcome(on_host))
