"""`torchbudget pick`, as someone with a spreadsheet uses it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchbudget as tb
from tests.labelling.tables import NAMES, PREDICT, fill, numbers, read, texts
from torchbudget.labelling.learning import Learning


def test_the_whole_job(pick, truth):
    before, files, said = Path("table.csv").read_bytes(), [], ""
    while "You can stop" not in said:
        name = f"batch{len(files)}.csv"
        code, said = pick(name, *files, more=["--predictions", "all.csv", "-n", "40"])
        assert code == 0
        assert f"{40 * len(files)} of 200 rows are labelled" in said
        assert list(read(name)) == ["row", "row_key", *"abcde", "label"]
        files.append(name)
        fill(name, truth)
    assert len(files) <= 5
    assert pd.concat(map(read, files))["row"].is_unique
    assert "95% interval" in said
    assert f"spam: {sum((read(name)['label'] == 'spam').sum() for name in files[:-1])}" in said
    predictions = read("all.csv")
    chances = predictions[[f"probability_{name}" for name in NAMES]]
    assert np.allclose(chances.sum(axis=1), 1, atol=1e-3)
    assert (chances.max(axis=1) == predictions["probability"]).all()
    assert (predictions["prediction"] == truth).mean() > 0.95
    assert predictions["probability"].between(1 / 3, 1).all()
    assert Path("table.csv").read_bytes() == before


def test_a_call_depends_on_the_labels_alone(pick, truth):
    for name, earlier in (("a.csv", []), ("b.csv", ["a.csv"])):
        pick(name, *earlier)
        fill(name, truth)
    pick("one.csv", "a.csv", "b.csv")
    read("a.csv").sample(frac=1).rename(columns=str.upper).to_excel("a.xlsx", index=False)
    read("b.csv").to_csv("b.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert pick("two.csv", "b.csv", "a.xlsx")[0] == 0
    assert Path("one.csv").read_text() == Path("two.csv").read_text()


def test_text_with_a_late_class_and_no_target_column(pick):
    words = ["pay the bill due", "angry broken refund late", "win free prize now"]
    generator = np.random.default_rng(0)
    y = np.arange(90) % 3
    texts = [
        " ".join(generator.choice(words[k].split(), 5)) + f" n{'x' * (i % 7)}"
        for i, k in enumerate(y)
    ]
    pd.DataFrame({"row": y * 0 + 5, "body": ["=1+1 " + text for text in texts]}).to_parquet(
        "t.parquet"
    )
    pd.DataFrame({"row": [0, 1], "label": NAMES[:2]}).to_csv("known.csv", index=False)
    more = ["--text", "body", "--predictions", "all.csv"]
    assert pick("a.csv", "known.csv", table="t.parquet", more=more)[0] == 0
    assert fill("a.csv", NAMES[y])["body"].str.startswith("'=").all()
    assert pick("b.csv", "known.csv", "a.csv", table="t.parquet", more=more)[0] == 0
    assert (read("all.csv")["prediction"] == NAMES[y]).mean() > 0.95


def test_odd_labels_are_named(pick, truth):
    pick("a.csv")
    sheet = fill("a.csv", truth, {0: "Spam ", 1: "invocie", 2: "?", 3: "", 4: "spam"})
    sheet[4:5].assign(label="invoice").to_csv("second.csv", index=False)
    code, said = pick("b.csv", "a.csv", "second.csv")
    assert code == 0
    assert '"Spam" at a.csv, line 2 is read as "spam"' in said
    assert '"invocie" at a.csv, line 3 looks like a misspelling of "invoice"' in said
    assert f'row {sheet["row"][4]} is "spam" at a.csv, line 6 and "invoice" at second.csv' in said
    assert "17 of 200 rows are labelled" in said
    assert not read("b.csv")["row"].isin(sheet["row"]).any()


@pytest.mark.parametrize("gap", ["", "NA"])
def test_labels_in_the_table_count_and_the_table_runs_out(pick, truth, gap):
    labels = np.where(np.arange(200) < 195, truth, gap)
    read("table.csv").assign(label=labels).to_csv("table.csv", index=False)
    assert "195 of 200" in pick("a.csv")[1]
    assert fill("a.csv", truth)["row"].tolist() == [195, 196, 197, 198, 199]
    said = pick("b.csv", "a.csv")[1]
    assert "No row is left" in said
    assert "own label left out" in said


def test_a_quantity_is_regressed(pick, truth):
    amounts = (read("table.csv")["a"] * 2.5 + 100).to_numpy()
    pick("a.csv")
    fill("a.csv", amounts)
    assert "Root mean squared error" in pick("b.csv", "a.csv", more=["--predictions", "all.csv"])[1]
    assert np.corrcoef(read("all.csv")["prediction"].astype(float), amounts)[0, 1] > 0.97


def test_no_file_with_labels_or_data_is_replaced(pick, truth):
    pick("a.csv")
    assert pick("a.csv")[0] == 0
    fill("a.csv", np.full(200, ""), {19: "spam"})
    Path("link.csv").symlink_to("table.csv")
    Path("notes.csv").write_text("name,phone\nAda,1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for name in ("a.csv", "table.csv", "link.csv", "notes.csv", "."):
        for code, said in (
            pick(name),
            pick("new.csv", more=["--predictions", name]),
            pick("new.csv", more=["--save", name]),
        ):
            assert code == 2
            assert name in said
    assert pick("new.csv", more=["--predictions", "new.csv"])[0] == 2
    assert pick("new.parquet")[0] == 2
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("table.csv", lambda table: table.assign(a=1, b=2, c=3), "another table"),
        ("table.csv", lambda table: table.rename(columns={"label": "labels"}), 'mean "labels"'),
        ("a.csv", lambda sheet: sheet[["label"]], 'no column "row"'),
        ("a.csv", lambda sheet: sheet[["row", "label"]].assign(row=200), "from 0 to 199"),
        ("a.csv", lambda sheet: sheet.drop(columns="label"), "no such column"),
    ],
)
def test_files_that_do_not_fit_are_refused(pick, truth, file, change, cause):
    pick("a.csv")
    fill("a.csv", truth)
    change(read(file)).to_csv(file, index=False)
    code, said = pick("b.csv", "a.csv")
    assert (code, cause in said, Path("b.csv").exists()) == (2, True, False), said


def test_a_file_of_texts_alone(pick):
    texts = [f"{['cheap pills, now', 'see you at lunch'][row % 2]} {row}" for row in range(60)]
    pd.DataFrame({"Body": texts}).to_csv("table.csv", index=False)
    assert pick("one.csv", more=["--text", "body"])[0] == 0
    fill("one.csv", np.array(["spam", "mail"] * 30))
    assert pick("two.csv", "one.csv", more=["--text", "body", "--predictions", "all.csv"])[0] == 0
    assert read("all.csv")["prediction"].tolist() == ["spam", "mail"] * 30


def test_a_sheet_that_is_filled_in_while_pick_runs_is_kept(pick, truth, monkeypatch):
    pick("a.csv")
    ask = Learning.ask
    monkeypatch.setattr(Learning, "ask", lambda *a: (fill("a.csv", truth), ask(*a))[1])
    code, said = pick("a.csv")
    assert (code, "give it as --labels" in said) == (2, True)
    assert (read("a.csv")["label"] != "").all()


def test_a_label_typed_into_the_predictions_is_kept(pick, truth):
    pick("a.csv")
    sheet = fill("a.csv", truth)
    assert [pick("b.csv", "a.csv", more=PREDICT)[0] for _ in range(2)] == [0, 0]
    predictions = read("all.csv")
    predictions.loc[predictions.index.difference(sheet["row"])[0], "label"] = "spam"
    predictions.to_csv("all.csv", index=False)
    assert pick("b.csv", "a.csv", more=PREDICT)[0] == 2
    assert "21 of 200 rows are labelled" in pick("b.csv", "a.csv", "all.csv")[1]


def test_litter_is_cleared(pick, truth):
    litter = Path(f".tmp-{'0' * 32}")
    litter.write_text("row,a")
    os.utime(litter, (0, 0))
    pick("a.csv")
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "table.csv"]


def test_no_copy_and_no_blank_is_asked_for_and_copies_share_a_label(pick):
    bodies, y = texts(60)
    bodies, truth = bodies * 3 + [""] * 20, NAMES[[*y, *y, *y, *y[:20]]]
    pd.DataFrame({"id": range(200), "body": bodies}).to_csv("table.csv", index=False)
    pick("a.csv", more=["-n", "50"])
    sheet = fill("a.csv", truth)
    assert sheet["body"].nunique() == 50 == (sheet["body"] != "").sum()
    pick("b.csv", "a.csv", more=PREDICT)
    assert len(read("b.csv")) == 10
    predictions = read("all.csv")
    is_paid = predictions["body"].isin(sheet["body"])
    assert (predictions["label"] == np.where(is_paid, truth, "")).all()
    assert (predictions["prediction"] == np.where(np.arange(200) < 180, truth, "")).all()


def test_rows_keep_their_numbers_beside_empty_texts(pick):
    bodies = [body * (row % 10 != 3) for row, body in enumerate(texts(60)[0])]
    pd.DataFrame({"body": bodies}).to_csv("table.csv", index=False)
    pick("a.csv")
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert read("a.csv")["body"].tolist() == [bodies[row] for row in read("a.csv")["row"]]


def test_paid_labels_stand_beside_the_predictions(pick, truth):
    labels = np.where(np.arange(200) < 100, truth, "")
    odd = np.flatnonzero(truth == "spam")[:5]
    labels[odd] = "invoice"
    read("table.csv").assign(label=labels).to_csv("table.csv", index=False)
    pick("a.csv", more=PREDICT)
    assert (read("all.csv")["label"] == labels).all()
    assert (read("all.csv")["prediction"][odd] == "spam").any()


@pytest.mark.parametrize("classes", [[str(k) for k in range(25)], ["1.1", "1.10"]], ids=len)
def test_numbers_that_name_classes(pick, classes):
    frame, y = numbers(200, n_classes=len(classes))
    y[:25] = np.arange(25) % len(classes)
    labels = np.where(np.arange(200) < 40, np.array(classes)[y], "")
    frame.assign(label=labels).to_csv("table.csv", index=False)
    assert pick("a.csv", more=PREDICT)[0] == 0
    assert {f"probability_{name}" for name in classes} <= set(read("all.csv"))
    assert set(read("all.csv")["prediction"]) <= set(classes)


def test_a_gap_that_tells_is_learnt(pick):
    generator, y = np.random.default_rng(0), np.arange(200) % 2
    noise = generator.normal(size=(2, 200))
    frame = pd.DataFrame({"a": np.where(y, noise[0], np.nan), "b": noise[1]})
    frame.assign(label=np.where(np.arange(200) < 40, NAMES[y], "")).to_csv("table.csv", index=False)
    pick("a.csv", more=PREDICT)
    assert (read("all.csv")["prediction"] == NAMES[y]).mean() > 0.9


@pytest.mark.parametrize("pair", [("404", "500"), ("👍", "👎"), ("退款", "发票")])
def test_free_text_is_found_and_no_word_is_lost(pick, pair):
    y = np.arange(100) % 2
    bodies = [f"it came back with {pair[k]} on try {'x' * (row // 2)}" for row, k in enumerate(y)]
    labels = np.where(np.arange(100) < 20, NAMES[y], "")
    pd.DataFrame({"body": bodies, "label": labels}).to_csv("table.csv", index=False)
    pick("a.csv", more=PREDICT)
    assert (read("all.csv")["prediction"] == NAMES[y]).mean() > 0.95


def test_it_asks_what_minus_one_means(pick, truth):
    labels = np.where(np.arange(200) < 30, truth == "spam", -1)
    read("table.csv").assign(label=labels).to_csv("table.csv", index=False)
    code, said = pick("a.csv")
    assert (code, "What does -1 mean?" in said) == (2, True)
    assert "30 of 200" in pick("a.csv", more=["--missing-values=-1"])[1]
    assert "200 of 200" in pick("a.csv", more=["--classes"])[1]


def test_several_labels_in_a_cell_are_refused(pick, truth):
    pick("a.csv")
    fill("a.csv", truth, {3: "invoice; spam"})
    code, said = pick("b.csv", "a.csv")
    assert (code, 'a.csv, line 5: "invoice; spam" holds several' in said) == (2, True)


@pytest.mark.parametrize("pair", [("neg", "neu"), ("card", "cart")])
def test_classes_with_like_names_raise_no_alarm(pick, truth, pair):
    labels = [pair[0]] * 30 + [pair[1]] * 10 + [""] * 160
    read("table.csv").assign(label=labels).to_csv("table.csv", index=False)
    assert "misspelling" not in pick("a.csv")[1]


def test_names_give_a_first_model_and_catch_misspellings(pick):
    bodies, y = texts(90)
    pd.DataFrame({"body": bodies}).to_csv("table.csv", index=False)
    Path("names.txt").write_text("\ufeffinvoice\r\ncomplaint\r\n\r\nspam\r\n", "utf-8")
    more = ["--names", "names.txt", *PREDICT]
    assert pick("a.csv", more=more)[0] == 0
    assert (read("all.csv")["prediction"] == NAMES[y]).mean() > 0.6
    fill("a.csv", NAMES[y], {0: "invocie", 1: "other"})
    said = pick("b.csv", "a.csv", more=more)[1]
    assert '"invocie" at a.csv, line 2 is not in --names, and is left out. Is it a' in said
    assert '"other" at a.csv, line 3 is not in --names' in said
    assert "18 of 90" in said


def test_the_saved_model_needs_neither_table_nor_sheets(pick):
    bodies, y = texts(150)
    bodies[0] += " Rumpelstiltskin"
    pd.DataFrame({"body": bodies[:120]}).to_csv("table.csv", index=False)
    assert "No model" in pick("a.csv", more=["--save", "model.safetensors"])[1]
    fill("a.csv", NAMES[y])
    for _ in range(2):
        assert pick("b.csv", "a.csv", more=["--save", "model.safetensors"])[0] == 0
    for name in ("table.csv", "a.csv"):
        Path(name).unlink()
    model = tb.load_model("model.safetensors")
    assert (model.predict(pd.DataFrame({"body": bodies[120:]})) == NAMES[y[120:]]).mean() > 0.9
    assert b"umpelstiltskin" not in Path("model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--width", "10"], "--width is a share"),
        (["--audit", "nan"], "--audit is a share"),
        (["--names", "one.txt"], "--names takes 2 to"),
        (["--names", "absent.txt"], "absent.txt"),
        (["--names", "one.txt", "--regression"], "--names lists classes"),
        (["--labels", "one.json"], "not a list of tasks"),
    ],
)
def test_bad_flags_get_one_line(pick, truth, more, cause):
    Path("one.txt").write_text("spam, ham\n")
    Path("one.json").write_text('{"spam": 1}')
    code, said = pick("a.csv", more=more)
    assert (code, cause in said, said.count("\n")) == (2, True, 1), said
