"""A row's key: a hash of its cells, which stays the same when a program saves them again.

Sheets store it, so nothing that goes into it may ever change.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Longer whole numbers are ids, which a float would round.
_NUMBER = r"^[-+]?([0-9]{1,11}([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?$"
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
_DROPPED_BITS = np.uint64(12)  # of a float, since programs differ in the last digits
# Consonants alone: a spreadsheet sees no number, date or word in them.
_LETTERS, _DIGITS = "bcdfghjkmnpqrstv", "0123456789abcdef"


class Key(NamedTuple):
    """What a sheet's key says of a row at the time when it was picked."""

    cells: int  # the sum of their hashes
    audit: int  # 0, or the audit_mark of the seed that drew it
    has_twin: bool  # another row differed from it in one cell at most

    def __str__(self) -> str:
        flags = (2 * self.audit + self.has_twin) ^ (self.cells % 256)  # so audit rows do not show
        return f"{self.cells:016x}{flags:02x}".translate(str.maketrans(_DIGITS, _LETTERS))

    @classmethod
    def read(cls, text: str) -> "Key | None":
        if not re.fullmatch(f"[{_LETTERS}]{{18}}", text := text.lower()):
            return None
        cells, flags = divmod(int(text.translate(str.maketrans(_LETTERS, _DIGITS)), 16), 256)
        audit, has_twin = divmod(flags ^ (cells % 256), 2)
        return cls(cells, audit, bool(has_twin))


def audit_mark(seed: int) -> int:
    return 1 + seed % 127


def cell_hashes(cells: Sequence[str], column: str) -> np.ndarray:
    """Return uint64 [cells]. Case, spacing and a number's spelling do not count; a gap gives 0."""
    coded = pa.array(cells, pa.large_string()).dictionary_encode()
    is_number = pc.match_substring_regex(coded.dictionary, _NUMBER).to_numpy(zero_copy_only=False)
    numbers = pc.replace_substring(coded.dictionary.filter(is_number), ",", ".").cast(pa.float64())
    bits = (numbers.to_numpy() + 0.0).view(np.uint64)
    hashes = np.zeros(len(is_number), np.uint64)
    hashes[is_number] = ((bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS) + 1
    hashes[~is_number] = list(map(_text_hash, coded.dictionary.filter(~is_number).to_pylist()))
    hashes = np.where(hashes == 0, hashes, scrambled(scrambled(hashes) + _text_hash(f"#{column}")))
    return hashes[coded.indices.to_numpy()]


def scrambled(words: np.ndarray) -> np.ndarray:
    """Return SplitMix64's mix of each uint64."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def _text_hash(text: str) -> int:
    gist = " ".join(unicodedata.normalize("NFC", text).casefold().lstrip("'").split())
    if gist in _GAPS:
        return 0
    return int.from_bytes(hashlib.blake2b(gist.encode(), digest_size=8).digest(), "big")
