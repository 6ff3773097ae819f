import pandas as pd
import pytest
import torch

import torchbudget as tb

X = torch.randn(300, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
FRAME, Y = pd.DataFrame(X.numpy(), columns=["age", "scan", "chol", "sugar"]), X[:, 1] + X[:, 2]
PRICES = {"sugar": 2, "age": 1, "chol": 5, "scan": 900}
NAMED = {"panels": [(["chol", "sugar"], 3)], "free": ["age"], "budget": 50}
NUMBERED = {"prices": [1, 900, 5, 2], "panels": [([2, 3], 3)], "free": [0], "budget": 50}


@pytest.mark.parametrize(
    "prices", [PRICES, pd.Series(PRICES), {"chol": 5, "sugar": 2, "scan": 900}, [1, 900, 5, 2]]
)
def test_terms_are_matched_to_the_first_frame_by_name(prices, tmp_path):
    named = tb.AdaptiveMoments(4, prices=prices, **NAMED)
    numbered = tb.AdaptiveMoments(4, **NUMBERED)
    numbered.learn(X, Y)
    for rows in (slice(100), slice(100, None)):
        tb.save(named, tmp_path / "state")
        named = tb.load(tmp_path / "state")
        named.learn(FRAME[rows].iloc[:, :: -1 if rows.start else 1], Y[rows])
    assert named.cost == numbered.cost == 300 * 10
    assert named.weight[0, 1] == 0
    torch.testing.assert_close(named.weight, numbered.weight)
    twin = tb.AdaptiveMoments(4, prices=prices, **NAMED)
    twin.load_state_dict(named.state_dict())
    assert twin.ask() == named.ask() == [0, 2, 3]


def test_rows_with_no_names_are_in_the_order_of_the_prices_from_then_on():
    learner = tb.AdaptiveMoments(4, prices=pd.Series(PRICES), budget=50)
    row = FRAME[list(PRICES)].to_numpy()[0]
    learner.tell(row[learner.ask()], 0.5)
    learner.learn(FRAME, Y)
    assert learner.feature_names == list(PRICES)
    assert learner.cost == 301 * 8


def test_names_that_match_no_column_are_refused_before_any_change():
    learner = tb.AdaptiveMoments(4, prices=PRICES, **NAMED)
    with pytest.raises(ValueError, match=r"no price for \['mri'\] and has no column for \['scan'"):
        learner.learn(FRAME.rename(columns={"scan": "mri"}), Y)
    assert learner.feature_names is None
    assert learner.examples_seen == 0
    unnamed = tb.AdaptiveMoments(4, free=["chol"])
    for call in (unnamed.ask, lambda: unnamed.learn(X, Y)):
        with pytest.raises(ValueError, match="Start with a DataFrame"):
            call()
    unnamed.teach(FRAME[:0], [])
    assert 2 in unnamed.ask()
