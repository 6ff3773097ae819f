"""Delimited text. Python's reader is used because it knows each row's line, and pads no row."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.disk import check_room, opened_text
from torchbudget.data.files.cells import NUMBER_LIKE, gap_marks
from torchbudget.data.files.reading import MendableError, ReadingKeys, plain, quoted
from torchbudget.data.files.table import Table, is_position
from torchbudget.data.source import DataError

_SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_SAMPLE_ROWS = 200
_CELLS_AT_A_TIME = 500_000
_END = "\0end"  # comes back as a row of its own unless a quote was left open


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_delimited(path: Path, keys: ReadingKeys, has_header: bool | None) -> Table:
    with opened_text(path, keys.encoding) as text:
        skipped = sum(1 for _ in itertools.islice(text, keys.skip_rows or 0))
        lines, ahead = itertools.tee(text)
        separator = keys.separator or _separator(
            list(itertools.islice(filter(str.strip, ahead), _SAMPLE_ROWS))
        )
        del ahead  # or tee would keep every line for it
        rows = _rows(lines, separator, skipped, path)
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise DataError(f"{path} holds no rows of data.")
        width = _width(sample, keys, path)
        if has_header is None:
            has_header = _has_header(sample, width, keys, path)
        header = (sample.pop(0).cells + [""] * width)[:width] if has_header else None
        columns, line_numbers = _columns(itertools.chain(sample, rows), width, path)
    return _named(path, header, columns, line_numbers)


def _separator(lines: list[str]) -> str:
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
    return " " if rare and rows_of_one_width(" ") else best


def _rows(lines: Iterable[str], separator: str, skipped: int, path: Path) -> Iterator[_Row]:
    """Yield the rows that are not empty, each with the line on which it starts."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quote is opened and never closed")
            if any(map(str.strip, cells)):
                yield _Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Check the quotes of this row.") from error


def _width(sample: list[_Row], keys: ReadingKeys, path: Path) -> int:
    """Return the number of columns, once sure that the table starts at the first row."""
    first = sample[0]
    if any("\0" in cell for cell in first.cells):
        raise DataError(f'{path} is not plain text. Set `format`, or `encoding` (say "utf-16").')
    widths = Counter(len(row.cells) for row in sample)
    width = max(widths, key=lambda n: (n > 1, widths[n]))
    if width == 1:
        raise DataError(f"{path}, line {first.line}: there is only one column. Set `separator`.")
    start = _first_row_of_table(sample, width, keys)
    if start.line > first.line:
        raise MendableError(
            f"{path}, line {first.line}, column 0: {quoted(first.cells[0])} looks like a title, "
            f"with the table starting on line {start.line}. Set skip_rows = {start.line - 1}.",
            skip_rows=start.line - 1,
        )
    # A header may lack the separator that ends every other row.
    n_used = max((_n_used(row) for row in sample[1:] if len(row.cells) == width), default=0)
    if len(first.cells) < n_used or _n_used(first) > width:
        raise DataError(
            f"{path}, line {first.line}: this row has {len(first.cells)} cells, but most have "
            f"{width}. If it is a title, set skip_rows = {first.line}. If numbers hold commas, "
            "save the file with another `separator` and set `decimal` or `thousands`."
        )
    return width


def _n_used(row: _Row) -> int:
    return max(i for i, cell in enumerate(row.cells, 1) if cell.strip())


def _first_row_of_table(sample: list[_Row], width: int, keys: ReadingKeys) -> _Row:
    if keys.header is not False and keys.target is not None and not is_position(keys.target):
        for row in sample[:20]:
            if len(row.cells) > 1 and plain(str(keys.target)) in map(plain, row.cells):
                if not any(re.fullmatch(NUMBER_LIKE, c.strip()) for c in row.cells):
                    return row
                break
    for row in sample:
        lone_word = _n_used(row) == 1 and not re.fullmatch(NUMBER_LIKE, row.cells[0].strip())
        comment = row.cells[0].startswith("#") and len(row.cells) != width
        if not (lone_word or comment or len(row.cells) == 1):
            return row
    return sample[0]


def _has_header(sample: list[_Row], width: int, keys: ReadingKeys, path: Path) -> bool:
    """Tell names from values by the first row's fit to each column, and refuse to guess."""
    if keys.target is not None and not is_position(keys.target):
        if plain(str(keys.target)) in map(plain, sample[0].cells):
            return True
        return not any(re.fullmatch(NUMBER_LIKE, cell.strip()) for cell in sample[0].cells)
    marks = gap_marks(keys)
    first, *rest = ([c.strip() for c in row.cells] + [""] * width for row in sample)
    words_on_numbers, numbers, strangers, familiar = 0, 0, 0, 0
    for i in range(width):
        below = Counter(row[i] for row in rest if row[i].casefold() not in marks)
        if not below or first[i].casefold() in marks:
            continue
        if 2 * sum(n for c, n in below.items() if re.fullmatch(NUMBER_LIKE, c)) > below.total():
            is_number = bool(re.fullmatch(NUMBER_LIKE, first[i]))
            numbers += is_number
            words_on_numbers += not is_number
        else:
            familiar += first[i] in below
            strangers += first[i] not in below and min(below.values()) > 1
    counts_up = width > 2 and first[: width - 1] == list(map(str, range(width - 1)))
    named = words_on_numbers + strangers + counts_up
    if not numbers and not familiar:
        return True
    if not named or (familiar and not words_on_numbers):
        return False
    raise MendableError(
        f"{path}, line {sample[0].line}: this row has both words and values, so it may or may not "
        "name the columns. Set header = true or header = false.",
        header=not familiar and (counts_up or bool(strangers) or words_on_numbers >= numbers),
    )


def _columns(
    rows: Iterator[_Row], width: int, path: Path
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Pack the cells into Arrow arrays as they come: Python's strings take ten times the room."""
    chunks, lines = [], [np.empty(0, np.int64)]
    while batch := list(itertools.islice(rows, max(1, _CELLS_AT_A_TIME // width))):
        for row in batch:
            if len(row.cells) != width and not _n_used(row) <= width < len(row.cells):
                raise DataError(
                    f"{path}, line {row.line}: this row has {len(row.cells)} cells, but the table "
                    f"has {width} columns. Mend or delete the row, or set `separator`."
                )
        cells = itertools.chain.from_iterable(row.cells[:width] for row in batch)
        packed = pc.utf8_trim_whitespace(pa.array(list(cells), pa.large_string()))
        chunks.append(packed.take(np.arange(len(packed)).reshape(-1, width).T.ravel()))
        lines.append(np.array([row.line for row in batch]))
        check_room(16 * width * sum(map(len, lines)), path, "Use a part of the file.")
    columns = [
        pa.chunked_array(
            [c.slice(i * len(c) // width, len(c) // width) for c in chunks], pa.large_string()
        )
        for i in range(width)
    ]
    return columns, np.concatenate(lines)


def _named(
    path: Path, header: list[str] | None, columns: list[pa.ChunkedArray], lines: np.ndarray
) -> Table:
    names = [name.strip() for name in header] if header else [""] * len(columns)
    # Spreadsheets add empty columns at the right, and a separator may end each line.
    while columns and not names[-1] and not pc.any(pc.not_equal(columns[-1], "")).as_py():
        del names[-1], columns[-1]
    names = [name or (f"unnamed {i}" if header else str(i)) for i, name in enumerate(names)]
    return Table(path, names, columns, lines, has_header=header is not None)
