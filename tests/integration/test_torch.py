import copy
import itertools
import shutil
from functools import partial

import pytest
import torch
import torch._inductor.config
from safetensors.torch import load, save
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import torchbudget as tb
from tests.contract.own_learners import UniformSGD
from torchbudget.attributes.base import AttributeBuyer
from torchbudget.checking import subject_of
from torchbudget.registry import learner_classes

D = 6
LINEAR = {name: partial(cls, D) for name, cls in learner_classes().items()} | {
    "dual": partial(tb.SS, D, form="dual"),
    "one-vs-rest": lambda **options: tb.OneVsRest(tb.SS(D, **options), 3),
}
MAKERS = LINEAR | {"rbf": partial(tb.SS, D, kernel="rbf")}
every_learner = pytest.mark.parametrize("name", MAKERS)
# Tracing is slow, and most learners share the code that predicts.
PREDICTORS = {(cls._predict, cls._linear): name for name, cls in learner_classes().items()}
every_predictor = pytest.mark.parametrize(
    "name", sorted({*PREDICTORS.values(), "adaptive-moments", "dual", "one-vs-rest", "rbf"})
)


def make(name, **options):
    return MAKERS[name](**{"seed": [0, 1], "dtype": torch.float64} | options)


def targets(name, x, y):
    return x[:, :3].argmax(1) if name == "one-vs-rest" else y


@pytest.fixture
def rows(name, stream):
    return stream[0], targets(name, *stream)


@pytest.fixture
def trained(name, rows):
    learner = make(name)
    learner.learn(*rows)
    assert learner(rows[0]).std(0).min() > 0
    return learner


def assert_same_state(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0, equal_nan=True)


class Rows(IterableDataset):
    def __init__(self, x, y):
        self.pairs = list(zip(x.numpy(), y.tolist(), strict=True))

    def __iter__(self):
        return iter(self.pairs)


@every_learner
def test_datasets_loaders_and_iterables_give_what_learn_gives(name, rows, trained):
    x, y = rows
    for data in (
        TensorDataset(x.view(-1, 1, 2, 3), y[:, None]),
        Rows(x, y),
        DataLoader(TensorDataset(x, y), 17, generator=torch.Generator()),
        zip(x.split(50), y.split(50), strict=True),
    ):
        learner, generator = make(name), torch.get_rng_state()
        learner.learn_from(data, batch_size=25)
        torch.testing.assert_close(learner(x), trained(x))
        assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("name", ["aer", "ss"])
def test_an_endless_stream_is_learnt_batch_by_batch(name, rows):
    learner = make(name)

    def endless():
        for n_batches in itertools.count():
            assert learner.examples_seen.tolist() == [60 * n_batches] * 2
            yield rows

    learner.learn_from(itertools.islice(endless(), 5))
    assert learner.examples_seen.tolist() == [300, 300]


@every_learner
def test_copies_and_loaded_states_go_on_alone(name, rows, trained):
    copied, loaded, saved = copy.deepcopy(trained), make(name), save(trained.state_dict())
    trained.learn(*rows)
    loaded.load_state_dict(load(saved))
    for other in (copied, loaded):
        assert other.examples_seen.tolist() == [60, 60]
        other.learn(*rows)
        torch.testing.assert_close(other(rows[0]), trained(rows[0]))


@every_learner
def test_a_cast_sets_the_type_of_predictions_and_rounds_no_state(rows, trained):
    x = rows[0]
    cast = copy.deepcopy(trained).to(torch.bfloat16)
    assert cast(x.bfloat16()).dtype == torch.bfloat16
    assert cast.float()(x.bfloat16()).dtype == torch.float32
    assert_same_state(cast, trained)
    assert torch.equal(cast.to("cpu", torch.float64)(x), trained(x))
    assert {buffer.device.type for buffer in cast.to("meta").buffers()} == {"meta"}


@every_learner
def test_a_learner_is_a_layer_that_passes_gradients(name, rows, trained):
    x = rows[0][:3].clone().requires_grad_()
    assert torch.autograd.gradcheck(trained, x, fast_mode=True)
    model = nn.Sequential(nn.LayerNorm(D, dtype=torch.float64), trained)
    model(x).sum().backward()
    assert model[0].weight.grad.abs().sum() > 0
    assert len(list(model.parameters())) == 2
    fresh = nn.Sequential(nn.LayerNorm(D, dtype=torch.float64), make(name))
    fresh.load_state_dict(model.state_dict())
    torch.testing.assert_close(fresh(x), model(x))


@every_learner
def test_learning_keeps_no_graph_and_works_in_inference_mode(name, rows, trained):
    x, y = rows
    with_graph, inferred = make(name), make(name)
    with_graph.learn(x.clone().requires_grad_() * 1, y)
    assert not any(buffer.requires_grad for buffer in with_graph.buffers())
    with torch.inference_mode():
        inferred.learn(x[:40].clone(), y[:40])
        inferred(x)
    inferred.learn(x[40:], y[40:])
    with torch.inference_mode():
        inferred(x)
    for learner in (with_graph, inferred):
        torch.testing.assert_close(learner(x.clone().requires_grad_()), trained(x))


@every_learner
def test_asking_in_inference_mode_and_telling_outside_it(name, rows):
    x, y = rows[0][:20], rows[1][:20]
    asking, learning = make(name, seed=0), make(name, seed=0)
    learning.learn(x, y)
    for row, target in zip(x, y, strict=True):
        if isinstance(asking, AttributeBuyer):
            with torch.inference_mode():
                columns = asking.ask()
            asking.tell(row[columns], target)
        else:
            with torch.inference_mode():
                request = asking.ask(row.clone())
            if request.wants_label:
                asking.tell(request.ticket, target)
    torch.testing.assert_close(asking(x), learning(x))


@every_learner
def test_autocast_lowers_no_precision(name, rows):
    x, y = rows[0].float()[:20], rows[1][:20]
    plain, cast = (make(name, dtype=torch.float32, backend="reference") for _ in range(2))
    plain.learn(x, y)
    with torch.autocast("cpu", torch.bfloat16):
        cast.learn(x, y)
        predicted = cast(x)
    assert_same_state(cast, plain)
    assert torch.equal(predicted, plain(x))


@pytest.mark.parametrize("name", LINEAR)
def test_linear_runs_export_to_nn_linear(rows, trained):
    x, expected = rows[0], trained(rows[0])
    torch.testing.assert_close(trained.to_linear()(x), expected.flatten(1))
    layer = trained.to_linear(1)
    torch.testing.assert_close(layer(x), expected[:, 1:].flatten(1))
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    assert torch.equal(trained(x), expected)


def test_a_kernel_run_has_no_linear_form():
    with pytest.raises(AttributeError, match="RBF"):
        make("rbf").to_linear()


@every_predictor
def test_compiled_prediction_follows_further_learning(rows, trained):
    torch.compiler.reset()
    x, y = rows
    compiled = torch.compile(trained, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), trained(x))
    trained.learn(-x, y)
    torch.testing.assert_close(compiled(x), trained(x))


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
@pytest.mark.parametrize("name", ["aer"])
def test_inductor_compiles_prediction(rows, trained):
    torch.compiler.reset()
    # Probing each vector instruction set would take most of a minute.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        predicted = torch.compile(trained, fullgraph=True)(rows[0])
    torch.testing.assert_close(predicted, trained(rows[0]))


@every_predictor
def test_exported_prediction_takes_any_number_of_rows(rows, trained):
    x = rows[0]
    program = torch.export.export(trained, (x[:5],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.testing.assert_close(program.module()(x), trained(x))


class FirstCalls(TorchDispatchMode):
    """Keeps the arguments of the first call to each of the library's operators."""

    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "torchbudget" and operator not in self.arguments:
            self.arguments[operator] = tree_map_only(torch.Tensor, torch.clone, args)
        return operator(*args, **kwargs or {})


def test_every_operator_passes_opcheck(stream):
    with FirstCalls() as calls:
        for name in MAKERS:
            learner = make(name)
            learner.learn(stream[0][:12], targets(name, *stream)[:12])
            learner(stream[0])
    registered = {n for n in torch._C._dispatch_get_all_op_names() if "torchbudget::" in n}
    assert {operator.name() for operator in calls.arguments} == registered
    for operator, arguments in calls.arguments.items():
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_a_bent_learner_is_one_graph_with_gradients(stream):
    x, learner = stream[0].mul(9).exp(), tb.AdaptiveMoments(D, bend=True, dtype=torch.float64)
    learner.learn(x, stream[1])
    assert learner.coefficients() is None
    torch.compiler.reset()
    compiled = torch.compile(learner, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), learner(x))
    program = torch.export.export(learner, (x[:5],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.testing.assert_close(program.module()(x), learner(x))
    assert torch.autograd.gradcheck(learner, x[:2].clone().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    "cls", [UniformSGD, tb.Acquirer, pytest.param(tb.PoolSampler, marks=pytest.mark.long)]
)
def test_what_breaks_the_graph_still_runs_in_a_compiled_model(cls):
    subject = subject_of(cls, {})
    thing, x = subject.trained(), subject.stream(5)[0]
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(thing, backend="eager")(x), thing(x))
    assert thing(x.requires_grad_()).requires_grad == (cls is UniformSGD)
