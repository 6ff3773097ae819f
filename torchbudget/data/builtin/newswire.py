"""What the newswire sources share: a stream of sparse stories, and one binary task a topic."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import field_validator

from torchbudget.core.inputs import as_tensor
from torchbudget.data.keys import Count, Share
from torchbudget.data.source import DataError, Dataset, Source
from torchbudget.data.split import split_rows


@dataclass(frozen=True)
class Stories:
    """Stories in the order in which they came out. Test stories, if any, come last."""

    x: Any  # SciPy CSR [stories, terms]
    topics: list[frozenset[str]]
    n_test: int = 0
    terms: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class NewswireSource(Source):
    list_keys: ClassVar[frozenset[str]] = frozenset({"topics"})

    source: str
    topics: int | tuple[str, ...] = 10
    n_examples: Count | None = None
    shuffle: bool = False
    test_fraction: Share | None = None

    @field_validator("topics", mode="before")
    @classmethod
    def _check_topics(cls, value: Any) -> Any:
        if type(value) is int and value > 0:
            return value
        names = [value] if isinstance(value, str) else value
        is_list = isinstance(names, list | tuple) and len(names) > 0
        if not is_list or not all(type(name) in (str, int) for name in names):
            raise ValueError("must be how many of the most frequent to take, or a list of names")
        return tuple(dict.fromkeys(map(str, names)))

    @abstractmethod
    def _stories(self) -> Stories:
        """Return the corpus, from a cache after the first call."""

    def expand(self) -> list[Source]:
        return [self.model_copy(update={"topics": (name,)}) for name in self._topic_names()]

    @property
    def splits_by_seed(self) -> bool:
        return bool(self.test_fraction)

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        topic, *others = self._topic_names()
        if others:
            raise DataError(
                f"topics stands for {len(others) + 1} tasks. Load one, such as topics = {topic!r}."
            )
        stories = self._stories()
        n_train = len(stories.topics) - stories.n_test
        rows = np.r_[np.arange(n_train)[: self.n_examples], n_train : len(stories.topics)]
        train, test = (
            rows[part]
            for part in split_rows(
                rows >= n_train,
                seed,
                test_fraction=self.test_fraction,
                n_examples=self.n_examples,
                shuffle=False,
            )
        )
        y = torch.tensor([1.0 if topic in names else -1.0 for names in stories.topics])
        return Dataset(
            as_tensor(stories.x[train], "x"),
            y[train],
            as_tensor(stories.x[test], "x") if len(test) else None,
            y[test] if len(test) else None,
            "binary",
            self.shuffle,
            (f"not {topic}", topic),
            stories.terms,
            stories.notes,
            named_class=1,
            test_numbers=torch.from_numpy(test) if self.test_fraction else None,
        )

    def _topic_names(self) -> tuple[str, ...]:
        stories = self._stories()
        stream = stories.topics[: len(stories.topics) - stories.n_test][: self.n_examples]
        counts = Counter(name for names in stream for name in names)
        ranked = sorted(counts, key=lambda name: (-counts[name], name))
        if isinstance(self.topics, int):
            if self.topics > len(ranked):
                raise DataError(
                    f"topics = {self.topics}, but these {len(stream):,} stories have only "
                    f"{len(ranked)} topics."
                )
            return tuple(ranked[: self.topics])
        for name in self.topics:
            if name not in counts:
                raise DataError(
                    f"topics: none of these {len(stream):,} stories has the topic {name!r}. "
                    f"Try {', '.join(get_close_matches(name, ranked) or ranked[:10])}."
                )
        return self.topics
