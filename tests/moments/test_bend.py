"""Long tails, bent by scales from paid reads."""

import numpy as np
import pytest
import torch

import torchbudget as tb
from tests.moments.test_hard_tables import TABLES, errors_over_variance
from torchbudget.engines.moments.bending import bent


def amounts(n=1200, seed=0):
    """Two long tails, one of them to the left, a plain column and a flag."""
    z = torch.randn(n, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    x = torch.stack([(2 * z[:, 0]).exp(), 5 - (2 * z[:, 1]).exp(), z[:, 2], z[:, 3] > 1.2], 1)
    return x, z[:, :3].sum(1) > 0


def bending(classes=False, **options):
    learner = tb.AdaptiveMoments(4, k=3, bend=True, dtype=torch.float64, **options)
    return tb.OneVsRest(learner, 2) if classes else learner


@pytest.mark.parametrize("classes", [False, True])
def test_the_sums_are_those_of_the_paid_cells_as_last_bent(classes):
    (x, y), learner = amounts(), bending(classes)
    learner.teach(x[:5], y[:5])
    paid = torch.zeros_like(x, dtype=torch.bool)
    paid[:5] = True
    paid[5:].scatter_(1, learner.learn(x[5:], y[5:], trace=True).columns[0], True)
    weight, _, centre, curve = learner.bent_coefficients()
    assert (curve[0] > 0).tolist() == [True, True, False, False]
    plain = tb.AdaptiveMoments(4, dtype=torch.float64)
    plain = tb.OneVsRest(plain, 2) if classes else plain
    plain.teach(bent(x, centre, curve).where(paid, torch.nan), y)
    torch.testing.assert_close(weight, plain.weight)
    torch.testing.assert_close(learner(x), plain(bent(x, centre, curve)))
    assert (learner.predict(x)[:, 0] == y).double().mean() > 0.92
    assert not any(part.any() for key, part in learner.state_dict().items() if "first_v" in key)


def test_unpaid_cells_units_cuts_and_other_runs_change_nothing():
    (x, y), whole, other = amounts(200), bending(seed=[1, 2]), bending(seed=2)
    columns = whole.learn(x, y, trace=True).columns[1]
    moved = x * torch.tensor([1e-3, 50, 7, 1e4]) + torch.tensor([3, -100, 1e3, 0])
    blinded = torch.full_like(x, torch.nan).scatter(1, columns, moved.gather(1, columns))
    other.learn(blinded[:7], y[:7])
    other.learn_by_fetching(lambda row, wanted: blinded[row, wanted], y, range(7, 50))
    other.learn(blinded[50:], y[50:])
    torch.testing.assert_close(other(moved)[:, 0], whole(x)[:, 1], rtol=1e-6, atol=1e-6)


def test_a_quantity_that_is_linear_in_a_long_tail_leaves_it_straight():
    x, learner = amounts()[0], bending()
    learner.learn(x, x[:, 0] + x[:, 2])
    assert learner.coefficients() is not None


def test_bent_weights_are_not_handed_on_as_linear():
    learner = bending()
    learner.learn(*amounts(200))
    assert learner.coefficients() is None
    for call in (learner.to_linear, learner.gaussian):
        with pytest.raises(ValueError, match="bend=False"):
            call()


@pytest.mark.long
@pytest.mark.parametrize("table", TABLES)
def test_the_worst_run_is_near_the_mean_though_no_sizes_are_compared(table):
    assert errors_over_variance(table, 300, bend=True).max() <= 1.1


def test_spambase_from_four_cells_a_row(data_file):
    table = torch.from_numpy(np.loadtxt(data_file("tabular/spambase.data"), delimiter=","))
    generator = torch.Generator().manual_seed(1)
    order = torch.stack([torch.randperm(len(table), generator=generator) for _ in range(8)])
    model = tb.OneVsRest(tb.AdaptiveMoments(57, 4, 3680, bend=True, seed=range(8)), 2)
    model.learn(table[:, :-1], table[:, -1], order=order[:, :3680])
    is_wrong = model.predict(table[:, :-1]) != table[:, -1:]
    assert is_wrong.T.gather(1, order[:, 3680:]).double().mean() < 0.1
