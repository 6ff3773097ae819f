"""One sheet of an Excel workbook, through openpyxl."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchbudget.data.disk import blaming, check_room, opened_seekable
from torchbudget.data.reading.layout import SAMPLE_ROWS, Row, find_layout, gather
from torchbudget.data.reading.options import ReadingKeys, listed, literal, quoted
from torchbudget.data.reading.table import Table, position
from torchbudget.data.source import DataError

# openpyxl has no error of its own for a damaged workbook. Those of XML are SyntaxErrors.
_FAULTS = (ValueError, LookupError, SyntaxError, TypeError, RuntimeError)


def read_sheet(path: Path, keys: ReadingKeys, has_header: bool | None) -> Table:
    import openpyxl

    with opened_seekable(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_room(unpacked, path, "Use a part of the file.")
        with blaming(path, *_FAULTS):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            titles = [sheet.title for sheet in book.worksheets]
            shown = [sheet.sheet_state == "visible" for sheet in book.worksheets] + [True]
            wanted = shown.index(True) if keys.sheet is None else keys.sheet
            if (index := position(titles, wanted)) is None:
                raise DataError(
                    f"sheet = {literal(wanted)}: {path} has no such sheet. "
                    f"Its sheets are {listed(titles)}."
                )
            others = listed(title for title in titles if title != titles[index])
            note = f"The sheet {quoted(titles[index])} was read; `sheet` names another: {others}."
            notes = (note,) if others and keys.sheet is None else ()
            rows = _squared(_rows(book.worksheets[index], keys, path))
            try:
                layout = find_layout(rows, keys, has_header, path, by_commas=False)
                return replace(gather(layout, rows, keys, "row"), notes=notes)
            except DataError as fault:
                fault.args = (" ".join([str(fault), *notes]),)
                raise


def _rows(sheet: Any, keys: ReadingKeys, path: Path) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state them wrongly
    rows = sheet.iter_rows(values_only=True)
    for line in itertools.count(1):
        with blaming(path, *_FAULTS):
            values = next(rows, None)
        if values is None:
            return
        cells = [_text(value, keys.decimal or ".") for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells and line > (keys.skip_rows or 0):
            yield Row(line, cells)


def _squared(rows: Iterator[Row]) -> Iterator[Row]:
    """Give the rows one width, from the first column that any of them uses."""
    head = list(itertools.islice(rows, SAMPLE_ROWS))
    width = max((len(row.cells) for row in head), default=0)
    start = min((next(i for i, cell in enumerate(row.cells) if cell) for row in head), default=0)
    for line, cells in itertools.chain(head, rows):
        if any(cells[start:]):
            yield Row(line, cells[start:] + [""] * (width - len(cells)))


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.timedelta):
        return _text(value / datetime.timedelta(days=1), decimal)
    return "" if value is None else str(value).strip()
