"""A learner on the Triton backend beside its twin on the reference, in float64."""

import os

import pytest
import torch

import torchbudget as tb
from torchbudget.core.learner import PaidValueError

DEVICE = os.environ.get("TORCHBUDGET_TEST_DEVICE", "cpu")
# The interpreter takes some 50 ms a step. A card gets longer streams.
LENGTH = int(os.environ.get("TORCHBUDGET_TEST_LENGTH", 1 if DEVICE == "cpu" else 10))


class Band(tb.RuleSampler):
    """A user's rule, which is not monotone in the variance."""

    defaults = {"width": 0.7, "decay": 0.25}

    @staticmethod
    def asks(margin, variance, step, level, coin, width, decay):
        in_band = margin.abs() <= level * width * variance.sqrt() * step**-decay
        return torch.where(variance > 3, coin < 0.5, in_band)


def long_but(values, *quick):
    """Return parameters of which only the ``quick`` ones run by default."""
    marks = {True: (), False: pytest.mark.long}
    return [pytest.param(value, marks=marks[value in quick], id=str(value)) for value in values]


def rows(n, d, classes=2, density=1.0):
    generator = torch.Generator().manual_seed(n + d)
    x = torch.randn(n, d, generator=generator, dtype=torch.float64)
    # Rows that shared no column with a class's examples would leave its margin tied with others'.
    x[:, 1:] *= torch.rand(n, d, generator=generator)[:, 1:] < density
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
    if isinstance(reference, tb.OneVsRest):
        teach_every_class(learners, x, reference.n_classes)
    order = torch.arange(x.shape[0])[None] if order is None else order
    pieces = order.tensor_split([cut], 1) if cut else [order]
    traces = [kernel.learn(x, y, order=piece, stream=stream, trace=True) for piece in pieces]
    expected = reference.learn(x, y, order=order, stream=stream, trace=True)
    if expected.margin.dim() == 3:
        best, second = expected.margin.topk(2).values.unbind(2)
        assert not ((best - second < tolerance) & (best != 0)).any(), "rounding breaks this tie"
    found = type(expected)(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))
    assert_same(found, expected, tolerance)
    assert_same(*map(state_of, learners), tolerance)
    return expected


def teach_every_class(learners, like, n_classes):
    """The heads of unseen classes tie, and a card's rounding may pick another of them to win."""
    x, _ = rows(n_classes, like.shape[1], density=20 / like.shape[1])
    x = x.to(like.dtype) if like.layout == torch.strided else x.to_sparse_csr()
    for learner in learners:
        learner.teach(x, torch.arange(n_classes))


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
