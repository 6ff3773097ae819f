"""Weka's ARFF. SciPy reads the declarations.

The rows go the way of a CSV's. SciPy would name no line, and takes neither strings, nor letters
beyond ASCII, nor quotes that the first row lacks.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from torchbudget.data.disk import blaming, opened_text
from torchbudget.data.reading.cells import NUMBER
from torchbudget.data.reading.delimited import split_rows
from torchbudget.data.reading.layout import Layout, gather
from torchbudget.data.reading.options import ReadingKeys
from torchbudget.data.reading.table import Table
from torchbudget.data.source import DataError

_TEXT_TYPE = re.compile(r"""(?i)^(@attribute\s+(?:'.*?'|\S+)\s+)(?:string|date)\b.*""")


def read_arff(path: Path, keys: ReadingKeys) -> Table:
    from scipy.io import arff

    with opened_text(path, keys.encoding) as text:
        above = list(itertools.takewhile(lambda s: not re.match(r"(?i)\s*@data\b", s), text))
        declared = [line.strip().replace('"', "'") for line in above if line.strip()[:1] == "@"]
        header = "\n".join([*(_TEXT_TYPE.sub(r"\1numeric", s) for s in declared), "@data\n"])
        with blaming(path, ValueError, NotImplementedError, StopIteration, csv.Error):
            meta = arff.loadarff(io.StringIO(header))[1]
        if not meta.names() or "relational" in meta.types():
            raise DataError(f"{path} is not ARFF with plain attributes. Save it as CSV.")
        lines = _dense(text, len(above) + 1, path)
        rows = split_rows(lines, ",", len(above) + 1, path, single_quotes=True)
        names = [name.strip("'") for name in meta.names()]
        no_footer = keys.updated(skip_footer=keys.skip_footer or 0)
        table = gather(Layout(path, len(names), names, []), rows, no_footer)
    # A flag such as {0, 1} is one column of numbers.
    nominal = [
        index
        for index, (kind, values) in enumerate(meta[name] for name in meta.names())
        if kind == "nominal"
        and not (len(values) == 2 and all(re.fullmatch(NUMBER, v.strip(" '")) for v in values))
    ]
    return replace(table, nominal=frozenset(nominal))


def _dense(lines: Iterable[str], skipped: int, path: Path) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, lines), skipped + 1):
        if line.startswith("{"):
            raise DataError(f"{path}, line {number}: sparse ARFF is not read. Save it as LIBSVM.")
        yield "" if line.startswith("%") else line if "," in line else line.replace("\t", ",")
