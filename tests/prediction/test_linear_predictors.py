import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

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
        ({"y": torch.arange(1200) % 3}, "tells two classes apart"),
        ({"model": LinearRegression()}, "not a trained linear model"),
    ],
)
def test_bad_input_is_named(task, change, message):
    x, _, model = task
    with pytest.raises((TypeError, ValueError), match=message):
        tb.EarlyExit(**{"model": model, "x": x, "k": 3} | change)


@BOTH
def test_a_large_offset_changes_nothing(predictor):
    x = torch.randn(500, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    y, offset = x[:, 0] - 0.5 * x[:, 1], torch.tensor([1.7e9, 0, 0, 0])
    outputs = []
    for rows in (x, x + offset):
        model = tb.Ridge(4, reg=1e-6)
        model.learn(rows, y)
        limited = predictor(model, rows, k=2).float()
        fetched = limited.predict_by_fetching(lambda i, j, rows=rows: rows[i, j].tolist(), range(9))
        outputs.append((limited(rows), fetched))
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def five():
    """Five classes, each marked in a column of its own and a little in the next."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(1000) % 5
    marks = torch.eye(5, 8, dtype=torch.float64)[y]
    return 3 * marks + marks.roll(1, 1) + torch.randn(1000, 8, generator=generator), y


@BOTH
def test_the_classes_of_a_model_share_one_set_of_reads(five, predictor):
    x, y = five
    logistic, layer = LogisticRegression().fit(x, y), torch.nn.Linear(8, 5)
    layer.weight.data, layer.bias.data = map(torch.tensor, (logistic.coef_, logistic.intercept_))
    ours = tb.OneVsRest(tb.RLS(8, backend="reference"), 5)
    ours.learn(x[:200], y[:200])
    for model in (logistic, layer, ours, ours.to_linear()):
        limited = predictor(model, x, k=3)
        assert limited.columns.shape == (1, 3)
        unread = ~torch.isin(torch.arange(8), limited.columns)
        margins = limited(x.masked_fill(unread, torch.nan))
        assert margins.shape == (1000, 1, 5)
        assert (margins[:, 0].argmax(1) == y).double().mean() > 0.6
        assert limited.attributes_read <= 3000
        fetched = limited.predict_by_fetching(lambda row, columns: x[row, columns], range(9))
        torch.testing.assert_close(fetched, margins[:9, 0])


def test_runs_of_several_classes_stay_apart(five):
    x, y = five
    model = tb.OneVsRest(tb.RLS(8, reg=[1, 1000], backend="reference"), 5)
    model.learn(x[:50], y[:50])
    for source in (model, model.to_linear()):
        subset = tb.BestSubset(source, x, k=8)
        torch.testing.assert_close(subset(x), model(x), atol=1e-5, rtol=0)
        dense = torch.einsum("nd,rcd->nrc", x, subset.weight) + subset.bias
        torch.testing.assert_close(dense, subset(x))


def test_refitting_to_named_classes_is_discriminant_analysis(five):
    x, names = five[0], np.array(list("edcba"))[five[1]]
    subset = tb.BestSubset(LogisticRegression().fit(x, names), x, k=3, y=names)
    some = x[:, subset.columns[0]]
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(some, names).predict_proba(some)
    np.testing.assert_allclose(subset(x)[:, 0].softmax(1), expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"must be 'a', 'b', .* but y holds 0"):
        tb.BestSubset(LogisticRegression().fit(x, names), x, k=3, y=five[1])


def test_early_exit_keeps_its_tolerance_among_several_classes(five):
    x, y = five
    model = LogisticRegression().fit(x, y)
    early = tb.EarlyExit(model, x, tolerance=[0, 0.03])
    changed = (early(x).argmax(2) != torch.from_numpy(model.predict(x))[:, None]).sum(0)
    assert changed[0] == 0 < changed[1] <= 30
    assert early.attributes_read[1] < early.attributes_read[0] < 7000
    with pytest.raises(ValueError, match="each pair of classes"):
        tb.EarlyExit(SVC(kernel="linear").fit(x[:50], y[:50]), x)


PRICED = {
    "prices": [9, 1, 1, 4, 2, 0.1, 0.2, 1, 3, 1, 1],
    "panels": [([1, 2], 5), ([2, 3, 4], 1.5)],
    "free": [7],
}


def bill(columns):
    paid = set(columns) - {7}
    fees = sum(fee for some, fee in PRICED["panels"] if paid & set(some))
    return sum(PRICED["prices"][column] for column in paid) + fees


def test_the_subset_is_the_best_that_the_budget_affords(task):
    x, y, model = task
    budgets = [0, 0.3, 6, 9, 12, 17]
    subset = tb.BestSubset(model, x, y=y, budget=budgets, **PRICED)
    errors, others = (subset(x) - y[:, None]).square().mean(0), [0, 1, 2, 3, 4, 5, 6, 8, 9]
    for run, budget in enumerate(budgets):
        sets = [{7, *some} for n in range(10) for some in itertools.combinations(others, n)]
        sets = [some for some in sets if bill(some) <= budget + 1e-9]
        fullest = [some for some in sets if not any(some < other for other in sets)]
        assert errors[run] == pytest.approx(min(error_of_fit(x, y, some) for some in fullest))


@BOTH
def test_the_cost_is_what_was_fetched_and_keeps_both_limits(task, predictor):
    x, _, model = task
    limited, bought = predictor(model, x, k=3, budget=16, **PRICED), [[] for _ in range(50)]
    limited.predict_by_fetching(lambda i, j: bought[i].extend(j) or x[i, j], range(50))
    assert all(7 in columns and len(columns) <= 4 and bill(columns) <= 16 for columns in bought)
    assert limited.costs(x[:50])[:, 0].tolist() == pytest.approx([*map(bill, bought)])
    assert limited.reads(x[:50])[:, 0].tolist() == [len(columns) - 1 for columns in bought]
    limited(x[:50])
    assert limited.cost.item() == pytest.approx(2 * sum(map(bill, bought)))


def test_early_exit_reads_what_is_cheap_first(task):
    x, _, model = task
    prices = torch.ones(11)
    plain = tb.EarlyExit(model, x, tolerance=0.01)
    prices[plain.columns[0, 0]] = 1000
    priced = tb.EarlyExit(model, x, tolerance=0.01, prices=prices)
    assert priced.columns[0, 0] != plain.columns[0, 0]
    assert priced.costs(x).mean() < 900


def test_states_of_every_format_open():
    for name in ("unversioned", "linear-format-1"):
        stored = load_file(Path(__file__).with_name(f"{name}.safetensors"))
        x, model = stored["expected.x"], torch.nn.Linear(4, 1)
        both = {"subset": tb.BestSubset(model, x, [1, 3]), "early": tb.EarlyExit(model, x, [2, 4])}
        state = {key: value for key, value in stored.items() if not key.startswith("expected")}
        torch.nn.ModuleDict(both).load_state_dict(state)
        assert both["subset"].attributes_read.tolist() == both["subset"].cost.tolist() == [15, 45]
        for kind, limited in both.items():
            torch.testing.assert_close(limited(x), stored[f"expected.{kind}"])


def test_a_refused_state_changes_nothing(task):
    x, _, model = task
    subset = tb.BestSubset(model, x, k=2)
    before = subset.state_dict()
    for state, message in [
        (tb.EarlyExit(model, x, k=2).state_dict(), "is of EarlyExit"),
        (tb.BestSubset(model, x, k=[1, 2]).state_dict(), "size mismatch"),
        (tb.BestSubset(torch.nn.Linear(3, 1), x[:, :3], 2).state_dict(), "n_features = 3"),
        (before | {"format_version": torch.tensor(9)}, "newer torchbudget"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            subset.load_state_dict(state)
        torch.testing.assert_close(subset.state_dict(), before)


@BOTH
@pytest.mark.parametrize("pair", [(-1, 1), (0, 1), (False, True), ("no", "yes")])
def test_two_classes_come_back_as_they_were_given(task, predictor, pair):
    x, signs, _ = task
    z, y = (x[:, :10] - 50) / x[:, :10].std(0), np.array(pair)[(signs > 0).long()]
    models = [LogisticRegression().fit(z, y)]
    if not isinstance(pair[0], str):
        models.append(tb.Ridge(10))
        models[1].learn(z, y)
    for model, given in itertools.product(models, (None, y)):
        limited = predictor(model, z, k=3, y=given)
        found, chances = np.asarray(limited.predict(z))[:, 0], limited.predict_proba(z)[:, 0]
        assert limited.classes == list(pair)
        assert (found == np.array(pair)[chances.argmax(1)]).all()
        assert (found == y).mean() > 0.8
        if given is not None:  # otherwise it is as sure as its model
            assert (found == y).mean() == pytest.approx(chances.amax(1).mean().item(), abs=0.04)


@BOTH
def test_a_new_budget_chooses_the_columns_again_even_after_saving(task, predictor, tmp_path):
    x, y, model = task
    tb.save(predictor(model, x, k=[1, 2], y=y), tmp_path / "saved")
    limited, fresh = tb.load(tmp_path / "saved").select(1), predictor(model, x, k=7, y=y)
    with pytest.raises(ValueError, match="k = -5"):
        limited.set_budget(k=-5)
    limited.set_budget(k=7)
    assert torch.equal(limited.columns, fresh.columns)
    assert (limited.predict(x) != fresh.predict(x)).double().mean() <= 0.004
    assert limited.reads(x).double().mean() <= 1.3 * fresh.reads(x).double().mean()


def test_states_of_format_1_with_names_classes_and_moments_open():
    stored = load_file(Path(__file__).with_name("classes-format-1.safetensors"))
    kinds = {
        "rows": tb.Acquirer,
        "learner": tb.Acquirer,
        "subset": tb.BestSubset,
        "early": tb.EarlyExit,
    }
    opened = {}
    for name, kind in kinds.items():
        state = {k.partition(".")[2]: v for k, v in stored.items() if k.startswith(f"{name}.")}
        opened[name] = kind.from_state_dict(state)
        assert torch.equal(opened[name].cost, state["cost"])
        found, expected = opened[name](stored["expected.x"]).float(), stored[f"expected.{name}"]
        if name == "rows":  # which are now in groups
            assert (found.argmax(2) == expected.argmax(2)).double().mean() > 0.85
        else:
            torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    assert opened["rows"].feature_names == list("abcd")
    assert opened["rows"].sizes.tolist() == [10] * 15
    with pytest.raises(ValueError, match="no moments"):
        opened["subset"].set_budget(k=1)


def test_states_of_format_3_open_and_predict_as_they_did():
    stored = load_file(Path(__file__).with_name("predictors-format-3.safetensors"))
    x = stored["expected.x"]
    frame = pd.DataFrame(x.numpy(), columns=["a", "b"]).assign(c="u")
    kinds = {"acquirer": tb.Acquirer, "subset": tb.BestSubset, "early": tb.EarlyExit}
    for name, kind in kinds.items():
        state = {k.partition(".")[2]: v for k, v in stored.items() if k.startswith(f"{name}.")}
        found = kind.from_state_dict(state).predict_proba(frame if name == "acquirer" else x)
        torch.testing.assert_close(found, stored[f"expected.{name}"], atol=1e-3, rtol=0)
