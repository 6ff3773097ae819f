"""Workbooks, tasks for Label Studio, and folders."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.labelling.tables import NAMES, PREDICT, fill, read, texts

EXPORTS = Path(__file__).with_name("label-studio-1.23")


@pytest.fixture
def bodies(pick):
    bodies = texts(60)[0]
    bodies = [f'=HYPERLINK("x")\x07 {body}{" and so on" * 30}' for body in bodies]
    pd.DataFrame({"body": bodies}).to_csv("table.csv", index=False)
    Path("names.txt").write_text("\n".join(NAMES))
    return bodies


def test_a_workbook_has_wrapped_text_and_a_drop_down_and_reads_back(pick, bodies):
    more = ["--names", "names.txt", *PREDICT]
    assert [pick("a.xlsx", more=more)[0] for _ in range(2)] == [0, 0]
    book = openpyxl.load_workbook("a.xlsx")
    tab = book.active
    assert [cell.value for cell in tab[1]] == ["row", "row_key", "body", "label"]
    assert (tab["C2"].data_type, tab["C2"].alignment.wrap_text) == ("s", True)
    assert tab.row_dimensions[2].height >= 60
    (rule,) = tab.data_validations.dataValidation
    assert (str(rule.sqref), rule.formula1) == ("D2:D21", "classes!$A$1:$A$4")
    assert [cell.value for cell in book["classes"]["A"]] == [*NAMES, "?"]
    given = {}
    for row, _, _, label in tab.iter_rows(min_row=2):
        label.value = given[row.value] = str(NAMES[row.value % 3])
    book.save("a.xlsx")
    assert pick("a.xlsx")[0] == 2
    assert pick("b.xlsx", "a.xlsx", more=more)[0] == 0
    assert {row: label for row, label in read("all.csv")["label"].items() if label} == given


def test_tasks_carry_our_predictions_which_never_count_as_labels(pick, bodies):
    more = ["--names", "names.txt", *PREDICT]
    assert "<View>" in pick("a.json", more=more)[1]
    tasks = json.loads(Path("a.json").read_text("utf-8"))
    guesses = read("all.csv")["prediction"]
    for task in tasks:
        assert task["data"]["text"] == bodies[task["data"]["row"]]
        (result,) = task["predictions"][0]["result"]
        assert result["value"]["choices"] == [guesses[task["data"]["row"]]]
    assert "0 of 60" in pick("b.json", "a.json")[1]
    for task in tasks:
        task["annotations"] = [{"result": task["predictions"][0]["result"]}]
    Path("a.json").write_text(json.dumps(tasks))
    assert pick("a.json")[0] == 2
    assert "20 of 60" in pick("b.json", "a.json", more=more)[1]


@pytest.mark.parametrize("export", ["JSON.json", "JSON_MIN.json"])
def test_exports_of_a_real_label_studio_are_read(pick, export):
    """Its tasks were chosen, typed over, skipped, left alone, and given two labels."""
    pd.DataFrame({"body": texts(12)[0]}).to_csv("table.csv", index=False)
    code, said = pick("b.csv", EXPORTS / export, more=PREDICT)
    labels = {row: label for row, label in read("all.csv")["label"].items() if label}
    assert (code, labels, "Conflict: row" in said) == (0, {0: "invoice", 1: "refund"}, True)


def test_no_sheet_has_hundreds_of_columns(pick):
    x = np.random.default_rng(0).normal(size=(50, 300)).round(2)
    frame = pd.DataFrame(x).add_prefix("x").assign(name=[f"sample-{row}" for row in range(50)])
    frame.to_csv("table.csv", index=False)
    pick("a.csv")
    sheet = fill("a.csv", NAMES[np.arange(50) % 3])
    assert (sheet.shape[1], "name" in sheet) == (23, True)
    frame.assign(more=1)[::-1].to_csv("table.csv", index=False)
    pick("b.csv", "a.csv", more=PREDICT)
    labels = read("all.csv").set_index("name")["label"]
    assert labels[labels != ""].to_dict() == sheet.set_index("name")["label"].to_dict()


def test_a_label_follows_a_file_that_is_renamed(pick):
    bodies, y = texts(40)
    Path("mail").mkdir()
    for row, body in enumerate(bodies):
        Path(f"mail/{row:02}.txt").write_text(body, "utf-8")
    pick("a.csv", table="mail")
    sheet = fill("a.csv", NAMES[y])
    assert sheet["text"].tolist() == [bodies[row] for row in sheet["row"]]
    gone = sheet["row"][0]
    Path("mail/39.txt").unlink()
    for row, body in enumerate(bodies[:gone] + bodies[gone + 1 :]):
        Path(f"mail/{row:02}.txt").write_text(body, "utf-8")
    said = pick("b.csv", "a.csv", table="mail", more=PREDICT)[1]
    labels = read("all.csv")["label"]
    assert labels[labels != ""].to_dict() == {row - 1: NAMES[y[row]] for row in sheet["row"][1:]}
    assert "at a.csv, line 2 is left out" in said


@pytest.mark.long
def test_a_folder_of_images(pick):
    pytest.importorskip("transformers")
    from PIL import Image

    Path("photos").mkdir()
    for row in range(8):
        colour = (200 + row, 0, 0) if row % 2 else (0, 0, 200 + row)
        Image.new("RGB", (64, 48), colour).save(f"photos/{row}.png")
    Path("photos/broken.png").write_text("not an image")
    code, said = pick("a.xlsx", table="photos", more=["-n", "4"])
    assert (code, "broken.png was skipped" in said) == (0, True)
    book = openpyxl.load_workbook("a.xlsx")
    assert len(book.active._images) == 4
    for row, _, _, _, label in book.active.iter_rows(min_row=2):
        label.value = ["blue", "red"][row.value % 2]
    book.save("a.xlsx")
    assert pick("b.json", "a.xlsx", table="photos", more=PREDICT)[0] == 0
    assert read("all.csv")["prediction"].tolist() == ["blue", "red"] * 4 + [""]
    task = json.loads(Path("b.json").read_text())[0]
    picture = base64.b64decode(task["data"]["image"].partition(",")[2])
    assert Image.open(io.BytesIO(picture)).size == (640, 480)
