"""Free text as TF-IDF of its terms: words, numbers and emoji, in any script."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.preparing.scaling import unit_rows
from torchbudget.data.reading.table import TEXT

SMALLEST_GROUP = 10  # what fewer rows have in common could identify them, and is not saved

# Scripts that put no space between words, and Korean, whose words carry their particles.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_SPLITS = (
    (r"[\x{fe0e}\x{fe0f}\x{200c}\x{200d}\x{ad}]", ""),  # joiners, and variants of an emoji
    (r"[^\pL\pM\pN\p{So}\p{Sc}\x{1f000}-\x{1faff}]+", " "),
    (rf"[\p{{So}}\p{{Sc}}\x{{1f000}}-\x{{1faff}}]|[0-9]+|[{_UNSPACED}]+", r" \0 "),
)
_LEAST_BUCKETS, _MOST_BUCKETS = 2**9, 2**17


@dataclass(frozen=True)
class Terms:
    """A term of ten texts or more has a feature by its name. All others share buckets, by a hash.

    So a rare word is learnt from, yet a model holds neither the word nor how often it came.
    """

    names: tuple[str, ...]
    n_buckets: int
    weights: np.ndarray | None = (
        None  # inverse document frequency: by name, then one for the buckets
    )

    @property
    def width(self) -> int:
        return len(self.names) + self.n_buckets

    @classmethod
    def of(cls, texts: Sequence[str], n_training: int) -> tuple[Self, Any]:
        """Return the terms of the first texts, and their counts [texts, width] in all of them."""
        found, counts, which = _split(texts)
        n_texts = np.bincount(counts[np.unique(which[:n_training])].indices, minlength=len(found))
        names = tuple(sorted(found[n_texts >= SMALLEST_GROUP]))
        n_rare = np.count_nonzero(n_texts) - len(names)
        terms = cls(names, min(max(int(n_rare), _LEAST_BUCKETS), _MOST_BUCKETS))
        return terms, terms._gathered(found, counts)[which]

    def counts(self, texts: Sequence[str]) -> Any:
        found, counts, which = _split(texts)
        return self._gathered(found, counts)[which]

    def weighted_by(self, counts: Any) -> Self:
        n_texts = np.bincount(counts.indices, minlength=self.width)[: len(self.names)]
        n_texts = np.append(n_texts, min(SMALLEST_GROUP, counts.shape[0] // SMALLEST_GROUP))
        return replace(self, weights=1 + np.log((1 + counts.shape[0]) / (1 + n_texts)))

    def tf_idf(self, counts: Any) -> Any:
        """Return rows of unit length."""
        rows, weights = counts.copy(), np.asarray(self.weights)
        rows.data = (1 + np.log(rows.data)) * weights[np.minimum(rows.indices, len(self.names))]
        return unit_rows(rows)

    def _gathered(self, found: np.ndarray, counts: Any) -> Any:
        named = {name: feature for feature, name in enumerate(self.names)}
        features = [
            named[term]
            if term in named
            else len(named) + zlib.crc32(term.encode()) % self.n_buckets
            for term in found
        ]
        gathered = counts @ _ones(np.arange(len(found)), features, (len(found), self.width))
        gathered.sort_indices()
        return gathered


def is_free_text(texts: Sequence[str]) -> bool:
    """Whether cells read as sentences, and not as names or ids: three words, as a rule."""
    some = texts[:: max(len(texts) // 200, 1)]
    lengths = [len(text.split()) + len(_IS_UNSPACED.findall(text)) / 2 for text in some]
    return bool(np.mean(lengths) >= 2.75)


def _split(texts: Sequence[str]) -> tuple[np.ndarray, Any, np.ndarray]:
    """Return the terms, their counts in each different text, and which of those each text is.

    What lies between two spaces is split only once, however often it comes.
    """
    different = pa.array(texts, TEXT).dictionary_encode()
    chunks, by_text = _counted(pc.utf8_split_whitespace(different.dictionary))
    words = pa.array([unicodedata.normalize("NFKC", chunk).casefold() for chunk in chunks], TEXT)
    for pattern, replacement in _SPLITS:
        words = pc.replace_substring_regex(words, pattern, replacement)
    pieces = [[t for word in chunk.split() for t in _terms_of(word)] for chunk in words.to_pylist()]
    found, by_chunk = _counted(pa.array(pieces, pa.list_(TEXT)))
    return found, by_text @ by_chunk, different.indices.to_numpy()


def _terms_of(word: str) -> list[str]:
    """Where no space marks a word's end, its characters and their pairs stand for it."""
    if not _IS_UNSPACED.match(word):
        return [word]
    return [*word, *(word[start : start + 2] for start in range(len(word) - 1))]


def _counted(lists: pa.Array) -> tuple[np.ndarray, Any]:
    items = pc.list_flatten(lists).dictionary_encode()
    rows, shape = pc.list_parent_indices(lists).to_numpy(), (len(lists), len(items.dictionary))
    return items.dictionary.to_numpy(zero_copy_only=False), _ones(
        rows, items.indices.to_numpy(), shape
    )


def _ones(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    places = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    return sparse.csr_array((np.ones(len(rows)), places), shape=shape)
