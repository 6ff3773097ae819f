"""`reproduce active-learning`, and the two sources that it reads."""

import io

import pandas as pd
import pytest

import torchbudget as tb
from torchbudget.data.builtin import banking77
from torchbudget.experiments import active_learning, reproduce
from torchbudget.pool.strategies import STRATEGIES


def test_the_quick_form_gives_curves_areas_and_wins_for_a_paper(tmp_path):
    reproduce("active-learning", tmp_path, quick=True, device="cpu", progress=False)
    text = (tmp_path / "tables.md").read_text("utf-8")
    assert all(name in text for name in (*STRATEGIES, "area", "Pairwise wins"))
    for pattern in ("curves-*.pdf", "areas-*.tex", "wins-*.tex"):
        assert list(tmp_path.glob(pattern))


def test_the_full_form_has_every_strategy_and_sets_published_figures_beside_ours():
    for spec in active_learning.specs(quick=False).values():
        assert (spec["seeds"], spec["learners"][0]["strategy"]) == (50, [*STRATEGIES])
    grid = tb.grid(strategy=STRATEGIES, labels_queried=range(10, 220, 10), model="logistic")
    curves = pd.DataFrame(grid).assign(test_error=lambda own: own["labels_queried"] / 1000)
    table = active_learning.beside_published(curves).set_index("strategy")
    assert table.loc["bait"].tolist() == ["96.0 (79.6)", "89.0 (93.0)", "82.0 (94.2)"]


def test_copies_of_cifar10_stand_in_and_say_so(data_file):
    data = tb.data.load("cifar10", root=data_file("images").parent, classes=[0, 3])
    assert (data.x.shape[1], data.class_names) == (3072, ("airplane", "cat"))
    assert len(data.y) > len(data.y_test) > 0
    assert "copies" in data.notes[0]


def test_banking77_is_downloaded_once_or_says_where_to_put_it(tmp_path, monkeypatch):
    def offline(url, timeout):
        raise OSError("no route")

    table = "text,category\n" + "where is my card,card\nmy pin is blocked,pin\n" * 12
    monkeypatch.setenv("TORCHBUDGET_DATA", str(tmp_path))
    monkeypatch.setattr(banking77, "urlopen", offline)
    with pytest.raises(tb.data.DataError, match=r"no route.*train.csv as .*banking77_train.csv"):
        tb.data.load("banking77")
    for opener in (lambda url, timeout: io.BytesIO(table.encode()), offline):
        monkeypatch.setattr(banking77, "urlopen", opener)
        assert tb.data.load("banking77").class_names == ("card", "pin")
