"""Numbers as people write them: with other marks, a currency or a unit."""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.reading.cells import FEW_VALUES, Cells, is_like_an_id, mask, matches
from torchbudget.data.reading.options import (
    NUMBER,
    NUMBER_LIKE,
    MendableError,
    ReadingKeys,
    literal,
    quoted,
)
from torchbudget.data.reading.table import TEXT
from torchbudget.data.source import DataError

_SPACES = " \u00a0\u202f"
# Spelt out, since a pattern with all the letters of Unicode is slow to compile.
_LETTERS, _SIGNS = "A-Za-zµÀ-ӿ一-鿿", "$¢-¥฿₠-₿"
_CURRENCIES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|SEK|NOK|DKK|PLN|Rs|Rp|kr|zł"
_AMOUNT = (
    rf"^(?P<open>\(?)(?P<sign>[-+−]?)(?P<before>(?:[A-Z]{{0,3}}[{_SIGNS}]|(?:{_CURRENCIES})\.?)?)"
    rf"[{_SPACES}]*(?P<digits>[-+−]?[.,]?[0-9](?:[0-9.,'’{_SPACES}]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"[{_SPACES}]*"
    rf"(?P<after>(?:[{_LETTERS}{_SIGNS}%‰°℃℉](?:[{_LETTERS}0-9²³/°.·^]| [a-z]){{0,11}})?)"
    r"(?P<close>[)-]?)$"
)
# Any one suffix counts as a unit. These also tell two units from codes such as 12A and 14B.
_KNOWN_UNITS = re.compile(
    rf"(?i)[^\w\s]+|.*[$€£¥].*|{_CURRENCIES}|[kmµ]?g|lb|oz|st|[kcm]?m[2²3³]?|mi|ft|in|[mdc]?l|[mµ]?s"
    r"|sec|second|min|minute|h|hour|day|week|month|year|°[cf]|[kmgt]b|[km]?(w|wh|hz|v)|k?cal|mph"
    r"|km/h|.*/[dm]?l|mmhg|k?pa|psi|bar"
)
_SAME_UNITS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "lbs": "lb", "kgs": "kg"} | {
    "℃": "°c", "℉": "°f", "yr": "year", "yrs": "year", "hr": "hour", "hrs": "hour", "h": "hour"
}  # fmt: skip
# Decimal and thousands marks, the plainest first.
_MARKS = [(".", None), (",", None), (".", ","), (",", "."), *itertools.product(".,", " '")]


class Amounts(NamedTuple):
    """Each distinct cell without its unit. One that is no amount stays as it was."""

    digits: pa.Array
    is_amount: np.ndarray
    units: list[str]
    unit: np.ndarray  # positions in units

    @classmethod
    def of(cls, cells: Cells) -> "Amounts":
        found = pc.extract_regex(cells.distinct, _AMOUNT)
        part = {f.name: a.fill_null("") for f, a in zip(found.type, found.flatten(), strict=True)}
        in_brackets = mask(pc.equal(part["open"], "("))
        is_amount = mask(found.is_valid()) & ~cells.is_gap
        is_amount &= in_brackets == mask(pc.equal(part["close"], ")"))
        sign = pc.if_else(pc.equal(part["close"], ""), part["sign"], "-")
        digits = pc.if_else(is_amount, _joined(sign, part["digits"]), cells.distinct)
        written = _joined(part["before"], part["after"]).dictionary_encode()
        names = [_unit(name) for name in written.dictionary.to_pylist()]
        units, codes = np.unique(np.array(names, object), return_inverse=True)
        return cls(digits, is_amount, units.tolist(), codes[written.indices.to_numpy()])

    def having(self, unit: str) -> np.ndarray:
        code = self.units.index(unit) if unit in self.units else -1
        return self.is_amount & (self.unit == code)

    @property
    def found(self) -> list[str]:
        """The units, in the order of their first rows."""
        units = (self.units[code] for code in dict.fromkeys(self.unit[self.is_amount].tolist()))
        return list(filter(None, units))


def has_units(cells: Cells) -> bool:
    amounts = Amounts.of(cells)
    if not amounts.is_amount.any() or not cells.are_most(amounts.is_amount):
        return False
    units = amounts.found
    if not units:
        return bool((matches(cells.distinct, r"\(.*|.*-") & amounts.is_amount).any())
    if all(map(_KNOWN_UNITS.fullmatch, units)):
        return True
    scaled = all(unit in ("k", "M", "B", "bn") for unit in units) and len(cells.counts) > FEW_VALUES
    return scaled or (len(units) == 1 and not amounts.having("").any())


def read_amounts(cells: Cells, keys: ReadingKeys, unit: str = "") -> tuple[np.ndarray, str]:
    """Return each distinct cell's number, and the one unit that they have."""
    amounts, is_given = Amounts.of(cells), bool(unit)
    units = amounts.found
    unit = unit or (units[0] if units else "")
    # Beside 5%, 0.05 may be the same or not; beside 5k, 900 is no thousands.
    bare_fits = not unit or (bool(_KNOWN_UNITS.fullmatch(unit)) and unit not in "%‰")
    is_bare = amounts.having("") & (bare_fits or (is_given and not units))
    is_zero = matches(amounts.digits, "[-+]?[0.,]+") & amounts.having("")
    if (other := amounts.is_amount & ~amounts.having(unit) & ~is_bare & ~is_zero).any():
        alike = (
            f"the model's {quoted(unit)}" if is_given else quoted(cells.first(amounts.having(unit)))
        )
        ways_out = (
            f", or set drop = {literal([cells.name])} or categorical = {literal([cells.name])}"
        )
        raise DataError(
            f"{cells.shown(other)} is not in the same unit as {alike}. "
            f"Convert the column to one unit{'' if is_given else ways_out}."
        )
    return read_numbers(cells, keys, amounts.digits, in_dollars=unit in ("$", "£")), unit


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(f"(?i).*[{_SIGNS}]|{_CURRENCIES}", unit))


def holds_numbers(cells: Cells, keys: ReadingKeys) -> bool:
    is_number = matches(_with_decimal_point(cells.distinct, keys.decimal, keys.thousands), NUMBER)
    return cells.are_most(is_number | matches(cells.distinct, NUMBER_LIKE))


def read_numbers(
    cells: Cells, keys: ReadingKeys, digits: pa.Array | None = None, *, in_dollars: bool = False
) -> np.ndarray:
    """Return each distinct cell's number, or NaN for a gap."""
    digits = cells.distinct if digits is None else digits
    spelt = _with_decimal_point(digits, keys.decimal, keys.thousands)
    is_number = matches(spelt, NUMBER) & ~cells.is_gap
    if (is_stray := ~is_number & ~cells.is_gap).any():
        raise _stray(cells, digits, is_stray, keys, in_dollars)
    numbers = np.full(len(digits), np.nan)
    numbers[is_number] = spelt.filter(is_number).cast(pa.float64()).to_numpy()
    return numbers


def fitting_marks(digits: pa.Array, keys: ReadingKeys) -> list[tuple[str, str | None]]:
    """Return the marks that the keys allow, and with which all of these cells are numbers."""
    return [
        (decimal, thousands)
        for decimal, thousands in _MARKS
        if keys.decimal in (None, decimal)
        and keys.thousands in (None, thousands)
        and matches(_with_decimal_point(digits, decimal, thousands), NUMBER).all()
    ]


def about_words(cells: Cells, is_word: np.ndarray, start: str) -> MendableError:
    """Return the fault of a column that has some words among its numbers or dates."""
    words = cells.texts(is_word)
    start = f"{start} If it stands for a gap, set missing_values = [{quoted(words[0])}]."
    are_labels = len(cells.counts) <= FEW_VALUES and cells.counts[is_word].sum() > len(words)
    as_text = _as_text(cells, start)
    if are_labels or len(words) > FEW_VALUES:
        return as_text
    if cells.occur_elsewhere(words):  # perhaps as a class
        return MendableError(str(as_text), missing_values=tuple((cells.name, w) for w in words))
    return MendableError(str(as_text), missing_values=tuple(words))


def _as_text(cells: Cells, start: str) -> MendableError:
    name = literal([cells.name])
    message = f"{start} To read the column as text, set categorical = {name}."
    if is_like_an_id(len(cells.counts), len(cells.which)):
        about = f"If its {len(cells.counts):,} different values are ids, set drop = {name}."
        return MendableError(f"{message} {about}", drop=(cells.name,))
    return MendableError(message, categorical=(cells.name,))


def _joined(left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(left, right, pa.scalar("", TEXT))


def _unit(written: str) -> str:
    written = written.replace(" ", "").replace("μ", "µ").removesuffix(".")
    if written in ("M", "B") or re.match("M(W|V|J|Pa)", written):  # not metres, or milli-
        return written
    unit = written.lower()
    return _SAME_UNITS.get(
        unit, unit.removesuffix("s") if len(unit) > 3 and unit.isalpha() else unit
    )


def _with_decimal_point(cells: pa.Array, decimal: str | None, thousands: str | None) -> pa.Array:
    is_wide = matches(cells, "[０-９．，＋－0-9.,+-]+")
    cells = pc.replace_substring(
        pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells), "−", "-"
    )
    if thousands:
        mark = {" ": f"[{_SPACES}]", "'": "['’]"}.get(thousands, f"[{thousands}]")
        grouped = matches(cells, _grouped(mark, "[.,]"))
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        # A point that is left must not pass for the decimal mark.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    return cells


def _grouped(mark: str, decimal: str) -> str:
    """Return the pattern of digits in threes, or in India's twos and a three."""
    groups = f"({mark}[0-9]{{3}})+|({mark}[0-9]{{2}})+{mark}[0-9]{{3}}"
    return f"[-+−]?[1-9][0-9]?[0-9]?({groups})({decimal}[0-9]*)?"


def _stray(
    cells: Cells, digits: pa.Array, is_stray: np.ndarray, keys: ReadingKeys, in_dollars: bool
) -> DataError:
    is_word = is_stray & ~matches(digits, NUMBER_LIKE)
    is_first = is_word if is_word.sum() > FEW_VALUES or is_word[is_stray.argmax()] else is_stray
    start = f"{cells.shown(is_first)} is not a number, though the column holds numbers."
    if is_first is is_word:
        return about_words(cells, is_word, start)
    strays = digits.filter(is_stray & ~is_word)
    if fitting := fitting_marks(strays, keys):
        is_either = (",", None) in fitting and (".", ",") in fitting
        if is_either and not in_dollars:
            return DataError(f'{start} Set decimal = "," or thousands = ",", whichever it is.')
        marks = zip(("decimal", "thousands"), (".", ",") if is_either else fitting[0], strict=True)
        mend = {key: mark for key, mark in marks if mark and (key, mark) != ("decimal", ".")}
        keys_to_set = " and ".join(f"{key} = {literal(mark)}" for key, mark in mend.items())
        return MendableError(f"{start} Set {keys_to_set}.", **mend)
    are_codes = matches(strays, r"[0-9]+(\.[0-9]+){2,}") & ~matches(strays, _grouped(r"\.", ","))
    if are_codes.any() and 2 * cells.counts[is_stray].sum() > len(cells.which):  # such as 1.2.3
        return _as_text(cells, start)
    return DataError(
        f"{start} Set `decimal` and `thousands` to the file's marks. To read the column as text, "
        f"set categorical = {literal([cells.name])}."
    )
