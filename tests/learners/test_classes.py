"""Two classes in any coding, and several for users' learners."""

import numpy as np
import pandas as pd
import pytest
import torch

import torchbudget as tb
from tests.contract.own_learners import UniformSGD
from torchbudget.core.classes import Coding


def blobs(n=4000, share=0.5, apart=1.0, offset=0.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.rand(n, generator=generator) < share
    x = torch.randn(n, 6, generator=generator, dtype=torch.float64)
    x[:, 1] += x[:, 0]
    x[:, 0] += 2 * apart * (y.double() - share)
    return x + offset, y


class Greedy(UniformSGD):
    """Reads where its weights are large, so its classes disagree on the columns."""

    @staticmethod
    def choose(w, uniform):
        lots = (w.abs() + 0.05).cumsum(0)
        return (lots[:, None] < uniform * lots[-1]).sum(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tb.AER(6, radius=2.0, lam=4.0),
        lambda: tb.AER(6, radius=0.05),  # its outputs never come near a half
        lambda: tb.AERR(6),
        lambda: tb.Baseline(6),
        lambda: tb.Ridge(6, fit_intercept=False),
        lambda: tb.AdaptiveMoments(6),
        lambda: UniformSGD(6, eta=0.002),
    ],
)
def test_zeros_and_ones_do_as_well_as_signs_with_or_without_an_intercept(make):
    (x, y), signed, plain = blobs(), make(), make()
    signed.learn(x, 2 * y.double() - 1)
    plain.learn(x, y.long())
    right = ((signed.predict(x)[:, 0] > 0) == y).double().mean()
    assert right > 0.8
    assert (plain.predict(x)[:, 0] == y).double().mean() > right - 0.02


@pytest.mark.parametrize("make", [tb.AdaptiveMoments, tb.Ridge, lambda d: tb.Lasso(d, radius=0.3)])
@pytest.mark.parametrize(("share", "apart"), [(0.5, 0.0), (0.5, 0.4), (0.5, 1.2), (0.2, 0.8)])
def test_a_regression_from_moments_is_as_sure_as_it_is_right(make, share, apart):
    (x, y), (new, truth) = (blobs(share=share, apart=apart, offset=50, seed=s) for s in (0, 1))
    learner = make(6)
    learner.learn(x, y)
    sure, guess = learner.predict_proba(new)[:, 0].max(1)
    assert abs(sure.mean() - (guess == truth).double().mean()) < 0.03


@pytest.mark.parametrize("make", [tb.AER, tb.Baseline, tb.Ridge, UniformSGD])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("low", [-1, 0])
def test_telling_a_pair_row_by_row_leaves_the_state_that_learn_does(make, first, low):
    (x, y), learnt, told = blobs(30), make(6), make(6)
    y[:2] = bool(first)
    y = torch.where(y, 1, low)
    learnt.learn(x, y)
    told.learn_by_fetching(lambda row, columns: x[row, columns], y)
    torch.testing.assert_close(told.state_dict(), learnt.state_dict())


@pytest.mark.parametrize("make", [tb.SS, tb.AdaptiveMoments])
def test_a_row_with_a_gap_is_given_no_class(make):
    (x, y), learner = blobs(30), make(6)
    learner.learn(x, y)
    x[4, 2] = torch.nan
    with pytest.raises(ValueError, match="row 4 has no class"):
        learner.predict(x)


def test_a_quantity_that_starts_like_a_pair_is_learnt_as_it_is():
    x, y = blobs(300)
    y = torch.cat([y[:100].double(), x[100:, 0]])
    whole, pieces = tb.AER(6), tb.AER(6)
    whole.learn(x, y)
    pieces.learn(x[:100], y[:100])
    assert pieces.classes == [0, 1]
    pieces.learn(x[100:], y[100:])
    assert pieces.classes is None
    assert torch.equal(pieces.predict(x), pieces(x))
    torch.testing.assert_close(pieces.state_dict(), whole.state_dict())
    with pytest.raises(ValueError, match="a quantity"):
        pieces.predict_proba(x)


def test_a_sampler_keeps_to_the_first_coding_that_it_meets():
    (x, y), sampler = blobs(40), tb.SS(6)
    sampler.teach(x[y][:3], [1, 1, 1])
    sampler.tell(sampler.ask(x[0]).ticket, 0)
    assert sampler.classes == [0, 1]
    assert sampler.ask(x[1]).prediction in (0, 1)
    with pytest.raises(ValueError, match=r"0, 1 \(as before\), but y holds -1"):
        sampler.learn(x, 2 * y.long() - 1)
    with pytest.raises(ValueError, match=r"holds -1, 0, 1\. .*OneVsRest"):
        tb.SS(6).learn(x[:3], [-1, 0, 1])


@pytest.mark.parametrize("make", [tb.SS, tb.AdaptiveMoments, UniformSGD, Greedy])
def test_named_classes_are_learnt_from_one_set_of_reads(make, tmp_path):
    x = blobs(2400)[0]
    names = np.array(["fox", "cat", "dog"])[x[:, 2:5].argmax(1)]
    model = tb.OneVsRest(make(6), ["fox", "cat", "dog"])
    model.learn(x, pd.Series(names))
    tb.save(model, tmp_path / "model")
    model = tb.load(tmp_path / "model", using=[UniformSGD, Greedy])
    assert model.classes == ["fox", "cat", "dog"]
    assert (model.predict(x)[:, 0] == names).mean() > 0.8
    assert make is tb.SS or model.attributes_read == 4 * len(x)


def test_each_class_of_a_users_learner_is_that_learner_on_signs():
    x = blobs(200)[0]
    y, model, alone = (
        x[:, 2:5].argmax(1),
        tb.OneVsRest(UniformSGD(6, seed=5), 3),
        UniformSGD(6, seed=5),
    )
    model.learn(x, y)
    alone.learn(x, 2.0 * (y == 1) - 1)
    torch.testing.assert_close(model.weight[:, 1], alone.weight)


@pytest.mark.parametrize(
    ("labels", "classes", "places"),
    [
        (["b", None, "a"], ("a", "b"), [1, torch.nan, 0]),
        (pd.Series([True, None], dtype="boolean"), (False, True), [1, torch.nan]),
        (torch.tensor([-1.0, -1.0]), (-1, 1), [0, 0]),
        (np.array([7, 2, 4]), (2, 4, 7), [2, 0, 1]),
        (torch.tensor([1.5, torch.nan, 1.25]), (1.25, 1.5), [1, torch.nan, 0]),
    ],
)
def test_a_coding_numbers_its_classes_and_passes_over_gaps(labels, classes, places):
    coding = Coding.of(labels)
    assert coding.classes == classes
    np.testing.assert_array_equal(coding.encode(labels), places)
    assert tuple(coding.decode(torch.arange(len(classes))).tolist()) == classes
