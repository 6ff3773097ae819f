"""Notice columns that load, but not as their owner means them: ids, marks for a gap, a class NA."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from torchbudget.data.reading.cells import FEW_VALUES, ROWS_TO_TELL_AN_ID, Cells
from torchbudget.data.reading.columns import Values
from torchbudget.data.reading.dates import days
from torchbudget.data.reading.options import MendableError, literal, quoted
from torchbudget.data.reading.table import TEXT, Table, place

_ID_NAME = re.compile(
    r"(.* )?(id|ids|uid|guid|key|no|nr|num|number|code|ticket|serial|identifier|#)|id .*"
    r"|index|idx|row|record|unnamed \d+"
)
_MARK = re.compile(r"-1|-?9+(\.9+)?|-\d+00|-(7{2,}|8{2,})|-32768")
_LEAST_GAPS_TO_TELL = 10
_REGIONS = ("EMEA", "APAC", "LATAM", "ASIA")


def about_ids(table: Table, index: int, values: Values) -> MendableError | None:
    """A model learns nothing from an id, or in a sorted file learns the order of its rows."""
    name, numbers = values.column.name, values.numbers[: len(table)]
    if values.column.kind != "numbers" or len(numbers) < 3 or (numbers[:100] % 1 > 0).any():
        return None
    words = " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    is_named = bool(_ID_NAME.fullmatch(words))
    low, high = np.fmin.reduce(numbers[:100]), values.extent[1]
    is_long = len(numbers) >= ROWS_TO_TELL_AN_ID
    may_count = values.extent[0] in (0, 1) or words.endswith("id")
    may_count &= high - values.extent[0] < len(values.numbers) and high >= len(numbers) - 1
    # With no header to tell by: long whole numbers that open each row, and hardly repeat.
    leads = is_long and index == 0 and not table.has_header and low >= 10_000
    if not (is_named or (is_long and may_count) or leads) or (numbers % 1 > 0).any():
        return None
    known = np.sort(numbers[~np.isnan(numbers)])
    n_values = int(np.count_nonzero(np.diff(known))) + 1
    if n_values == len(numbers) == known[-1] - known[0] + 1:
        about = "it numbers the rows"
    elif is_long and n_values > len(numbers) * (0.5 if is_named else 0.9 if leads else 1):
        about = (
            f"with {n_values:,} different whole numbers in {len(numbers):,} rows it is like an id"
        )
    else:
        return None
    message = (
        f"{table.path}, column {quoted(name)}: {about}, and is learnt from. "
        f"To leave it out, set drop = {literal([name])}."
    )
    # One letter names a variable, such as the x or t of a formula, which may well run 0, 1, 2.
    is_variable = len(name) == 1 and name.islower() and name not in "in"
    return None if is_variable else MendableError(message, drop=(name,))


def about_compact_dates(table: Table, values: Values) -> MendableError | None:
    name, (low, high) = values.column.name, values.extent
    if values.column.kind != "numbers" or not 1900_01_01 <= low < high <= 2100_12_31:
        return None
    known = np.unique(values.numbers[~np.isnan(values.numbers)])
    if len(known) <= FEW_VALUES or np.isnan(days(pa.array(known).cast(TEXT), True)).any():
        return None
    return MendableError(
        f"{table.path}, column {quoted(name)}: numbers such as {low:.0f} are dates. To read the "
        f"column as days since 1970, set dates = {literal([name])}.",
        dates=(name,),
    )


def about_gaps(table: Table, values: Values) -> MendableError | None:
    """That a test was not made, or a question not answered, may tell more than the value."""
    name = values.column.name
    if values.column.has_flag or not values.has_gaps or values.gaps.sum() < _LEAST_GAPS_TO_TELL:
        return None
    return MendableError(
        f"{table.path}, column {quoted(name)}: {values.gaps.sum():,} cells are empty. "
        f"To learn from that too, set flag_gaps = {literal([name])}.",
        flag_gaps=(name,),
    )


def about_marks(tables: Sequence[Table], values: Values) -> MendableError | None:
    """Notice a round value, such as -200 or 9999, that recurs far from all the others."""
    if values.column.kind not in ("numbers", "units"):
        return None
    name, numbers = values.column.name, values.numbers
    for mark, side in zip(values.extent, (-1, 1), strict=True):
        text = f"{mark:.15g}"
        if not _MARK.fullmatch(text) or mark * side <= 0 or 0 < mark < 99:
            continue
        is_marked = numbers == mark
        others = np.unique(numbers[~is_marked & ~np.isnan(numbers)])
        if is_marked.sum() < 2 or len(others) < 2:
            continue
        distance = others[0] - mark if side < 0 else mark - others[-1]
        has_wrong_sign = side < 0 <= others[0] and distance > 3 * np.median(np.diff(others))
        if not has_wrong_sign and (distance <= 3 * (others[-1] - others[0]) or mark == -1):
            continue
        return MendableError(
            f"{place(tables, int(is_marked.argmax()), name)}: {is_marked.sum():,} cells hold "
            f"{text}, and the others run from {others[0]:g} to {others[-1]:g}. If it stands for a "
            f"gap, set missing_values = {literal({name: [text]})}.",
            missing_values=((name, text),),
        )
    return None


def about_gap_words(
    tables: Sequence[Table], index: int, values: Values, *, is_target: bool
) -> MendableError | str | None:
    """NA is a gap among words, but North America or Namibia among codes."""
    column = values.column
    if column.kind != "text" or not values.has_gaps:
        return None
    cells = Cells(tables, index, column.marks, words=False)
    is_word = np.zeros(len(cells.counts), bool)
    is_word[cells.which[values.gaps]] = True
    if not (is_word := is_word & ~cells.is_gap).any():
        return None
    names = column.categories or ()
    is_code = [bool(re.fullmatch("(?!NO|OK)[A-Z]{2}", n)) or n in _REGIONS for n in names]
    message = (
        f"{cells.shown(is_word)} counts as a gap. If it is a "
        f"{'class' if is_target else 'category'}, set categorical = {literal([column.name])}."
    )
    if cells.texts(is_word) == ["NA"] and any(is_code) and all(map(str.isupper, names)):
        return MendableError(message, categorical=(column.name,))
    return message if is_target else None
