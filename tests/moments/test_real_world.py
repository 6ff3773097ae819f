"""Panels, free columns, empty results, examples that overlap, past records and several classes."""

import warnings

import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.testing import assert_close

import torchbudget as tb

X = torch.randn(600, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = X[:, :4].sum(1)
CLASSES = X[:, :3].argmax(1)
GAPPY = X.masked_fill(
    torch.rand(X.shape, generator=torch.Generator().manual_seed(1)) < 0.3, torch.nan
)
PRICES, PANELS = [9, 1, 1, 2, 3, 20], [([2, 3], 10), ([3, 4], 4)]
TERMS = {"k": None, "prices": PRICES, "panels": PANELS, "free": [0], "budget": 22}

WITH_AND_WITHOUT_CLASSES = pytest.mark.parametrize("n_classes", [0, 3])


def make(n_classes=0, **settings):
    learner = tb.AdaptiveMoments(6, dtype=torch.float64, **settings)
    return (tb.OneVsRest(learner, n_classes), CLASSES) if n_classes else (learner, Y)


def bill(columns):
    paid = set(columns) - {0, -1}
    return sum(PRICES[c] for c in paid) + sum(fee for own, fee in PANELS if paid & set(own))


@WITH_AND_WITHOUT_CLASSES
def test_cost_is_what_was_paid_with_fees_once_and_empty_results_too(n_classes):
    learner, y = make(n_classes, **TERMS, empty="skip")
    bought = [set(row) - {-1} for row in learner.learn(GAPPY, y, trace=True).columns[0].tolist()]
    assert all(0 in row and bill(row) <= 22 for row in bought)
    assert learner.cost == sum(map(bill, bought))
    assert learner.attributes_read == sum(len(row) - 1 for row in bought)
    # With k=None, nothing more would have fitted.
    assert all(bill(row | {more}) > 22 for row in bought for more in set(range(6)) - row)


def test_an_empty_result_is_refused_by_default_and_otherwise_left_out():
    with pytest.raises(ValueError, match="not finite"):
        make()[0].learn(GAPPY, Y)
    learner, _ = make(k=6, empty="skip")
    learner.learn(GAPPY, Y)
    assert learner.column_sums[0, :, 0].tolist() == GAPPY.isfinite().sum(0).tolist()
    assert (learner(X)[:, 0] - Y).square().mean() < 0.05 * Y.var()


def test_max_cost_holds_with_panels():
    learner, _ = make(**TERMS, max_cost=[0, 500])
    learner.learn(X, Y)
    assert learner.cost[0] == 0
    assert 500 - 22 < learner.cost[1] <= 500


def test_a_k_that_leaves_most_of_the_budget_unspent_warns():
    prices = [1] * 8 + [30] * 5
    with pytest.warns(UserWarning, match="well below budget = 125. Pass k=None"):
        tb.AdaptiveMoments(13, prices=prices, budget=125)
    with warnings.catch_warnings(action="error"):
        tb.AdaptiveMoments(13, None, prices=prices, budget=125)
        tb.AdaptiveMoments(13, prices=prices, budget=5)


@WITH_AND_WITHOUT_CLASSES
def test_prompt_answers_to_requests_give_the_model_of_learn(n_classes):
    (whole, y), (asked, _) = (make(n_classes, **TERMS, empty="skip") for _ in range(2))
    whole.learn(GAPPY[:50], y[:50])
    for row in range(50):
        ticket, columns = asked.request()
        asked.tell_outcome(ticket, y[row])
        asked.tell_values(ticket, GAPPY[row, columns])
    assert_close(asked.state_dict(), whole.state_dict())


@WITH_AND_WITHOUT_CLASSES
def test_outcomes_may_come_weeks_later_in_any_order_and_after_a_save(n_classes):
    learner, y = make(n_classes, k=4, max_attributes=600)
    while (request := learner.request())[1]:
        learner.tell_values(request[0], X[request[0], request[1]])
    assert learner.pending == list(range(150))
    assert learner.attributes_read == 600
    assert not learner.weight.any()

    loaded, _ = make(n_classes)
    loaded.load_state_dict(learner.state_dict())
    loaded.forget(0)
    for ticket in reversed(loaded.pending):
        loaded.tell_outcome(ticket, y[ticket])
    assert (loaded.pending, loaded.attributes_read) == ([], 600)
    if n_classes:
        assert (loaded(X)[:, 0].argmax(1) == y).double().mean() > 0.8
    else:
        assert (loaded(X)[:, 0] - y).square().mean() < 0.15 * y.var()


def test_a_wrong_answer_changes_nothing_and_keeps_the_ticket():
    learner, _ = make(3, k=2)
    ticket, _ = learner.request()
    for call, message in [
        (lambda: learner.tell_values(ticket + 1, [1, 2]), "not pending"),
        (lambda: learner.tell_values(ticket, [1]), "expected 2 values"),
        (lambda: learner.tell_values(ticket, [1, None]), "not finite"),
        (lambda: learner.tell_outcome(ticket, 3), "0 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    learner.tell_outcome(ticket, 1)
    with pytest.raises(ValueError, match="has had its outcome"):
        learner.tell_outcome(ticket, 2)
    learner.tell_values(ticket, [1, 2])
    assert learner.pending == []


def test_past_records_with_gaps_teach_at_no_cost():
    learner, _ = make(**TERMS)
    learner.teach(GAPPY, Y)
    assert learner.cost == learner.attributes_read == learner.examples_seen == 0
    assert (learner(X)[:, 0] - Y).square().mean() < 0.05 * Y.var()


def test_several_classes_from_whole_rows_are_linear_discriminant_analysis():
    learner, y = make(3, k=6)
    learner.learn(X, y)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert (learner.predict_proba(X)[:, 0] - torch.from_numpy(expected)).abs().mean() < 0.02
    with pytest.raises(ValueError, match="a quantity"):
        make()[0].predict_proba(X)
