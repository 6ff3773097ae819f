import gzip
import io

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import StandardScaler, normalize

from torchbudget.data import SOURCES, DataError, load

GAPS = "sick,age,chol\n1,50,\n0,?,200\n"
GRADES = "a,grade\n1,10\n2,2\n3,9\n4,2\n"
FRUIT = "a,fruit\n1,pear\n2,apple\n3,fig\n4,apple\n"


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def test_gaps_are_an_error_or_follow_the_policy(read):
    with pytest.raises(DataError, match=r'line 2, column "chol".*missing = '):
        read(GAPS, target="sick")
    more = GAPS + "1,10,100\n0,12,NA\n0,14,120\n?,1,1\n"
    assert read(more, target="sick", missing="drop").x.tolist() == [[10, 100], [14, 120]]
    for policy, filled in (("mean", [[50, 140], [21.5, 200]]), ("median", [[50, 120], [13, 200]])):
        data = read(more, target="sick", missing=policy)
        assert data.x[:2].tolist() == filled
        assert "1 of 6 rows have no target" in data.notes[0]


@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
def test_an_empty_target_column_is_named(read, missing):
    with pytest.raises(DataError, match='column "sick": no row has a target'):
        read("sick,age\n,50\n,61\n", target="sick", missing=missing)


def test_gaps_can_be_kept_for_attribute_learners(read, write):
    content, test = "a,b,y\n1,,0\n,red,1\n3,blue,1\n", write("a,b,y\n,,1\n", "test.csv")
    keys = {"target": "y", "missing": "keep", "test_path": test}
    data = read(content, **keys)
    np.testing.assert_array_equal(data.x, [[1, np.nan, np.nan], [np.nan, 0, 1], [3, 1, 0]])
    assert data.x_test[0].tolist() == data.fill.tolist() == [2, 0.5, 0.5]
    assert data.features_by_column == {"a": range(1), "b": range(1, 3)}
    assert read(content, **keys, for_samplers=True).x[0].tolist() == [1, 0.5, 0.5]


def test_a_number_can_stand_for_a_gap(read):
    data = read("a,y\n-999.0,1\n4,0\n", target="y", missing="mean", missing_values=[-999])
    assert data.x.tolist() == [[4], [4]]


def test_test_rows_are_matched_by_name_and_fit_nothing(read, write):
    test = write("Y;extra;B;a\n1;x;red;\n0;x;green;1000\n", "test.csv")
    data = read("a,b,y\n1,red,0\n3,blue,1\n", target="y", test_path=test, missing="mean")
    assert data.feature_names == ("a", "b=blue", "b=green", "b=red")
    assert data.x_test.tolist() == [[2, 0, 0, 1], [1000, 0, 1, 0]]
    assert not SOURCES["file"](path="a", test_path=test).splits_by_seed


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("fruit\tb\nfig\t1\n", 'lack these columns: "a"'),
        ("a,fruit\n1,kiwi\n", 'no training row has: "kiwi"'),
        ("a,fruit\n1,fig\nx,fig\n", r'test\.csv, line 3, column "a"'),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(read, write, test, message):
    with pytest.raises(DataError, match=message):
        read(FRUIT, target="fruit", test_path=write(test, "test.csv"))


def test_each_family_gets_its_preparation(write):
    values = np.random.default_rng(0).normal([1e4, 0, 0.1], [1, 1e-3, 0], (50, 3))
    path = write(npz(x=values, y=np.arange(50) % 2), "a.npz")
    raw = load("file", 3, path=path, standardize=False)
    assert (len(raw.x), len(raw.x_test), raw.notes[1:]) == (40, 10, ())
    scaled = StandardScaler().fit(raw.x.numpy()).transform(raw.x_test.numpy())
    for_attributes = load("file", 3, path=path)
    np.testing.assert_allclose(for_attributes.x_test, scaled, atol=1e-9)
    assert "outside the attribute budget" in for_attributes.notes[-1]
    for_samplers = load("file", 3, True, path=path)
    np.testing.assert_allclose(
        for_samplers.x_test, normalize(np.c_[scaled, np.ones(10)]), atol=1e-9
    )
    assert for_samplers.feature_names == ("x[0]", "x[1]", "x[2]", "(constant)")
    assert not torch.equal(raw.x, load("file", 4, path=path, standardize=False).x)
    assert torch.equal(raw.x, load("file", 3, path=path, standardize=False).x)


@pytest.mark.parametrize(
    ("content", "keys", "task", "y"),
    [
        ("a,b\n1,4\n2,2\n", {}, "binary", [1, -1]),
        ("a,b\n1,10\n2,9.0\n3,+9\n", {}, "binary", [1, -1, -1]),
        ("a,b\n1,4\n2,2\n", {"positive": 2.0}, "binary", [-1, 1]),
        ("a,b\n1,4\n2,2\n", {"task": "regression"}, "regression", [4, 2]),
        ("a,b\n1,TRUE\n2,FALSE\n", {"positive": False}, "binary", [-1, 1]),
        ("a,b\n1,a\n2,A\n", {"similar_names": "keep"}, "binary", [1, -1]),
        ("a,b\n1,NA\n2,EU\n", {"categorical": "b"}, "binary", [1, -1]),
        (GRADES, {"task": "regression"}, "regression", [10, 2, 9, 2]),
        (GRADES, {"for_samplers": True}, "multiclass", [2, 0, 1, 0]),
        (GRADES, {"task": "multiclass"}, "multiclass", [2, 0, 1, 0]),
        (GRADES, {"positive": [9, 10], "for_samplers": True}, "binary", [1, -1, 1, -1]),
        (FRUIT, {}, "multiclass", [2, 0, 1, 0]),
        (FRUIT, {"for_samplers": True}, "multiclass", [2, 0, 1, 0]),
        (FRUIT, {"positive": "Apple"}, "binary", [-1, 1, -1, 1]),
    ],
)
def test_targets_in_any_coding(read, content, keys, task, y):
    data = read(content, target=1, header=True, **keys)
    assert (data.task, data.y.tolist()) == (task, y)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a,b\n1,0.3\n2,1.7\n3,2.9\n", {"for_samplers": True}, r'"0\.3", "1\.7", "2\.9"'),
        ("a,b\n1,x\n2,x\n", {}, "only one class"),
        (FRUIT, {"task": "regression"}, "holds text"),
        (FRUIT, {"positive": "kiwi"}, 'no such class.*"apple"'),
        (GRADES, {"positive": [2, 9, 10]}, "no class to be negative"),
        (GRADES, {}, "classes or a quantity.*task = "),
        (FRUIT, {"task": "binary"}, "3 classes.*`positive`"),
        (FRUIT, {"test_fraction": 0.99}, "left to train on"),
    ],
)
def test_a_target_that_does_not_suit_is_refused(read, content, keys, message):
    with pytest.raises(DataError, match=message):
        read(content, target=1, **keys)


def test_text_is_encoded_or_dropped_by_choice(read):
    content = "n,colour,y\n10,red,0\n9,Red,1\n9,blue,1\n"
    apart = read(content, target="y")
    assert apart.feature_names == ("n", "colour=Red", "colour=blue", "colour=red")
    assert '"Red", "red" differ only in case' in apart.notes[0]
    assert read(content, target="y", similar_names="merge").x.shape[1] == 3
    data = read(content, target="y", text="drop", categorical="n")
    assert (data.feature_names, data.x.tolist()) == (("n=9", "n=10"), [[0, 1], [1, 0], [1, 0]])


def test_a_column_of_ids_is_not_encoded_unasked(read):
    content = "id,a,y\n" + "".join(f"p{i},{i},{i % 2}\n" for i in range(30))
    with pytest.raises(DataError, match=r'drop = \["id"\]'):
        read(content, target="y")
    assert read(content, target="y", drop="ID").x.shape == (30, 1)
    assert read(content, target="y", categorical="id").x.shape == (30, 31)


def test_parquet_keeps_its_types(read):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "kind": pd.Categorical(["b", "a", "b"]),
            "parts": [[1], [2], []],
            "y": [False, True, True],
        },
        index=[7, 3, 5],
    )
    with pytest.raises(DataError, match=r'drop = \["parts"\]'):
        read(frame.to_parquet(), "a.parquet", target="y")
    with pytest.raises(DataError, match='row 2, column "n"'):
        read(frame.to_parquet(), "a.parquet", target="y", drop="parts")
    packed = gzip.compress(frame.to_parquet())
    data = read(packed, "a.parquet.gz", target="y", drop="parts", missing="mean", positive=True)
    assert data.x.tolist() == [[1, 1, 0, 1], [2, 0, 1, 0], [3, 1, 0, 1]]
    assert data.y.tolist() == [-1, 1, 1]


def test_npz_layouts(read, write):
    x, y = np.arange(12).reshape(3, 2, 2), np.array(["b", "a", "b"])
    data = read(npz(X=x, y=y, ids=np.arange(3)), "a.npz")
    assert (data.x.tolist(), data.y.tolist()) == (x.reshape(3, 4).tolist(), [1, -1, 1])
    assert read(npz(a=[1, 2, 3], kind=y.astype("S")), "b.npz", target="kind").class_names == (
        "a",
        "b",
    )
    assert read(npz(table=x[:, 0]), "c.npz", target=-1, task="regression").y.tolist() == [1, 5, 9]
    path = write(npz(x_train=x, y_train=y, x_test=x[:1], y_test=y[:1]), "d.npz")
    assert load("file", path=path, standardize=False).x_test.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npz", npz(x=np.eye(2), y=np.array([{}, {}])), "never loaded"),
        ("a.npz", b"\x80\x04N.", "not an NPZ archive"),
        ("a.npz", npz(x=np.eye(2), y=[1])[:-9], "cannot be read"),
        ("a.npz", npz(x=np.eye(2), y=[1]), "number of rows"),
        ("a.npz", npz(x=np.eye(2) * 1j, y=[1, 2]), "complex"),
        ("a.npz", npz(), "no rows"),
        ("a.parquet", b"a,b\n1,2\n", "cannot be read"),
        ("a.xlsx", b"PK", "cannot be read"),
        ("a.xls", b"PK", "Use CSV"),
        ("a.svm", b"", "no rows"),
        ("a.svm", b"1 1:2\n\n0 1:x\n", "line 3: '1:x'"),
        ("a.svm", b"1 1:2\n0 1:nan\n", "line 2: '1:nan'"),
        ("a.svm", b"1 3:1 2:1\n", "line 1: column 2 follows column 3"),
        ("a.svm", b"1 99999999999:1\n", "past the limit"),
        ("a.svm", b"1,2 1:1\n", "rcv1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_refused(read, name, content, message):
    with pytest.raises(DataError, match=message):
        read(content, name)


@pytest.mark.parametrize(("line", "row"), [("1 2:7", [0, 0, 7]), ("0 1:4", [0, 4, 0])])
def test_libsvm_files_share_their_columns(read, write, line, row):
    data = read("1 0:5 2:7\n", "train", test_path=write(line, "test"), task="regression")
    assert (data.x.tolist(), data.x_test.tolist()) == ([[5, 0, 7]], [row])


def test_wide_libsvm_stays_sparse(write):
    path = write("\ufeff+1 1:3 50000:4\r\n-1 1:6\r\n-1\r\n", "wide.txt")
    data = load("file", path=path, test_fraction=0, shuffle=False)
    assert (data.x.shape, data.x.values().tolist()) == ((3, 50_000), [3, 4, 6])
    data = load("file", 0, True, path=path, test_fraction=0, standardize=True, shuffle=False)
    expected = normalize([[3 / 15**0.5, 3**0.5, 1], [6 / 15**0.5, 0, 1], [0, 0, 1]])
    np.testing.assert_allclose(data.x.to_dense()[:, [0, -2, -1]], expected)


def test_an_edit_is_noticed(write):
    source = SOURCES["file"](path=write(GRADES), target="grade", test_fraction=0, task="regression")
    before = source.fingerprint(), source.load().y[0]
    write(GRADES.replace("10", "100"))
    assert source.fingerprint() != before[0]
    assert (before[1], source.load().y[0]) == (10, 100)


@pytest.mark.parametrize(
    ("name", "keys", "shape", "task"),
    [
        ("a9a", {"test_path": "a9a.t"}, (48_842, 123), "binary"),
        (
            "winequality-red.csv",
            {"target": "quality", "task": "regression"},
            (1_599, 11),
            "regression",
        ),
        ("spambase.data", {"target": -1}, (4_601, 57), "binary"),
        (
            "processed.cleveland.data",
            {"target": -1, "positive": [1, 2, 3, 4], "missing": "median"},
            (303, 13),
            "binary",
        ),
        (
            "breast-cancer-wisconsin.data",
            {"target": -1, "drop": [0], "missing": "drop"},
            (683, 9),
            "binary",
        ),
    ],
)
def test_real_tables(data_file, name, keys, shape, task):
    if "test_path" in keys:
        keys = {"test_path": data_file(f"tabular/{keys['test_path']}")}
    data = load("file", path=data_file(f"tabular/{name}"), **keys)
    assert (torch.cat([data.x, data.x_test]).shape, data.task) == (shape, task)
    mean = data.y.mean()
    weight = np.linalg.lstsq(data.x.numpy(), (data.y - mean).numpy(), rcond=1e-8)[0]
    error = (data.x_test @ torch.from_numpy(weight) + mean - data.y_test).square().mean()
    assert error < 0.8 * data.y_test.var()
