import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbudget.data import DataError, load

CLEAN = "age,dose,ward,sick\n50,1.5,east wing,yes\n61,-0.25,west,no\n47,1200.5,west,yes\n"
X = [[50, 1.5, 1, 0], [61, -0.25, 0, 1], [47, 1200.5, 0, 1]]
Y = [1, -1, 1]
SEMICOLONS = CLEAN.replace(",", ";")
HEADLESS = CLEAN.partition("\n")[2]


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("inner.csv", data)
    return buffer.getvalue()


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace("east wing", '"east wing"').replace(",", "   "),
    "byte-order mark": '\ufeff"age"' + CLEAN[3:],
    "padded": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quoted": re.sub("[^,\n]+", r' "\g<0>"', CLEAN),
    "header case": CLEAN.replace("age,dose,ward,sick", "AGE,Dose,Ward, SICK"),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n\n , ,,\n"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("sick,", "sick"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "other spellings": CLEAN.replace("-0.25", "−2.5E-1").replace("50", "+50."),
}


@pytest.mark.parametrize("target", ["sick", -1])
@pytest.mark.parametrize("form", SAME)
def test_the_way_a_table_was_saved_changes_nothing(read, form, target):
    data = read(SAME[form], target=target)
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("a.bz2", bz2.compress),
        ("a.data.xz", lzma.compress),
        ("a.zip", zipped),
    ],
)
def test_compressed_files(read, name, pack):
    packed = pack(CLEAN.encode())
    assert read(packed, name, target="sick").x.tolist() == X
    with pytest.raises(DataError, match="cannot be read"):
        read(packed[:-20], name, target="sick")


MENDED = {
    "title": ("Ward report\n\n" + CLEAN, "line 1, column 0.*skip_rows = 2", {"skip_rows": 2}),
    "padded title": ("Report,,,\n" + CLEAN, "line 1.*skip_rows = 1", {"skip_rows": 1}),
    "title with a comma": ("Report, May\n" + CLEAN, "line 1.*skip_rows = 1", {"skip_rows": 1}),
    "decimal comma": (
        SEMICOLONS.replace(".", ","),
        'line 2, column "dose".*decimal = ","',
        {"decimal": ","},
    ),
    "thousands": (
        CLEAN.replace("1200.5", '"1,200.5"'),
        'line 4, column "dose".*thousands = ","',
        {"thousands": ","},
    ),
    "both marks": (
        SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
        'line 2, column "dose".*decimal = ","',
        {"decimal": ",", "thousands": "."},
    ),
    "stray word": (
        CLEAN + "\n33,unknown,west,no\n",
        r'line 6, column "dose".*missing_values = \["unknown"\]',
        {"missing_values": "unknown", "missing": "drop"},
    ),
    "class case": (
        CLEAN.replace("west,yes", "west,Yes "),
        'column "sick".*"Yes".*similar_names',
        {"similar_names": "merge", "positive": "yes"},
    ),
    "class period": (
        CLEAN.replace("west,yes", "west,yes."),
        r'column "sick".*"yes\.".*similar_names',
        {"similar_names": "merge"},
    ),
    "utf-16": (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
    "cp1252": (CLEAN.replace("wing", "é").encode("cp1252"), "`encoding`", {"encoding": "cp1252"}),
}


@pytest.mark.parametrize("target", ["sick", -1])
@pytest.mark.parametrize("form", MENDED)
def test_a_fault_names_the_key_that_mends_it(read, form, target):
    content, message, mend = MENDED[form]
    with pytest.raises(DataError, match=message):
        read(content, target=target)
    data = read(content, target=target, **mend)
    assert (data.x.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("", {}, "no rows"),
        ("a,sick\n", {}, "no rows"),
        ("sick\n1\n0\n", {}, "only one column"),
        (CLEAN + "1,2,no\n", {}, "line 5: this row has 3 cells"),
        (CLEAN + "1,2,5,west,no\n", {}, "line 5: this row has 5 cells"),
        (CLEAN.replace(".", ","), {}, "line 1.*commas"),
        (CLEAN.replace(",no", ',"no'), {}, "line 3: a quote is opened"),
        (CLEAN.replace("east wing", '"east\nwing"') + "x,1,west,no", {}, 'line 6, column "age"'),
        (CLEAN + CLEAN, {}, 'line 5, column "age"'),
        (CLEAN.replace("dose", "age"), {}, 'two columns are called "age"'),
        (CLEAN.replace("61", "1e999"), {}, 'line 3, column "age": inf'),
        (CLEAN.replace("61", "inf"), {}, 'line 3, column "age"'),
        ("a,sick\n$5,1\n$7,0\n", {}, 'line 2, column "a".*currency'),
        ("a;sick\n1,200;1\n3,400;0\n", {}, "whichever"),
        (SEMICOLONS, {"decimal": ","}, 'line 2, column "dose"'),
        ("a;sick\n1,5;1\n3;0\n", {"thousands": ","}, 'line 2, column "a"'),
        (CLEAN, {"target": "sik"}, 'Did you mean "sick"'),
        (CLEAN, {"target": 4}, "from 0 to 3"),
        (CLEAN, {"target": None}, 'set `target`.*"age"'),
        (HEADLESS, {}, "has no header"),
        (CLEAN, {"drop": "sick"}, "drop holds the target"),
        (CLEAN, {"drop": [0, 1, 2]}, "no column is left"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(read, content, keys, message):
    with pytest.raises(DataError, match=message):
        read(content, **{"target": "sick"} | keys)


def test_a_first_row_of_values_is_data(read):
    assert read(HEADLESS, target=3).x.tolist() == X
    assert len(read("a,x\nb,y\na,y\nb,x\n", target=-1).y) == 4
    assert len(read("cap,kind\nb,y\na,y\nb,x\n", target=-1).y) == 3


@pytest.mark.parametrize("first", ["0,1,2", "2019,2020,label", "oops,5,1"])
def test_a_first_row_that_may_be_either_is_not_guessed(read, first):
    content = f"{first}\n4,5,1\n6,7,0\n8,9,1\n3,3,0\n"
    with pytest.raises(DataError, match=r"line 1.*header = true"):
        read(content, target=-1)
    assert len(read(content, target=-1, header=True).y) == 4


def test_a_long_file_that_spaces_line_up(read):
    data = read("".join(f"{i} {-i} {i % 2}\n" for i in range(500)), target=-1)
    assert data.x.tolist() == [[i, -i] for i in range(500)]


@given(
    st.lists(st.tuples(*[st.floats(-1e90, 1e90)] * 3), min_size=1, max_size=8),
    st.sampled_from(",;\t| "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, separator, quoting):
    path = tmp_path_factory.mktemp("exact") / "table.txt"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("a", "b", "y"), *rows])
    data = load(
        "file",
        path=path,
        target="y",
        task="regression",
        standardize=False,
        test_fraction=0,
        shuffle=False,
    )
    assert [(*x, y) for x, y in zip(data.x.tolist(), data.y.tolist(), strict=True)] == rows
