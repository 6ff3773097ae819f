"""Files as people keep them give the clean table's rows, from ``init`` and then a load."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.data.wards import CLEAN, SICK, SIZE, WHEN, N, X, Y, csv
from torchbudget.data import DataError, load
from torchbudget.data.reading import layout, threads


@pytest.mark.parametrize("separator", " ,\t")
@pytest.mark.parametrize("name", ['"{}"', "{}", '"car {}"'])
def test_row_names(started, separator, name):
    rows = [[name.format(i + 1), *map(str, x), f'"{SICK[i]}"'] for i, x in enumerate(X)]
    content = "\n".join(map(separator.join, [['"size"', '"dose"', '"sick"'], *rows]))
    data, _, said = started(content)
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)
    assert "names the rows" in said


@pytest.mark.parametrize(
    "footer",
    [
        "Source: survey of 2020",
        "Source: survey of 2020,,",
        "\nSource: survey, 2020\n(40 rows)\n\n",
        "Source: survey, wave 2, 2020, revised",
        "Total,2440,220",
    ],
)
def test_a_footer(started, footer):
    data, keys, _ = started(csv() + footer)
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)
    assert set(keys) == {"source", "path", "target", "skip_footer"}


def test_a_row_of_units(started):
    data, keys, _ = started(csv().replace("sick\n", "sick\ncm,mg,-\n"))
    assert (data.x.tolist(), data.y.tolist(), keys["units_row"]) == (X, Y, True)


def test_wide_digits_and_stray_spaces_in_names(started):
    wards = ["east wing", "east\u00a0wing", "west", "west"] * 10
    data, *_ = started(csv(size=["５０", *SIZE[1:]], ward=wards))
    assert data.x[:2].tolist() == [[*X[0], 1, 0], [*X[1], 1, 0]]


ARFF = """% A comment
@RELATION 'the ward'

@attribute size integer
@ATTRIBUTE 'the dose'\tREAL
@attribute ward {east, 'west, upper', süd}
@attribute remark string
@attribute seen date "yyyy-MM-dd"
@attribute sick {'-1', '1'}
@DATA
50,1.5,east,a,2021-03-09,1
% another
61, ?, 'west, upper', 'it\\'s', "1970-01-02", '-1'
47,2.5,süd,a,1970-01-03,'1'
"""


def test_weka(started, read):
    data, *_ = started(ARFF, "a.arff", drop=["remark"])
    assert data.feature_names[1:5] == ("the dose", "ward=east", "ward=süd", "ward=west, upper")
    assert data.x.tolist() == [
        [50, 1.5, 1, 0, 0, 18695],
        [61, 2, 0, 0, 1, 1],
        [47, 2.5, 0, 1, 0, 2],
    ]
    assert (data.class_names, data.y.tolist()) == (("-1", "1"), [1, -1, 1])
    for content, message in (
        (ARFF + "1,2\n", "line 15"),
        (ARFF + "{0 1}\n", "line 15: sparse"),
        ("a,sick\n1,2\n", "not ARFF"),
        ("@attribute a what\n@data\n", "cannot be read"),
    ):
        with pytest.raises(DataError, match=message):
            read(content, "a.arff", target="sick")


@pytest.mark.parametrize("names", [("-1", "1"), ("no, not", "yes")])
def test_single_quotes(started, names):
    content = "size,dose,sick\n" + "".join(
        f"{s},{d},'{names[y > 0]}'\n" for (s, d), y in zip(X, Y, strict=True)
    )
    data, *_ = started(content)
    assert (data.x.tolist(), data.y.tolist(), data.class_names) == (X, Y, names)


def test_workbooks(started, read):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["Ward report"], [], CLEAN.columns, *CLEAN.itertuples(index=False), ["Source: us"]):
        book.active.append([None, *row])
    for row in (
        ["seen", "flag", "sick"],
        [WHEN[0], True, 1],
        [WHEN[1], False, 0],
        [WHEN[2], None, 1],
    ):
        (book["More"] if "More" in book else book.create_sheet("More")).append(row)
    book.save(buffer)
    data, _, said = started(buffer.getvalue(), "a.xlsx")
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)
    assert '"More"' in said
    data, *_ = started(buffer.getvalue(), "a.xlsx", sheet="more")
    assert data.x[0].tolist() == pytest.approx([18695 + 845 / 1440, 0, 1])
    with pytest.raises(DataError, match='row 4, column "flag"'):
        read(buffer.getvalue(), "a.xlsx", target="sick", sheet=1)
    with pytest.raises(DataError, match=r'no such sheet.*"More"'):
        read(buffer.getvalue(), "a.xlsx", target="sick", sheet="less")


def test_lists_are_one_column_each(started, read):
    frame = pd.DataFrame({"vector": [np.float32(row) for row in X], "other": 1.0, "sick": SICK})
    data, *_ = started(frame.to_parquet(), "a.parquet", drop=["1"])
    assert (data.x.tolist(), data.feature_names) == (X, ("vector[0]", "vector[1]"))
    frame.at[0, "vector"] = None
    assert len(read(frame.to_parquet(), "a.parquet", target=2, missing="drop").y) == N - 1


def test_guarded_text_reads_back(read):
    data = read("'=a,y\n'@b,'=1+1\nc,'-x\n", target="y", positive="-x")
    assert (data.feature_names, data.class_names) == (("=a=@b", "=a=c"), ("=1+1", "-x"))


def test_a_fault_deep_in_a_tidy_file_names_its_line(read):
    rows = [f"{i}.5,{i % 2}\n" for i in range(30_000)]
    for cell, message in (
        ("", "missing"),
        ("x", "not a number"),
        ("inf", "limit"),
        ("1,2", "cells"),
    ):
        content = "".join(["a,y\n\n", *rows[:25_000], f"{cell},1\n", *rows[25_000:]])
        with pytest.raises(DataError, match=f"line 25003.*{message}"):
            read(content, target="y")


def test_threads_and_readers_agree_with_plain_numpy(write, monkeypatch):
    monkeypatch.setattr(threads, "_n_threads", lambda n_rows: 3)
    x = np.random.default_rng(0).normal(50, 9, (20_000, 3))
    content = pd.DataFrame(x).add_prefix("c").assign(y=x[:, 0] > 50).to_csv(index=False)
    centred = x - x[0]
    expected = (centred - centred.mean(0)) / centred.std(0)
    for separator in ", ":
        data = load(
            "file",
            path=write(content.replace(",", separator)),
            target="y",
            test_fraction=0,
            shuffle=False,
        )
        np.testing.assert_allclose(data.x, expected, atol=1e-12)


def test_a_fault_of_ours_is_not_put_down_to_the_file(read, monkeypatch):
    def faulty(*arguments):
        raise ValueError("ours")

    monkeypatch.setattr(layout, "_below_title", faulty)
    with pytest.raises(ValueError, match="ours") as caught:
        read(csv(), target="sick")
    assert not isinstance(caught.value, DataError)
