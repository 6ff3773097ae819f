"""No full row, ever: predictors built from the moments of an AdaptiveMoments."""

import pandas as pd
import pytest
import torch

import torchbudget as tb

BOTH = pytest.mark.parametrize("predictor", [tb.BestSubset, tb.Acquirer])


@pytest.fixture(scope="module")
def task():
    """Column 0 holds the class under noise that column 1 shows; column 2 holds it faintly."""
    generator = torch.Generator().manual_seed(0)
    y = 2.0 * (torch.rand(3000, generator=generator) < 0.6) - 1
    x = torch.randn(3000, 6, generator=generator, dtype=torch.float64)
    x[:, 0] = y + 0.3 * x[:, 0] + x[:, 1]
    x[:, 2] += 0.3 * y
    x[:, 5] = 0
    return x * torch.logspace(-2, 3, 6) + 1e6, y


def trained(x, y, **settings):
    learner = tb.AdaptiveMoments(6, k=3, **settings)
    learner.learn(x, y)
    return learner


def signs(outputs):
    return outputs.sign() if outputs.dim() == 2 else 2 * outputs.argmax(2) - 1


@BOTH
def test_each_run_finds_the_pair_that_tells_together(task, predictor):
    x, y = task
    limited = predictor(trained(x, y, seed=[0, 1]), k=2)
    found = signs(limited(x[:300].masked_fill(torch.arange(6) > 2, torch.nan)))
    assert ((found == y[:300, None]).double().mean(0) > 0.97).all()
    assert limited.attributes_read.tolist() == [600, 600]


@BOTH
def test_with_every_column_it_agrees_with_the_learner(task, predictor):
    x, y = task[0][:300], task[1][:300]
    learner = trained(x, y)
    assert (signs(predictor(learner)(x)) == learner(x).sign()).double().mean() > 0.98


@BOTH
def test_the_learner_lends_its_prices(task, predictor):
    x, y = task[0][:50], task[1][:50]
    learner = trained(*task, prices=[50, 2, 2, 2, 2, 2])
    assert 2 <= predictor(learner, budget=5).costs(x).max() <= 4
    assert predictor(learner, k=1).costs(x).max() in (2, 50)
    assert predictor(learner, k=1, prices=[7] * 6).costs(x).unique() == 7
    assert tb.BestSubset(learner, x, y=y, budget=49).costs(x).max() <= 10


@BOTH
def test_past_records_alone_will_do(task, predictor):
    x, y = task[0][:300], task[1][:300]
    learner = tb.AdaptiveMoments(6, k=3)
    learner.teach(x, y)
    assert (signs(predictor(learner, k=2)(x))[:, 0] == y).double().mean() > 0.97


@BOTH
def test_several_classes_share_their_reads(predictor):
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(3, (2000,), generator=generator)
    x = torch.randn(2000, 6, generator=generator)
    x[:, [1, 4]] += torch.tensor([[0.0, 0], [6, 0], [0, 6]])[y]
    learner = tb.OneVsRest(tb.AdaptiveMoments(6, k=2), 3)
    learner.learn(x, y)
    limited = predictor(learner, k=2)
    assert (limited(x[:200])[:, 0].argmax(1) == y[:200]).double().mean() > 0.98
    assert limited.attributes_read == 400


def test_labels_of_0_and_1_give_the_same_probabilities(task):
    x, y = task
    outputs = (tb.Acquirer(trained(x, labels), k=2)(x[:20]) for labels in (y, (y + 1) / 2))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize(("classes", "most"), [(range(10), 0.08), ([3, 5], 0.04)])
def test_confidence_is_near_accuracy_though_most_pairs_were_never_read(data_file, classes, most):
    data = tb.data.load("mnist", root=data_file("MNIST").parent, classes=list(classes))
    learner = tb.AdaptiveMoments(784, k=4, n_examples=len(data.y))
    learner = tb.OneVsRest(learner, 10) if len(classes) > 2 else learner
    learner.learn(data.x, data.y)
    tool, x, y = tb.Acquirer(learner, k=[1, 4, 16]), data.x_test[:2000], data.y_test[:2000]
    accuracy = (tool.predict(x) == y[:, None]).double().mean(0)
    assert (tool.predict_proba(x).amax(2).mean(0) - accuracy).abs().max() < most


def test_what_cannot_stand_for_rows_is_named(task):
    x, y = task
    for build, message in [
        (lambda: tb.BestSubset(tb.Ridge(6), k=2), "only an AdaptiveMoments"),
        (lambda: tb.Acquirer(tb.AdaptiveMoments(6), k=2), "has seen 0 examples"),
        (lambda: tb.Acquirer(trained(x[:99], x[:99, 0]), k=2), "neither ±1 nor 0 and 1"),
        (lambda: tb.Acquirer(trained(x[:99], y[:99]), 2), "Give k by its name"),
        (lambda: tb.BestSubset(trained(x[:99], y[:99]), k=2, y=y), "no x is given"),
        (lambda: tb.EarlyExit(trained(x[:99], y[:99]), None, 2), "needs fully read rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()


def test_frames_are_matched_by_name_even_after_saving(task):
    frame, y = pd.DataFrame(task[0][:40].numpy(), columns=list("abcdef")), task[1][:40]
    learner, other_order = trained(frame, y), frame[list("fedcba")]
    for limited in (
        tb.Acquirer.from_state_dict(tb.Acquirer(frame, y, k=1).state_dict()),
        tb.Acquirer(learner, k=2),
        tb.BestSubset(learner, k=2),
        tb.EarlyExit(learner, other_order, k=2),
    ):
        assert torch.equal(limited(other_order), limited(frame.to_numpy()))
        with pytest.raises(ValueError, match=r"lacks \['a'\]"):
            limited.reads(frame.rename(columns={"a": "z"}))
