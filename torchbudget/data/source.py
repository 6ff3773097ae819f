"""What a data source gives a sweep: stored rows, or streams that are drawn as they are needed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr
from torch import Tensor

from torchbudget.core.errors import UsageError

Task = Literal["binary", "multiclass", "regression"]  # y is ±1, a class number, or any real
RULES = 2


class DataError(UsageError):
    """The data cannot be had or read. The message names the cause and the way out."""


@dataclass(frozen=True)
class Dataset:
    """Prepared rows on the CPU. Whatever was fitted to prepare them saw the training rows only."""

    x: Tensor  # [rows, features], dense or CSR
    y: Tensor  # [rows]
    x_test: Tensor | None
    y_test: Tensor | None
    task: Task
    shuffle: bool = True  # False: every seed sees the rows in this order
    class_names: tuple[str, ...] = ()  # for "binary": the -1 class, then the +1 class
    feature_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what a reader of the results should know about the data
    features_by_column: dict[str, range] = field(default_factory=dict)  # a table's own columns
    fill: Tensor | None = None  # [features], where x keeps its gaps: what x_test has in their place
    # Standardised by all rows, unasked. A sweep cancels that, and scales by the cells that it buys.
    scale_is_unpaid: bool = False
    named_class: int | None = None  # +1 or -1, where the source says whose F1 counts
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of `load_columns`
    test_numbers: Tensor | None = None  # of the test rows in their table, where each seed splits it

    @property
    def class_of_interest(self) -> int:
        """Of two classes, +1 or -1: the one that `positive` or a topic names, or else the rarer."""
        return self.named_class or (-1 if self.y.sum() > 0 else 1)


class Generator(ABC):
    """Endless rows, each a function of (seed, step) alone, however the stream is cut."""

    task: Task
    n_features: int
    n_examples: int
    notes: tuple[str, ...] = ()

    @abstractmethod
    def rows(self, seeds: Sequence[int], start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Return x [seeds, stop - start, features] and y [seeds, stop - start] on the CPU."""

    @abstractmethod
    def test_rows(self, seed: int) -> tuple[Tensor, Tensor]:
        """Return a test set, x [rows, features] and y [rows], apart from the seed's stream."""

    def best_margin(self, seeds: Sequence[int], x: Tensor) -> Tensor | None:
        """Return E[y|x] [seeds, steps] for the output of ``rows``, where regret is defined."""
        return None

    def risk(self, seeds: Sequence[int], weight: Tensor, bias: Tensor) -> Tensor | None:
        """Return the exact squared error [runs] of weight [runs, features], where it is known."""
        return None


class Source(BaseModel, ABC):
    """One point of a spec's [data] grid: every field holds a single value."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # Keys whose single value is itself a list, and so are an axis only when nested.
    list_keys: ClassVar[frozenset[str]] = frozenset()
    # Keys that say where the data lies. They are resolved against the spec's folder, and are no
    # part of a run's identity: the fingerprint stands for them.
    path_keys: ClassVar[frozenset[str]] = frozenset()

    # A sweep's directory keeps the defaults that it was made with: 1 for those of release 0.1.
    _rules: int = PrivateAttr(RULES)

    def under(self, rules: int) -> Self:
        """Return this source with the defaults of an earlier release. Its columns are the same."""
        copy = self.model_copy()
        copy._rules = rules
        return copy

    def expand(self) -> list["Source"]:
        """Return the tasks that a shorthand such as classes = "all-pairs" stands for."""
        return [self]

    def columns(self) -> dict[str, str | float | bool | None]:
        """Return the scalars that name this task in a results table and identify its runs."""
        values = self.model_dump(exclude=set(self.path_keys))
        return {
            key: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            for key, value in values.items()
        }

    @property
    def splits_by_seed(self) -> bool:
        """Whether ``load`` depends on its seed. If not, all seeds share one Dataset."""
        return False

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of the raw data, which changes exactly when the data does."""

    @abstractmethod
    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset | Generator:
        """Return the data. A table's default preparation depends on the learner's family."""

    def load_columns(self, seed: int = 0) -> Dataset | Generator:
        """Return the data with one unscaled feature for each thing that can be bought.

        A table's gaps are then NaN, and a category is its position in ``categories[name]``.
        """
        return self.load(seed)
