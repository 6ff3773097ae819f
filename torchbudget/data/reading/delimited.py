"""Delimited text. Arrow reads a tidy file. Python's reader takes any other, and finds lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbudget.data.disk import COMPRESSED, check_room, opened_seekable, opened_text
from torchbudget.data.reading.cells import NUMBER, gap_marks
from torchbudget.data.reading.layout import SAMPLE_ROWS, Layout, Row, find_layout, gather, is_remark
from torchbudget.data.reading.options import MendableError, ReadingKeys, plain, quoted
from torchbudget.data.reading.table import TEXT, Table, as_text, position
from torchbudget.data.reading.threads import in_threads
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

_SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_END = "\0end"  # comes back as a row of its own unless a quote was left open
_CELLS_TO_TELL_TYPES = 10_000
_BLOCK_BYTES_A_COLUMN = 2048  # so that a wide file's blocks still hold many rows


def read_delimited(path: Path, keys: ReadingKeys, has_header: bool | None, *, typed: bool) -> Table:
    """Return the table. Unless ``typed``, numbers stay as they were written."""
    with _opened(path, keys) as (rows, separator, head):
        advice = _about_quotes(head, separator, path) if keys.single_quotes is None else ()
        try:
            by_commas = separator == "," and not any(line.startswith('"') for line in head[1:2])
            layout = find_layout(rows, keys, has_header, path, by_commas=by_commas)
            is_plain = separator != " " and not keys.single_quotes and not keys.skip_footer
            table = _by_arrow(layout, separator, keys, typed) if is_plain else None
            table = gather(layout, rows, keys) if table is None else table
        except DataError:
            if advice:
                raise advice[0] from None
            raise
    return replace(table, advice=advice + table.advice)


def split_rows(
    lines: Iterable[str], separator: str, skipped: int, path: Path, *, single_quotes: bool
) -> Iterator[Row]:
    """Yield the rows that are not empty, each with the line on which it starts."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    if single_quotes:
        pattern = _single_quoted(separator)
        lines = (pattern.sub(_in_double_quotes, line) if "'" in line else line for line in lines)
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quote is opened and never closed")
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Check the quotes of this row.") from error


@contextmanager
def _opened(path: Path, keys: ReadingKeys) -> Iterator[tuple[Iterator[Row], str, list[str]]]:
    """Yield the rows, their separator, and the first lines that are not empty."""
    with opened_text(path, keys.encoding) as text:
        skipped = sum(1 for _ in itertools.islice(text, keys.skip_rows or 0))
        lines, ahead = itertools.tee(text)
        head = list(itertools.islice(filter(str.strip, ahead), SAMPLE_ROWS))
        del ahead  # or tee would keep every line for it
        separator = keys.separator or _separator(head, keys)
        quotes = bool(keys.single_quotes)
        yield split_rows(lines, separator, skipped, path, single_quotes=quotes), separator, head


def _separator(lines: list[str], keys: ReadingKeys) -> str:
    def rows_of_one_width(separator: str) -> int:
        try:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=rows_of_one_width)
    # Any title has spaces, and so may every row, so they count only where the others fail.
    rare = rows_of_one_width(best) < min(2, len(lines)) or not any(best in s for s in lines[-20:])
    is_one_name = bool(lines) and plain(lines[0]).strip('"') == plain(str(keys.target))
    return " " if rare and rows_of_one_width(" ") and not is_one_name else best


def _single_quoted(separator: str) -> re.Pattern[str]:
    """Match a cell in single quotes, or text in double quotes, within which none counts."""
    mark = re.escape(separator)
    padding = "" if separator == " " else " *"
    return re.compile(
        rf""""[^"]*"|(?<![^{mark}]){padding}'((?:[^'\\]|\\.|'')*+)'(?= *({mark}|$))"""
    )


def _in_double_quotes(match: re.Match[str]) -> str:
    if match[1] is None:
        return re.sub("""^"'(.*)'"$""", r'"\1"', match[0])
    return '"' + re.sub(r"""[\\'](['"\\%])""", r"\1", match[1]).replace('"', '""') + '"'


def _about_quotes(head: list[str], separator: str, path: Path) -> tuple[MendableError, ...]:
    pattern = _single_quoted(separator)
    for match in (m for line in head if "'" in line for m in pattern.finditer(line)):
        cell = match[0].strip(' "')
        if _in_double_quotes(match) != match[0] and unguarded(cell) == cell:
            message = f"{path}: cells such as {quoted(cell)} are in single quotes."
            mend = "Set single_quotes = true to take them off."
            return (MendableError(f"{message} {mend}", single_quotes=True),)
    return ()


def _by_arrow(layout: Layout, separator: str, keys: ReadingKeys, typed: bool) -> Table | None:
    """Return what ``gather`` would, or None wherever the two readers could differ."""
    if not layout.sample or not separator.isascii():
        return None
    numeric = _numeric(layout, keys) if typed else set()
    columns = _parsed(layout, separator, keys, numeric)
    if columns is None and numeric:
        return _by_arrow(layout, separator, keys, False)
    if columns is None:
        return None
    columns = in_threads(_trimmed, columns, len(columns[0]))
    if any(column is None for column in columns):
        return None
    if all(column.type == TEXT or column.null_count for column in columns):
        is_empty = pa.scalar(True)
        for column in columns:
            is_empty = pc.and_(
                is_empty, pc.equal(column, "") if column.type == TEXT else column.is_null()
            )
        if pc.any(is_empty).as_py():
            if numeric:  # which cannot tell an empty row from one of marks for gaps
                return _by_arrow(layout, separator, keys, False)
            columns = [column.filter(pc.invert(is_empty)) for column in columns]
    if is_remark([as_text(column[-1:])[0].as_py() for column in columns], layout.width):
        return None

    def locate(row: int) -> str:
        with _opened(layout.path, keys) as (rows, _, _):
            data = (found for found in rows if found.line >= layout.sample[0].line)
            below = itertools.islice(data, row, None)
            return next((f"line {found.line}" for found in below), f"row {row + 1}")

    return layout.table(columns, locate)


def _numeric(layout: Layout, keys: ReadingKeys) -> set[int]:
    """Return the columns that start with plain numbers, and whose spelling cannot matter."""
    if keys.decimal == ",":
        return set()
    rows = layout.sample[: max(_CELLS_TO_TELL_TYPES // layout.width, 5)]
    marks, names = gap_marks(keys.general_marks), layout.names
    spelt = (keys.target, *keys.categorical, *keys.dates, *keys.times)
    found = set()
    for index, cells in enumerate(zip(*(row.cells for row in rows), strict=False)):
        known = [cell for cell in map(str.strip, cells) if cell.lower() not in marks]
        if known and all(re.fullmatch(NUMBER, cell) for cell in known):
            found.add(index)
    # Empty columns at the right will go, and -1 is then another column.
    if any(str(c).startswith("-") for c in spelt) and not layout.sample[0].cells[-1].strip():
        return set()
    return found - {position(names, column) for column in spelt if column is not None}


def _parsed(
    layout: Layout, separator: str, keys: ReadingKeys, numeric: set[int]
) -> list[pa.ChunkedArray] | None:
    path, types = (
        layout.path,
        {str(i): pa.float64() if i in numeric else TEXT for i in range(layout.width)},
    )
    marks = ["", "?", "NA", "N/A", "#N/A", "<NA>", "null", "NULL", *keys.general_marks]
    reading = pyarrow.csv.ReadOptions(
        column_names=list(types),
        skip_rows=layout.sample[0].line - 1,
        encoding=keys.encoding or "utf8",
        block_size=min(max(2**20, _BLOCK_BYTES_A_COLUMN * layout.width), 2**28),
    )
    converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=marks)
    check_room(2 * path.stat().st_size, path, "Use a part of the file.")
    with opened_seekable(path) as file:
        is_packed = path.suffix.lower() in COMPRESSED
        with pa.BufferReader(file.read()) if is_packed else pa.OSFile(bytes(path)) as source:
            try:
                parsing = pyarrow.csv.ParseOptions(delimiter=separator)
                return pyarrow.csv.read_csv(source, reading, parsing, converting).columns
            except pa.ArrowInvalid:
                return None


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return None for a line break in a cell, which may be an open quote, or a padded quote."""
    if column.type != TEXT:
        return column
    content = b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
    if b"\n" in content or b"\r" in content:
        return None
    if b' "' in content and pc.any(pc.match_substring_regex(column, '^ +"')).as_py():
        return None
    may_be_padded = not content.isascii() or any(
        byte in content for byte in b" \t\v\f\x1c\x1d\x1e\x1f"
    )
    return pc.utf8_trim_whitespace(column) if may_be_padded else column
