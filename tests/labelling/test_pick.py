"""`torchbudget pick`, as someone with a spreadsheet uses it."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from tests.pool.pools import blobs
from torchbudget import cli
from torchbudget.cli.pick import pick as command

NAMES = np.array(["invoice", "complaint", "spam"])


@pytest.fixture
def pick(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command, and gives its exit status and all that it said."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer(pretty_exceptions_enable=False)
    app.command()(command)
    monkeypatch.setattr(cli, "app", app)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(out, *labels, table="table.csv", more=()):
        flags = [word for path in labels for word in ("--labels", path)]
        words = [table, "--target", "label", "--out", out, "-n", "20", *flags, *more]
        monkeypatch.setattr(sys, "argv", ["torchbudget", *words])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def truth(pick):
    x, y = blobs(200)
    frame = pd.DataFrame(x.numpy().round(3) * [1, 1000, 1, 1, 1], columns=list("abcde"))
    frame.assign(label="").to_csv("table.csv", index=False)
    return NAMES[y]


def read(path):
    return pd.read_csv(path, keep_default_na=False)


def fill(path, truth, changes=None):
    sheet = read(path)
    sheet["label"] = truth[sheet["row"]].astype(object)
    for line, label in (changes or {}).items():
        sheet.loc[line, "label"] = label
    sheet.to_csv(path, index=False)
    return sheet


def test_the_whole_job(pick, truth):
    before, files, said = Path("table.csv").read_bytes(), [], ""
    while "You can stop" not in said:
        name = f"batch{len(files)}.csv"
        code, said = pick(name, *files, more=["--predictions", "all.csv", "-n", "40"])
        assert code == 0
        assert f"{40 * len(files)} of 200 rows are labelled" in said
        assert list(read(name)) == ["row", *"abcde", "label"]
        files.append(name)
        fill(name, truth)
    assert len(files) <= 5
    assert pd.concat(map(read, files))["row"].is_unique
    assert "95% interval" in said
    assert f"spam: {sum((read(name)['label'] == 'spam').sum() for name in files[:-1])}" in said
    predictions = read("all.csv")
    assert list(predictions) == ["row", "prediction", "probability"]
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
    assert "No row is left" in pick("b.csv", "a.csv")[1]


def test_a_quantity_is_regressed(pick, truth):
    amounts = (read("table.csv")["a"] * 2.5 + 100).to_numpy()
    pick("a.csv")
    fill("a.csv", amounts)
    assert "Root mean squared error" in pick("b.csv", "a.csv", more=["--predictions", "all.csv"])[1]
    assert np.corrcoef(read("all.csv")["prediction"], amounts)[0, 1] > 0.97


def test_no_file_with_labels_or_data_is_replaced(pick, truth):
    pick("a.csv")
    assert pick("a.csv")[0] == 0
    fill("a.csv", np.full(200, ""), {19: "spam"})
    Path("link.csv").symlink_to("table.csv")
    Path("notes.csv").write_text("name,phone\nAda,1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for name in ("a.csv", "table.csv", "link.csv", "notes.csv", "b.xlsx"):
        for code, said in (pick(name), pick("new.csv", more=["--predictions", name])):
            assert code == 2
            assert name in said
    assert pick("new.csv", more=["--predictions", "new.csv"])[0] == 2
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("table.csv", lambda table: table.sort_values("a"), "holds what is now row"),
        ("table.csv", lambda table: table.assign(a=1, b=2, c=3), "another table"),
        ("table.csv", lambda table: table.rename(columns={"label": "labels"}), 'mean "labels"'),
        ("a.csv", lambda sheet: sheet.drop(columns="row"), 'no column "row"'),
        ("a.csv", lambda sheet: sheet.assign(row=200), 'line 2: row is "200"'),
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
