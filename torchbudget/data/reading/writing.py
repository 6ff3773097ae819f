"""Write a CSV whose text stays text in a spreadsheet, and reads back as it was."""

import csv
import os
import re
from typing import TYPE_CHECKING, Any

from torchbudget.core.files import write_whole

if TYPE_CHECKING:
    import pandas as pd

# A signed number is no formula, and Weka writes class names such as '-1'.
_FORMULA = r"(?!'*[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?'?\Z)'*(\s*[-=+@＝＋－＠]|[\t\r])"
_NEEDS_GUARD, _IS_GUARDED = re.compile(_FORMULA), re.compile(f"'{_FORMULA}")
_BREAKS_A_CELL = re.compile("[;\t\r]")


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if _IS_GUARDED.match(text) else text


def csv_text(frame: "pd.DataFrame") -> str:
    """Return a frame as CSV, without its index. A missing value is an empty cell."""
    quoting: Any = csv.QUOTE_MINIMAL

    def safe(cell: Any) -> Any:
        nonlocal quoting
        if not isinstance(cell, str):
            return cell
        # Some spreadsheets would start a cell here, and it could be a formula.
        if _BREAKS_A_CELL.search(cell):
            quoting = csv.QUOTE_NONNUMERIC
        return guarded(cell)

    frame = frame.rename(columns=safe)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(safe))
    return frame.to_csv(index=False, lineterminator="\n", quoting=quoting)


def write_csv(path: str | os.PathLike[str], frame: "pd.DataFrame") -> None:
    """Without the byte-order mark, Excel would garble all but ASCII."""
    write_whole(path, csv_text(frame).encode("utf-8-sig"))
