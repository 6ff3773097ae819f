import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch
from safetensors.torch import load, load_file, save

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda
from torchbudget.prediction.acquirer import (
    bins,
    fitting,
    gaussian,
    goals,
    grouping,
    groups,
    lone,
    moments,
    walk,
)

PRICED = {
    "prices": [0.1, 0.2, 7, 3, 1, 1, 1, 1],
    "panels": [([2, 3], 5), ([3, 4, 5], 0.5)],
    "free": [6],
}


def bill(columns):
    paid = set(columns) - {6}
    fees = sum(fee for some, fee in PRICED["panels"] if paid & set(some))
    return sum(PRICED["prices"][column] for column in paid) + fees


def switch(n, seed):
    """Column 0 says whether column 1 or 2 holds the class, and the last is constant."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 8, generator=generator, dtype=torch.float64)
    x[:, :3] += 3 * x[:, :3].sign()
    x[:, 7] = 5
    return x, torch.where(x[:, 0] > 0, x[:, 1] > 0, 2 * (x[:, 2] > 0))


@pytest.fixture(scope="module")
def rows():
    return switch(60, 1)


@pytest.fixture(scope="module")
def plain():
    return tb.Acquirer(*switch(600, 0), k=[0, 2, 4, None, None], confidence=[None] * 4 + [0.95])


@pytest.fixture(scope="module")
def blobs():
    """A few noisy rows of three classes, with both models made to take part."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(200) % 3
    x = torch.randn(200, 8, generator=generator, dtype=torch.float64)
    x += torch.randn(3, 8, generator=generator)[y] / 2
    x[:, 1] *= 0.1 + y
    limits = {"k": [None, None, None, 2, None], "budget": [0, 0.3, 9, 14, 14]}
    acquirer = tb.Acquirer(x[:150], y[:150], **limits, confidence=[None] * 4 + [0.8], **PRICED)
    assert 0 < acquirer.blend < 1
    return acquirer, x[150:]


def fetched(acquirer, x):
    bought = [[] for _ in x]
    found = acquirer.predict_by_fetching(lambda i, j: bought[i].extend(j) or x[i, j], range(len(x)))
    return found, bought


def test_the_next_read_follows_from_the_last(plain, rows):
    x, y = rows
    probabilities = plain(x)
    assert probabilities.shape == (60, 5, 3)
    assert (probabilities[:, 1:].argmax(2) == y[:, None]).all()
    torch.testing.assert_close(probabilities.sum(2), torch.ones(60, 5, dtype=torch.float64))
    assert probabilities[0, 0].tolist() == pytest.approx([0.5, 0.25, 0.25], abs=0.05)
    assert fetched(plain.select(1), x[:9])[1] == [[0, 1 if row[0] > 0 else 2] for row in x[:9]]
    assert plain.reads(x).unique(dim=0).tolist() == [[0, 2, 4, 7, 2]]
    assert plain(x[0]).shape == (5, 3)
    assert plain(x[:0]).shape == (0, 5, 3)


@pytest.mark.parametrize("run", range(5))
def test_every_way_of_reading_agrees_keeps_the_limits_and_sees_only_paid_cells(blobs, run):
    acquirer, x = blobs[0].select(run), blobs[1][:6].clone()
    x[::2, 3] = x[::3, 0] = x[5, 6] = torch.nan
    before = acquirer.attributes_read.item(), acquirer.cost.item()
    found, bought = fetched(acquirer, x)
    reads, bills = [len(columns) - 1 for columns in bought], [*map(bill, bought)]
    assert all(len(set(columns)) == len(columns) and columns[0] == 6 for columns in bought)
    assert max(reads) <= acquirer.k
    assert max(bills) <= acquirer.budget + 1e-12
    assert (acquirer.costs(x) <= acquirer.budget).all()
    assert acquirer.reads(x)[:, 0].tolist() == reads
    assert acquirer.costs(x)[:, 0].tolist() == pytest.approx(bills)
    blinded = torch.full_like(x, torch.inf)
    for i, columns in enumerate(bought):
        blinded[i, columns] = x[i, columns]
        row, empty, asked = torch.full((8,), torch.nan, dtype=x.dtype), [], []
        while wanted := acquirer.ask(row, empty):
            row[wanted], asked = x[i, wanted], asked + wanted
            empty += [column for column in wanted if x[i, column].isnan()]
        steps = acquirer.explain(x[i])
        assert asked == columns == [step.column for step in steps]
        assert sum(step.price for step in steps) == pytest.approx(bills[i])
        assert steps[-1].probabilities == pytest.approx(found[i].tolist())
        torch.testing.assert_close(acquirer.probabilities(row), found[i])
    torch.testing.assert_close(acquirer(blinded)[:, 0], found)
    torch.testing.assert_close(blobs[0](x)[:, run], found)
    assert acquirer.attributes_read - before[0] == 2 * sum(reads)
    assert acquirer.cost.item() - before[1] == pytest.approx(2 * sum(bills))


def test_a_budget_is_spent_to_the_cent(blobs):
    acquirer, x = blobs
    assert acquirer.costs(x)[:, :2].unique(dim=0).tolist() == [[0, 0.3]]


def test_it_stops_at_the_first_read_that_makes_it_confident(blobs):
    acquirer, x = blobs[0].select(4), blobs[1][:20]
    sureness = [[max(step.probabilities) for step in acquirer.explain(row)] for row in x]
    assert all(max(steps[:-1], default=0) < 0.8 for steps in sureness)
    assert any(steps[-1] >= 0.8 and len(steps) < 4 for steps in sureness)


def test_it_starts_from_what_is_bought(plain, rows):
    x, acquirer = rows[0], plain.select(1)
    row = torch.full((8,), torch.nan)
    row[0] = -4
    assert acquirer.ask(row) == [2]
    assert acquirer.ask(row, empty=[2]) == []
    bought = torch.zeros_like(x, dtype=torch.bool)
    bought[:20, 0] = bought[20:40, 3:6] = True
    assert acquirer.reads(x, bought)[:, 0].tolist() == [1] * 20 + [0] * 20 + [2] * 20
    assert torch.equal(acquirer.costs(x, bought), acquirer.reads(x, bought).double())
    torch.testing.assert_close(acquirer(x, [0]), acquirer(x))
    assert [step.price for step in acquirer.explain(x[0], [0])] == [0, 1]


def test_a_cheap_copy_is_preferred_and_room_is_kept_for_a_dear_test():
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(400) % 2
    x = torch.randn(400, 4, generator=generator) + y[:, None] * torch.tensor([0.5, 0.5, 4, 0])
    x[:, 3] = x[:, 2]
    acquirer = tb.Acquirer(x, y, prices=[1, 1, 500, 100], budget=[100, 1000], confidence=0.9)
    assert acquirer.select(0).ask(x[0] * torch.nan) == [3]
    assert acquirer.costs(x)[:, 1].median() <= 102


def test_units_offsets_gaps_and_the_form_of_the_input_do_not_matter(rows):
    (x, y), (x_test, y_test) = switch(200, 0), rows
    y, y_test = y.clamp(max=1), y_test.clamp(max=1)
    x[::7, 1] = x[:, 5] = torch.nan
    expected = tb.Acquirer(x, y, k=3)(x_test)
    assert (expected[:, 0].argmax(1) == y_test).double().mean() > 0.9
    scale = torch.logspace(-2, 5, 8, dtype=torch.float64)
    moved = tb.Acquirer(
        scipy.sparse.csr_array(x * scale + 1.7e9), (2 * y - 1).tolist(), k=3
    ).float()
    torch.testing.assert_close(moved((x_test * scale + 1.7e9).numpy()), expected, atol=1e-4, rtol=0)


def test_two_rows_and_a_class_with_none_are_enough():
    acquirer = tb.Acquirer([[0, 1], [1, 1]], [0, 2])
    assert acquirer([[0, 1], [1, 1]])[:, 0].argmax(1).tolist() == [0, 2]
    assert tb.Acquirer([[1], [1], [1]], [0, 1, 1]).reads([[1]]) == 0


def test_a_frequent_value_has_a_bin_to_itself_at_either_end():
    column = torch.cat([torch.zeros(700), torch.arange(1.0, 301)])
    x = torch.stack([column, -column, column.clamp(max=1), column.clamp(max=3)], 1)
    ordered = x.T.sort().values.numpy()
    edges = bins.as_edges([bins.edges_at(each, bins.even_cuts(each, 4), 5) for each in ordered])
    found = bins.to_bins(x, edges).T
    counts = [each.bincount().tolist() for each in found]
    assert counts == [[701, 99, 100, 100], [100, 100, 99, 701], [700, 300], [701, 299]]


def impurity(joint):
    """Return the impurity of class weights [..., classes], times their sum."""
    total = joint.sum(-1)
    if joint.shape[-1] == 2:
        return 2 * joint.prod(-1) / total
    return total * scipy.stats.entropy(joint, axis=-1)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("summed_up_to", "tolerance"), [(2**20, 0.01), (0, 0.1)])
def test_the_groups_match_a_plain_sum(n_classes, summed_up_to, tolerance, monkeypatch):
    monkeypatch.setattr(groups, "_SUMMED_UP_TO", summed_up_to)
    x, y = switch(300, 0)
    rows = grouping.Rows(x, y.clamp(max=n_classes - 1), n_classes, None, torch.zeros(8).bool())
    edges, sums = grouping.Grouping(rows).sums(4)
    model = groups.Groups(sums, edges, groups.Smoothing(overlap=0.25))
    read = model.outcomes.of(
        torch.tensor([0, 4, 5]), x[9, [0, 4, 5]] * torch.tensor([1, 1, math.nan])
    )
    surprise = model.start()
    for outcome in read:
        surprise = model.observe(surprise, outcome[None])
    probabilities, running = model.weigh(surprise, torch.tensor([2]))
    stakes = goals.stakes_at(probabilities, None, n_classes)
    gains = model.outcomes.by_column(stakes.worth(model.forecast(running, stakes, 3)))

    chances, columns = model.chances.double().numpy(), np.eye(8)[model.outcomes.column]
    np.testing.assert_allclose((chances @ columns)[:, :7], 1, atol=2e-3)
    weights = sums.sizes.numpy() * chances[:, read[:2]].prod(1) ** (1 / 1.25)
    by_class = np.eye(n_classes).repeat(sums.n_groups, 0) * weights[:, None] / weights.sum()
    expected = impurity(by_class.sum(0)) - (impurity(chances.T @ by_class) @ columns)[:7]
    np.testing.assert_allclose(probabilities[0], by_class.sum(0), atol=0.002)
    np.testing.assert_allclose(gains[0, :7], expected, atol=tolerance * expected.max())


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_row_alone_reads_as_it_does_among_many_where_groups_are_drawn(n_classes, monkeypatch):
    monkeypatch.setattr(groups, "_SUMMED_UP_TO", 0)
    generator, y = torch.Generator().manual_seed(0), torch.arange(230) % n_classes
    x = torch.randn(230, 16, generator=generator) + torch.randn(5, 16, generator=generator)[y] / 2
    x[::7, 3] = torch.nan
    monkeypatch.setattr(fitting, "_BLENDS", {0.0: 9.0, 1.0: 1.0})
    acquirer = tb.Acquirer(x[:200], y[:200], k=14)
    assert type(acquirer._lone()) is not lone.Lone
    torch.testing.assert_close(fetched(acquirer, x[200:])[0].float(), acquirer(x[200:])[:, 0])


@pytest.mark.parametrize("spread", [0, 1])
def test_overlapping_groups_differ_by_ten_rows_or_not_at_all(spread):
    points = spread * torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    group = points[:, 0].argsort(stable=True).argsort() // 10
    nearest = grouping.neighbourhoods(points, group)
    members = torch.cat([torch.eye(30)[group].T, torch.zeros(90, 300).scatter_(1, nearest, 1)])
    apart = torch.cdist(members, members, p=1)
    assert (members.sum(1) == 10).all()
    assert ((apart == 0) | (apart >= 10)).all()


def test_the_gaussian_matches_its_densities(blobs):
    x = blobs[1][0]
    fitted = moments.of_classes(blobs[1], torch.arange(50) % 3, 3)
    model, read = gaussian.Gaussian(fitted, 8), [5, 2, 7]
    nodes, x = model.start(), x.clamp(*fitted.limits)
    for column in [*read, 2]:
        nodes = model.observe(nodes, torch.tensor([column]), x[[column]])
    within = fitted.within[read][:, read]
    densities = [
        scipy.stats.multivariate_normal(m[read], within).pdf(x[read]) for m in fitted.means
    ]
    expected = fitted.shares * torch.tensor(densities)
    for found in (model.probabilities(nodes), model.at_once(torch.tensor(read), x[None, read])):
        torch.testing.assert_close(found[0], expected / expected.sum())


def test_the_size_of_a_batch_of_nodes_changes_nothing(plain, blobs, rows, monkeypatch):
    cases = (plain, rows[0][:20]), (blobs[0], blobs[1][:10])
    expected = [acquirer(x) for acquirer, x in cases]
    monkeypatch.setitem(walk._BYTES_AT_A_TIME, "cpu", 20_000)
    torch.testing.assert_close([acquirer(x) for acquirer, x in cases], expected)


def test_it_saves_as_plain_tensors(plain, blobs):
    acquirer, x = blobs
    state, other = load(save(acquirer.state_dict())), copy.deepcopy(plain)
    other(x)
    other.load_state_dict(state)
    for again in (other, tb.Acquirer.from_state_dict(state), pickle.loads(pickle.dumps(acquirer))):
        assert torch.equal(again.cost, state["cost"])
        assert torch.equal(again(x), acquirer.select(range(5))(x))
    with pytest.raises(RuntimeError, match="size mismatch"):
        plain.select(0).load_state_dict(state)
    with pytest.raises(RuntimeError, match="of Ridge"):
        tb.Acquirer.from_state_dict(tb.Ridge(8).state_dict())


def test_a_state_of_format_1_opens():
    acquirer = tb.Acquirer.from_state_dict(
        load_file(Path(__file__).with_name("acquirer-format-1.safetensors"))
    )
    x = torch.tensor([[-2.0, 0, 0], [2, 0, 0]])
    assert acquirer(x)[:, 0].argmax(1).tolist() == [0, 1]
    assert acquirer.budget.tolist() == [5]


@pytest.mark.parametrize("summed_up_to", [2**20, 0])
def test_it_fits_and_runs_on_a_card(blobs, summed_up_to, monkeypatch):
    monkeypatch.setattr(groups, "_SUMMED_UP_TO", summed_up_to)
    acquirer, x = copy.deepcopy(blobs[0]).select(4), blobs[1][:4]
    expected = acquirer(x), acquirer.ask(x[0] * math.nan), fetched(acquirer, x[:1])[0]
    with simulated_cuda(reverses_ties=True):
        acquirer.to("cuda")
        found = acquirer(x), acquirer.ask(x[0] * math.nan), fetched(acquirer, x[:1])[0]
        assert found[0].is_cuda
        torch.testing.assert_close((found[0].cpu(), found[1], found[2].cpu()), expected)
        assert len(acquirer.explain(x[0], [1])) > 1
        if not summed_up_to:
            assert tb.Acquirer(x[:2, :1].cuda(), [0, 1]).reads(x[:, :1]).is_cuda


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "needs y"),
        ({"y": [1, 4, 6]}, 'task = "regression"'),
        ({"y": [0, None, 1]}, "missing .* in row 1"),
        ({"k": -5}, "k = -5"),
        ({"y": [1, 1, 1]}, "two classes or more"),
        ({"y": [0, 1]}, "x has 3 rows"),
        ({"x": [[0], [math.inf], [1]]}, r"inf at \[1, 0\]"),
        ({"x": [0, 1, 2]}, r"\[rows, features\]"),
        ({"confidence": 90}, "confidence = 90"),
        ({"budget": -1}, "budget = -1"),
        ({"k": [1, 2], "budget": [1, 2, 3]}, "lengths"),
        ({"prices": [1, 2]}, "one price for each"),
    ],
)
def test_a_bad_fit_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        tb.Acquirer(**{"x": [[0], [1], [2]], "y": [0, 1, 1]} | change)


def test_a_bad_call_is_named(plain, rows):
    one, x = plain.select(1), rows[0]
    for call, message in [
        (lambda: plain.ask(x[0]), "for one run"),
        (lambda: one.ask(x), "one row of 8 features"),
        (lambda: one.ask(x[0], empty=[8]), "8 is not one"),
        (lambda: one(x[:, :3]), "8 features"),
        (lambda: one(x, x[:2] > 0), "bought has shape"),
        (lambda: one(x * math.inf), "row 0, column 0 is infinite"),
        (lambda: one.predict_by_fetching(lambda i, j: [1, 2], [0]), "expected 1 values"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
