"""Weka's ARFF: declarations of the columns, and then rows as a CSV has them."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from torchbudget.data.disk import blaming, read_text
from torchbudget.data.reading.delimited import parse
from torchbudget.data.reading.dialect import Dialect, check_quotes, tidied
from torchbudget.data.reading.layout import Layout
from torchbudget.data.reading.options import NUMBER, Reading, ReadingKeys, quoted
from torchbudget.data.reading.table import TEXT, Table
from torchbudget.data.source import DataError

_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""")
_TYPE = re.compile(r"(?i)(numeric|real|integer|string|date)\b.*|\{.*\}")
_BEFORE_A_COMMENT = re.compile(r"""((?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d%|[^%])*+)""")
_FLAG = re.compile(rf"\{{\s*'?{NUMBER}'?\s*,\s*'?{NUMBER}'?\s*\}}")  # one column of numbers
_JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_JAVA_FIELDS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M"}
_JAVA_FIELDS |= {"ss": "%S", "SSS": "%f", "a": "%p", "EEE": "%a", "Z": "%z", "XXX": "%z"}


def read_arff(path: Path, reading: Reading) -> Table:
    lines = re.split("\r\n|\r|\n", read_text(path, reading.keys.encoding))
    lines = [_BEFORE_A_COMMENT.split(line, 1)[1] if "%" in line else line for line in lines]
    n_above = next((i for i, s in enumerate(lines, 1) if re.match(r"(?i)\s*@data\b", s)), 0)
    found = [match for line in lines[:n_above] if (match := _ATTRIBUTE.match(line))]
    names, types = [m[1].strip("'\"") for m in found], [m[2].strip() for m in found]
    if not names or "relational" in map(str.lower, types):
        raise DataError(f"{path} is not ARFF with plain attributes. Save it as CSV.")
    for kind in (kind for kind in types if not _TYPE.fullmatch(kind)):
        raise DataError(f"{path} cannot be read: {quoted(kind)} is no type of attribute.")
    for number in (i for i, line in enumerate(lines, 1) if i > n_above and line.strip()[:1] == "{"):
        raise DataError(f"{path}, line {number}: sparse ARFF is not read. Save it as LIBSVM.")
    rows = (line if "," in line else line.strip().replace("\t", ",") for line in lines[n_above:])
    own = Reading(ReadingKeys(single_quotes=True, skip_footer=reading.keys.skip_footer or 0))
    data = tidied(("\n" * n_above + "\n".join(rows)).encode(), Dialect(","), own, path)
    data = check_quotes(data, Dialect(","), own, path).data
    layout = Layout(path, len(names), names, n_above, Dialect(",").sample(data))
    table = parse(data, Dialect(","), layout, own)
    columns, declared = list(table.columns), {}
    for index, kind in enumerate(types):
        if kind.startswith("{") and not _FLAG.fullmatch(kind):
            declared[index] = "categorical"
        elif kind.lower().startswith("date"):
            declared[index] = "dates"
            if form := kind[4:].strip(" \t'\""):
                with blaming(path, ValueError, re.error):
                    columns[index] = _in_iso_form(columns[index], form)
    return replace(table, columns=columns, declared=declared)


def _in_iso_form(cells: pa.ChunkedArray, java_form: str) -> pa.ChunkedArray:
    """A cell that is not in the declared form stays as it is, for the reader of dates to name."""
    import pandas as pd

    fields = re.finditer(r"'(.*?)'|([A-Za-z])\2*|.", java_form)
    form = "".join(field[1] or _JAVA_FIELDS.get(field[0], field[0]) for field in fields)
    texts = cells.to_pandas()
    dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return pa.chunked_array([pa.array(dates.dt.strftime("%Y-%m-%d %H:%M:%S").fillna(texts), TEXT)])
