"""Find the table among a file's rows of text: past a title, under a header, above a footer."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.cells import gap_marks
from torchbudget.data.reading.options import (
    NUMBER,
    NUMBER_LIKE,
    MendableError,
    Reading,
    is_position,
    listed,
    quoted,
)
from torchbudget.data.reading.table import TEXT, Table
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

SAMPLE_ROWS = 200
_LONGEST_FOOTER = 20
_REMARK = re.compile(r"(data )?(sources?|notes?|quelle|fuente|fonte) ?:|[#*] |©", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed, and not all empty
    last_line: int


class Layout(NamedTuple):
    path: Path
    width: int
    header: list[str] | None
    lines_above: int  # the data
    sample: list[Row]  # the first rows of data
    has_row_names: bool = False

    @property
    def names(self) -> list[str]:
        if self.header is None:
            return list(map(str, range(self.width)))
        return [unguarded(name) or f"unnamed {i}" for i, name in enumerate(self.header)]

    def table(self, columns: list[pa.ChunkedArray], locate: Callable[[int], str]) -> Table:
        # Spreadsheets add empty columns at the right, and a separator may end each line.
        while columns and not (self.header and self.header[len(columns) - 1]):
            if columns[-1].type != TEXT or pc.any(pc.not_equal(columns[-1], "")).as_py():
                break
            columns = columns[:-1]
        names, has_header = self.names[: len(columns)], self.header is not None
        return Table(
            self.path, names, columns, locate, has_header, has_row_names=self.has_row_names
        )

    def fits(self, row: Row) -> bool:
        return len(row.cells) >= self.width and not any(row.cells[self.width :])

    def misfit(self, row: Row, word: str) -> DataError:
        return DataError(
            f"{self.path}, {word} {row.line}: this row has {len(row.cells)} cells, but the table "
            f"has {self.width} columns. Mend or delete the row, or set `separator`, or "
            "`skip_footer` for rows below the table."
        )


def find_layout(sample: list[Row], reading: Reading, path: Path, *, by_commas: bool) -> Layout:
    """Return what a file's first rows show."""
    if not sample:
        raise DataError(f"{path} holds no rows of data.")
    if any("\0" in cell for cell in sample[0].cells):
        raise DataError(f'{path} is not plain text. Set `format`, or `encoding` (say "utf-16").')
    widths = Counter(len(row.cells) for row in sample)
    width = max(widths, key=lambda n: (n > 1, widths[n]))
    sample = _below_title(sample, width, reading, path)
    first, keys, has_header = sample[0], reading.keys, reading.keys.header
    # A header may lack the separator that ends every other row.
    full = [row.cells for row in sample[1:] if len(row.cells) == width]
    is_short = any(any(cells[len(first.cells) :]) for cells in full)
    one_short = len(first.cells) == width - 1 and has_header is not False
    has_row_names = keys.row_names
    if has_row_names is None:
        has_row_names = is_short and one_short
        has_row_names &= bool(reading.like.get("row_names")) or _names_rows(full, by_commas)
    if has_row_names and one_short:
        first, has_header = first._replace(cells=["", *first.cells]), True
    elif is_short or any(first.cells[width:]):
        names = "If each row starts with its name, set row_names = true. " * one_short
        raise DataError(
            f"{path}, line {first.line}: this row has {len(first.cells)} cells, but most have "
            f"{width}. If it is a title, set skip_rows = {first.line}. {names}If numbers hold "
            "commas, save the file with another `separator` and set `decimal` or `thousands`."
        )
    if has_header is None:
        has_header = _has_header(sample, width, reading, path)
    if has_header and keys.units_row is None:
        reading.advise(_about_units(sample[1:], reading, path))
    n_above = min(has_header + bool(reading.keys.units_row), len(sample))
    lines_above = sample[n_above - 1].last_line if n_above else first.line - 1
    header = (first.cells + [""] * width)[:width] if has_header else None
    return Layout(path, width, header, lines_above, sample[n_above:], has_row_names)


def above_footer(
    last_rows: Sequence[Row], layout: Layout, reading: Reading, place: Callable[[Row], str]
) -> Sequence[Row]:
    """Return those of a file's last rows that are data."""

    def is_remark(row: Row) -> bool:
        return _is_remark(row.cells, layout.width)

    if reading.keys.skip_footer is None and layout.width > 1:
        footer = list(itertools.takewhile(is_remark, reversed(last_rows)))[::-1]
        above = last_rows[: len(last_rows) - len(footer)][-SAMPLE_ROWS:]
        if above and 0 < len(footer) <= _LONGEST_FOOTER:
            found = MendableError(
                f"{layout.path}, {place(footer[0])}: {quoted(' '.join(footer[0].cells).strip())} "
                f"looks like a footer. Set skip_footer = {len(footer)} to leave it out.",
                skip_footer=len(footer),
            )
            # A row that fits is data if others are like it, as in a column of sentences.
            are_sentences = 2 * sum(row.cells[0].count(" ") > 2 for row in above) > len(above)
            if not all(map(layout.fits, footer)):
                reading.require(found)
            elif not are_sentences and not any(map(is_remark, above)):
                reading.advise(found)
    return last_rows[: max(len(last_rows) - (reading.keys.skip_footer or 0), 0)]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_LIKE, cell))


def _is_remark(cells: list[str], width: int) -> bool:
    """Return whether a row reads as a remark or a total, and not as data."""
    used = list(filter(None, cells))
    if re.fullmatch(NUMBER, used[0]):
        return False
    is_prose = bool(re.search(r"[\s:]|^\W", used[0]))
    if len(cells) < width:
        return len(used) == 1 or is_prose
    lone_prose = len(used) == 1 and width > 2 and is_prose and bool(cells[0])
    return lone_prose or bool(_REMARK.match(used[0]) or _TOTAL.fullmatch(used[0]))


def _below_title(sample: list[Row], width: int, reading: Reading, path: Path) -> list[Row]:
    def is_title(cells: list[str]) -> bool:
        lone_word = not any(cells[1:]) and not is_number(cells[0])
        return lone_word or len(cells) == 1 or (cells[0].startswith("#") and len(cells) != width)

    top = [row for row in sample[:20] if len(row.cells) >= min(width, 2)]
    named = next((row for row in top if reading.knows(row.cells)), None)
    if named and reading.keys.header is not False and not any(map(is_number, named.cells)):
        start = named if width > 1 or sample.index(named) < 3 else sample[0]
    else:
        start = next((row for row in sample if width == 1 or not is_title(row.cells)), sample[0])
    if start.line > sample[0].line:
        message = (
            f"{path}, line {sample[0].line}, column 0: {quoted(sample[0].cells[0])} looks like a "
            f"title, with the table starting on line {start.line}. "
            f"Set skip_rows = {start.line - 1}."
        )
        reading.require(MendableError(message, skip_rows=start.line - 1))
    return sample[sample.index(start) :]


def _names_rows(rows: list[list[str]], by_commas: bool) -> bool:
    """R's write.table and pandas can start each row with a name that has no header cell."""
    names = [cells[0] for cells in rows]
    numbers = [name for name in names if re.fullmatch(NUMBER, name)]
    if len(set(names)) < len(names) or not all(map(str.isdecimal, numbers)):
        return False
    if not by_commas or (len(names) > 1 and names == list(map(str, range(len(names))))):
        return True
    # Between bare commas, the cell too many may be the rest of a number with a decimal comma.
    may_be_split = any(
        all(re.fullmatch("[-+]?[0-9.]+,[0-9]+", ",".join(pair)) for pair in column)
        for column in zip(*(itertools.pairwise(cells[1:]) for cells in rows), strict=True)
    )
    return not may_be_split and numbers in ([], [str(i + 1) for i in range(len(names))])


def _about_units(sample: list[Row], reading: Reading, path: Path) -> MendableError | None:
    """Notice a first row of data that has no number, but words above several columns of them."""
    if len(sample) < 3 or any(map(is_number, sample[0].cells)):
        return None
    columns = zip(*(row.cells for row in sample[:6]), strict=False)
    above_numbers = [first for first, *below in columns if all(map(is_number, below))]
    words = {c for c in above_numbers if c.lower() not in gap_marks(reading.keys.general_marks)}
    if len(above_numbers) < 2 or not words:
        return None
    return MendableError(
        f"{path}, line {sample[0].line}: with {listed(sorted(words))} above numbers, this row "
        "looks like their units. Set units_row = true to leave it out.",
        units_row=True,
    )


def _has_header(sample: list[Row], width: int, reading: Reading, path: Path) -> bool:
    """Tell names from values by the first row's fit to each column."""
    first, *rest = (row.cells + [""] * width for row in sample)
    if reading.knows(first):
        return True
    if "header" in reading.like:
        return bool(reading.like["header"])
    if width == 1:  # a name is shorter than a sentence
        if is_number(first[0]):  # pandas calls a nameless column 0
            return bool(rest) and not any(is_number(row[0]) for row in rest)
        return len(first[0].split()) <= 3 and len(first[0]) <= 40
    if reading.keys.target is not None and not is_position(reading.keys.target):
        return not any(map(is_number, first))
    marks = gap_marks(reading.keys.general_marks)
    words_on_numbers, numbers, strangers, familiar = 0, 0, 0, 0
    for i in range(width):
        below = Counter(row[i] for row in rest if row[i].casefold() not in marks)
        if not below or first[i].casefold() in marks:
            continue
        if 2 * sum(n for cell, n in below.items() if is_number(cell)) > below.total():
            numbers += is_number(first[i])
            words_on_numbers += not is_number(first[i])
        else:
            familiar += first[i] in below
            strangers += first[i] not in below and min(below.values()) > 1
    counts_up = width > 2 and first[: width - 1] == list(map(str, range(width - 1)))
    if not numbers and not familiar:
        return True
    if not (words_on_numbers or strangers or counts_up) or (familiar and not words_on_numbers):
        return False
    header = not familiar and (counts_up or bool(strangers) or words_on_numbers >= numbers)
    message = (
        f"{path}, line {sample[0].line}: this row has both words and values, so it may or may not "
        "name the columns. Set header = true or header = false."
    )
    reading.require(MendableError(message, header=header))
    return header
