import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbudget.data.reading.writing import guarded, unguarded, write_csv

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "=cmd|'/c calc'"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_cell_is_a_formula(tmp_path, dtype):
    texts = [*FORMULAS, "a\r=1", "a;=1", "-1", "plain", None]
    frame = pd.DataFrame({"=name": pd.Series(texts, dtype=dtype), "n": -1.5})
    write_csv(tmp_path / "a.csv", frame)
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8-sig") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=name", *(f"'{f}" for f in FORMULAS), "a\r=1", "a;=1", "-1", "plain", "")
    assert set(second[1:]) == {"-1.5"}
    assert frame.columns[0] == "=name"
    assert frame.iloc[0, 0] == "=1+1"


@given(st.text("'=-+@ \t1.a", max_size=6))
def test_a_guard_comes_off_exactly(text):
    assert unguarded(guarded(text)) == text
