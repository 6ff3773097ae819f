import itertools

import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression

import torchbudget as tb

BOTH = pytest.mark.parametrize("predictor", [tb.BestSubset, tb.EarlyExit])


@pytest.fixture(scope="module")
def task():
    """Correlated columns of unlike scale and offset, the last constant; ±1 labels; a model."""
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(1200, 10, generator=generator, dtype=torch.float64)
    z = z + 0.7 * z.roll(1, 1)
    y = (z @ 0.7 ** torch.arange(10.0).double() + 0.1).sign()
    x = torch.cat([z * torch.logspace(-3, 3, 10) + 50, torch.full((1200, 1), 0.1)], 1)
    model = tb.Ridge(11, reg=0, dtype=torch.float64)
    model.learn(x, y)
    return x, y, model


def error_of_fit(x, y, columns):
    some = x[:, list(columns)]
    some = (some - some.mean(0)) / some.std(0)
    return float(((LinearRegression().fit(some, y).predict(some) - y.numpy()) ** 2).mean())


def test_the_subset_is_the_best_of_all_and_its_weights_are_refitted(task):
    x, y, model = task
    subset = tb.BestSubset(model, x, k=[1, 2, 3], y=y)
    errors = (subset(x) - y[:, None]).square().mean(0)
    for k in (1, 2, 3):
        best = min(error_of_fit(x, y, some) for some in itertools.combinations(range(10), k))
        assert errors[k - 1].item() == pytest.approx(best, rel=1e-8)
    assert (subset.weight != 0).sum(1).tolist() == [1, 2, 3]
    torch.testing.assert_close(x @ subset.weight.T + subset.bias, subset(x))


def test_a_swap_undoes_a_first_choice_that_misled():
    x = torch.randn(500, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    y = x[:, 0] + x[:, 1]
    x[:, 2] = y + 0.5 * x[:, 2]
    subset = tb.BestSubset(LinearRegression().fit(x, y), x, k=[1, 2])
    assert [sorted(columns) for columns in subset.columns.tolist()] == [[-1, 2], [0, 1]]


def test_a_full_budget_gives_the_model_back_and_none_gives_its_mean(task):
    x, _, model = task
    subset = tb.BestSubset(model, x, k=[0, 99])
    torch.testing.assert_close(subset(x)[:, 1], model(x)[:, 0])
    torch.testing.assert_close(subset(x)[:, 0], model(x).mean().expand(len(x)))
    assert subset.reads(x)[0].tolist() == [0, 10]


@BOTH
def test_unread_cells_may_be_nan_and_reads_are_counted(task, predictor):
    x, _, model = task
    limited = predictor(model, x, k=5)
    reads = limited.reads(x)
    assert reads.max() == 5
    assert limited.attributes_read.item() == 0
    was_read = torch.zeros_like(x, dtype=torch.bool)
    was_read[:, limited.columns[0]] = torch.arange(5) < reads
    assert torch.equal(limited(x.where(was_read, torch.nan)), limited(x))
    assert limited.attributes_read.item() == 2 * was_read.sum()


@BOTH
def test_a_cell_that_is_read_and_missing_spoils_its_own_row(task, predictor):
    x, _, model = task
    limited, holed = predictor(model, x, k=5), x[:3].clone()
    holed[1, limited.columns[0, 0]] = torch.nan
    assert limited(holed).isnan().flatten().tolist() == [False, True, False]
    with pytest.raises(ValueError, match=f"row 1, column {limited.columns[0, 0]} is not finite"):
        limited.predict_by_fetching(lambda row, columns: holed[row, columns], range(3))


@BOTH
def test_fetching_buys_the_counted_cells_once_each(task, predictor):
    x, _, model = task
    limited, bought = predictor(model, x, k=6), []

    def fetch(row, columns):
        bought.extend((row, column) for column in columns)
        return x[row, columns].tolist()

    fetched = limited.predict_by_fetching(fetch, range(40))
    assert len(set(bought)) == len(bought) == limited.attributes_read == limited.reads(x[:40]).sum()
    torch.testing.assert_close(fetched, limited(x[:40])[:, 0])


def test_early_exit_keeps_its_tolerance_and_saves_reads(task):
    x, _, model = task
    tolerances = [0, 0.01, 0.05]
    early = tb.EarlyExit(model, x[:800], k=10, tolerance=tolerances)
    changed = ((early(x) > 0) != (model(x) > 0)).double()
    assert (changed[:800].mean(0) <= torch.tensor(tolerances) + 1e-9).all()
    assert (changed[800:].mean(0) <= torch.tensor(tolerances) + 0.025).all()
    reads = early.reads(x).double().mean(0).tolist()
    assert 5 > reads[0] > reads[1] > reads[2]


@BOTH
def test_any_linear_model_will_do(task, predictor):
    x, y, _ = task
    z = (x[:, :10] - 50) / x[:, :10].std(0)
    sampler = tb.RLS(10, reg=[1, 100], backend="reference")
    sampler.learn(z[:50], y[:50])
    logistic = LogisticRegression().fit(z, y)
    for model, outputs in [
        (sampler, sampler(z)),
        (sampler.to_linear(), sampler(z)),
        (logistic, torch.from_numpy(logistic.decision_function(z))[:, None]),
    ]:
        assert ((predictor(model, z, k=10)(z) > 0) == (outputs > 0)).double().mean() > 0.995


@BOTH
def test_it_is_a_module_that_saves_and_exports(task, predictor):
    x, _, model = task
    limited, other = predictor(model, x, k=[2, 4]), predictor(model, x[:9], k=[2, 4])
    other.load_state_dict(limited.state_dict())
    exported = torch.export.export(other, (x[:5],)).module()
    assert torch.equal(exported(x[5:10]), limited(x[5:10]))
    assert limited(x[0]).shape == (2,)
    assert limited(x[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": -1}, "k = -1"),
        ({"tolerance": 1}, "tolerance = 1"),
        ({"k": [1, 2], "tolerance": [0, 0, 0]}, "lengths"),
        ({"x": torch.ones(5, 3)}, "11 features"),
        ({"x": torch.ones(1, 11)}, "2 rows or more"),
        ({"x": torch.full((5, 11), torch.nan)}, r"x must be finite, but holds nan at \[0, 0\]"),
        ({"y": torch.ones(3)}, "x has 1200 rows"),
        ({"y": torch.arange(1200) % 2}, "labels as ±1"),
        ({"model": LinearRegression()}, "not a trained linear model"),
    ],
)
def test_bad_input_is_named(task, change, message):
    x, _, model = task
    with pytest.raises((TypeError, ValueError), match=message):
        tb.EarlyExit(**{"model": model, "x": x, "k": 3} | change)
