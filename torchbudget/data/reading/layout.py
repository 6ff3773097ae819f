"""Find the table among a file's rows of text: past a title, under a header, above a footer."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.disk import check_room
from torchbudget.data.reading.cells import NUMBER, NUMBER_LIKE, gap_marks
from torchbudget.data.reading.options import MendableError, ReadingKeys, listed, plain, quoted
from torchbudget.data.reading.table import TEXT, Table, is_position
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

SAMPLE_ROWS = 200
_CELLS_AT_A_TIME = 500_000
_LONGEST_FOOTER = 20
_REMARK = re.compile(r"(data )?(sources?|notes?|quelle|fuente|fonte) ?:|[#*] |©", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    path: Path
    width: int
    header: list[str] | None
    sample: list[Row]  # the first rows of data
    has_row_names: bool = False
    advice: tuple[MendableError, ...] = ()

    @property
    def names(self) -> list[str]:
        if self.header is None:
            return list(map(str, range(self.width)))
        return [unguarded(name) or f"unnamed {i}" for i, name in enumerate(self.header)]

    def table(
        self,
        columns: list[pa.ChunkedArray],
        locate: Callable[[int], str],
        advice: tuple[MendableError, ...] = (),
    ) -> Table:
        # Spreadsheets add empty columns at the right, and a separator may end each line.
        while columns and not (self.header and self.header[len(columns) - 1]):
            if columns[-1].type != TEXT or pc.any(pc.not_equal(columns[-1], "")).as_py():
                break
            columns = columns[:-1]
        names, has_header = self.names[: len(columns)], self.header is not None
        advice = self.advice + advice
        return Table(
            self.path,
            names,
            columns,
            locate,
            has_header,
            advice=advice,
            has_row_names=self.has_row_names,
        )


def find_layout(
    rows: Iterator[Row], keys: ReadingKeys, has_header: bool | None, path: Path, *, by_commas: bool
) -> Layout:
    """Take the first rows, and return what they show."""
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        raise DataError(f"{path} holds no rows of data.")
    first, width = sample[0], _width(sample, keys, path)
    # A header may lack the separator that ends every other row.
    n_used = max((_n_used(row) for row in sample[1:] if len(row.cells) == width), default=0)
    is_short = len(first.cells) < n_used
    one_short = len(first.cells) == width - 1 and has_header is not False
    has_row_names = keys.row_names
    if has_row_names is None:
        has_row_names = is_short and one_short and _names_rows(sample, width, by_commas)
    if has_row_names and one_short:
        sample[0], has_header = Row(first.line, ["", *first.cells]), True
    elif is_short or _n_used(first) > width:
        names = "If each row starts with its name, set row_names = true. " * one_short
        raise DataError(
            f"{path}, line {first.line}: this row has {len(first.cells)} cells, but most have "
            f"{width}. If it is a title, set skip_rows = {first.line}. {names}If numbers hold "
            "commas, save the file with another `separator` and set `decimal` or `thousands`."
        )
    if has_header is None:
        has_header = _has_header(sample, width, keys, path)
    header = [c.strip() for c in sample.pop(0).cells + [""] * width][:width] if has_header else None
    if keys.units_row:
        del sample[:1]
    advice = _about_units(sample, keys, path) if has_header and keys.units_row is None else ()
    return Layout(path, width, header, sample, has_row_names, advice)


def gather(layout: Layout, rest: Iterable[Row], keys: ReadingKeys, word: str = "line") -> Table:
    """Pack the cells into Arrow arrays as they come: Python's strings take ten times the room."""
    width, advice = layout.width, list[MendableError]()
    rows = _above_footer(itertools.chain(layout.sample, rest), layout, keys, advice)
    chunks, pieces = [], [np.empty(0, np.int64)]
    while batch := list(itertools.islice(rows, max(1, _CELLS_AT_A_TIME // width))):
        for row in batch:
            if not _fits(row, width):
                raise DataError(
                    f"{layout.path}, {word} {row.line}: this row has {len(row.cells)} cells, but "
                    f"the table has {width} columns. Mend or delete the row, or set `separator`, "
                    "or `skip_footer` for rows below the table."
                )
        cells = itertools.chain.from_iterable(row.cells[:width] for row in batch)
        packed = pc.utf8_trim_whitespace(pa.array(list(cells), TEXT))
        chunks.append(packed.take(np.arange(len(packed)).reshape(-1, width).T.ravel()))
        pieces.append(np.array([row.line for row in batch]))
        check_room(16 * width * sum(map(len, pieces)), layout.path, "Use a part of the file.")
    columns = [
        pa.chunked_array([c.slice(i * len(c) // width, len(c) // width) for c in chunks], TEXT)
        for i in range(width)
    ]
    lines = np.concatenate(pieces)
    return layout.table(columns, lambda row: f"{word} {lines[row]}", tuple(advice))


def is_remark(cells: list[str], width: int) -> bool:
    """Return whether a row reads as a remark or a total, and not as data."""
    used = [cell for cell in map(str.strip, cells) if cell]
    if not used or re.fullmatch(NUMBER, used[0]):
        return False
    is_prose = bool(re.search(r"[\s:]|^\W", used[0]))
    if len(cells) < width:
        return len(used) == 1 or is_prose
    lone_prose = len(used) == 1 and width > 2 and is_prose and bool(cells[0].strip())
    return lone_prose or bool(_REMARK.match(used[0]) or _TOTAL.fullmatch(used[0]))


def _above_footer(
    rows: Iterable[Row], layout: Layout, keys: ReadingKeys, advice: list[MendableError]
) -> Iterator[Row]:
    n_held = 2 * _LONGEST_FOOTER if keys.skip_footer is None else keys.skip_footer
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > n_held:
            yield held.popleft()
    if keys.skip_footer is not None:
        return
    width = layout.width
    footer = list(itertools.takewhile(lambda row: is_remark(row.cells, width), reversed(held)))
    if 0 < len(footer) <= _LONGEST_FOOTER:
        top = footer[-1]
        above = [row for row in (*layout.sample, *held) if row.line < top.line]
        found = MendableError(
            f"{layout.path}, line {top.line}: {quoted(' '.join(top.cells).strip())} looks like a "
            f"footer. Set skip_footer = {len(footer)} to leave it out.",
            skip_footer=len(footer),
        )
        if above and not all(_fits(row, width) for row in footer):
            raise found
        if above and not any(is_remark(row.cells, width) for row in above):
            advice.append(found)
    yield from held


def _fits(row: Row, width: int) -> bool:
    return len(row.cells) == width or _n_used(row) <= width < len(row.cells)


def _n_used(row: Row) -> int:
    return max(i for i, cell in enumerate(row.cells, 1) if cell.strip())


def _width(sample: list[Row], keys: ReadingKeys, path: Path) -> int:
    """Return the number of columns, once sure that the table starts at the first row."""
    first = sample[0]
    if any("\0" in cell for cell in first.cells):
        raise DataError(f'{path} is not plain text. Set `format`, or `encoding` (say "utf-16").')
    widths = Counter(len(row.cells) for row in sample)
    width = max(widths, key=lambda n: (n > 1, widths[n]))
    if width == 1:
        if plain(first.cells[0]) == plain(str(keys.target)):
            return 1
        raise DataError(f"{path}, line {first.line}: there is only one column. Set `separator`.")
    start = _first_row_of_table(sample, width, keys)
    if start.line > first.line:
        raise MendableError(
            f"{path}, line {first.line}, column 0: {quoted(first.cells[0])} looks like a title, "
            f"with the table starting on line {start.line}. Set skip_rows = {start.line - 1}.",
            skip_rows=start.line - 1,
        )
    return width


def _first_row_of_table(sample: list[Row], width: int, keys: ReadingKeys) -> Row:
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


def _names_rows(sample: list[Row], width: int, by_commas: bool) -> bool:
    """R's write.table starts each row with a name, and has no header cell for it."""
    names = [row.cells[0].strip() for row in sample[1:] if len(row.cells) == width]
    numbers = [name for name in names if re.fullmatch(NUMBER, name)]
    if len(set(names)) < len(names) or not all(map(str.isdecimal, numbers)):
        return False
    # Between bare commas, the cell too many may be the rest of a number with a decimal comma.
    pairs = (itertools.pairwise(row.cells[1:]) for row in sample[1:] if len(row.cells) == width)
    may_be_split = by_commas and any(
        all(re.fullmatch("[-+]?[0-9.]+,[0-9]+", ",".join(pair)) for pair in column)
        for column in zip(*pairs, strict=True)
    )
    is_counter = numbers == [str(i + 1) for i in range(len(names))]
    return not (by_commas and numbers and not is_counter) and not may_be_split


def _about_units(sample: list[Row], keys: ReadingKeys, path: Path) -> tuple[MendableError, ...]:
    """Notice a first row of data that has no number, but words above several columns of them."""
    if len(sample) < 3 or any(re.fullmatch(NUMBER_LIKE, c.strip()) for c in sample[0].cells):
        return ()
    above_numbers = [
        first.strip()
        for first, *below in zip(*(row.cells for row in sample[:6]), strict=False)
        if all(re.fullmatch(NUMBER_LIKE, cell.strip()) for cell in below)
    ]
    words = {cell for cell in above_numbers if cell.lower() not in gap_marks(keys.general_marks)}
    if len(above_numbers) < 2 or not words:
        return ()
    message = (
        f"{path}, line {sample[0].line}: with {listed(sorted(words))} above numbers, this row "
        "looks like their units. Set units_row = true to leave it out."
    )
    return (MendableError(message, units_row=True),)


def _has_header(sample: list[Row], width: int, keys: ReadingKeys, path: Path) -> bool:
    """Tell names from values by the first row's fit to each column, and refuse to guess."""
    if keys.target is not None and not is_position(keys.target):
        if plain(str(keys.target)) in map(plain, sample[0].cells):
            return True
        return not any(re.fullmatch(NUMBER_LIKE, cell.strip()) for cell in sample[0].cells)
    marks = gap_marks(keys.general_marks)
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
