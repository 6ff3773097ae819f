"""The Triton kernels against the reference backend, in float64.

test_interpreter.py runs this file under TRITON_INTERPRET=1, and scripts/gpu-check on a card.
"""

import functools
import os

import pytest
import torch

import torchbudget as tb
from torchbudget.engines.engine import Engine
from torchbudget.engines.gradient import gpu as gradient_gpu
from torchbudget.engines.sampler import gpu as sampler_gpu
from torchbudget.learner import PaidValueError

DEVICE = os.environ.get("TORCHBUDGET_TEST_DEVICE", "cpu")
# The interpreter takes some 50 ms a step. A card gets longer streams.
LENGTH = int(os.environ.get("TORCHBUDGET_TEST_LENGTH", 1 if DEVICE == "cpu" else 10))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse CSR")


def rows(n, d, classes=2, density=1.0):
    generator = torch.Generator().manual_seed(n + d)
    x = torch.randn(n, d, generator=generator, dtype=torch.float64)
    x *= torch.rand(n, d, generator=generator) < density
    scores = x @ torch.randn(d, classes, generator=generator, dtype=torch.float64)
    label = (scores + torch.randn(n, classes, generator=generator)).argmax(1)
    return x, label if classes > 2 else 2 * label - 1


def pair(make, classes=2):
    for backend in ("triton", "reference"):
        learner = make(backend=backend, device=DEVICE)
        yield tb.OneVsRest(learner, classes) if classes > 2 else learner


def assert_same(found, expected, tolerance=1e-9):
    """Counts and decisions equal; reals close, relative to the largest of their run."""
    if not isinstance(expected, dict):
        found, expected = found._asdict(), expected._asdict()
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        scale = 1
        if value.is_floating_point() and value.numel():
            largest = value.nan_to_num().abs().reshape(len(value), -1).amax(1)
            scale = largest.where(largest > 0, 1).view(-1, *[1] * (value.dim() - 1))
            found[name], value = found[name] / scale, value / scale
        torch.testing.assert_close(
            found[name], value, rtol=0, atol=tolerance if torch.is_tensor(scale) else 0,
            equal_nan=True, msg=lambda text, name=name: f"{name}: {text}",
        )  # fmt: skip


def learn_both(learners, x, y, cut=None, tolerance=1e-9, order=None, stream=None):
    """The kernel takes the stream in two calls if it is cut; the reference takes it whole."""
    kernel, reference = learners
    order = torch.arange(x.shape[0])[None] if order is None else order
    pieces = order.tensor_split([cut], 1) if cut else [order]
    traces = [kernel.learn(x, y, order=piece, stream=stream, trace=True) for piece in pieces]
    expected = reference.learn(x, y, order=order, stream=stream, trace=True)
    found = type(expected)(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))
    assert_same(found, expected, tolerance)
    assert_same(*map(state_of, learners), tolerance)
    return expected


def state_of(learner):
    """The dual form's spare room depends on how the stream was cut, so it is padded alike."""
    state = learner.state_dict()
    for name, value in state.items():
        if name.endswith(tb.RLS._resizable):
            padding = [0, 200 * LENGTH - value.shape[-1]]
            if value.dim() == 3 and not name.endswith("dual_weights"):
                padding += [0, 200 * LENGTH - value.shape[1]]
            state[name] = torch.nn.functional.pad(value, padding)
    return state


def fail_both(learners, x, y, **keywords):
    messages = []
    for learner in learners:
        with pytest.raises(PaidValueError) as caught:
            learner.learn(x, y, **keywords)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert_same(*map(state_of, learners))


# The gradient engine


@pytest.fixture(params=["dense", "grouped"])
def form(request, monkeypatch):
    monkeypatch.setattr(gradient_gpu, "WIDEST_DENSE", 128 if request.param == "dense" else 0)


def gradient_learner(name, d, pace=0.05, **settings):
    pace = (
        {"lam": (1 / torch.tensor(pace, dtype=torch.float64)).tolist()}
        if name == "AER"
        else {"eta": pace}
    )
    return list(pair(functools.partial(getattr(tb, name), d, **pace, **settings)))


@pytest.mark.parametrize("name", ["AER", "AERR", "AELR", "TwoPhaseAERR", "TwoPhaseAELR"])
def test_gradient_steps_with_unlike_runs_on_a_cut_stream(name, form):
    n = 9 * LENGTH
    x, y = rows(n, 37, density=0.8)
    settings = {"k": [2, 6 if name == "AER" else 5], "radius": [0.2, 3], "seed": [1, 2**62 + 5]}
    if name.startswith("TwoPhase"):
        settings["n_examples"] = [20, 40]
    learners = gradient_learner(name, 37, max_attributes=[2 * n - 5, None], **settings)
    order = torch.stack([torch.arange(n), torch.arange(n).flip(0)])
    order[:, 2] = -1
    learn_both(learners, x.float(), torch.stack([y, -0.5 * y]), cut=5, order=order)
    assert learners[0].examples_seen.tolist() == [n - 3, n - 1]


@pytest.mark.parametrize("name", ["AER", "AERR", "AELR"])
def test_gradient_steps_at_extreme_paces(name, form):
    x, y = rows(6 * LENGTH, 35)
    learners = gradient_learner(name, 35, pace=[1e-9, 1e12, 1e105])
    learn_both(learners, 255 * x, y)
    assert learners[0].status == ["ok", "ok", "diverged"]


@pytest.mark.parametrize(("name", "d", "k"), [("AER", 1, 2), ("AER", 5, 10), ("AELR", 2, 9)])
def test_draws_that_collide(name, d, k, form):
    learn_both(gradient_learner(name, d, pace=0.7, k=k), *rows(4 * LENGTH, d))


@pytest.mark.parametrize(("name", "d"), [("AER", 784), ("AERR", 1025)])
def test_wide_rows_from_a_state_that_fills_every_group(name, d):
    x, y = rows(300, d)
    learners = gradient_learner(name, d, pace=1e-3, radius=0.2)
    learners[1].learn(x, y)
    learners[1].examples_seen += 2**32 * (name != "AER")  # the step's high word
    learners[0].load_state_dict(learners[1].state_dict())
    learn_both(learners, x[: 6 * LENGTH], y[: 6 * LENGTH])


def test_moments_are_renewed_as_the_stream_doubles(form):
    learners = gradient_learner("TwoPhaseAERR", 2, k=4)
    learn_both(learners, *rows(10 * LENGTH, 2))
    assert learners[0].second_moment.all()


def test_a_paid_nan_stops_its_run_alone(form):
    x, y = rows(4, 6)
    x[2] = torch.nan
    fail_both(gradient_learner("AER", 6, seed=[0, 1]), x, y, order=[[0, 1, 2, 3], [0, 1, 3, 3]])


def test_attributes_asked_for_and_told(form):
    x, y = rows(3, 40)
    learners = gradient_learner("AERR", 40)
    for learner in learners:
        learner.learn_by_fetching(lambda row, columns: x[row, columns], y)
    assert_same(*map(state_of, learners))


# The samplers

CAP = {"warmup": 2, "max_labels": 8 * LENGTH}
SAMPLERS = {
    "RLS": {},
    "SOP": {},
    "SS": {"threshold": 0.02},
    "SSMD": {"threshold": 0.01, "rate": 0.1},
    "SSNL": {"threshold": 0.01},
    "SOLE": {"beta": 0.03},
    "BBQ": {"kappa": 0.05},
    "DGS": {"threshold": 0.05, "reg": 0.1},
    "RandomSampler": {"rate": 0.1, "seed": 2**40},
    "Perceptron": {},
    "DKMPerceptron": {"threshold": 0.3, "patience": 2},
    "PAA": {"beta": 0.03, "C": 0.2},
}


def samplers(name, d, classes=2, **settings):
    settings = CAP | SAMPLERS[name] | settings
    return list(pair(functools.partial(getattr(tb, name), d, **settings), classes))


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_rule_on_a_cut_stream(name):
    x, y = rows(70 * LENGTH, 5)
    x[4] = 0
    trace = learn_both(samplers(name, 5), x, y, cut=37)
    assert trace.queried.sum() > CAP["warmup"]


def test_the_theory_constants_of_ssnl():
    learn_both(samplers("SSNL", 2, eigenvalue=3.0, mistakes_only=True), *rows(12 * LENGTH, 2))


PATHS = {
    "fused": ("SS", 17, False, {}),
    "blocked": ("DGS", 65, False, {}),
    "sparse primal": ("SS", 9, True, {}),
    "dual": ("SS", 9, False, {"form": "dual", "reg": 0.3}),
    "sparse dual": ("SS", 2049, True, {}),
    "rbf": ("SS", 9, False, {"kernel": "rbf", "gamma": 0.2}),
    "first order": ("PAA", 9, False, {}),
    "sparse first order": ("DKMPerceptron", 300, True, {}),
}


def on_path(path, n, classes=2, **more):
    name, d, is_sparse, settings = PATHS[path]
    x, y = rows(n, d, classes, density=max(0.5 / d**0.5, 0.5 * (d < 20)) if is_sparse else 1)
    layout = torch.Tensor.to_sparse_csr if is_sparse else torch.Tensor.float
    return samplers(name, d, classes, **settings, **more), x, y, layout


@pytest.fixture
def short_windows(monkeypatch):
    """On the CPU, so that a few rows fill more than one."""
    if DEVICE == "cpu":
        for choice in ("fused_shape", "scan_shape"):
            monkeypatch.setattr(sampler_gpu, choice, lambda *_: sampler_gpu.Shape(4, 1))


@pytest.mark.parametrize("path", PATHS)
def test_every_path_with_three_classes_and_skipped_steps(path, short_windows):
    learners, x, y, layout = on_path(path, 7 * LENGTH, 3, warmup=[3, 0], max_labels=[None, 2])
    order = torch.arange(len(x))[None]
    order[0, 1] = -1
    trace = learn_both(learners, layout(x), y, order=order)
    assert trace.stored[0].sum() >= 2


@pytest.mark.parametrize("path", PATHS)
def test_a_fault_and_an_overflow_stop_their_runs_alone(path, short_windows):
    learners, x, y, layout = on_path(path, 5, seed=[0, 1])
    x[3, [2, 7]], x[4, 1] = torch.inf, 1e200
    x = x if layout is torch.Tensor.float else layout(x)
    fail_both(learners, x, y, order=[[0, 3, 1, 2], [1, 4, 3, 0]])
    assert learners[0].diverged.tolist() == [False, True]


@pytest.mark.parametrize("path", ["fused", "blocked", "dual", "first order"])
def test_teaching_asking_and_telling_late(path, short_windows):
    learners, x, y, _ = on_path(path, 4)
    for learner in learners:
        learner.teach(x[:2], y[:2])
        assert [learner.ask(row).wants_label for row in x[2:]] == [True, True]
        learner.tell(1, y[3].item())
    assert_same(*map(state_of, learners))


def test_runs_in_groups_of_one(monkeypatch, short_windows):
    monkeypatch.setattr(sampler_gpu, "SCRATCH_BYTES", 1)
    learners, x, y, layout = on_path("sparse dual", 3, reg=[1, 2])
    learn_both(learners, layout(x), torch.stack([y, -y]), order=torch.tensor([[0, 1], [2, 0]]))


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_nearly_parallel_rows_keep_their_variance(form):
    x, y = rows(12 * LENGTH, 3)
    x = (x * torch.tensor([1, 1, 0]) + torch.tensor([1e4, 1e4, 1])).float()
    kernel, _ = samplers("RLS", 3, form=form, max_labels=None)
    kernel.learn(x, y)
    x = x.double()
    exact = torch.linalg.solve(x.T @ x + torch.eye(3), x.T @ y.double())
    assert kernel.status == ["ok"]
    torch.testing.assert_close(kernel(x)[:, 0].cpu(), x @ exact, rtol=0, atol=1e-4)


# Only a card can show these.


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
        twice = [make(seed=[1] * 600, device=DEVICE, dtype=torch.float64) for _ in range(2)]
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "__call__", without_waiting)
            for crowd in twice:
                crowd.learn(x, y)
        torch.testing.assert_close(*(dict(c.named_buffers()) for c in twice), rtol=0, atol=0)
        probe = x.to_dense()[:5]
        torch.testing.assert_close(twice[0](probe), alone(probe).expand(-1, 600))
