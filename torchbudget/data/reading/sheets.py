"""One tab of an Excel workbook, through openpyxl."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from torchbudget.data.disk import blaming, check_room, opened_seekable
from torchbudget.data.reading.layout import SAMPLE_ROWS, Row, above_footer, find_layout
from torchbudget.data.reading.options import Reading, is_position, listed, literal, quoted
from torchbudget.data.reading.table import TEXT, Table, position
from torchbudget.data.source import DataError

# openpyxl has no error of its own for a damaged workbook. Those of XML are SyntaxErrors.
_FAULTS = (ValueError, LookupError, SyntaxError, TypeError, RuntimeError)
# Strict Open XML differs in these names, and openpyxl knows only the usual ones.
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z0-9:]+)"')
_UNSAVED_FORMULA = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]* t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)'
    rb"(?:<v ?/>|<v></v>)?</c>"
)


def read_sheet(path: Path, reading: Reading) -> Table:
    import openpyxl

    with opened_seekable(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        with blaming(path, *_FAULTS):
            book = openpyxl.load_workbook(_unpacked(file, path), read_only=True, data_only=True)
        with closing(book):
            sheet = _chosen(book.worksheets, reading, path)
            others = listed(other.title for other in book.worksheets if other is not sheet)
            note = f"The sheet {quoted(sheet.title)} was read; `sheet` names another: {others}."
            notes = (note,) if others and reading.keys.sheet is None else ()
            try:
                return replace(_table(sheet, reading, path), notes=notes)
            except DataError as fault:
                fault.args = (" ".join([str(fault), *notes]),)
                raise


def _unpacked(file: IO[bytes], path: Path) -> io.BytesIO:
    usual = io.BytesIO()
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(usual, "w") as copy:
        check_room(
            6 * sum(m.file_size for m in archive.infolist()), path, "Use a part of the file."
        )
        for name in archive.namelist():
            renamed = rb"http://schemas.openxmlformats.org/\1/2006/"
            copy.writestr(name, _STRICT.sub(renamed, archive.read(name)))
    return usual


def _chosen(sheets: list[Any], reading: Reading, path: Path) -> Any:
    """Return the tab that `sheet` names, or else the first that looks like the table."""
    titles, keys = [sheet.title for sheet in sheets], reading.keys
    wanted = reading.like.get("sheet") if keys.sheet is None else keys.sheet
    if wanted is not None and (index := position(titles, wanted)) is not None:
        return sheets[index]
    if keys.sheet is not None or not sheets:
        start = f"sheet = {literal(keys.sheet)}: {path} has no such sheet."
        raise DataError(
            f"{start} Its sheets are {listed(titles)}." if sheets else f"{path} is empty."
        )

    def likeness(sheet: Any) -> tuple[bool, bool, bool, bool]:
        head = list(itertools.islice(_values(sheet, path), SAMPLE_ROWS))
        rows = [used for row in head if (used := [str(v) for v in row if v is not None])]
        wide = [row for row in rows if len(row) > 1]
        is_named = any(map(reading.knows, wide[:1] or rows[:1])) and len(rows) > 1
        by_position = keys.target is not None and is_position(keys.target)
        is_table = is_named or len(wide) > 1
        return (
            sheet.sheet_state == "visible",
            is_named,
            is_table,
            is_named or by_position or len(rows) > 10,
        )

    return max(sheets, key=likeness) if len(sheets) > 1 else sheets[0]


def _values(sheet: Any, path: Path) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    with blaming(path, *_FAULTS):
        yield from map(list, sheet.iter_rows(values_only=True))


def _table(sheet: Any, reading: Reading, path: Path) -> Table:
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    grid = list(_values(sheet, path))
    with sheet._get_source() as source:  # a tab that is read as a stream tells neither of these
        xml = source.read()
    for match in _MERGED.finditer(xml):
        _fill_merged(grid, *range_boundaries(match[1].decode()))
    _serials_as_dates(grid, sheet.parent.epoch)
    decimal, skipped = reading.keys.decimal or ".", reading.keys.skip_rows or 0
    texts = ([_text(value, decimal) for value in values] for values in grid)
    used = {line: cells for line, cells in enumerate(texts, 1) if line > skipped and any(cells)}
    filled = [i for cells in used.values() for i, cell in enumerate(cells) if cell]
    left, right = min(filled, default=0), max(filled, default=0) + 1
    check_room(16 * (right - left) * len(grid), path, "Use a part of the file.")
    rows = [Row(line, (cells + [""] * right)[left:right], line) for line, cells in used.items()]
    layout = find_layout(rows[:SAMPLE_ROWS], reading, path, by_commas=False)
    rows = [row for row in rows if row.line > layout.lines_above]
    cells = {
        r.line: r.cells for r in above_footer(rows, layout, reading, lambda r: f"row {r.line}")
    }
    lines = range(layout.lines_above + 1, max(cells, default=0) + 1)
    faults: dict[str, str] = {}
    for name in (match[1].decode() for match in _UNSAVED_FORMULA.finditer(xml)):
        line, column = coordinate_to_tuple(name)
        if line in lines and left < column <= right:
            message = (
                f"{path}, cell {name}: its formula was saved with no value. Open the workbook in a "
                "spreadsheet and save it again, which works the values out."
            )
            faults.setdefault(layout.names[column - 1 - left], message)
    if (target := reading.keys.target) in faults:
        raise DataError(faults[str(target)])
    columns = zip(*(cells.get(line) or [""] * layout.width for line in lines), strict=True)
    arrays = [pa.chunked_array([column], TEXT) for column in columns]
    return replace(layout.table(arrays, lambda row: f"row {lines[row]}"), faults=faults)


def _fill_merged(grid: list[list[Any]], left: int, top: int, right: int, bottom: int) -> None:
    """Give a merged cell's value to all that it covers, unless it is a title across the table."""
    first = grid[top - 1] if top <= len(grid) else []
    if len(first) < left or (right > left and sum(value is not None for value in first) == 1):
        return
    for values in grid[top - 1 : bottom]:
        values += [None] * (right - len(values))
        values[left - 1 : right] = [first[left - 1]] * (right - left + 1)


def _serials_as_dates(grid: list[list[Any]], epoch: datetime.datetime) -> None:
    """A date that has lost its format is a number of days, among others that have not."""
    from openpyxl.utils.datetime import from_excel

    columns = {i for row in grid for i, value in enumerate(row) if isinstance(value, datetime.date)}
    for index in columns:
        rows = [row for row in grid if len(row) > index and type(row[index]) in (int, float)]
        if all(366 < row[index] < 100_000 for row in rows):
            for row in rows:
                row[index] = from_excel(row[index], epoch)


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.timedelta):
        return _text(value / datetime.timedelta(days=1), decimal)
    return "" if value is None else str(value).strip()
