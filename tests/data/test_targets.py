"""One rule says what a target is, and a sweep's directory keeps the rule that it was made with."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes

from torchbudget.data import SOURCES, DataError, load
from torchbudget.data.split import stream_order
from torchbudget.data.targets import decide_target

ASKS = "asks"


def table(labels):
    return "a,y\n" + "".join(f"{i % 7},{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "none", "few", "from_zero"),
    [
        (["cat", "dog", "fox"] * 5, 3, 3, 3),
        (torch.tensor([True, False]), 2, 2, 2),
        (np.array([[0.3], [7.5], [0.3]]), 2, 2, 2),
        (pd.Series([5, 7, 9], dtype="category"), 3, 3, 3),
        ([0.5, 1, 2], None, None, None),
        (range(0, 4000, 100), None, None, None),
        (torch.arange(60) % 3, ASKS, 3, 3),
        (np.arange(40) % 25 + 1, ASKS, 25, ASKS),
        (np.arange(350) % 35, ASKS, ASKS, 35),
        (load_diabetes().target, ASKS, ASKS, ASKS),
        (["1.1", "1.10", "2.1"] * 3, 3, 3, 3),
        (["1.1", "1.10", "2.1"], ASKS, ASKS, ASKS),
        ([f"{i / 10}" for i in range(50)] + ["1.10"], None, None, None),
        (["1", "1.0", "+1", "2"], 2, 2, 2),
        (["007", "7"], 2, 2, 2),
        (["caf\u00e9", "cafe\u0301", "tea"], 2, 2, 2),
    ],
)
def test_each_way_in_differs_only_for_whole_numbers(labels, none, few, from_zero):
    for numbered, expected in (("none", none), ("few", few), ("from zero", from_zero)):
        if expected == ASKS:
            with pytest.raises(DataError, match="--classes or --regression"):
                decide_target(labels, numbered=numbered, keys=("--classes", "--regression"))
        else:
            assert (len(decide_target(labels, numbered=numbered).names) or None) == expected


def test_classes_keep_their_type_and_order_and_a_gap_is_no_class():
    target = decide_target(pd.Series([10, None, 9, 2], dtype="Int64"), "multiclass")
    assert target.classes.tolist() == [2, 9, 10]
    np.testing.assert_array_equal(target.y, [2, np.nan, 1, 0])
    assert decide_target(["10", "9", "2"], "multiclass").names == ("2", "9", "10")
    with pytest.raises(DataError, match='holds text: "lost"'):
        decide_target([*map(str, np.arange(9) / 4), "lost"])


def test_a_files_labels_are_their_texts(read):
    data = read(table(["1.1", "1.10", "1.2"] * 4), target="y")
    assert (data.class_names, data.y[:3].tolist()) == (("1.1", "1.10", "1.2"), [0, 1, 2])
    assert read(table(["1.1", "1.10"]), target="y", positive="1.1").y.tolist() == [1, -1]
    assert read(table(["0.50", "1.25", "2.00"]), target="y").y.tolist() == [0.5, 1.25, 2]


@pytest.mark.parametrize(
    ("labels", "for_samplers", "task", "names"),
    [
        (["cat", "dog", "fox"], False, "binary", ("cat, dog", "fox")),
        (["cat", "dog", "fox"], True, "multiclass", ("cat", "dog", "fox")),
        ([0, 1, 2], False, "regression", ()),
        (["1.1", "1.10", "2.50"], True, "binary", ("1.1", "2.5")),
    ],
)
def test_the_rules_of_the_first_release(write, labels, for_samplers, task, names):
    source = SOURCES["file"](path=write(table(labels * 5)), target="y")
    data = source.under(1).load(for_samplers=for_samplers)
    assert (data.task, data.class_names, data.scale_is_unpaid) == (task, names, False)
    assert source.under(1).columns() == source.columns()


def test_the_f1_that_counts_is_the_rarer_or_the_named_class(read):
    content = table(["fraud"] + ["ok"] * 9)
    assert read(content, target="y").class_of_interest == -1
    assert read(content, target="y", positive="ok").class_of_interest == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_sorted_rows_come_in_the_seeds_order(write, sparse):
    path = write("".join(f"{int(i >= 20)} 1:{i + 1}\n" for i in range(40)), "a.svm")
    data = load("file", 3, path=path, test_fraction=0, standardize=False, sparse=sparse)
    order = stream_order(40, 3)
    assert data.x.to_dense()[:, 0].tolist() == (order + 1).tolist()
    assert data.y.tolist() == np.where(order >= 20, 1, -1).tolist()


def test_a_sweep_is_told_of_a_scale_that_its_spec_did_not_ask_for(write):
    keys = {"path": write(table("ab" * 7)), "target": "y"}
    assert SOURCES["file"](**keys).load().scale_is_unpaid
    for asked in ({"standardize": True}, {"normalize": True}):
        data = SOURCES["file"](**keys, **asked).load()
        assert (data.scale_is_unpaid, "outside the attribute" in data.notes[-1]) == (False, True)
