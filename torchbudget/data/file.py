"""The user's own table: CSV and its kin, Excel, Parquet, ARFF, NPZ or LIBSVM."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import model_validator

from torchbudget.core.inputs import as_tensor
from torchbudget.data.disk import digest_files, stamp
from torchbudget.data.keys import Count, Share, Words
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.reading.options import ReadingKeys, listed, quoted
from torchbudget.data.source import DataError, Dataset, Source, Task
from torchbudget.data.split import DEFAULT_TEST_FRACTION, split_rows
from torchbudget.data.targets import FEW_CLASSES, Numbered, as_task, decide_coded, decide_target

if TYPE_CHECKING:
    from torchbudget.data.preparing.encode import Encoded
    from torchbudget.data.preparing.preparation import Preparation

SCALING_NOTE = (
    "The table was scaled with the help of fully read rows, "
    "which uses information outside the attribute budget."
)


class Labels(NamedTuple):
    y: np.ndarray  # of all the usable rows
    task: Task
    class_names: tuple[str, ...]
    notes: tuple[str, ...]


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
        target = self.labels(table, for_samplers)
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
            is_unscaled=self._leaves_scaling(for_samplers) and isinstance(x, np.ndarray),
            named_class=self._named_class(table, target),
        )

    def in_full(self) -> Self:
        """Return this for a reader of every cell, whose dense rows are standardised by default."""
        is_dense = self._encoded().libsvm is None or isinstance(self._encoded().libsvm, np.ndarray)
        return (
            self.model_copy(update={"standardize": is_dense}) if self.standardize is None else self
        )

    def load_columns(self, seed: int = 0) -> Dataset:
        table = self._encoded()
        if not table.features:
            return self.model_copy(update={"standardize": False}).load(seed)
        target, (train, test) = self.labels(table, False), self._split(seed)
        columns = [values.column for values in table.features]
        x = np.column_stack([values.numbers for values in table.features])
        x = x if table.usable is None else x[table.usable]
        names = [c.feature_names if c.kind == "lists" else [c.name] for c in columns]
        ends = np.cumsum(list(map(len, names))).tolist()
        return Dataset(
            torch.from_numpy(x[train]),
            torch.from_numpy(target.y[train]),
            torch.from_numpy(x[test]) if len(test) else None,
            torch.from_numpy(target.y[test]) if len(test) else None,
            target.task,
            self.shuffle,
            target.class_names,
            tuple(name for own in names for name in own),
            tuple(note for note in table.notes if "were filled" not in note) + target.notes,
            {c.name: range(end - c.length, end) for c, end in zip(columns, ends, strict=True)},
            named_class=self._named_class(table, target),
            categories={c.name: c.categories for c in columns if c.categories is not None},
        )

    def labels(self, table: "Encoded", for_samplers: bool) -> Labels:
        """Return a table's target as learners take it."""
        column, numbers, positive = table.target.column, table.target.numbers, self.positive
        subject = f"the target {quoted(column.name)}"
        numbered: Numbered = "few" if for_samplers else "none"
        task = self.task or ("binary" if positive else None)
        if column.kind in ("categorical", "text"):
            task = task or "multiclass"
        elif column.kind != "numbers" and len(np.unique(numbers)) > 2:  # amounts, dates or times
            task = task or "regression"
        names = None if column.categories is None else np.array(column.categories, object)
        if self._rules == 1 and column.kind == "numbers":
            numbers, names, task = _by_rules_1(numbers, names, task, for_samplers)
        if names is None:
            target = decide_target(numbers, task, numbered=numbered, subject=subject)
        else:
            is_used = np.bincount(numbers.astype(np.intp), minlength=len(names)) > 0
            codes = (is_used.cumsum() - 1)[numbers.astype(np.intp)]
            target = decide_coded(names[is_used], codes, task, numbered, subject)
        if target.classes is None and for_samplers:
            raise DataError(
                f"samplers need classes, but {subject} holds numbers to regress on, such as "
                f"{listed(f'{value:g}' for value in np.unique(target.y[:100])[:5])}. Use an "
                'attribute learner, or set `positive` or task = "multiclass".'
            )
        if target.classes is not None and table.is_test.any():
            seen, tested = (
                set(target.y[part].tolist()) for part in (~table.is_test, table.is_test)
            )
            if unseen := sorted(tested - seen):
                names = np.array(target.names)
                raise DataError(
                    f"{subject} has classes among the test rows that no training row has: "
                    f"{listed(names[list(map(int, unseen))])}. The training classes are "
                    f"{listed(names[sorted(map(int, seen))])}."
                )
        if self._rules == 1 and (self.task == "binary" or not (self.task or for_samplers)):
            positive = positive or target.names[-1:]
        y, task, class_names = as_task(target, self.task, positive, subject)
        if task != "binary":
            return Labels(y, task, class_names, ())
        minus, plus = (
            listed(target.names[int(code)] for code in np.flatnonzero(np.bincount(side)))
            for side in (target.y[y == sign].astype(np.intp) for sign in (-1, 1))
        )
        note = f"For {subject}, +1 stands for {plus} and -1 for {minus}."
        return Labels(y, task, class_names, (note,))

    def task_and_classes(self, for_samplers: bool) -> tuple[Task, tuple[str, ...]]:
        table = self._encoded()
        target = self.labels(table, for_samplers)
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

    def _named_class(self, table: "Encoded", target: Labels) -> int | None:
        """The rarer class is the file's, so that it is the same for every seed."""
        if target.task != "binary":
            return None
        return 1 if self.positive or self._rules == 1 or target.y[~table.is_test].sum() <= 0 else -1

    def _leaves_scaling(self, for_samplers: bool) -> bool:
        return self.standardize is None and not for_samplers and self._rules > 1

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
        standardize &= not self._leaves_scaling(for_samplers)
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


def _by_rules_1(
    numbers: np.ndarray, texts: np.ndarray | None, task: Task | None, for_samplers: bool
) -> tuple[np.ndarray, np.ndarray | None, Task]:
    """Release 0.1 took a number by its value, and regressed on it unless told otherwise."""
    values = np.unique(numbers if texts is None else texts.astype(float))
    are_numbered = for_samplers and len(values) <= FEW_CLASSES and not (values % 1).any()
    task = task or ("multiclass" if len(values) == 2 or are_numbered else "regression")
    if texts is None or np.abs(values).max() >= 2**53:
        return numbers, texts, task
    return texts.astype(float)[numbers.astype(np.intp)], None, task
