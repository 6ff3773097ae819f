"""Dates and times of day as days since 1970, through pandas. No order is ever guessed."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.cells import Cells, matches
from torchbudget.data.reading.numerals import about_words
from torchbudget.data.reading.options import literal, quoted
from torchbudget.data.source import DataError

_CLOCK = r"\d{1,2}(([:.]\d\d){1,2}([.,]\d+)?( ?[AaPp]\.?[Mm]\.?)?| ?[AaPp]\.?[Mm]\.?)"
_ZONE = r"( ?(Z|UTC|GMT|[-+]\d\d:?(\d\d)?))?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?i:[a-z]{0,6})"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_EITHER_ORDER = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)"
_NAMED = (
    rf"([A-Z][a-z]{{2,8}},? )?({_DAY}[-./ ]*{_MONTH}[-./, ]*(\d{{4}}|\d\d)"
    rf"|{_MONTH}\.? {_DAY},? \d{{4}}|{_MONTH}[-./, ]+\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?)"
)
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_EITHER_ORDER}|{_NAMED})((T|,? +){_CLOCK}{_ZONE})?"
    r"|(19|20)\d\d[-/](0[1-9]|1[0-2])"
)
_DAY_AND_NAME = r"([A-Za-z]+,? )?\d\d?[a-z]*[-./ ]*[A-Za-z]{3,9}[-./, ]*"
_COMPACT = r"\d{8}(T\d{6}Z?)?"
_TIME = rf"(\d\d?:\d\d(:\d\d([.,]\d+)?)?|\d\d?\.\d\d\.\d\d|\d.*[AaPp]\.?[Mm]\.?){_ZONE}"
_USUAL_FORMS = ("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%d %b %Y %H:%M:%S")
_TRIED = 2_000
_EPOCH, _A_DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")


def temporal_keys(cells: Cells) -> list[str]:
    """Return those of "dates" and "times" that best read most of a column's cells."""
    fits = {}
    for key, pattern in (("dates", _DATE), ("times", _TIME)):
        shaped = matches(cells.distinct, pattern) & ~cells.is_gap
        if shaped.any() and cells.are_most(shaped):
            tried = cells.distinct.filter(shaped)[:_TRIED]
            ways = [_times(tried)] if key == "times" else [_dates(tried, b) for b in (True, False)]
            if (share := (~np.isnan(ways)).any(0).mean()) > 0.9:
                fits[key] = share
    # 18.00.00 and 14.05.00 are times, and not days of the year 2000.
    if "times" in fits and all(cell.endswith(".00") for cell in tried.to_pylist()):
        return ["times"]
    return [key for key, share in fits.items() if share == max(fits.values())]


def read_times(cells: Cells) -> np.ndarray:
    return _whole(cells, _times(cells.distinct), "a time of day")


def read_dates(cells: Cells, day_first: bool | None) -> tuple[np.ndarray, bool | None]:
    """Return each distinct cell's days since 1970, and the order that the cells have."""
    has_order = matches(cells.distinct, f"{_EITHER_ORDER}([T, ].*)?") & ~cells.is_gap
    if day_first is not None or not has_order.any():
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        days = _dates(cells.distinct, bool(day_first))
        return _whole(cells, days, "a date" + order * bool(has_order.any())), day_first
    by_day, by_month = (_dates(cells.distinct, order) for order in (True, False))
    only_day, only_month = (
        has_order & ~np.isnan(a) & np.isnan(b) for a, b in ((by_day, by_month), (by_month, by_day))
    )
    if only_day.any() and only_month.any():
        raise DataError(
            f"{cells.place(only_month)}: {quoted(cells.first(only_month))} has the month first, "
            f"but {quoted(cells.first(only_day))} has the day first. Write the dates in one way, "
            f"or set drop = {literal([cells.name])}."
        )
    if only_day.any() and _may_start_with_the_year(cells.texts(has_order)):
        raise DataError(
            f"{cells.place(only_day)}: {quoted(cells.first(only_day))} may have the day or the "
            "year first. Set day_first = true, or else write the years in full."
        )
    if only_day.any() or only_month.any():
        return _whole(cells, by_day if only_day.any() else by_month, "a date"), bool(only_day.any())
    if (differ := has_order & (np.abs(by_day - by_month) > 0)).any():
        raise DataError(
            f"{cells.place(differ)}: {quoted(cells.first(differ))} may have the day or the month "
            "first, and no other cell settles it. Set day_first = true or day_first = false."
        )
    return _whole(cells, by_day, "a date"), None


def _may_start_with_the_year(dates: list[str]) -> bool:
    """In 21-03-09, 21-03-10 and so on, the last part varies as days do."""
    firsts, lasts = {date[:2] for date in dates}, {date[6:8] for date in dates}
    are_short = all(re.match(r"\d\d\D\d\d\D(0[1-9]|[12]\d|3[01])(\D|$)", date) for date in dates)
    return are_short and len(lasts) > len(firsts)


def _whole(cells: Cells, days: np.ndarray, what: str) -> np.ndarray:
    if (is_stray := np.isnan(days) & ~cells.is_gap).any():
        start = f"{cells.place(is_stray)}: {quoted(cells.first(is_stray))} is not {what}."
        if matches(cells.distinct, ".*[1-9].*")[is_stray].any():
            raise DataError(f"{start} Mend it, or name it in `missing_values` if it is a gap.")
        raise about_words(cells, is_stray, start)
    return np.where(cells.is_gap, np.nan, days)


def _dates(cells: pa.Array, day_first: bool) -> np.ndarray:
    cells = pc.if_else(matches(cells, f"{_DATE}|{_COMPACT}"), cells, "")
    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    return _days(
        cells,
        (f"^{_EITHER_ORDER}", order),
        # Two digits are a year from 1969 to 2068, as in POSIX.
        (r"^((69|[7-9]\d)-\d\d?-\d)", r"19\1"),
        (r"^(\d\d-\d\d?-\d)", r"20\1"),
        (rf"^({_DAY_AND_NAME})(69|[7-9]\d)($|[T, ])", r"\119\3\4"),
        (rf"^({_DAY_AND_NAME})(\d\d)($|[T, ])", r"\120\3\4"),
        (r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-"),
    )


def _times(cells: pa.Array) -> np.ndarray:
    cells = pc.if_else(matches(cells, f"{_CLOCK}{_ZONE}"), cells, "")
    return _days(cells, ("^(.)", r"1970-01-01 \1"))


def _days(cells: pa.Array, *rewritings: tuple[str, str]) -> np.ndarray:
    """Return NaN for what is no date. Times with no zone count as UTC."""
    import pandas as pd

    dotted = ((r"([ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"), (r"(\d[ T]\d\d?)\.(\d\d)\b", r"\1:\2"))
    for pattern, replacement in (*rewritings, *dotted):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    texts, days = cells.to_pandas(), np.full(len(cells), np.nan)
    # "mixed" is slow, and would swap the day and month of 2021-13-03 to make it fit.
    is_odd = matches(cells, ".*[,a-zA-SU-Y].*") & ~matches(cells, r"\d{4}-(1[3-9]|[2-9]\d)-.*")
    for form in ("ISO8601", *_USUAL_FORMS, "mixed"):
        if (left := (is_odd | (form == "ISO8601")) & np.isnan(days)).any():
            found = pd.to_datetime(texts[left], format=form, utc=True, errors="coerce")
            days[left] = (found.dt.tz_localize(None).to_numpy("M8[us]") - _EPOCH) / _A_DAY
    return days


def are_compact_dates(numbers: np.ndarray) -> bool:
    """Return whether all of these are dates written like 20210309."""
    return not np.isnan(_dates(pa.array(numbers).cast(pa.large_string()), True)).any()
