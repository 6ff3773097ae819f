"""A preparation is fitted on a table, applied to later rows, and stored without any row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from torchbudget.data import SOURCES, DataError
from torchbudget.data.preparing.fitting import fit_preparation
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.formats import open_table
from torchbudget.data.reading.options import ReadingKeys

N = 200
RANDOM = np.random.default_rng(0)
Y = np.arange(N) % 2
FILLER = [" ".join(RANDOM.choice([*"abcdefgh", "the", "of"], 6)) for _ in range(N)]


def accuracy(x):
    return LogisticRegression(C=100).fit(x[:100], Y[:100]).score(x[100:], Y[100:])


def prepared(preparation, rows, **given):
    [x] = preparation.prepare(rows, given).batches
    return x if isinstance(x, np.ndarray) else x.toarray()


@pytest.mark.parametrize(
    "words",
    [
        ("404", "500"),
        ("😀", "😡"),
        ("上海", "海上"),
        ("दिन", "दान"),
        ("ดีมาก", "แย่มาก"),
        ("e4", "e5"),
    ],
)
def test_free_text_is_learnt_in_any_script(words):
    texts = [f"{filler}{words[y]}." for filler, y in zip((f"{f} " for f in FILLER), Y, strict=True)]
    assert accuracy(fit_preparation(pd.DataFrame({"note": texts})).features.joined()) == 1


def test_a_gap_is_a_feature(started):
    frame = pd.DataFrame(
        {"test": np.where(Y, RANDOM.normal(size=N), np.nan), "age": 50 + np.arange(N) % 7}
    )
    assert accuracy(fit_preparation(frame).features.joined()) == 1
    data, keys, _ = started(frame.assign(sick=Y).to_csv(index=False))
    assert (keys["flag_gaps"], data.features_by_column["test"]) == (["test"], range(2))
    assert accuracy(data.x.numpy()) == 1


def test_the_stored_form_holds_no_row_and_nothing_rare():
    frame = pd.DataFrame(
        {
            "weight": RANDOM.normal(70, 9, N),
            "dose": RANDOM.normal(size=N),
            "town": ["Zzyzx", *(["Leeds", "York"] * N)[: N - 1]],
            "note": ["seen by dr quixote " + FILLER[0]] * 12 + FILLER[12:],
        }
    )
    fitted = fit_preparation(frame)
    header, arrays = bundle = fitted.preparation.bundle()
    text = json.dumps(header)
    assert ("Zzyzx" in text, "quixote" in text, "Leeds" in text) == (False, False, True)
    assert not any(np.isin(array, frame[["weight", "dose"]]).any() for array in arrays.values())
    again = Preparation.from_bundle(bundle._replace(header=json.loads(text)))
    np.testing.assert_allclose(prepared(again, frame)[1:], fitted.features.joined().toarray()[1:])
    assert "Zzyzx" in again.prepare(frame, {}).warnings[0]
    assert "Zzyzx" in json.dumps(fitted.preparation.bundle(with_rows=True).header)


@pytest.fixture
def on_amounts():
    return fit_preparation(pd.DataFrame({"pay": [1883, 20, 7], "dose": [1.5, 2, 0]})).preparation


@pytest.mark.parametrize(
    "content",
    [
        'pay,dose\n"$1,883.00",1.5\n',
        'pay,dose\n"$1,883",1.5\n',
        'pay,dose\n"1,883",1.5\n',
        "DOSE;pay\n1,5;1.883\n",
        "pay;dose\n1 883,00 €;1,5\n",
        "New rows\npay\tdose\n1'883\t+1.50\n",
    ],
)
def test_later_rows_in_any_spelling(on_amounts, write, content):
    assert on_amounts.coded(write(content))[0].tolist() == [[1883, 1.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [('pay,dose\n"1,883",2\n', "whichever"), ("pay,dose\n5 kg,2\n", "not a number")],
)
def test_an_ambiguous_spelling_is_named(on_amounts, write, content, message):
    with pytest.raises(DataError, match=f'line 2, column "pay".*{message}'):
        on_amounts.coded(write(content))


def test_an_empty_row_keeps_its_place(on_amounts, write):
    path = write("pay,dose\n1,2\n,\n3,4\n")
    rows = on_amounts.prepare(path, {})
    assert (rows.is_usable.tolist(), len(next(rows.batches)), rows.warnings) == ([1, 0, 1], 3, [])
    fitted = fit_preparation(open_table(path, ReadingKeys()))
    assert fitted.features.columns[fitted.is_usable].tolist() == [[-1, -1], [1, 1]]


def test_one_number_for_each_cell(write):
    path = write("ward,age,y\nwest,50,0\neast,,1\n,61,1\n")
    source = SOURCES["file"](path=path, target="y", missing="keep", test_fraction=0)
    data, expected = source.load_columns(), [[1, 50], [0, np.nan], [np.nan, 61]]
    np.testing.assert_array_equal(data.x, expected)
    assert data.categories == {"ward": ("east", "west")}
    preparation = source.preparation(0, False)
    np.testing.assert_array_equal(preparation.coded(path)[0], expected)
    np.testing.assert_array_equal(preparation.coded({"Age": "63"})[0], [[np.nan, 63]])


def test_a_spec_learns_from_free_text(started, read):
    frame = pd.DataFrame({"note": [f"{f} {y}" for f, y in zip(FILLER, Y, strict=True)], "sick": Y})
    with pytest.raises(DataError, match=r'free_text = \["note"\]'):
        read(frame.to_csv(index=False), target="sick")
    data, keys, _ = started(frame.to_csv(index=False), for_samplers=True)
    assert (keys["free_text"], accuracy(data.x.to_dense().numpy())) == (["note"], 1)


def test_two_digits_in_later_rows_are_a_year_near_the_training_rows():
    born = pd.DataFrame({"born": pd.to_datetime([f"{year}-03-14" for year in range(1920, 1990)])})
    preparation = fit_preparation(born).preparation
    assert preparation.coded({"born": "14/3/30"})[0] == preparation.coded(born[10:11])[0]
