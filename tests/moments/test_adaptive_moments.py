"""AdaptiveMoments: its sums against the cells it read, and how near it comes to least squares."""

import itertools

import pytest
import torch

import torchbudget as tb
from torchbudget.data import load

DOUBLE = {"dtype": torch.float64}


def problem(n, d, seed=0):
    """Return correlated x, y with unit noise, and a function for each run's exact squared error."""
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.eye(d) + torch.randn(d, d, generator=generator) * 0.5 / d**0.5
    truth = torch.randn(d, generator=generator) * 2 / d**0.5
    x = (torch.randn(n, d, generator=generator) @ mixing).double()
    y = x @ truth.double() + torch.randn(n, generator=generator)

    def risk(weight, bias):
        return 1 + ((weight - truth) @ mixing.T.double()).square().sum(1) + bias**2

    return x, y, risk


@pytest.mark.parametrize("n_examples", [200_000, None])
def test_it_nears_least_squares_on_columns_of_any_scale_and_offset(n_examples):
    x, y, risk = problem(200_000, 20)
    scale, offset = torch.logspace(-4, 4, 20, **DOUBLE), 1e4 * x[0]
    learner = tb.AdaptiveMoments(20, 4, n_examples, seed=range(3), **DOUBLE)
    learner.learn((x + offset) * scale, y + 500)
    weight = learner.weight * scale
    assert (risk(weight, learner.bias + weight @ offset - 500) < 1.1).all()


def test_it_goes_on_improving_at_two_hundred_attributes():
    x, y, risk = problem(20_000, 200)
    learner, excess = tb.AdaptiveMoments(200, k=50, **DOUBLE), []
    for rows in torch.arange(20_000).tensor_split([2_000]):
        learner.learn(x[rows], y[rows])
        excess.append(risk(learner.weight, learner.bias).item() - 1)
    assert excess[1] < min(0.4 * excess[0], 0.5)


def test_reading_everything_gives_least_squares():
    x, y, _ = problem(20_000, 6)
    learner, oracle = tb.AdaptiveMoments(6, k=99, **DOUBLE), tb.Ridge(6, reg=0, **DOUBLE)
    for one in (learner, oracle):
        one.learn(x, y)
    torch.testing.assert_close(learner.weight, oracle.weight, atol=0.005, rtol=0)
    assert learner.attributes_read == 6 * 20_000


def test_units_change_neither_the_reads_nor_the_predictions():
    x, y, _ = problem(1500, 9)
    moved = (x + 1e3) * torch.logspace(-6, 6, 9) * torch.tensor([1, -1, 1]).repeat(3)
    learner = tb.AdaptiveMoments(9, 3, 1500, seed=[5, 5], **DOUBLE)
    columns = learner.learn(torch.stack([x, moved]), torch.stack([y, 7 - 1e3 * y]), trace=True)[1]
    assert torch.equal(*columns)
    torch.testing.assert_close((7 - learner(moved)[:, 1]) / 1e3, learner(x)[:, 0])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_sums_are_those_of_the_cells_read(backend):
    x, y, _ = problem(300, 5)
    learner = tb.AdaptiveMoments(5, k=3, backend=backend)
    columns = learner.learn(x, y, trace=True).columns[0]
    was_read = torch.zeros(300, 5, dtype=torch.bool).scatter_(1, columns, True)
    assert (was_read.sum(1) == 3).all()
    x, y = x - x[was_read.byte().argmax(0), range(5)], y - y[0]

    def sums(*some):
        terms = [y**0, y, y * y]
        terms += [term for u in x.T[list(some)] for term in (u, u * y, u * u)]
        terms += [x[:, some].prod(1)] * (len(some) - 1)
        return torch.stack(terms)[:, was_read[:, some].all(1)].sum(1)

    torch.testing.assert_close(learner.column_sums[0], torch.stack([sums(i) for i in range(5)]))
    pairs = [sums(i, j) for i in range(5) for j in range(i)]
    torch.testing.assert_close(learner.pair_sums[0], torch.stack(pairs))


def test_a_wide_run_finds_the_few_columns_that_matter_in_little_memory():
    x = torch.randn(5000, 1500, generator=torch.Generator().manual_seed(0))
    y = x[:, [700, 1100, 1499]].sum(1)
    learner = tb.AdaptiveMoments(1500, k=16, n_examples=5000)
    learner.learn(x, y)
    assert (learner(x)[:, 0] - y).square().mean() < 0.1 * y.var()
    wide = tb.AdaptiveMoments(100_000).state_dict()
    assert sum(tensor.nbytes for tensor in wide.values()) < 110 * 100_000


def test_backends_and_cuts_agree_while_columns_enter_and_leave_the_table_of_pairs():
    x, y, _ = problem(900, 30)
    settings = {"k": [2, 5], "n_examples": [900, None], "n_tracked": 6, **DOUBLE}
    whole, cut = (tb.AdaptiveMoments(30, backend=name, **settings) for name in ("cpu", "reference"))
    whole.learn(x, y)
    for rows in torch.arange(900).split(171):
        cut.learn(x[rows], y[rows])
    assert (whole.slot[:, 6:] >= 0).any(1).all()
    torch.testing.assert_close(cut.state_dict(), whole.state_dict())


@pytest.mark.parametrize(("k", "n_rows"), list(itertools.product([1, 2, 4], [1, 2, 40, 400])))
def test_constant_and_repeated_columns_and_short_streams_do_no_harm(k, n_rows):
    x, y, _ = problem(400, 3)
    x = torch.cat([x, x[:, :1], torch.full((400, 1), 0.1), y[:, None]], 1)
    learner = tb.AdaptiveMoments(6, k, seed=[0, 0], **DOUBLE)
    learner.learn(x[:n_rows], torch.stack([y, torch.full_like(y, 0.3)])[:, :n_rows])
    assert learner.status == ["ok", "ok"]
    assert learner.weight[0, 4] == 0
    assert (learner(x)[:, 0] - y).square().mean() < (0.25 if n_rows == 400 else 4) * y.var()
    torch.testing.assert_close(learner(x)[:, 1], torch.full_like(y, 0.3))


def test_a_cap_shortens_the_plan():
    x, y, _ = problem(600, 40)
    capped = tb.AdaptiveMoments(
        40, 4, [600, 10**6, 10**6], max_attributes=[None, 2400, None], max_cost=[None, None, 2400]
    )
    capped.learn(x, y)
    assert torch.equal(capped.column_sums[0], capped.column_sums[1])
    assert torch.equal(capped.column_sums[0], capped.column_sums[2])


def test_four_raw_pixels_tell_threes_from_fives(data_file):
    digits = load("mnist", root=data_file("MNIST").parent, classes=[3, 5])
    learner = tb.AdaptiveMoments(784, 4, len(digits.x), seed=range(4))
    learner.learn(digits.x, digits.y)
    margin, y = learner(digits.x_test), digits.y_test[:, None]
    assert (margin - y).square().mean() < 0.36
    assert (margin * y <= 0).double().mean() < 0.09
