"""The user's own table: CSV and its kin, Excel, Parquet, ARFF, NPZ or LIBSVM."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import model_validator

from torchbudget.core.inputs import as_tensor
from torchbudget.data.disk import digest_files, stamp
from torchbudget.data.keys import Count, Share, Words
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.reading.options import ReadingKeys
from torchbudget.data.source import Dataset, Source, Task
from torchbudget.data.split import DEFAULT_TEST_FRACTION, split_rows
from torchbudget.data.targets import make_target

if TYPE_CHECKING:
    from torchbudget.data.preparing.encode import Encoded
    from torchbudget.data.preparing.preparation import Preparation

SCALING_NOTE = (
    "The table was scaled with the help of fully read rows, "
    "which uses information outside the attribute budget."
)


class File(ReadingKeys, Source):
    """A table, prepared by default as each family of learners needs it."""

    list_keys: ClassVar[frozenset[str]] = frozenset(
        {"positive", "drop", "categorical", "missing_values", "units", "dates", "times"}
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
    def _check_keys(self) -> Self:
        if self.positive and self.task not in (None, "binary"):
            raise ValueError(f'positive makes two classes, so task cannot be "{self.task}"')
        if self.missing == "keep" and self.normalize:
            raise ValueError('a row with a gap has no length, so missing = "keep" cannot normalize')
        return self

    def columns(self) -> dict[str, str | float | bool | None]:
        # A table's column has one type, though a target may be a name or a position.
        either = {"target": self.target, "sheet": self.sheet}
        values = super().columns() | {k: v if v is None else str(v) for k, v in either.items()}
        marks = (mark if isinstance(mark, str) else "=".join(mark) for mark in self.missing_values)
        values["missing_values"] = ",".join(marks)
        return {key: None if value == "" else value for key, value in values.items()}

    @property
    def splits_by_seed(self) -> bool:
        return bool(self._test_fraction()) or (self.shuffle and self.n_examples is not None)

    def fingerprint(self) -> str:
        return digest_files(self.path, self.test_path)

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        table = self._encoded()
        target = make_target(table.target, table.is_test, self.task, self.positive, for_samplers)
        train, test = self._split(seed)
        gappy = [values.has_gaps for values in table.features]
        widths = np.array([values.column.width for values in table.features], int)
        to_fill = np.flatnonzero(np.repeat(gappy, widths))
        x = table.x(train)
        gaps = np.isnan(x) if self.missing == "keep" and len(to_fill) and not for_samplers else None
        scaling, x = self._fitted(x, for_samplers, to_fill)
        fill = None
        if gaps is not None:
            x[:, : gaps.shape[1]][gaps] = np.nan
            filled = scaling.apply(np.full((1, gaps.shape[1]), np.nan))[0]
            fill = torch.from_numpy(np.nan_to_num(filled))
        peeks = (scaling.spread is not None or scaling.normalize) and not for_samplers
        names = table.feature_names
        return Dataset(
            as_tensor(x, "x"),
            torch.from_numpy(target.y[train]),
            as_tensor(scaling.apply(table.x(test)), "x") if len(test) else None,
            torch.from_numpy(target.y[test]) if len(test) else None,
            target.task,
            self.shuffle,
            target.class_names,
            names + ("(constant)",) * (scaling.constant and bool(names)),
            table.notes + target.notes + (SCALING_NOTE,) * peeks,
            dict(table.features_by_column),
            fill,
        )

    def task_and_classes(self, for_samplers: bool) -> tuple[Task, tuple[str, ...]]:
        table = self._encoded()
        target = make_target(table.target, table.is_test, self.task, self.positive, for_samplers)
        if table.has_flag_target and target.class_names:
            return target.task, tuple(str(name == "1") for name in target.class_names)
        return target.task, target.class_names

    def preparation(self, seed: int, for_samplers: bool) -> "Preparation":
        """Return what does to later rows what ``load`` does to this seed's test rows."""
        from torchbudget.data.preparing.preparation import Preparation
        from torchbudget.data.preparing.raw_rows import Schema

        table = self._encoded()
        train = table.x(self._split(seed)[0])
        width = train.shape[1]
        scaling = self._fitted(train, for_samplers, range(width) if table.features else ())[0]
        if not table.features:
            is_sparse = not isinstance(train, np.ndarray)
            return Preparation(width, scaling, first_column=table.first_column, is_sparse=is_sparse)
        columns = tuple(replace(v.column, had_gaps=v.has_gaps) for v in table.features)
        used = tuple(column.name for column in columns)
        schema = Schema(tuple(table.names), used, table.target.column.name, table.has_header)
        keys = self._reading_keys().model_dump(mode="json", exclude_defaults=True)
        return Preparation(width, scaling, schema, columns, keys)

    def _split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return split_rows(
            self._encoded().is_test,
            seed,
            test_fraction=self._test_fraction(),
            n_examples=self.n_examples,
            shuffle=self.shuffle,
        )

    def _fitted(self, train: Any, for_samplers: bool, to_fill: Any) -> tuple[Scaling, Any]:
        steps = Scaling(
            constant=for_samplers if self.constant is None else self.constant,
            normalize=for_samplers if self.normalize is None else self.normalize,
        )
        is_dense = isinstance(train, np.ndarray)
        standardize = is_dense if self.standardize is None else self.standardize
        median = self.missing == "median"
        return steps.fitted(train, standardize=standardize, median=median, to_fill=to_fill)

    def _reading_keys(self) -> ReadingKeys:
        return ReadingKeys(**self.model_dump(include=set(ReadingKeys.model_fields)))

    def _encoded(self) -> "Encoded":
        from torchbudget.data.preparing.encode import encode

        files = (stamp(path) for path in (self.path, self.test_path) if path)
        return encode(self._reading_keys(), *files)

    def _test_fraction(self) -> float | None:
        if self.test_fraction is None and not self.test_path and not self._encoded().is_test.any():
            return DEFAULT_TEST_FRACTION
        return self.test_fraction
