"""Budgets in money."""

import itertools
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import torchbudget as tb

X = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = X.sum(1)
CENTS = st.integers(0, 40).map(lambda cents: cents / 100)

pytestmark = pytest.mark.filterwarnings("ignore:.*well below budget")


@given(st.lists(CENTS, min_size=6, max_size=6), CENTS, CENTS, st.integers(1, 7))
def test_no_limit_is_exceeded_even_in_exact_arithmetic(prices, extra, total, k):
    budget, max_cost, traces = min(prices) + extra, 20 * total, []
    for backend in ("cpu", "reference"):
        learner = tb.AdaptiveMoments(6, k, None, prices, budget, max_cost, backend=backend)
        traces.append(learner.learn(X[:60], Y[:60], trace=True).columns[0].tolist())
        bills = [sum(Fraction(prices[c]) for c in row if c >= 0) for row in traces[-1]]
        assert max(bills) <= budget
        assert sum(bills) <= max_cost
        assert learner.cost.item() <= max_cost
        assert learner.cost.item() == pytest.approx(float(sum(bills)))
        assert learner.attributes_read == sum(c >= 0 for row in traces[-1] for c in row)
    assert traces[0] == traces[1]


def test_whole_prices_are_spent_to_the_last_unit():
    learner = tb.AdaptiveMoments(6, k=6, prices=[2] * 6, budget=[2, 7, 12], max_cost=120)
    learner.learn(X, Y)
    assert learner.cost.tolist() == [120] * 3
    assert learner.examples_seen.tolist() == [60, 20, 10]


def test_a_spent_budget_stays_spent_and_a_column_too_dear_is_never_read():
    prices = [1, 1, 3, 5, 9, 11]
    learner = tb.AdaptiveMoments(6, k=3, prices=prices, budget=10, max_cost=3000)
    bills = []
    while columns := learner.ask():
        learner.tell(X[len(bills), columns], Y[len(bills)])
        bills.append(sum(prices[column] for column in columns))
    learner.learn(X, Y)
    assert max(bills) == 10
    assert 2990 < sum(bills) == learner.cost <= 3000
    assert (learner.weight[0] != 0).tolist() == [True] * 5 + [False]


def test_reads_favour_what_is_cheap_for_what_it_tells():
    learner = tb.AdaptiveMoments(40, k=2, n_examples=4000, prices=[1, 25] * 20, seed=range(8))
    x = torch.randn(4000, 40, generator=torch.Generator().manual_seed(1))
    columns = learner.learn(x, x[:, :4].sum(1), trace=True).columns
    reads = columns.flatten().bincount().view(20, 2).double()
    (cheap, dear), (cheap_and_idle, _) = reads[:2].mean(0), reads[2:].mean(0)
    assert cheap > 2 * dear > 2 * cheap_and_idle


def test_draws_follow_the_weights_among_what_the_money_left_can_buy():
    prices, n_runs = [4, 1, 9, 2], 500
    learner = tb.AdaptiveMoments(4, k=2, prices=prices, budget=10, seed=range(n_runs))
    weight = learner.lots[0].diff()[torch.tensor(prices).argsort().argsort()].tolist()
    columns = learner.learn(X[:16, :4], Y[:16], trace=True).columns.flatten(0, 1).tolist()
    pairs = [(i, j) for i, j in itertools.permutations(range(4), 2) if prices[i] + prices[j] <= 10]
    chances = [
        weight[i] / sum(weight) * weight[j] / sum(weight[b] for a, b in pairs if a == i)
        for i, j in pairs
    ]
    counts = [columns.count(list(pair)) for pair in pairs]
    assert chisquare(counts, [16 * n_runs * chance for chance in chances]).pvalue > 0.001


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prices": [1, 2]}, "one price for each of the 3 columns"),
        ({"prices": [1, -2, 3]}, "column 1 has -2"),
        ({"prices": [1, 2, float("nan")]}, "column 2 has nan"),
        ({"prices": ["$1", "$2", "$3"]}, "list of numbers"),
        ({"prices": [5, 6, 7], "budget": [9, 4]}, "the lowest price is 5"),
        ({"max_cost": -1}, "max_cost = -1"),
        ({"budget": float("nan")}, "budget = nan"),
        ({"k": 0}, "k = 0"),
        ({"n_tracked": 0}, "n_tracked = 0"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        tb.AdaptiveMoments(3, **settings)
