"""How a text file parts its cells: the separator and the quotes, decided before it is parsed."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torchbudget.data.reading.layout import SAMPLE_ROWS, Row, is_number
from torchbudget.data.reading.options import MendableError, Reading, is_position, quoted
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

NO_SEPARATOR = "\x1f"  # that of one column: a control character, which no text holds
QUOTED = rb'"(?:[^"]++|"")*+"'

_SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_HEAD_BYTES = 2**16
_SINGLE_QUOTED = rb"'((?:[^'\\\r\n]|\\.|'')*+)'"


class Dialect(NamedTuple):
    separator: str
    quotes: bool = True

    def rows(self, data: bytes, start: int = 0, *, empty_too: bool = False) -> Iterator[Row]:
        """Yield rows with their lines, to decide a form or name a place. Arrow reads the data."""
        csv.field_size_limit(2**31 - 1)
        source = io.BytesIO(data)
        source.seek(start)
        text = io.TextIOWrapper(source, "utf-8", newline="")
        reader = csv.reader(
            (line.replace("\t", " ").strip() for line in text) if self.separator == " " else text,
            delimiter=self.separator,
            quotechar='"' if self.quotes else None,
            skipinitialspace=True,
        )
        line = 1
        for cells in ([cell.strip() for cell in cells] for cells in reader):
            if empty_too or any(cells):
                yield Row(line, cells, reader.line_num)
            line = reader.line_num + 1

    def sample(self, data: bytes) -> list[Row]:
        return list(itertools.islice(self.rows(data), SAMPLE_ROWS))

    @property
    def cell_start(self) -> bytes:
        return rb"(?<![^%s\r\n])" % re.escape(self.separator.encode())

    @property
    def cell_end(self) -> bytes:
        return rb"(?= *+(?![^%s\r\n]))" % re.escape(self.separator.encode())


def find_separator(data: bytes, reading: Reading, *, is_prose: bool) -> str:
    """Return the mark that parts the first rows most evenly, or NO_SEPARATOR for one column.

    ``is_prose`` is for a .txt file, whose lines hold commas of their own.
    """
    best, best_share = NO_SEPARATOR, 0.0
    for separator in dict.fromkeys([reading.like.get("separator") or "\t", *_SEPARATORS, " "]):
        # Any title has spaces, and so may every row, so they count only where the others fail.
        if separator.encode() in data[: 16 * _HEAD_BYTES] and (
            separator != " " or best_share < 0.5
        ):
            rows = [row.cells for row in Dialect(separator).sample(data)]
            is_in_prose = (
                is_prose and separator != "\t" and f"{separator} ".encode() in data[:_HEAD_BYTES]
            )
            share = _share_parted(rows, reading, is_doubtful=separator == " " or is_in_prose)
            best, best_share = (separator, share) if share > best_share else (best, best_share)
    return best


def _share_parted(rows: list[list[str]], reading: Reading, *, is_doubtful: bool) -> float:
    """Return the share of rows that have one width, or 0 if they are rather a column of texts."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0.0
    [(width, count)] = widths.most_common(1)
    share, named = count / len(rows), [cells for cells in rows[:20] if reading.knows(cells)]
    if named and len(named[0]) == 1 and all(len(c) != width for c in rows[: rows.index(named[0])]):
        return 0.0  # the header is that one name
    if reading.keys.target is not None and is_position(reading.keys.target):
        return share
    some = [cell for cells in rows[:30] if len(cells) == width for cell in cells[:100]]
    has_numbers = 2 * sum(map(is_number, some)) > len(some)
    if is_doubtful:
        is_named = len(named) == 1 and len(named[0]) in (width - 1, width) and share > 0.8
        return share * (share >= 0.5 and (has_numbers or is_named))
    is_even = (share >= 0.9 and count >= 5) or (share >= 0.5 and (has_numbers or bool(named)))
    return share * (is_even or (len(rows[0]) > 1 and share > 0.3))


def tidied(data: bytes, dialect: Dialect, reading: Reading, path: Path) -> bytes:
    """Return the same lines as plain CSV: no single quotes, and no spaces that line cells up."""
    if dialect.separator == " ":
        dialect, data = Dialect(" "), data.replace(b"\t", b" ")
    pattern = re.compile(
        rb"%s *+(?:%s|%s%s)" % (dialect.cell_start, QUOTED, _SINGLE_QUOTED, dialect.cell_end)
    )
    if reading.keys.single_quotes is None and (cell := _single_quoted(data, dialect, pattern)):
        message = f"{path}: cells such as {quoted(cell)} are in single quotes."
        mend = "Set single_quotes = true to take them off."
        reading.advise(MendableError(f"{message} {mend}", single_quotes=True))
    if reading.keys.single_quotes:
        data = pattern.sub(_in_double_quotes, data)
    if dialect.separator == " ":
        word = re.compile(rb"%s\S*|\S+" % QUOTED)
        return b"\n".join(b" ".join(word.findall(line)) for line in data.splitlines())
    return data


class Quoting(NamedTuple):
    data: bytes  # with no spaces before a cell's quote
    encloses_cells: bool
    has_breaks: bool  # within a cell


def check_quotes(data: bytes, dialect: Dialect, reading: Reading, path: Path) -> Quoting:
    """A parser takes a stray quote for the start of a cell, which then swallows the rows below."""
    if not dialect.quotes or b'"' not in data:
        return Quoting(data, False, False)
    start, end = dialect.cell_start, dialect.cell_end
    # Between tabs, and in one column, many programs write quotes as they are.
    may_be_bare = dialect.separator in ("\t", NO_SEPARATOR) and reading.keys.quotes is None
    closed = rb'"[^"\r\n]*+(?:""[^"\r\n]*+)*+"' + end * may_be_bare

    def first_but(sound: bytes) -> int | None:
        """Return where the first quote is that opens nothing sound."""
        stop = min(data.rfind(b'"') + 3, len(data))
        found = re.compile(rb'[^"]*+(?:(?:%s)[^"]*+)*+' % sound).match(data, 0, stop)
        return found.end() if found and found.end() < stop else None

    def fault(position: int, what: str) -> str:
        cell = data[position : position + 200].splitlines()[0].decode(errors="ignore")
        line = len(data[: position + 1].splitlines())
        return (
            f"{path}, line {line}: a quote is opened at {quoted(cell)}, and {what}. "
            "If quotes are plain text in this file, set quotes = false."
        )

    if first_but(start + closed) is None:
        return Quoting(data, True, False)
    given, data = data, re.sub(rb"%s *+(%s)" % (start, QUOTED), rb"\1", data)
    sound = rb'(?!%s)"|%s' % (start, closed)
    if (first := first_but(sound)) is None:
        return Quoting(data, True, False)
    if not may_be_bare:  # a cell with no separator has swallowed no row, whatever follows it
        sound += rb'|"(?:[^"%s]++|"")*+"' % re.escape(dialect.separator.encode())
    if (stray := first_but(sound + b"|" + QUOTED + end)) is not None:
        if may_be_bare:
            return Quoting(given, False, False)
        raise DataError(fault(stray, "never closed at the end of a cell"))
    if reading.keys.quotes is None and dialect.separator != NO_SEPARATOR:
        counts = {line.count(dialect.separator.encode()) for line in data.splitlines() if line}
        n_lines = len(next(re.compile(QUOTED).finditer(data, first))[0].splitlines())
        if len(counts) == 1 and n_lines > 2:
            what = f"closed {n_lines - 1} lines on, though each line looks like a row"
            raise DataError(f"{fault(first, what)} If not, set quotes = true.")
    return Quoting(data, True, True)


def _single_quoted(data: bytes, dialect: Dialect, pattern: re.Pattern[bytes]) -> str | None:
    """Return such a cell, if they are common or if only they make the first rows even."""
    head = data[:_HEAD_BYTES].decode(errors="ignore").encode()
    if b"'" not in head or dialect.separator == NO_SEPARATOR:
        return None
    cells = (match[0].strip(b' "').decode() for match in pattern.finditer(head))
    found = [cell for cell in cells if re.fullmatch(r"'.*\w.*'", cell) and unguarded(cell) == cell]
    rows, unquoted = (dialect.sample(h)[:-1] for h in (head, pattern.sub(_in_double_quotes, head)))
    before, after = (len({len(row.cells) for row in some}) for some in (rows, unquoted))
    are_common = len(found) > max(2, len(rows) / 10)
    return found[0] if found and (after < before or (after == before and are_common)) else None


def _in_double_quotes(match: re.Match[bytes]) -> bytes:
    if match[1] is None:
        return re.sub(b"""^ *"'(.*)'"$""", rb'"\1"', match[0])
    return b'"%s"' % re.sub(rb"""[\\'](['"\\%])""", rb"\1", match[1]).replace(b'"', b'""')
