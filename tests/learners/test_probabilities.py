"""The probabilities of stream samplers and of the classifier, on rows that they have not seen."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_svmlight_file
from torch.nn.functional import normalize

import torchbudget as tb
from torchbudget.sklearn import SelectiveSamplingClassifier


def clouds(shares, n_rows=24_000):
    generator = torch.Generator().manual_seed(0)
    y = torch.multinomial(torch.tensor(shares), n_rows, replacement=True, generator=generator)
    return torch.randn(n_rows, 8, generator=generator).double() + 2 * torch.eye(8)[y], y


def assert_calibrated(chances, y, shares, within=0.03):
    torch.testing.assert_close(chances.sum(2), torch.ones_like(chances[:, :, 0]))
    accuracy = (chances.argmax(2) == y[:, None]).double().mean()
    assert abs(chances.amax(2).mean() - accuracy) < within
    loss = -chances[torch.arange(len(y)), :, y].log().mean()
    assert loss < -torch.tensor(shares)[y].log().mean()


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.99, 0.01], [0.2, 0.3, 0.5]], ids=str)
@pytest.mark.parametrize("cls", [tb.SS, tb.RandomSampler, tb.PAA])
def test_a_samplers_confidence_is_its_accuracy(cls, shares):
    x, y = clouds(shares)
    x = normalize(torch.cat([x - x.mean(0), torch.ones(len(x), 1)], 1))
    sampler, is_binary = cls(9, rate=0.05, seed=range(6)), len(shares) == 2
    sampler = sampler if is_binary else tb.OneVsRest(sampler, 3)
    order = torch.arange(18_000).view(6, -1)
    order = torch.cat([order.roll(shift, 0) for shift in range(3)], 1)
    sampler.learn(x, 2 * y - 1 if is_binary else y, order=order)
    assert_calibrated(sampler.predict_proba(x[18_000:]), y[18_000:], shares)


@pytest.mark.parametrize("unit_rows", [False, True])
@pytest.mark.parametrize("shares", [[0.6, 0.4], [0.2, 0.3, 0.5]], ids=str)
def test_the_classifiers_confidence_is_its_accuracy(shares, unit_rows):
    x, y = clouds(shares)
    model = SelectiveSamplingClassifier(rate=0.1, normalize=unit_rows).fit(x[:8000], y[:8000])
    chances = model.predict_proba(x[8000:])
    assert np.array_equal(chances.argmax(1), model.predict(x[8000:]))
    assert_calibrated(torch.tensor(chances)[:, None], y[8000:], shares)


def test_the_classifier_is_not_too_sure_from_a_few_labels_near_its_border(data_file):
    x, y = load_svmlight_file(str(data_file("tabular/a9a")))
    models = [SelectiveSamplingClassifier(rate=0.05, random_state=seed) for seed in range(4)]
    sure = np.mean([m.fit(x[:3000], y[:3000]).predict_proba(x[3000:]).max(1) for m in models])
    assert abs(sure - np.mean([m.score(x[3000:], y[3000:]) for m in models])) < 0.03


def test_far_rows_do_not_flatten_the_slope():
    x, y = clouds([0.5, 0.5])
    spikes = torch.rand(len(x), 40, generator=torch.Generator().manual_seed(1)) < 0.003
    x = torch.cat([x - x.mean(0), 18.0 * spikes], 1)  # rare categories, standardised
    sampler = tb.SS(48, rate=0.05, seed=range(3))
    sampler.learn(x, 2 * y - 1, order=torch.arange(18_000).view(3, -1))
    assert_calibrated(sampler.predict_proba(x[18_000:]), y[18_000:], [0.5, 0.5], 0.05)


def test_a_hundred_labels_near_the_border_leave_it_confident(data_file):
    data_file("MNIST")
    data = tb.data.load("mnist", classes=[3, 5], normalize=True)
    generator = torch.Generator().manual_seed(0)
    order = torch.stack([torch.randperm(len(data.y), generator=generator) for _ in range(8)])
    sampler = tb.SS(784, rate=0.01, seed=range(8))
    sampler.learn(data.x, data.y, order=order)
    classes = (data.y_test > 0).long()
    assert_calibrated(sampler.predict_proba(data.x_test), classes, [0.5, 0.5], 0.05)


@pytest.mark.parametrize("cls", [tb.Perceptron, tb.RLS])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_backends_reach_one_slope(n_classes, cls):
    x, y = clouds([1.0] * n_classes, 600)  # past the labels that all calibrate
    slopes = []
    for backend in ("reference", "cpu"):
        sampler = cls(8, backend=backend)
        sampler = sampler if n_classes == 2 else tb.OneVsRest(sampler, 3).sampler
        sampler.learn(x, 2 * y - 1 if n_classes == 2 else y)
        slopes.append(sampler.calibration)
    torch.testing.assert_close(*slopes)


def test_with_no_label_each_class_is_as_likely():
    assert tb.SS(3).predict_proba(torch.ones(1, 3)).tolist() == [[[0.5, 0.5]]]
