"""Dates and times of day as days since 1970, through pandas. No order is ever guessed."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.cells import Cells, matches
from torchbudget.data.reading.numerals import about_words
from torchbudget.data.reading.options import literal, quoted
from torchbudget.data.source import DataError

POSIX_FIRST_YEAR = 1969  # of the hundred that two digits stand for

# pandas would take almost any cell for a date, and swap day and month to make one fit.
_CLOCK = r"\d{1,2}(([:.]\d\d){1,2}([.,]\d+)?( ?[AaPp]\.?[Mm]\.?)?| ?[AaPp]\.?[Mm]\.?)"
_ZONE = r"( ?(Z|UTC|GMT|[-+]\d\d:?(\d\d)?))?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?i:[a-z]{0,6})"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_EITHER_ORDER = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)"
_NAMED = (
    rf"([A-Z][a-z]{{2,8}},? )?({_DAY}[-./ ]*{_MONTH}[-./, ]*(\d{{4}}|\d\d)"
    rf"|{_MONTH}\.? {_DAY},? \d{{4}}|{_MONTH}[-./, ]+\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?)"
)
_DATE = (
    rf"(\d{{4}}[-/.](0?\d|1[0-2])[-/.]\d\d?|{_EITHER_ORDER}|{_NAMED})((T|,? +){_CLOCK}{_ZONE})?"
    r"|(19|20)\d\d[-/](0[1-9]|1[0-2])"
)
_TIME = rf"(\d\d?:\d\d(:\d\d([.,]\d+)?)?|\d\d?\.\d\d\.\d\d|\d.*[AaPp]\.?[Mm]\.?){_ZONE}"
_BEFORE_A_YEAR = rf"\d\d?[-/.]\d\d?[-/.]|(?:[A-Za-z]+,? )?{_DAY}[-./ ]*{_MONTH}[-./, ]*"
_USUAL_FIRST_YEAR = 1940
_TRIED = 2_000


def temporal_keys(cells: Cells) -> list[str]:
    """Return those of "dates" and "times" that best read most of a column's cells."""
    fits = {}
    for key, pattern in (("dates", _DATE), ("times", _TIME)):
        shaped = matches(cells.distinct, pattern) & ~cells.is_gap
        if shaped.any() and cells.are_most(shaped):
            tried = cells.distinct.filter(shaped)[:_TRIED]
            ways = [_times(tried)] if key == "times" else [days(tried, b) for b in (True, False)]
            if (share := (~np.isnan(ways)).any(0).mean()) > 0.9:
                fits[key] = share
    # 18.00.00 and 14.05.00 are times, and not days of the year 2000.
    if "times" in fits and all(cell.endswith(".00") for cell in tried.to_pylist()):
        return ["times"]
    return [key for key, share in fits.items() if share == max(fits.values())]


def read_times(cells: Cells) -> np.ndarray:
    return _whole(cells, _times(cells.distinct), "a time of day")


def first_year_of(cells: Cells) -> int | None:
    """Return the century that keeps years of two digits closest together, if there are any."""
    found = pc.extract_regex(cells.distinct, rf"^(?:{_BEFORE_A_YEAR})(?P<year>\d\d)(?:$|[T, ])")
    years = np.array(pc.unique(found.flatten()[0]).drop_null().to_pylist(), int)
    firsts = sorted(range(1900, 2000), key=lambda first: abs(first - _USUAL_FIRST_YEAR))
    return min(firsts, key=lambda first: np.ptp((years - first) % 100)) if len(years) else None


def read_dates(
    cells: Cells, day_first: bool | None, first_year: int
) -> tuple[np.ndarray, bool | None]:
    """Return each distinct cell's days since 1970, and the order that the cells have."""
    has_order = matches(cells.distinct, f"{_EITHER_ORDER}([T, ].*)?") & ~cells.is_gap
    if day_first is not None or not has_order.any():
        order = f" with the {'day' if day_first else 'month'} first" * bool(has_order.any())
        found = days(cells.distinct, bool(day_first), first_year)
        return _whole(cells, found, f"a date{order}"), day_first
    by_day, by_month = (days(cells.distinct, order, first_year) for order in (True, False))
    only_day, only_month = (
        has_order & ~np.isnan(a) & np.isnan(b) for a, b in ((by_day, by_month), (by_month, by_day))
    )
    if only_day.any() and only_month.any():
        raise DataError(
            f"{cells.shown(only_month)} has the month first, but {quoted(cells.first(only_day))} "
            f"has the day first. Write the dates in one way, or set drop = {literal([cells.name])}."
        )
    if only_day.any() and _may_start_with_the_year(cells.texts(has_order)):
        raise DataError(
            f"{cells.shown(only_day)} may have the day or the year first. Set day_first = true, "
            "or else write the years in full."
        )
    if only_day.any() or only_month.any():
        return _whole(cells, by_day if only_day.any() else by_month, "a date"), bool(only_day.any())
    if (differ := has_order & (np.abs(by_day - by_month) > 0)).any():
        raise DataError(
            f"{cells.shown(differ)} may have the day or the month first, and no other cell "
            "settles it. Set day_first = true or day_first = false."
        )
    return _whole(cells, by_day, "a date"), None


def days(cells: pa.Array, day_first: bool, first_year: int = _USUAL_FIRST_YEAR) -> np.ndarray:
    """Return NaN for what is no date."""
    cells = pc.if_else(matches(cells, rf"{_DATE}|\d{{8}}(T\d{{6}}Z?)?"), cells, "")
    century, turn = divmod(first_year, 100)
    for hundreds, years in ((century, range(turn, 100)), (century + 1, range(100))):
        short = rf"^({_BEFORE_A_YEAR})({'|'.join(f'{year:02}' for year in years)})($|[T, ])"
        cells = pc.replace_substring_regex(cells, short, rf"\1{hundreds}\2\3")
    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    cells = pc.replace_substring_regex(cells, f"^{_EITHER_ORDER}", order)
    cells = pc.replace_substring_regex(cells, r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-")
    cells = pc.if_else(matches(cells, r"\d{4}-(1[3-9]|[2-9]\d)-.*"), "", cells)
    # pandas 2 reaches from 1678 to 2261 only, so a date such as 9999-12-31 goes to Arrow.
    is_far = matches(cells, r"(0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d-\d\d-\d\d.*")
    far = pc.utf8_slice_codeunits(cells.filter(is_far), 0, 10)
    found = _parsed(pc.if_else(is_far, "", cells))
    seconds = pc.strptime(far, "%Y-%m-%d", "s", error_is_null=True).cast(pa.int64())
    found[is_far] = seconds.to_numpy(zero_copy_only=False) / 86_400
    return found


def _may_start_with_the_year(dates: list[str]) -> bool:
    """In 21-03-09, 21-03-10 and so on, the last part varies as days do."""
    firsts, lasts = {date[:2] for date in dates}, {date[6:8] for date in dates}
    are_short = all(re.match(r"\d\d\D\d\d\D(0[1-9]|[12]\d|3[01])(\D|$)", date) for date in dates)
    return are_short and len(lasts) > len(firsts)


def _whole(cells: Cells, found: np.ndarray, what: str) -> np.ndarray:
    if (is_stray := np.isnan(found) & ~cells.is_gap).any():
        start = f"{cells.shown(is_stray)} is not {what}."
        if matches(cells.distinct, ".*[1-9].*")[is_stray].any():
            raise DataError(f"{start} Mend it, or name it in `missing_values` if it is a gap.")
        raise about_words(cells, is_stray, start)
    return np.where(cells.is_gap, np.nan, found)


def _times(cells: pa.Array) -> np.ndarray:
    cells = pc.if_else(matches(cells, f"{_CLOCK}{_ZONE}"), cells, "")
    return _parsed(pc.replace_substring_regex(cells, "^(.)", r"1970-01-01 \1"))


def _parsed(cells: pa.Array) -> np.ndarray:
    """Times with no zone count as UTC. Cells of one shape have one format, which is quick."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    cells = pc.replace_substring_regex(cells, r"([ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3")
    cells = pc.replace_substring_regex(cells, r"(\d[ T]\d\d?)\.(\d\d)\b", r"\1:\2")
    shapes = pc.replace_substring_regex(cells, r"\d+", "0")
    shapes = pc.if_else(matches(cells, ".*[,a-zA-SU-Y].*"), shapes, "")
    found = np.full(len(cells), np.nan)
    for shape, texts in cells.to_pandas().groupby(shapes.to_pandas()):
        with warnings.catch_warnings(action="ignore"):
            form = (guess_datetime_format(texts.iloc[0]) or "mixed") if shape else "ISO8601"
        form = (
            "mixed"
            if shape and re.search(r"(?i)\d ?[ap]\.?m", str(shape)) and "%I" not in form
            else form
        )
        dates = pd.to_datetime(texts, format=form, utc=True, errors="coerce").dt.tz_localize(None)
        found[texts.index] = (dates.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(
            1, "D"
        )
    return found
