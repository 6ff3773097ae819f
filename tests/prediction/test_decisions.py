"""The Acquirer with losses, looking ahead, and on the tables that people really have."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import torchbudget as tb

LOSSES = np.array([[0, 1000], [3000, 0]])


def right(tool, x, y):
    return (np.asarray(tool.predict(x)) == np.asarray(y)[:, None]).mean(0)


def total_cost(tool, x, y):
    predictions, _, _, costs = tool.outcome(x)
    return float((costs[:, 0] + tool.losses[y * 1, predictions[:, 0].long()]).mean())


@pytest.fixture(scope="module")
def clinic():
    """A free ward says who needs the scan, which is exact. In the others, few are ill."""
    random, n = np.random.default_rng(0), 600
    ward = random.choice(["cardiac", "eyes", "skin"], n)
    is_ill = random.random(n) < np.where(ward == "cardiac", 0.5, 0.02)
    frame = pd.DataFrame({"age": random.normal(60, 9, n), "scan": is_ill * 1.0, "ward": ward})
    frame.loc[::20, "age"] = np.nan
    y, prices = np.where(is_ill, "ill", "well"), pd.Series({"ward": 1, "scan": 200, "age": 30})
    losses = {"ill": {"well": 3000}, "well": {"ill": 1000}}
    return tb.Acquirer(frame, y, prices=prices, losses=losses), frame, y


def test_a_cheap_test_says_who_needs_a_dear_one(clinic):
    tool, frame, y = clinic
    assert (tool.classes, tool.losses.tolist()) == (["ill", "well"], [[0, 3000], [1000, 0]])
    assert tool.ask({}) == ["ward"]
    assert tool.ask({"ward": "cardiac"}) == ["scan"]
    assert tool.ask({"ward": "eyes"}) == tool.ask({"ward": "cardiac", "scan": 1}) == []
    assert tool.ask({"ward": "cardiac"}, empty=["scan"]) == []
    assert tool.ask(frame.iloc[0].mask([True] * 3)) == [2]
    assert tool.decision({"ward": "cardiac", "scan": 0}) == "well"
    assert tool.costs(frame)[:, 0].tolist() == np.where(frame["ward"] == "cardiac", 201, 1).tolist()
    assert right(tool, frame[["ward", "age", "scan"]], y) > 0.97


def test_the_decision_has_the_least_expected_loss_and_a_step_its_saving(clinic):
    tool = clinic[0]
    ill, well = tool.probabilities({"ward": "cardiac"}).tolist()
    assert tool.decision({}) == ("ill" if tool.probabilities({})[0] > 0.25 else "well")
    ward, scan = tool.explain({"ward": "cardiac", "scan": 1, "age": 50})
    assert tuple(ward)[:3] == ("ward", "cardiac", 1)
    assert len(scan) == 4
    assert scan.saving == pytest.approx(min(3000 * ill, 1000 * well), rel=0.1)
    assert ward.saving > ward.price


def test_an_unseen_category_is_an_empty_result_and_a_wrong_name_is_refused(clinic):
    with pytest.warns(UserWarning, match="'ward' holds ..mars.., which training never saw"):
        assert clinic[0].ask({"ward": "mars"}) == ["scan"]
    with pytest.raises(ValueError, match="no column 'wards'"):
        clinic[0].ask({"wards": "eyes"})
    with pytest.raises(ValueError, match="'age' must hold real numbers"):
        clinic[0].ask({"age": "old"})


def test_a_saved_tool_answers_by_the_same_names(clinic, tmp_path):
    tool, frame, _ = clinic
    tb.save(tool, tmp_path / "tool.safetensors")
    again = tb.load(tmp_path / "tool.safetensors")
    assert again.ask({"ward": "cardiac"}) == ["scan"]
    assert (again.predict(frame) == tool.predict(frame)).all()
    fetched = again.predict_by_fetching(lambda i, j: frame.iloc[i, j], range(5))
    torch.testing.assert_close(fetched, tool(frame[:5])[:, 0])
    assert again.costs(frame[:9], bought=["ward", "scan"]).sum() == 0
    again.set_budget(budget=100)
    assert again.costs(frame).max() <= 100 < tool.costs(frame).max()


@pytest.mark.long
def test_weak_tests_are_bought_together_when_no_two_could_change_the_decision():
    random = np.random.default_rng(0)
    y = random.random(1300) < 0.08
    x = random.normal(size=(1300, 12)) + 0.6 * y[:, None]
    tool = tb.Acquirer(x[:1000], y[:1000], losses=[[0, 1000], [1000, 0]])
    x, y = x[1000:], y[1000:]
    best_with_all = 0.6 * (x - 0.3).sum(1) > math.log(0.92 / 0.08)
    assert total_cost(tool, x, y) < 1000 * y.mean()
    assert total_cost(tool, x, y) < 1.1 * (12 + 1000 * (best_with_all != y).mean())


def test_an_exclusive_or_is_found_among_twelve_columns():
    x = np.random.default_rng(0).normal(size=(800, 12))
    y = (x[:, 3] > 0) ^ (x[:, 8] > 0)
    assert right(tb.Acquirer(x[:600], y[:600], k=2), x[600:], y[600:]) > 0.9


def test_a_rare_class_is_found_though_the_prior_is_sure_enough():
    random = np.random.default_rng(0)
    y, x = random.random(900) < 0.03, random.normal(size=(900, 3))
    x[:, 2] += 8 * y
    tool = tb.Acquirer(x[:600], y[:600], confidence=0.95)
    assert right(tool, x[600:][y[600:]], y[600:][y[600:]]) == 1
    assert tool.reads(x[600:]).double().mean() < 1.3


@pytest.mark.parametrize("dtype", [float, "category"])
def test_forty_unordered_codes_are_one_purchase(dtype):
    random = np.random.default_rng(0)
    codes = random.integers(40, size=1500)
    y = (random.permutation(40) < 20)[codes] ^ (random.random(1500) < 0.05)
    frame = pd.DataFrame({"noise": random.normal(size=1500), "code": pd.Series(codes, dtype=dtype)})
    assert right(tb.Acquirer(frame[:1000], y[:1000], k=1), frame[1000:], y[1000:]) > 0.92


def test_a_gain_allows_for_the_chance_of_no_result():
    random = np.random.default_rng(0)
    y = random.random(600) < 0.5
    x = random.normal(size=(600, 2)) + y[:, None] * [6, 1]
    x[random.random(600) < 0.9, 0] = np.nan
    assert tb.Acquirer(x, y, k=1).ask([math.nan] * 2) == [1]


def test_a_huge_price_that_was_paid_before_swallows_no_other():
    x = np.random.default_rng(0).normal(size=(60, 3))
    tool = tb.Acquirer(x, x.sum(1) > 0, prices=[1e17, 1, 2])
    assert tool.costs(x[0], [0]) == sum(step.price for step in tool.explain(x[0], [0])) == 3


def test_a_quantity_is_read_adaptively():
    x = np.random.default_rng(0).normal(size=(700, 4))
    y = 1000 + np.where(x[:, 0] > 0, x[:, 1], x[:, 2]) + 2 * np.sign(x[:, 0])
    tool = tb.Acquirer(x[:500], y[:500], k=2)
    errors = tool.predict(x[500:])[:, 0].numpy() - y[500:]
    assert np.mean(errors**2) < 0.35  # any two fixed columns leave 0.5
    assert tool.classes is None
    assert tool.explain(x[0])[-1].probabilities == pytest.approx(tool(x[0]).item())
    for call in (lambda: tool.predict_proba(x), lambda: tool.set_budget(confidence=0.9)):
        with pytest.raises(ValueError, match="quantity"):
            call()


@pytest.mark.long
def test_a_linear_quantity_is_as_exact_as_least_squares():
    x = np.random.default_rng(0).normal(size=(300, 4))
    y = x @ [3, 0, -2, 1]
    found = tb.Acquirer(x[:200], y[:200], k=3).predict(x[200:])[:, 0]
    np.testing.assert_allclose(found, y[200:], atol=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"losses": [[0, 1, 1], [1, 0, 1]]}, "2 × 2"),
        ({"losses": [0, 1]}, "2 × 2"),
        ({"losses": [[0, -1], [1, 0]]}, "negative"),
        ({"losses": [[0, math.nan], [1, 0]]}, "missing"),
        ({"losses": LOSSES, "task": "regression"}, "for classes"),
        ({"task": "ranking"}, "task"),
        ({"x": pd.DataFrame({"a": [*map(str, range(29)), "?"]})}, "numbers as text such as '.'"),
    ],
)
def test_what_cannot_be_meant_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        tb.Acquirer(**{"x": np.eye(30), "y": np.arange(30) % 2} | change)


def test_the_state_holds_no_row_and_no_rare_word():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(200, 3)), columns=list("abc"))
    y = np.where(frame["a"] * frame["b"] > 1, "high", "low").astype(object)
    frame["job"], y[7] = random.choice(["nurse", "cook"], 200), "alone"
    frame.loc[3, "job"], frame.loc[7, "c"] = "astronaut", 1e3
    tool = tb.Acquirer(frame, y)
    state, cells = tool.state_dict(), torch.tensor(frame[list("abc")].to_numpy()).flatten()
    numbers = torch.cat([part.flatten() for part in state.values() if part.is_floating_point()])
    assert not torch.isclose(numbers[:, None], cells, rtol=1e-7, atol=0).any()
    assert b"astronaut" not in bytes(state["categories"].tolist())
    # The class of one row has a group, but nothing of that row is in it.
    assert state["sizes"][0] == 1
    assert not state["counts"][0].any()
    assert state["sizes"][1:].min() >= 10


@pytest.mark.long
def test_probabilities_hold_at_any_number_of_reads():
    # Chance alone puts one such table's gap about two points off, so this takes the mean of four.
    gaps = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        y = random.integers(3, size=4000)
        shared = random.standard_t(4, size=(4000, 8)) + random.normal(size=(3, 8))[y] / 2
        x = shared.repeat(10, 1) + random.normal(size=(4000, 80))
        tool = tb.Acquirer(x[:2000], y[:2000], k=[1, 3, 10, 40, 80])
        sureness, guess = tool.predict_proba(x[2000:]).max(2)
        gaps.append(sureness.mean(0).numpy() - (guess.numpy() == y[2000:, None]).mean(0))
    assert np.abs(np.mean(gaps, 0)).max() < 0.03
