"""Turn raw rows into the features that a run learnt from, with no need of its data."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from torchbudget.data.disk import stamp
from torchbudget.data.keys import checked
from torchbudget.data.preparing.encode import matrix
from torchbudget.data.preparing.mending import LAYOUT_KEYS, NUMBER_KEYS, mended
from torchbudget.data.preparing.raw_rows import INHERITED, Schema, as_matrix
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.reading.cells import Cells
from torchbudget.data.reading.columns import Column, Values, read_column
from torchbudget.data.reading.libsvm import read_libsvm
from torchbudget.data.reading.options import Findings, ReadingKeys, listed, plain, quoted
from torchbudget.data.reading.table import TEXT, Table
from torchbudget.data.reading.writing import unguarded
from torchbudget.data.source import DataError

_CELLS_AT_A_TIME = 2**22
_FILE_KEYS = {*INHERITED, *LAYOUT_KEYS, *NUMBER_KEYS, "format", "day_first", "missing_values"}
_UNSEEN = -1  # which is none of a column's categories
_FLAGS = ("false", "true")
_GAPS_TO_PANDAS = ("NA", "None", "N/A", "n/a", "null", "NULL", "nan", "NaN")


class Prepared(NamedTuple):
    batches: Iterator[Any]  # of rows: float64 arrays or SciPy CSR matrices
    table: Table | None  # the raw rows, where they have columns
    notes: list[str]  # how a file was read
    warnings: list[str]  # cells that were not used as they stood


@dataclass(frozen=True)
class Preparation:
    n_inputs: int  # the features before scaling, and so without a constant
    scaling: Scaling = field(default_factory=Scaling)
    # A table's columns, and the keys that it was read with. Other rows are matrices.
    schema: Schema | None = None
    columns: tuple[Column, ...] = ()
    keys: dict[str, Any] = field(default_factory=dict)
    first_column: int | None = None  # of the numbering, if LIBSVM files were learnt from
    is_sparse: bool = False

    def prepare(self, rows: Any, given: dict[str, Any]) -> Prepared:
        """``given`` holds the keys that say how a file of rows is written."""
        if unknown := sorted(given.keys() - _FILE_KEYS):
            known = ", ".join(sorted(_FILE_KEYS))
            raise DataError(f"rows have no key {unknown[0]!r}. Their keys are {known}.")
        notes, warnings = list[str](), list[str]()
        is_array = isinstance(rows, np.ndarray | Tensor)
        if self.schema is None or (is_array and any(c.kind == "lists" for c in self.columns)):
            x = self._matrix(rows, given, warnings)
            parts = (x[some] for some in self._batches(x.shape[0]))
            return Prepared(map(self._scaled, parts), None, notes, warnings)
        inherited = {key: value for key, value in self.keys.items() if key in INHERITED}
        if (table := self.schema.table(rows, inherited, given)) is None:
            return Prepared(iter(()), None, notes, warnings)
        notes += table.notes
        features = self._features(table, self.schema.positions(table), given, notes, warnings)
        if gaps := {v.column.name: int(v.gaps.sum()) for v in features if v.has_gaps}:
            filler = "median" if self.keys.get("missing") == "median" else "mean"
            warnings.append(
                f"{sum(gaps.values()):,} gap(s) were filled with the training rows' {filler}, "
                f"in {listed(gaps)}."
            )
        every = np.arange(len(table))
        parts = (matrix(features, every[some]) for some in self._batches(len(table)))
        return Prepared(map(self._scaled, parts), table, notes, warnings)

    def _batches(self, n_rows: int) -> Iterator[slice]:
        step = max(_CELLS_AT_A_TIME // (1 if self.is_sparse else self.n_inputs), 1)
        return (slice(start, start + step) for start in range(0, n_rows, step))

    def _scaled(self, x: Any) -> Any:
        from scipy import sparse

        if self.is_sparse:
            return self.scaling.apply(sparse.csr_array(x))
        return self.scaling.apply(x.toarray() if sparse.issparse(x) else x)

    def _features(
        self,
        table: Table,
        positions: list[int],
        given: dict[str, Any],
        notes: list[str],
        warnings: list[str],
    ) -> list[Values]:
        def read(keys: ReadingKeys, findings: Findings) -> tuple[list[Values], list[str]]:
            features = []
            for index, column in zip(positions, self.columns, strict=True):
                column = replace(column, marks=column.marks + keys.general_marks)
                if column.categories is None:
                    features.append(read_column([_with_flags(table, index)], index, column, keys))
                else:
                    features.append(_read_categories(table, index, column, findings.notes))
            return features, findings.notes

        # Numbers have the training file's marks or, if those fail, the marks that they show.
        marks = {key: self.keys[key] for key in NUMBER_KEYS if key in self.keys}
        marks = {} if given.keys() & set(NUMBER_KEYS) else marks
        try:
            found = mended(read, checked(ReadingKeys, marks | given), NUMBER_KEYS)
        except DataError:
            if not marks:
                raise
            found = mended(read, checked(ReadingKeys, given), NUMBER_KEYS)
        notes += found.notes
        warnings += found.result[1]
        return found.result[0]

    def _matrix(self, rows: Any, given: dict[str, Any], warnings: list[str]) -> Any:
        if isinstance(rows, str | os.PathLike):
            return self._libsvm(stamp(Path(rows)).path, given.get("encoding"), warnings)
        x = as_matrix(rows)
        if x.shape[1] != self.n_inputs:
            raise DataError(
                f"the rows have {x.shape[1]} columns, but the model takes {self.n_inputs}."
            )
        if not np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
            raise DataError("the rows hold a value that is not finite.")
        return x

    def _libsvm(self, path: Path, encoding: str | None, warnings: list[str]) -> Any:
        if self.first_column is None:
            raise DataError(
                f"this model did not learn from a file, so it cannot read {path}. In Python, give "
                "its predict method rows as its source makes them."
            )
        x = read_libsvm([path], encoding=encoding, first=0)[0]
        n_given, stop = x.nnz, self.first_column + self.n_inputs
        x.resize(x.shape[0], stop)
        x = x[:, self.first_column :]
        if x.nnz < n_given:
            warnings.append(
                f"{n_given - x.nnz:,} value(s) were left out: training had only columns "
                f"{self.first_column} to {stop - 1}."
            )
        return x


def _with_flags(table: Table, index: int) -> Table:
    """Return the table with a column of true and false as 1 and 0."""
    cells = table.columns[index]
    if cells.type != TEXT or not any(c and c.lower() in _FLAGS for c in cells[:100].to_pylist()):
        return table
    codes = pc.index_in(pc.utf8_lower(cells), pa.array(_FLAGS, TEXT)).cast(TEXT)
    columns = list(table.columns)
    columns[index] = pc.coalesce(codes, cells)
    return replace(table, columns=columns)


def _read_categories(table: Table, index: int, column: Column, warnings: list[str]) -> Values:
    names = column.categories or ()
    if pa.types.is_nested(table.columns[index].type):
        raise DataError(f"{table.path}, column {quoted(column.name)}: it must hold categories.")
    cells = Cells([table], index, column.marks, words=column.kind == "text")
    exact = {name: code for code, name in enumerate(names)}
    alike: dict[Any, int] = {}
    for name, code in exact.items():
        alike[_meaning(name)] = _UNSEEN if _meaning(name) in alike else code

    def code_of(text: str) -> int:
        found = exact.get(text, exact.get(unguarded(text)))
        return alike.get(_meaning(unguarded(text)), _UNSEEN) if found is None else found

    codes = np.where(cells.is_gap, np.nan, list(map(code_of, cells.distinct.to_pylist())))
    if (is_unseen := codes == _UNSEEN).any():
        warnings.append(
            f"{cells.counts[is_unseen].sum():,} cell(s) of {quoted(column.name)} hold an unseen "
            f"category, which counts as none of the known ones: {listed(cells.texts(is_unseen))}."
        )
    numbers = codes[cells.which]
    lost = [name for name in names if name in _GAPS_TO_PANDAS]
    if len(lost) == 1 and not column.had_gaps and (n_null := table.columns[index].null_count):
        numbers[table.columns[index].is_null().to_numpy()] = exact[lost[0]]
        warnings.append(
            f"{n_null:,} missing value(s) of {quoted(column.name)} were taken for the category "
            f"{quoted(lost[0])}, which pandas reads as missing."
        )
    return Values(column, numbers)


def _meaning(text: str) -> Any:
    """Return what is equal for "1", "1.0" and "True", which a DataFrame does not keep apart."""
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        return Decimal(text)
    return Decimal(_FLAGS.index(word)) if (word := plain(text)) in _FLAGS else word
