"""A label belongs to its row, whatever is done to the table or to the sheet."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.labelling.tables import NAMES, PREDICT, fill, texts
from torchbudget.data.reading.table import from_frame
from torchbudget.labelling.keys import Key, cell_hashes
from torchbudget.labelling.placing import NOWHERE, placed
from torchbudget.labelling.rows import Batch, Rows

RELEASE = Path(__file__).with_name("sheets-0.1")


def cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def tickets(n=60):
    bodies, y = texts(n)
    frame = {
        "id": [str(1234567890123456000 + 7 * row) for row in range(n)],
        "at": pd.date_range("2021-03-01 09:15:30", periods=n, freq="31h").astype(str),
        "amount": (np.arange(n) * 37 % 101 / 4).astype(str),
        "body": bodies,
    }
    return pd.DataFrame(frame), NAMES[y]


def paid(pick, *sheets, by="body", **options):
    """Return each label by a cell of its row, and what was said."""
    code, said = pick("next.csv", *sheets, more=PREDICT, **options)
    assert code == 0, said
    rows, target = cells("all.csv"), options.get("target", "label")
    return {cell: label for cell, label in zip(rows[by], rows[target], strict=True) if label}, said


def respelt(sheet):
    at = pd.to_datetime(sheet["at"]).dt.strftime("%m/%d/%y %H:%M")
    return sheet.assign(at=at, id=[f"{float(cell):.5E}" for cell in sheet["id"]])


EDITS = {
    "sorted": lambda table, row: table.sort_values("amount"),
    "another row deleted": lambda table, row: table.drop(index=row + 1),
    "appended": lambda table, row: pd.concat([table, tickets(70)[0][60:]], ignore_index=True),
    "corrected": lambda table, row: table.assign(
        amount=table["amount"].mask(table.index == row, "99")
    ),
    "a column added": lambda table, row: table.assign(seen=np.arange(len(table)) % 5),
    "a column renamed": lambda table, row: table.rename(columns={"amount": "sum"}),
}


@pytest.mark.parametrize("has_keys", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_labels_follow_their_rows(pick, edit, has_keys):
    table, truth = tickets()
    table.to_csv("table.csv")
    pick("a.csv")
    sheet = respelt(fill("a.csv", truth)).drop(columns=[] if has_keys else ["row_key"])
    sheet.to_csv("a.csv", index=False, sep=";", decimal=",", encoding="utf-8")
    row = next(row for row in sheet["row"] if row + 1 not in set(sheet["row"]))
    EDITS[edit](table, row).reset_index(drop=True).to_csv("table.csv")
    assert paid(pick, "a.csv")[0] == dict(zip(sheet["body"], sheet["label"], strict=True))


def test_a_label_whose_row_is_gone_is_named_and_never_given_to_its_twin(pick):
    table, truth = tickets(150)
    table = table.drop(columns="id").assign(kind="first")
    twin = table[:1].assign(kind="second")
    pd.concat([table, twin]).to_csv("table.csv", index=False)
    pick("a.csv", more=["-n", "151"])
    sheet = fill("a.csv", np.append(truth, ""))[:20]
    sheet.to_csv("a.csv", index=False)
    pd.concat([table[1:], twin]).to_csv("table.csv", index=False)
    labels, said = paid(pick, "a.csv")
    assert labels == dict(zip(sheet["body"][1:], sheet["label"][1:], strict=True))
    assert 'The label "invoice" at a.csv, line 2 is left out' in said


def test_a_sheet_in_another_encoding_is_read_and_a_broken_label_is_named(pick):
    table, truth = tickets()
    table.to_csv("table.csv", index=False)
    pick("a.csv")
    sheet = respelt(fill("a.csv", truth, {2: "réclamation"}))
    sheet.to_csv("a.csv", index=False, encoding="cp1252")
    labels, said = paid(pick, "a.csv")
    assert labels == sheet.drop(index=2).set_index("body")["label"].to_dict()
    assert "at a.csv, line 4 could not be decoded" in said


def test_labels_that_were_sorted_apart_from_their_keys_are_refused(pick):
    table, truth = tickets()
    table.to_csv("table.csv", index=False)
    pick("a.csv")
    sheet = fill("a.csv", truth)
    sheet.assign(row_key=sheet["row_key"].to_numpy()[::-1]).to_csv("a.csv", index=False)
    assert pick("b.csv", "a.csv")[0] == 2


def test_bare_numbers_are_refused_once_rows_have_moved(pick):
    table, truth = tickets()
    table.to_csv("table.csv", index=False)
    pick("a.csv")
    fill("a.csv", truth)
    Path("hand.csv").write_text("row,label\n7,complaint\n")
    table[::-1].to_csv("table.csv", index=False)
    code, said = pick("b.csv", "a.csv", "hand.csv")
    assert (code, "hand.csv, line 2 names its row by a number alone" in said) == (2, True)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_sheets_of_the_first_release_open(pick, is_sorted):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    table = cells("table.csv").rename(columns={"Unnamed: 0": ""})
    (table.sort_values("note") if is_sorted else table).to_csv("table.csv", index=False)
    sheets = ["filled.csv"] + ["by-hand.csv"] * (not is_sorted)
    given = pd.concat(map(cells, sheets))
    wanted = dict(zip(table["id"][given["row"].astype(int)], given["kind"], strict=True))
    assert paid(pick, *sheets, by="id", target="kind")[0] == wanted
    assert pick("blank.csv", more=["--predictions", "predictions.csv"], target="kind")[0] == 0


def test_keys_never_change():
    row = [("note", "Café  au lait"), ("amount", "1,50"), ("id", "1234567890123456021"), ("x", "")]
    same = [("note", "cafe\u0301 au\nlait"), ("amount", "15e-1"), row[2], ("x", "NA")]
    for spelling in (row, same):
        total = sum(cell_hashes([cell], name) for name, cell in spelling)
        key = Key(int(total[0]), 1, True)
        assert (str(key), Key.read(str(key).upper())) == ("dvmbfvqfbqhfmrpkpg", key)


COLUMNS = {
    "number": lambda rows, rng: np.arange(len(rows)).astype(str),
    "text": lambda rows, rng: [rng.bytes(9).hex(" ") + ' "é",\n=' for _ in rows],
    "amount": lambda rows, rng: rng.normal(size=len(rows)).astype(str),
    "day": lambda rows, rng: [f"2021-03-{day:02}" for day in rng.integers(1, 29, len(rows))],
    "flag": lambda rows, rng: rng.choice(["yes", "no", ""], len(rows)),
    "grade": lambda rows, rng: rng.integers(0, 5, len(rows)).astype(str),
}


def made(names, rows, rng):
    return pd.DataFrame({name: COLUMNS[name](rows, rng) for name in names}, rows, dtype=object)


def rows_of(frame):
    return Rows(from_frame(frame, "table"), "label", (), np.ones(len(frame), bool))


@settings(max_examples=60)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, unique=True),
    edits=st.lists(st.sampled_from(["sort", "delete", "append", "correct", "add"]), max_size=5),
    has_keys=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_after_any_edits_each_label_is_on_its_own_row_or_is_reported(names, edits, has_keys, seed):
    rng = np.random.default_rng(seed)
    table = first = made(names, range(40), rng)  # the index is each row's identity
    rows, picked = rows_of(table), sorted(rng.choice(40, 12, replace=False).tolist())
    keys = map(Key, rows.keys[picked].tolist(), [0] * 12, rows.have_twins(picked).tolist())
    sheet = pd.DataFrame(Batch(rows, dict(zip(picked, keys, strict=True)), [], False, {}).columns())
    for step, edit in enumerate(edits):
        if edit == "sort":
            table = table.sample(frac=1, random_state=rng)
        elif edit == "delete":
            table = table.drop(index=rng.choice(table.index, 4))
        elif edit == "append":
            more = made(names, range(100 * step + 100, 100 * step + 105), rng)
            if "number" in names:
                more["number"] = more.index.astype(str)
            table = pd.concat([table, more]).fillna("")
        elif edit == "correct":
            table = table.copy()
            table.loc[rng.choice(table.index), rng.choice(names)] = f"mended {step}"
        else:
            table = table.assign(**{f"new {step}": rng.integers(0, 3, len(table)).astype(str)})
    sheet = sheet if has_keys else sheet.drop(columns="row_key")
    found = placed(from_frame(sheet, "sheet"), rows_of(table)).rows
    for own, row in zip(picked, found, strict=True):
        if row != NOWHERE:
            is_a_copy = table[names].iloc[row].tolist() == first.loc[own].tolist()
            assert table.index[row] == own or is_a_copy
        elif has_keys and own in table.index:
            assert table.loc[own, names].tolist() != first.loc[own].tolist()


def test_ids_that_were_filled_in_anew_move_no_label():
    table = made(["number", "text"], range(40), np.random.default_rng(0))
    rows, picked = rows_of(table), [3, 9, 20, 30]
    keys = {row: Key(int(rows.keys[row]), 0, False) for row in picked}
    sheet = from_frame(pd.DataFrame(Batch(rows, keys, [], False, {}).columns()), "sheet")
    for gone, wanted in ((9, [3, NOWHERE, 19, 29]), (30, [3, 9, 20, NOWHERE])):
        anew = table.drop(index=gone).assign(number=np.arange(39).astype(str))
        assert placed(sheet, rows_of(anew)).rows.tolist() == wanted
    table.loc[[9, 30], "text"] = "another text", table.loc[30, "text"] + "!"
    assert placed(sheet, rows_of(table)).rows.tolist() == picked


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize(("language", "saving"), [(1033, "44,34,76"), (1031, "59,34,1")])
def test_a_round_trip_through_libreoffice(pick, tmp_path, language, saving):
    """Open and save a sheet in English, and in German with semicolons and cp1252."""
    table, truth = tickets()
    table.to_csv("table.csv", index=False)
    pick("a.csv")
    sheet = fill("a.csv", truth)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    opening = f"--infilter=CSV:44,34,76,1,,{language},false,true"
    to = f"csv:Text - txt - csv (StarCalc):{saving},1,,{language},false,true,true"
    words = ["soffice", profile, "--headless", opening, "--convert-to", to, "--outdir", "saved"]
    subprocess.run([*words, "a.csv"], check=True, capture_output=True)
    assert b"1234567890123456" not in Path("saved/a.csv").read_bytes()
    table[::-1].to_csv("table.csv", index=False)
    assert paid(pick, "saved/a.csv")[0] == sheet.set_index("body")["label"].to_dict()
