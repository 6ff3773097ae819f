"""A sweep's learner settings as one sorted table of small integers, however many there are."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_UNKNOWN = 2**31 - 1  # the code of a value that these settings do not have


class Draws(list[Any]):
    """A key's value in each sample. The drawn keys of a table go together, and are not crossed."""


def size(axes: dict[str, list[Any]]) -> int:
    drawn = [len(values) for values in axes.values() if isinstance(values, Draws)]
    crossed = [len(values) for values in axes.values() if not isinstance(values, Draws)]
    return math.prod(crossed + drawn[:1])


@dataclass(frozen=True)
class Settings:
    levels: dict[str, list[Any]]  # each key's distinct values, sorted; "learner" comes first
    codes: np.ndarray  # [settings, keys], int32: a position in levels, or -1 for no such key

    @classmethod
    def of(cls, tables: list[dict[str, list[Any]]]) -> Self:
        """Return every combination of each table's axes, sorted, and each once."""
        by_name = sorted(tables, key=lambda axes: axes["learner"])
        levels = {
            key: sorted({value for axes in tables for value in axes.get(key, ())}, key=rank)
            for key in dict.fromkeys(key for axes in by_name for key in axes)
        }
        empty = cls(levels, np.empty((0, len(levels)), np.int32))
        blocks = []
        for axes in tables:
            block = np.full((n_settings := size(axes), len(levels)), -1, np.int32)
            settings, period = np.arange(n_settings), 1
            n_drawn = max((len(v) for v in axes.values() if isinstance(v, Draws)), default=1)
            for key, values in axes.items():
                if isinstance(values, Draws):
                    positions = settings % n_drawn
                else:
                    positions = settings // (n_drawn * period) % len(values)
                    period *= len(values)
                block[:, list(levels).index(key)] = empty._encode(key, values)[positions]
            blocks.append(block)
        every = np.concatenate(blocks)
        return cls(levels, every[np.unique(_as_words(every), return_index=True)[1]])

    @classmethod
    def stored(cls, levels: dict[str, list[Any]], codes: np.ndarray) -> Self:
        return cls({key: list(map(_hashable, values)) for key, values in levels.items()}, codes)

    def with_keys(self, values: dict[str, Any]) -> "Settings":
        """Return these settings with further keys, each at one value."""
        levels = self.levels | {key: [_hashable(value)] for key, value in values.items()}
        return Settings(levels, np.pad(self.codes, ((0, 0), (0, len(values)))))

    def __len__(self) -> int:
        return len(self.codes)

    def column(self, key: str) -> np.ndarray:
        return self.codes[:, list(self.levels).index(key)]

    def row(self, index: int) -> dict[str, Any]:
        """Return one setting: "learner", and that learner's keys."""
        pairs = zip(self.levels.items(), self.codes[index].tolist(), strict=True)
        return {key: values[code] for (key, values), code in pairs if code >= 0}

    def take(self, indices: np.ndarray) -> "Settings":
        """Return these settings, with only the keys and values that they use."""
        levels, columns = {}, []
        for (key, values), codes in zip(self.levels.items(), self.codes[indices].T, strict=True):
            if len(used := np.unique(codes[codes >= 0])):
                levels[key] = [values[code] for code in used.tolist()]
                columns.append(np.where(codes < 0, -1, np.searchsorted(used, codes)))
        return Settings(levels, np.stack(columns, 1).astype(np.int32))

    def find(self, others: "Settings") -> np.ndarray:
        """Return the position here of each of the others, or -1."""
        codes = np.full((len(others), len(self.levels)), -1, np.int32)
        for column, key in enumerate(self.levels):
            if key in others.levels:
                recoded = np.append(self._encode(key, others.levels[key]), -1)
                codes[:, column] = recoded[others.column(key)]
        words, order = self._sorted
        wanted = _as_words(codes)
        at = np.searchsorted(words, wanted).clip(max=len(words) - 1)
        found = words[at] == wanted
        for key in others.levels.keys() - self.levels.keys():
            found &= others.column(key) < 0
        return np.where(found, order[at], -1)

    def groups(self, counts: dict[str, np.ndarray]) -> np.ndarray:
        """Number the settings by learner, and by each of these keys where its mask holds."""
        columns = [np.where(mask, self.column(key), -1) for key, mask in counts.items()]
        codes = np.stack([self.column("learner"), *columns], 1)
        return np.unique(_as_words(codes), return_inverse=True)[1]

    def _encode(self, key: str, values: Iterable[Any]) -> np.ndarray:
        return np.array([self._positions[key].get(value, _UNKNOWN) for value in values], np.int32)

    @functools.cached_property
    def _positions(self) -> dict[str, dict[Any, int]]:
        return {key: {v: i for i, v in enumerate(values)} for key, values in self.levels.items()}

    @functools.cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(words := _as_words(self.codes), kind="stable")
        return words[order], order


def rank(value: Any) -> tuple[int, Any]:
    """Order values of any kind: numbers, then words, then lists, then None."""
    if value is None:
        return 3, 0
    return (2 if isinstance(value, tuple) else int(isinstance(value, str))), value


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _as_words(codes: np.ndarray) -> np.ndarray:
    """Return each row as one string of bytes, which sorts as the row does."""
    return (
        (codes.astype(np.uint32) + np.uint32(1)).astype(">u4").view(f"S{4 * codes.shape[1]}")[:, 0]
    )
