"""The user's own table: CSV and its kin, Parquet, NPZ or LIBSVM."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import model_validator

from torchbudget.data.disk import digest_files, stamp
from torchbudget.data.files.prepare import prepare
from torchbudget.data.files.reading import ReadingKeys
from torchbudget.data.files.targets import make_target
from torchbudget.data.keys import Count, Share, Words
from torchbudget.data.source import Dataset, Source, Task
from torchbudget.data.split import DEFAULT_TEST_FRACTION, split_rows

if TYPE_CHECKING:
    from torchbudget.data.files.encode import Encoded

SCALING_NOTE = (
    "The table was scaled with the help of fully read rows, "
    "which uses information outside the attribute budget."
)


class File(ReadingKeys, Source):
    """A table, prepared by default as each family of learners needs it."""

    list_keys: ClassVar[frozenset[str]] = frozenset(
        {"positive", "drop", "categorical", "missing_values"}
    )
    path_keys: ClassVar[frozenset[str]] = frozenset({"path", "test_path"})

    source: Literal["file"] = "file"
    path: Path
    test_path: Path | None = None
    task: Task | None = None
    positive: Words = ()
    standardize: bool | None = None
    constant: bool | None = None
    normalize: bool | None = None
    n_examples: Count | None = None
    shuffle: bool = True
    test_fraction: Share | None = None

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.positive and self.task not in (None, "binary"):
            raise ValueError(f'positive makes two classes, so task cannot be "{self.task}"')
        return self

    def columns(self) -> dict[str, str | float | bool | None]:
        # A table's column has one type, though a target may be a name or a position.
        target = None if self.target is None else str(self.target)
        values = super().columns() | {"target": target}
        return {key: None if value == "" else value for key, value in values.items()}

    @property
    def splits_by_seed(self) -> bool:
        return bool(self._test_fraction()) or (self.shuffle and self.n_examples is not None)

    def fingerprint(self) -> str:
        return digest_files(self.path, self.test_path)

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        table = self._encoded()
        target = make_target(table.target, table.is_test, self.task, self.positive, for_samplers)
        train, test = split_rows(
            table.is_test,
            seed,
            test_fraction=self._test_fraction(),
            n_examples=self.n_examples,
            shuffle=self.shuffle,
        )
        is_dense = isinstance(table.x, np.ndarray)
        standardize = is_dense if self.standardize is None else self.standardize
        constant = for_samplers if self.constant is None else self.constant
        normalize = for_samplers if self.normalize is None else self.normalize
        x, x_test = prepare(
            table.x[train],
            table.x[test],
            median=self.missing == "median",
            standardize=standardize,
            constant=constant,
            normalize=normalize,
        )
        peeks = (standardize or normalize) and not for_samplers
        return Dataset(
            x,
            torch.from_numpy(target.y[train]),
            x_test if len(test) else None,
            torch.from_numpy(target.y[test]) if len(test) else None,
            target.task,
            self.shuffle,
            target.class_names,
            table.feature_names + ("(constant)",) * (constant and bool(table.feature_names)),
            table.notes + target.notes + (SCALING_NOTE,) * peeks,
        )

    def _encoded(self) -> "Encoded":
        from torchbudget.data.files.encode import encode

        keys = ReadingKeys(**self.model_dump(include=set(ReadingKeys.model_fields)))
        return encode(keys, *(stamp(path) for path in (self.path, self.test_path) if path))

    def _test_fraction(self) -> float | None:
        if self.test_fraction is None and not self.test_path and not self._encoded().is_test.any():
            return DEFAULT_TEST_FRACTION
        return self.test_fraction
