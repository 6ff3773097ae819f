import itertools

import numpy as np
import pytest
import torch

from torchbudget.core.prices import price_list, within
from torchbudget.core.settings import SettingError

PRICES, PANELS = [1, 2, 4, 8, 16], [([0, 1], 100), ([1, 2, 3], 1000)]


def test_a_bill_has_each_price_and_each_opened_panel_once():
    listed = price_list(5, PRICES, PANELS, free=[3])
    for bought in itertools.product([False, True], repeat=5):
        paid = {column for column in range(5) if bought[column]} - {3}
        bill = sum(PRICES[c] for c in paid) + sum(fee for some, fee in PANELS if paid & set(some))
        mask = torch.tensor(bought)
        assert listed.bill(mask) == bill
        with_one_more = listed.bill(mask | torch.eye(5, dtype=torch.bool))
        assert torch.equal(listed.next_prices(mask)[~mask], (with_one_more - bill)[~mask])


def test_arrays_and_ranges_name_columns_too():
    panels = [(np.array([0, 1]), np.float64(100)), (range(1, 4), torch.tensor(1000))]
    found, expected = price_list(5, PRICES, panels, torch.tensor([3])), (PRICES, PANELS, [3])
    torch.testing.assert_close(found, price_list(5, *expected))


def test_rounding_does_not_push_a_bill_over_its_budget():
    bill = price_list(2, [0.1, 0.2]).bill(torch.tensor([True, True]))
    assert bill > 0.3
    assert within(bill, 0.3)
    assert not within(bill, 0.3 - 1e-12)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"panels": ([0, 1], 2)}, r"list of \(columns, fee\)"),
        ({"panels": [(2, [0, 1])]}, "list of numbers"),
        ({"panels": [([0, 5], 2)]}, "from 0 to 4, so 5 is not one"),
        ({"panels": [([0], -1)]}, "a fee must be"),
        ({"panels": [([0], float("nan"))]}, "a fee must be"),
        ({"free": [-1]}, "-1 is not one"),
        ({"free": [True, False]}, "True is not one"),
        ({"free": ["age"]}, "'age' is not one"),
        ({"free": 0}, "list of numbers"),
    ],
)
def test_a_bad_price_list_is_named(given, message):
    with pytest.raises(SettingError, match=message):
        price_list(5, **given)
