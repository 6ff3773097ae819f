"""Delimited text. Its form is decided from the first and last lines, and Arrow then reads it."""

import itertools
import re
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbudget.data.disk import check_room, opened_seekable, read_text
from torchbudget.data.reading.cells import gap_marks
from torchbudget.data.reading.dialect import (
    NO_SEPARATOR,
    QUOTED,
    Dialect,
    check_quotes,
    find_separator,
    tidied,
)
from torchbudget.data.reading.layout import (
    SAMPLE_ROWS,
    Layout,
    above_footer,
    find_layout,
)
from torchbudget.data.reading.options import NUMBER, Reading, ReadingKeys
from torchbudget.data.reading.table import TEXT, Table, position
from torchbudget.data.reading.threads import in_threads
from torchbudget.data.source import DataError

_CELLS_TO_TELL_TYPES = 10_000
_BYTES_AT_THE_END = 2**14  # in which a footer is looked for
_BLOCK_BYTES_A_COLUMN = 2048  # so that a wide file's blocks still hold many rows
_LONGEST_ROW = 2**25  # where cells have line breaks
_WIDE_SEPARATOR = "\x1e"  # stands for one of several bytes, which Arrow does not take


def read_delimited(path: Path, reading: Reading, spelt: Collection[int | str] | None) -> Table:
    """Return the table. Columns of plain numbers are parsed, but for those that are ``spelt``."""
    keys, is_prose = reading.keys, ".txt" in map(str.lower, path.suffixes)
    data = _utf8(path, keys.encoding)
    if keys.skip_rows:  # their lines stay, to be counted
        data = b"\n" * min(keys.skip_rows, len(data)) + data[_offset(data, keys.skip_rows) :]
    given = keys.separator or find_separator(data, reading, is_prose=is_prose)
    separator = given if given.isascii() else _WIDE_SEPARATOR
    data = data if separator == given else data.replace(given.encode(), separator.encode())
    dialect = Dialect(separator, keys.quotes is not False)
    if is_prose and separator == NO_SEPARATOR and not keys.header:
        lines = Dialect(separator, bool(keys.quotes))
        if (sample := lines.sample(data)) and not reading.knows(sample[0].cells):
            table = parse(data, lines, Layout(path, 1, None, sample[0].line - 1, sample), reading)
            return replace(table, names=["text"])
    data = tidied(data, dialect, reading, path)
    data, quotes, has_breaks = check_quotes(data, dialect, reading, path)
    dialect = Dialect(separator, quotes)
    sample = dialect.sample(data)
    by_commas = separator == "," and not re.match(rb'\s*[^\r\n]*\s+"', data[: 2**20])
    layout = find_layout(sample, reading, path, by_commas=by_commas)
    numeric = () if spelt is None else _numeric(layout, reading.keys, spelt)
    table = parse(data, dialect, layout, reading, numeric, has_breaks=has_breaks)
    if separator == given:
        return table
    columns = [
        pc.replace_substring(c, separator, given) if c.type == TEXT else c for c in table.columns
    ]
    return replace(table, columns=columns)


def read_written(path: Path, reading: Reading) -> Table:
    """Return a file that we wrote. A spreadsheet may have changed its separator and encoding."""
    data = read_text(path, reading.keys.encoding, "replace").encode()
    headers = (
        (row.line, -len(row.cells), separator, row)
        for separator in ",;\t|"
        for row in itertools.islice(Dialect(separator).rows(data), 20)
        if reading.knows(row.cells)
    )
    if (header := min(headers, key=lambda found: found[:2], default=None)) is None:
        reading.keys = reading.keys.updated(header=True)
        return read_delimited(path, reading, None)
    *_, separator, row = header
    reading.keys = reading.keys.updated(quotes=True)
    dialect = Dialect(separator if row.cells[1:] else NO_SEPARATOR)
    data = check_quotes(data, dialect, reading, path).data
    layout = Layout(path, len(row.cells), row.cells, row.last_line, dialect.sample(data))
    return parse(data, dialect, layout, reading, has_breaks=True)


def parse(
    data: bytes,
    dialect: Dialect,
    layout: Layout,
    reading: Reading,
    numeric: Collection[int] = (),
    *,
    has_breaks: bool = False,
) -> Table:
    """Return the rows below the header. A row of empty cells between others stays."""
    width, mark = layout.width, re.escape(dialect.separator.encode())
    if any(len(row.cells) > width and layout.fits(row) for row in layout.sample):
        cell = rb"(?:%s)?[^%s\r\n]*+" % (QUOTED, mark)
        row = rb"(?m)^((?:%s%s){%d}%s)[%s ]++(?=\r|$)" % (cell, mark, width - 1, cell, mark)
        data = re.sub(row, rb"\1", data)  # separators that end only some of the lines
    start = _offset(data, layout.lines_above)
    stop = _end_of_data(data, start, dialect, layout, reading, has_breaks)
    if stop <= start:
        raise DataError(f"{layout.path} holds no rows of data.")
    names, blank = list(map(str, range(width))), dialect.separator + ' \t"'
    block = _LONGEST_ROW if has_breaks or width == 1 else max(2**20, _BLOCK_BYTES_A_COLUMN * width)
    longest = max((sum(map(len, row.cells)) for row in layout.sample[:5]), default=0)
    options = (
        pyarrow.csv.ReadOptions(column_names=names, block_size=min(block + 8 * longest, 2**30)),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char='"' if dialect.quotes and data.find(b'"', start) >= 0 else False,
            newlines_in_values=has_breaks,
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        ),
        # Arrow leaves one of the numeric columns as text if a later cell is no number.
        pyarrow.csv.ConvertOptions(
            column_types={name: TEXT for i, name in enumerate(names) if i not in numeric},
            null_values=["", "?", "NA", "N/A", "#N/A", "<NA>", "null", "NULL"],
            true_values=[],
            false_values=[],
        ),
    )
    try:
        columns = pyarrow.csv.read_csv(pa.py_buffer(data)[start:stop], *options).columns
    except pa.ArrowInvalid as error:
        for found in (row for row in dialect.rows(data[:stop], start) if len(row.cells) != width):
            raise layout.misfit(
                found._replace(line=found.line + layout.lines_above), "line"
            ) from None
        raise DataError(f"{layout.path} cannot be read: {error}") from error

    def locate(index: int) -> str:
        rows = (row for row in dialect.rows(data, start, empty_too=True) if len(row.cells) == width)
        return f"line {next(itertools.islice(rows, index, None)).line + layout.lines_above}"

    return layout.table(in_threads(_trimmed, columns, len(columns[0])), locate)


def _utf8(path: Path, encoding: str | None) -> bytes:
    check_room(3 * path.stat().st_size, path, "Use a part of the file.")
    with opened_seekable(path) as file:
        data = file.read()
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    return data


def _offset(data: bytes, n_lines: int, start: int = 0) -> int:
    """Return where the data goes on after this many lines."""
    ends = (match.end() for match in re.compile(rb"\r\n|\r|\n").finditer(data, start))
    return next(itertools.islice(itertools.chain([start], ends), n_lines, None), len(data))


def _end_of_data(
    data: bytes, start: int, dialect: Dialect, layout: Layout, reading: Reading, has_breaks: bool
) -> int:
    """Return where the last row ends, before any footer or empty rows."""
    n_skipped, top = reading.keys.skip_footer or 0, start
    if not has_breaks and not n_skipped:  # any line starts a row, so the last ones will do
        near = (
            data.rfind(b"\n", start, max(len(data) - _BYTES_AT_THE_END - 500 * layout.width, 0)) + 1
        )
        top = near if near and next(dialect.rows(data, near), None) else start
    last_rows = list(deque(dialect.rows(data, top), SAMPLE_ROWS + n_skipped))
    kept = above_footer(
        last_rows, layout, reading, lambda row: f"line {len(data[:top].splitlines()) + row.line}"
    )
    return _offset(data, kept[-1].last_line, top) if kept else top


def _numeric(layout: Layout, keys: ReadingKeys, spelt: Collection[int | str]) -> set[int]:
    """Return the columns that start with plain numbers, and whose spelling cannot matter."""
    if keys.decimal == "," or not layout.sample:
        return set()
    # Empty columns at the right will go, and -1 is then another column.
    if any(str(c).startswith("-") for c in spelt) and not layout.sample[0].cells[-1]:
        return set()
    rows = layout.sample[: max(_CELLS_TO_TELL_TYPES // layout.width, 5)]
    marks, found = gap_marks(()), set()
    for index, cells in enumerate(zip(*(row.cells for row in rows), strict=False)):
        known = [cell for cell in cells if cell.lower() not in marks]
        if known and all(re.fullmatch(NUMBER, cell) for cell in known):
            found.add(index)
    names = layout.names
    return found - {position(names, column) for column in spelt}


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type in (pa.int64(), pa.float64()):
        return column
    return pc.utf8_trim_whitespace(column.cast(TEXT))
