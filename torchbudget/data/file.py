"""The user's own table: CSV and its kin, Excel, Parquet, ARFF, NPZ or LIBSVM."""

import itertools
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
    from torchbudget.data.preparing.parts import Features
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
        | {"free_text", "flag_gaps"}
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
        digest = digest_files(self.path, self.test_path)
        if not self.encoder:
            return digest
        from torchbudget.data.encoders import Encoder

        return digest + Encoder.named(self.encoder).digest

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        table, (train, test) = self._encoded(), self._split(seed)
        target, spans = self.labels(table, for_samplers), table.preparation.features_by_column
        to_fill = [j for v in table.parts.columns if v.has_gaps for j in spans[v.column.name]]
        rows = table.parts.take(table.usable[train])
        keeps_gaps = self.missing == "keep" and to_fill and not for_samplers
        gaps = np.isnan(rows.columns) if keeps_gaps and rows.terms is None else None
        preparation, scaled = self._fitted(rows, for_samplers, to_fill)
        x, fill, scaling = preparation.finished(scaled), None, preparation.scaling
        if gaps is not None:
            # The mean of a filled column is its filler. A median is never kept.
            fill = torch.from_numpy(x.mean(0))
            x[:, : gaps.shape[1]][gaps] = np.nan
        x_test = None
        if len(test):
            x_test = preparation.finished(preparation.scaled(table.parts.take(table.usable[test])))
        is_standardised = scaling.spread is not None and preparation.n_inputs > 0
        peeks = (is_standardised or scaling.normalize) and not for_samplers
        is_asked = bool(self.standardize or self.normalize) or self._rules == 1
        names = [name for column in preparation.plain_columns for name in column.feature_names]
        is_plain = bool(names) and len(spans) == len(preparation.columns)
        return replace(
            self._dataset(x, x_test, target, train, test),
            feature_names=(*names, *["(constant)"] * scaling.constant) if is_plain else (),
            notes=table.notes + target.notes + (SCALING_NOTE,) * (peeks and is_asked),
            features_by_column=spans if is_plain else {},
            fill=fill,
            scale_is_unpaid=peeks and not is_asked and isinstance(x, np.ndarray),
        )

    def for_columns(self) -> Self:
        """Return this as ``load_columns`` reads it: gaps are kept, unless `missing` drops them."""
        return self.model_copy(update={"missing": "keep"}) if self.missing == "error" else self

    def load_columns(self, seed: int = 0) -> Dataset:
        if self.missing == "error":
            return self.for_columns().load_columns(seed)
        table, (train, test) = self._encoded(), self._split(seed)
        columns = table.preparation.columns
        if not columns:
            return self.model_copy(update={"standardize": False}).load(seed)
        for column in columns[len(table.parts.columns) :]:
            raise DataError(
                f"{quoted(column.name)} is free text, which cannot be bought as one value. Drop it."
            )
        target, x = self.labels(table, False), table.parts.coded()[table.usable]
        names = [c.feature_names[: c.length] if c.kind == "lists" else [c.name] for c in columns]
        ends = itertools.accumulate(column.length for column in columns)
        return replace(
            self._dataset(x[train], x[test] if len(test) else None, target, train, test),
            feature_names=tuple(itertools.chain(*names)),
            notes=tuple(note for note in table.notes if "were filled" not in note) + target.notes,
            features_by_column={
                c.name: range(e - c.length, e) for c, e in zip(columns, ends, strict=True)
            },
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
        sides = np.sign(np.bincount(target.y.astype(np.intp), y))
        minus, plus = (
            listed(target.names[code] for code in np.flatnonzero(sides == sign)) for sign in (-1, 1)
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
        table = self._encoded()
        return self._fitted(table.parts.take(table.usable[self._split(seed)[0]]), for_samplers)[0]

    def _dataset(
        self, x: Any, x_test: Any, target: Labels, train: np.ndarray, test: np.ndarray
    ) -> Dataset:
        # The rarer class is that of the file, so that it is the same for every seed.
        is_named = bool(self.positive) or self._rules == 1
        named_class = 1 if is_named or target.y[~self._encoded().is_test].sum() <= 0 else -1
        return Dataset(
            as_tensor(x, "x"),
            torch.from_numpy(target.y[train]),
            as_tensor(x_test, "x") if len(test) else None,
            torch.from_numpy(target.y[test]) if len(test) else None,
            target.task,
            self.shuffle,
            target.class_names,
            test_numbers=torch.from_numpy(test) if self._test_fraction() else None,
            named_class=named_class if target.task == "binary" else None,
        )

    def _split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return split_rows(
            self._encoded().is_test,
            seed,
            test_fraction=self._test_fraction(),
            n_examples=self.n_examples,
            shuffle=self.shuffle,
        )

    def _fitted(
        self, train: "Features", for_samplers: bool, to_fill: Any = None
    ) -> tuple["Preparation", "Features"]:
        has_text = train.terms is not None or train.embedding is not None
        steps = Scaling(
            constant=(for_samplers and not has_text) if self.constant is None else self.constant,
            normalize=for_samplers if self.normalize is None else self.normalize,
        )
        unfitted = replace(self._encoded().preparation, scaling=steps)
        standardize = not unfitted.is_sparse if self.standardize is None else self.standardize
        return unfitted.fitted(train, standardize=standardize, to_fill=to_fill)

    def _encoded(self) -> "Encoded":
        from torchbudget.data.preparing.encode import encode

        keys = self.model_dump(include=set(ReadingKeys.model_fields))
        if self._rules == 1:
            keys["first_year"] = self.first_year or 1969
        files = (stamp(path) for path in (self.path, self.test_path) if path)
        return encode(ReadingKeys(**keys), *files)

    def _test_fraction(self) -> float | None:
        from torchbudget.data.reading.formats import format_of

        if self.test_fraction is not None or self.test_path:
            return self.test_fraction
        may_hold_test_rows = format_of(stamp(self.path).path, self) == "npz"
        if may_hold_test_rows and self.for_columns()._encoded().is_test.any():
            return None
        return DEFAULT_TEST_FRACTION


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
