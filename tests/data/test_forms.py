"""A file's form is decided once, and no row is lost or moved."""

import datetime
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.wards import CLEAN, N, X, Y, csv
from torchbudget.data import DataError
from torchbudget.data.reading.formats import open_sheet, open_table
from torchbudget.data.reading.options import ReadingKeys
from torchbudget.data.reading.writing import write_csv

NEWS = [
    "Oil prices rose; shares fell, and the dollar | held",
    '"We won", said the coach; nobody cheered',
    "A quiet day in parliament",
    "Rain, wind, and more rain; 12 inches by noon",
] * 5


def opened(path, known=(), **keys):
    return open_table(path, ReadingKeys(**keys), known)


def workbook(*tabs, edit=lambda book: None):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for number, rows in enumerate(tabs):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(list(row))
    edit(book)
    book.save(buffer)
    return buffer.getvalue()


ROWS = [CLEAN.columns, *CLEAN.itertuples(index=False)]


@pytest.mark.parametrize("texts", [NEWS, [f"text {i} on page {i % 3}" for i in range(20)]])
@pytest.mark.parametrize("known", [(), ("text",)])
def test_one_column_of_texts(write, texts, known):
    for path in (
        write(pd.DataFrame({"text": texts}).to_csv(index=False)),
        write("\n".join(texts) + "\n", "a.txt"),
    ):
        table = opened(path, known, target="label")
        assert (table.names, table.text(0)) == (["text"], texts)


def test_long_cells(write, tmp_path):
    texts = ["\n".join(f"line {j} of text {i}" for j in range(130)) for i in range(5)]
    write_csv(tmp_path / "a.csv", pd.DataFrame({"row": range(5), "text": texts, "label": ""}))
    for table in (opened(tmp_path / "a.csv"), open_sheet(tmp_path / "a.csv", ["label"])):
        assert (table.text(1), table.place(1)[-8:]) == (texts, "line 132")


def test_a_stray_quote_swallows_no_rows(write):
    def content(separator, closing):
        texts = [{10: '"so it began', 41: closing}.get(i, f"text {i}") for i in range(100)]
        return texts, f"text{separator}y\n" + "".join(f"{t}{separator}1\n" for t in texts)

    texts, tabs = content("\t", 'a 5" disk')
    assert opened(write(tabs, "a.tsv")).text(0) == texts
    for texts, both_ways in (content("\t", 'it was 5"'), content(",", 'a 5" disk')):
        with pytest.raises(DataError, match=r"line 12.*so it began.*quotes = false"):
            opened(write(both_ways))
        assert opened(write(both_ways), quotes=False).text(0) == texts


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_an_empty_row_keeps_its_place_and_a_blank_line_has_none(write, read, name):
    content = "a,y\n1,no\n\n,\n3,yes\n,\n,\n"
    if name == "a.xlsx":
        content = workbook([("a", "y"), (1, "no"), (), (3, "yes"), ()])
    table = opened(write(content, name))
    assert (table.text(0), table.is_empty.tolist()) == (["1", "", "3"], [False, True, False])
    assert read(content, name, target="y").x.tolist() == [[1], [3]]


def test_a_line_is_named_past_empty_rows_and_a_footer_is_found_past_many(read, started):
    with pytest.raises(DataError, match='line 5, column "a"'):
        read("a,y\n1,no\n,\n \nx,yes\n2,no\n", target="y")
    data, keys, _ = started(
        csv() + csv().partition("\n")[2] * 200 + "Source: us\n" + ",,\n" * 30_000
    )
    assert (len(data.y), keys["skip_footer"]) == (201 * N, 1)


def test_a_last_sentence_is_no_footer(write):
    content = pd.DataFrame({"text": [*NEWS, "Note: my card is lost"], "y": "a"}).to_csv(index=False)
    assert len(opened(write(content))) == 21


def test_other_separators_and_uneven_ends(read):
    for content, keys in (
        (csv().replace(",", "¦"), {"separator": "¦"}),
        (csv().replace("no\n", "no,,\n"), {}),
        (CLEAN.to_csv(index_label=False), {}),
    ):
        data = read(content, target="sick", **keys)
        assert (data.x.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize("target", ["sick", -1])
def test_a_later_tab(read, target):
    assert (
        read(workbook([["Notes"], ["Ask the ward"]], ROWS), "a.xlsx", target=target).x.tolist() == X
    )


def test_a_tab_that_describes_the_columns_is_not_the_table(read):
    notes = [("Column", "Meaning"), ("size", "in cm"), ("sick", "at the visit")]
    assert read(workbook(notes, ROWS), "a.xlsx", target="sick").x.tolist() == X


def test_merged_cells_serials_and_formulas(read):
    day = datetime.datetime(1970, 1, 2)
    rows = [("seen", "ward", "twice", "y"), (day, "east", "=1+1", 0), (25571, None, "=2+2", 1)]
    content = workbook(rows, edit=lambda book: book.active.merge_cells("B2:B3"))
    with pytest.raises(DataError, match=r"cell C2.*save it again"):
        read(content, "a.xlsx", target="y", dates="seen")
    assert read(content, "a.xlsx", target="y", dates=0, drop=2).x.tolist() == [[1, 1], [2, 1]]


def test_strict_open_xml(read):
    strict, usual = (
        io.BytesIO(),
        rb"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/",
    )
    with zipfile.ZipFile(io.BytesIO(workbook(ROWS))) as old, zipfile.ZipFile(strict, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(usual, rb"http://purl.oclc.org/ooxml/\1/", old.read(name)))
    assert read(strict.getvalue(), "a.xlsx", target="sick").x.tolist() == X


def test_arff_comments_and_declared_dates(read):
    content = (
        "@relation r\n@attribute seen date \"MM.dd.yyyy 'at' HH\" % a comment\n"
        "@attribute y {no,'5% off'}\n@data\n'01.02.1970 at 12',no % a comment\n"
        "'01.03.1970 at 00','5% off'\n'01.04.1970 at 00',no%another\n"
    )
    data = read(content, "a.arff", target="y")
    assert (data.x.tolist(), data.class_names) == ([[1.5], [2], [3]], ("5% off", "no"))


def test_decomposed_names_match(read, write):
    test = write("cafe\u0301,y\nsu\u0308d,0\n", "test.csv")
    data = read("caf\u00e9,y\ns\u00fcd,0\nost,1\n", target="y", test_path=test)
    assert data.x_test.tolist() == [[0, 1]]


def test_a_sheet_that_a_spreadsheet_saved_again(write):
    path = write("Batch 2\nrow;text;label\n0;caf\u00e9, noir;yes\nTotal;'a';no\n".encode("cp1252"))
    table = open_sheet(path, ["label"])
    assert (table.text(1), table.text(2)) == (["caf\ufffd, noir", "'a'"], ["yes", "no"])


def test_a_folder_is_a_table(tmp_path):
    for name in ("b/2.txt", "a.TXT", ".hidden/3.txt", "notes.pdf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"in {name}\n")
    table = opened(tmp_path)
    assert (table.names, table.text(0), table.holds) == (["path"], ["a.TXT", "b/2.txt"], "texts")
    assert table.documents(0) == ["in a.TXT", "in b/2.txt"]
    assert "notes.pdf" in table.notes[0]
    (tmp_path / "c.txt").write_bytes(b"caf\xe9")
    assert opened(tmp_path).documents(0)[2] == ""
    assert re.search(r"c\.txt.*`encoding`.*skipped", opened(tmp_path).notes[1])


PIECES = [*"\"',;|\t\n =#é字😀", "\r\n", "ab", "a b", "007", "1.10", "NA", "Total", "Note: "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda pieces: "".join(pieces).strip())
NUMBERS = st.one_of(st.floats(-1e90, 1e90).map(repr), st.integers().map(str), st.just(""))


@st.composite
def frames(draw):
    n_rows, kinds = (
        draw(st.integers(1, 12)),
        draw(st.lists(st.sampled_from([TEXTS, NUMBERS]), min_size=1, max_size=4)),
    )
    cells = [draw(st.lists(kind, min_size=n_rows, max_size=n_rows)) for kind in kinds]
    # The last row is plain: empty rows and remarks at the end are no part of a table.
    return pd.DataFrame({f"c{i}": [*column, "1"] for i, column in enumerate(cells)}, dtype=object)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(frames(), st.sampled_from(",;\t|"))
def test_a_table_that_pandas_or_we_wrote_reads_back_whole(tmp_path_factory, frame, separator):
    path = tmp_path_factory.getbasetemp() / "whole.csv"
    expected = [frame[name].tolist() for name in frame]
    write_csv(path, frame)
    tables = [opened(path, ["c0"]), open_sheet(path, ["c0"])]
    # An apostrophe before a formula is taken for our guard, whoever wrote it.
    if not frame.stack().str.match("'+\\s*=|'+\t|'+\r").any():
        frame.to_csv(path, index=False, sep=separator)
        tables.append(opened(path, ["c0"]))
    for table in tables:
        assert table.names == list(frame)
        assert [table.text(i) for i in range(len(table.names))] == expected
