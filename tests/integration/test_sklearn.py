import copy

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, make_circles
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchbudget as tb
from torchbudget.core.description import describe
from torchbudget.registry import learner_classes
from torchbudget.sklearn import (
    AttributeBudgetClassifier,
    AttributeBudgetRegressor,
    SelectiveSamplingClassifier,
)

REGRESSORS = [n for n, cls in learner_classes().items() if describe(cls).family == "attributes"]
SAMPLERS = [name for name in learner_classes() if name not in REGRESSORS]


@pytest.fixture
def rows(stream):
    return tuple(part.numpy() for part in stream)


@parametrize_with_checks(
    [AttributeBudgetClassifier(), AttributeBudgetRegressor(), SelectiveSamplingClassifier()]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", REGRESSORS)
def test_the_regressor_is_its_learner(name, rows):
    x, y = rows
    cls = learner_classes()[name]
    length = {"n_examples": 60} if "n_examples" in describe(cls).parameters else {}
    learner = cls(6, seed=3, dtype=torch.float64, **length)
    learner.learn(x, y)
    whole = AttributeBudgetRegressor(name, shuffle=False, random_state=3).fit(x, y)
    pieces = AttributeBudgetRegressor(cls, random_state=3, **length)
    pieces.partial_fit(x[:17], y[:17]).partial_fit(x[17:], y[17:])
    for estimator in (whole, pieces):
        np.testing.assert_allclose(estimator.predict(x), learner(x)[:, 0], atol=1e-10)
        np.testing.assert_allclose(estimator.predict(x), x @ estimator.coef_ + estimator.intercept_)
        assert estimator.attributes_read_ == learner.attributes_read


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_classifier_is_its_sampler_on_prepared_rows(name, rows):
    x, y = rows
    sampler = learner_classes()[name](7, seed=3)
    trace = sampler.learn(normalize(np.c_[x, np.ones(60)]), y, trace=True)
    whole = SelectiveSamplingClassifier(name, normalize=True, shuffle=False, random_state=3)
    pieces = clone(whole).set_params(shuffle=True)
    whole.fit(x, y)
    pieces.partial_fit(x[:1], y[:1], [-1, 1]).partial_fit(sparse.csr_array(x[1:]), y[1:])
    assert whole.queried_.tolist() == trace.queried[0].tolist()
    for estimator in (whole, pieces):
        weight = np.c_[estimator.coef_, estimator.intercept_]
        np.testing.assert_allclose(weight, sampler.weight, atol=1e-12)
        assert estimator.labels_queried_ == sampler.labels_queried


@pytest.mark.parametrize(
    "names", [["b", "a", "c"], [7, -2, 0], [2.0, 4.0, 4.0], [True, False, False]]
)
def test_any_coding_of_sorted_classes(names):
    x, species = load_iris(return_X_y=True)
    y = np.array(names)[species]
    model = make_pipeline(StandardScaler(), SelectiveSamplingClassifier(rate=0.3, max_labels=45))
    assert model.fit(x, y).score(x, y) > 0.8
    assert model.predict(x).dtype == y.dtype
    classifier, scaled = model[-1], model[0].transform(x)
    assert classifier.queried_.sum() == classifier.labels_queried_ <= 45
    linear = scaled @ classifier.coef_.T + classifier.intercept_
    np.testing.assert_allclose(model.decision_function(x), linear.squeeze())


@pytest.mark.parametrize("names", [["b", "a", "c"], [7, -2, -2]])
def test_the_attribute_classifier_buys_one_set_of_reads_for_any_classes(names):
    x, species = load_iris(return_X_y=True)
    y = np.array(names)[species]
    classifier = AttributeBudgetClassifier(k=2).fit(x, y)
    assert classifier.score(x, y) > 0.9
    assert classifier.attributes_read_ == classifier.cost_ == 2 * len(x)
    truth = classifier.predict_proba(x)[y[:, None] == classifier.classes_]
    assert -np.log(truth).mean() < 0.3
    linear = x @ classifier.coef_.T + classifier.intercept_
    np.testing.assert_allclose(classifier.decision_function(x), linear.squeeze(), atol=1e-9)


def test_the_attribute_classifier_takes_prices_and_gaps():
    x, y = load_iris(return_X_y=True)
    gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x)
    terms = {"k": None, "prices": [1, 1, 2, 2], "panels": [([2, 3], 5)], "free": [0], "budget": 10}
    with pytest.raises(ValueError, match="NaN"):
        AttributeBudgetClassifier(**terms).fit(gappy, y)
    classifier = AttributeBudgetClassifier(**terms, empty="skip").fit(gappy, y)
    assert classifier.cost_ == 10 * len(x)
    assert classifier.score(x, y) > 0.9


def test_labels_that_were_not_asked_for_have_no_effect(rows):
    x, y = rows
    honest = SelectiveSamplingClassifier(rate=0.3).fit(x, y)
    flipped = clone(honest).fit(x, np.where(honest.queried_, y, -y))
    assert not honest.queried_.all()
    assert np.array_equal(flipped.coef_, honest.coef_)


def test_strings_as_labels():
    x, y = [[-2.0], [-1.0], [1.0], [2.0]], ["ham", "ham", "spam", "spam"]
    classifier = SelectiveSamplingClassifier().partial_fit(x, y)
    assert classifier.predict(x).tolist() == y
    before = copy.deepcopy(classifier)
    with pytest.raises(ValueError, match=r"'Spam'.*'ham', 'spam'"):
        classifier.partial_fit(x[1:3], ["ham", "Spam"])
    with pytest.raises(ValueError, match="differs from those of the first call"):
        classifier.partial_fit(x, y, classes=["eggs", "ham", "spam"])
    torch.testing.assert_close(classifier.learner_.state_dict(), before.learner_.state_dict())
    assert classifier.predict(x).tolist() == y


def test_hashed_text_takes_the_dual_form():
    words = np.array(["oil barrel price", "wheat harvest price", "bank rate rise"] * 20)
    model = make_pipeline(HashingVectorizer(n_features=2**17), SelectiveSamplingClassifier())
    model.fit(words, words)
    assert model.predict(["a barrel of oil", "the bank"]).tolist() == [words[0], words[2]]


def test_a_kernel_separates_circles():
    x, y = make_circles(200, noise=0.05, factor=0.4, random_state=0)
    classifier = SelectiveSamplingClassifier(kernel="rbf", gamma=2.0, rate=0.2).fit(x, y)
    assert classifier.score(x, y) > 0.97
    assert not hasattr(classifier, "coef_")


@pytest.mark.filterwarnings("ignore:.*has stalled")
def test_a_search_sets_the_learner_and_its_parameters():
    x, y = load_digits(return_X_y=True)
    step = "selectivesamplingclassifier__"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SelectiveSamplingClassifier(warmup=60)),
        {step + "learner": ["ss", tb.DGS], step + "rate": [0.01, 0.3]},
        cv=2,
        error_score="raise",
    ).fit(x, y)
    assert search.best_params_[step + "rate"] == 0.3
    assert len(set(search.cv_results_["mean_test_score"])) >= 3
    assert search.best_score_ > 0.85


def test_a_search_finds_the_radius_that_fits():
    x = np.random.default_rng(0).uniform(-1, 1, (3_000, 5))
    search = GridSearchCV(AttributeBudgetRegressor("aer", lam=0.1), {"radius": [0.1, 3.0]}, cv=2)
    search.fit(x, 2 * x[:, 0] - x[:, 3])
    assert search.best_estimator_.radius == search.best_estimator_.learner_.radius == 3
    assert search.best_score_ > 0.9
    assert repr(search.best_estimator_).endswith("(lam=0.1, learner='aer', radius=3.0)")


def test_a_stalled_run_warns(rows):
    with pytest.warns(ConvergenceWarning, match="SS has stalled"):
        SelectiveSamplingClassifier(max_labels=1).fit(*rows)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AttributeBudgetRegressor("ss"), "learner = 'ss'.*aer"),
        (AttributeBudgetClassifier("aer"), "predicts one number"),
        (AttributeBudgetRegressor("aer", k=3), "k = 3.*even"),
        (AttributeBudgetRegressor("aer", k=[2, 4]), "one run"),
        (SelectiveSamplingClassifier(tb.SS(6)), "the class or the name"),
        (SelectiveSamplingClassifier(treshold=1), "no parameter 'treshold'.*threshold"),
        (SelectiveSamplingClassifier(seed=1), "no parameter 'seed'.*random_state"),
    ],
)
def test_a_wrong_parameter_is_named(estimator, message, rows):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*rows)
    with pytest.raises(NotFittedError):
        estimator.predict(rows[0])
