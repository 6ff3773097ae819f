"""Prices by a table's own column names, gaps, and several classes on one set of reads."""

from pathlib import Path

import numpy as np
import pytest

from torchbudget.core.settings import SettingError
from torchbudget.sweep import SweepError
from torchbudget.sweep.spec import prices

COLUMNS = {"age": range(1), "Chest pain": range(1, 4), "chol": range(4, 5), "fbs": range(5, 6)}


def by_number(**keys):
    settings = {key: prices.as_setting(key, value) for key, value in keys.items()}
    return prices.as_arguments(settings, COLUMNS, 6)


def test_names_become_numbers_and_a_question_one_purchase():
    found = by_number(
        prices={"chest pain": 2, "chol": 5}, panels=[[["chol", 5], 2.1]], free=["age"]
    )
    assert found["prices"] == [0, 0, 0, 0, 5, 0]
    assert found["panels"] == [([4, 5], 2.1), ([1, 2, 3], 2)]
    assert found["free"] == [0]
    assert by_number(prices=[1] * 6, free=[0, 2]) == {"prices": (1,) * 6, "free": [0, 2]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prices": {"age": 1, "chol": 1, "fbs": 1}}, 'no price for "Chest pain"'),
        ({"free": ["agee"]}, 'no column "agee".*Did you mean age'),
        ({"panels": [["chol", "fbs"], 2.1]}, r"a list of \[columns, fee\]"),
        ({"prices": {"age": "cheap"}}, "a table by column"),
    ],
)
def test_a_wrong_price_list_is_named(keys, message):
    with pytest.raises(SettingError, match=message):
        by_number(**keys)


def test_price_keys_are_axes_only_when_nested():
    panel = [["chol", "fbs"], 2.1]
    single = {"prices": {"age": 1}, "free": ["age", "fbs"], "panels": [panel, panel]}
    for key, value in single.items():
        assert not prices.is_axis(key, value)
        assert prices.is_axis(key, [value, "none"])


@pytest.fixture
def clinic():
    random = np.random.default_rng(0)
    rows = ["age,pain,chol,ill"]
    for age, pain, chol in zip(*random.integers(3, size=(3, 200)), strict=True):
        rows.append(f"{age},{'abc'[pain]},{chol or ''},{'xyz'[pain]}")
    Path("clinic.csv").write_text("\n".join(rows))
    return {"source": "file", "path": "clinic.csv", "target": "ill", "missing": "keep"}


def test_a_learner_that_cannot_skip_gaps_is_refused(sweep, clinic):
    with pytest.raises(SweepError, match=r"learners\[0\]: aer cannot learn from the gaps"):
        sweep({"data": clinic, "learners": [{"name": "aer"}]})


def test_a_priced_table_with_gaps_and_three_classes(sweep, clinic):
    learner = {"name": "adaptive-moments", "k": "none", "budget": [1, 6], "empty": "skip"}
    learner |= {"prices": {"pain": 5, "chol": 1}, "free": ["age"]}
    poor, rich = sweep(
        {"data": clinic | {"task": "multiclass"}, "learners": [learner]}
    ).itertuples()
    assert (poor.cost, rich.cost) == (poor.examples_seen, 6 * rich.examples_seen)
    assert poor.test_error > 0.4
    assert rich.test_error == 0
    assert rich.test_mse < 0.01 < poor.test_mse < 1.1


def test_images_of_ten_classes_share_their_reads(sweep):
    spec = {"data": {"source": "digits", "task": "multiclass"}}
    [run] = sweep(spec | {"learners": [{"name": "adaptive-moments", "k": 16}]}).itertuples()
    assert run.attributes_read == 16 * run.examples_seen
    assert run.test_error < 0.2
