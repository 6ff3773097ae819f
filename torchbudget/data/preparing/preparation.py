"""Turn raw rows into the features that a model learnt from, with no need of its data."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter
from torch import Tensor

from torchbudget.core.files import Bundle
from torchbudget.data.disk import stamp
from torchbudget.data.preparing.parts import Features, Parts, contents, embedded
from torchbudget.data.preparing.raw_cells import read_as_trained
from torchbudget.data.preparing.raw_rows import Schema, as_matrix
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.preparing.terms import SMALLEST_GROUP, Terms
from torchbudget.data.reading.columns import Column
from torchbudget.data.reading.libsvm import read_libsvm
from torchbudget.data.reading.options import listed
from torchbudget.data.reading.table import Table
from torchbudget.data.source import DataError

_CELLS_AT_A_TIME = 2**22
_BESIDE_TEXT = 0.4  # the length of a row's other columns, where its text has length 1


class Prepared(NamedTuple):
    batches: Iterator[Any]  # of rows: float64 arrays or SciPy CSR matrices
    table: Table | None  # the raw rows, where they have columns
    notes: list[str]  # how a file was read
    warnings: list[str]  # cells that were not used as they stood
    is_usable: (
        np.ndarray
    )  # [rows]; not an empty row or an unreadable image, though they keep theirs
    parts: Iterator[Features]  # the same batches before they are joined; take one or the other


@dataclass(frozen=True)
class Preparation:
    n_inputs: int  # the features of its columns: no constant, terms or embedding
    scaling: Scaling = field(default_factory=Scaling)
    # A table's columns, and the keys that it was read with. Other rows are matrices.
    schema: Schema | None = None
    columns: tuple[Column, ...] = ()  # those of texts or images come last
    keys: dict[str, Any] = field(default_factory=dict)
    first_column: int | None = None  # of the numbering, if LIBSVM files were learnt from
    is_sparse: bool = False
    terms: Terms | None = None
    encoder: dict[str, Any] | None = None  # its record
    rare: tuple[int, ...] = ()  # the features of categories that few training rows have

    @property
    def plain_columns(self) -> tuple[Column, ...]:
        return tuple(c for c in self.columns if c.kind not in ("free_text", "images"))

    @property
    def takes_images(self) -> bool:
        return any(column.kind == "images" for column in self.columns)

    @property
    def _embeds_its_inputs(self) -> bool:
        """An image source scales its vectors, as a table does its columns."""
        return self.takes_images and self.n_inputs > 0

    @property
    def features_by_column(self) -> dict[str, range]:
        ends = itertools.accumulate(column.width for column in self.plain_columns)
        return {c.name: range(e - c.width, e) for c, e in zip(self.columns, ends, strict=False)}

    def fitted(
        self, train: Features, *, standardize: bool, to_fill: Any = None
    ) -> tuple[Self, Features]:
        """Return this with the figures of the training rows, and those rows scaled in place.

        ``to_fill`` lists the features that may have a gap. By default any of a table's may.
        """
        x, spans = train.columns, self.features_by_column
        one_hot = [
            j for c in self.columns for j in spans.get(c.name, ())[: len(c.categories or ())]
        ]
        # A small table has no group of ten, and its commoner categories are kept.
        least = max(min(SMALLEST_GROUP, x.shape[0] // SMALLEST_GROUP), 2)
        rare = tuple(j for j in one_hot if np.count_nonzero(x[:, j] == 1) < least)
        to_fill = range(self.n_inputs * bool(self.columns)) if to_fill is None else to_fill
        median = self.keys.get("missing") == "median"
        scaling, x = self.scaling.fitted(x, standardize=standardize, median=median, to_fill=to_fill)
        terms = self.terms and self.terms.weighted_by(train.terms)
        fitted = replace(self, scaling=scaling, terms=terms, rare=rare)
        return fitted, fitted._beside_text(train._replace(columns=x))

    def scaled(self, rows: Features) -> Features:
        return self._beside_text(rows._replace(columns=self.scaling.standardised(rows.columns)))

    def finished(self, scaled: Features) -> Any:
        return self.scaling.finished(scaled.joined())

    def prepare(self, rows: Any, given: dict[str, Any]) -> Prepared:
        """``given`` holds the keys that say how a file of rows is written."""
        table, warnings = None, list[str]()
        is_array = isinstance(rows, np.ndarray | Tensor)
        if is_array and self._embeds_its_inputs and rows.ndim == 2:
            return Preparation(self.n_inputs).prepare(rows, given)  # as their source gives them
        if self.takes_images and isinstance(rows, str | os.PathLike):
            from torchbudget.data.encoders import IMAGE_SUFFIXES

            rows = [rows] if os.fspath(rows).lower().endswith(IMAGE_SUFFIXES) else rows
        if self.schema is None or (is_array and any(c.kind == "lists" for c in self.columns)):
            parts = Parts((), matrix=self._matrix(rows, given, warnings))
            is_usable = np.ones(parts.matrix.shape[0], bool)
        elif (table := self.schema.table(rows, self.keys, given)) is None:
            parts, is_usable = Parts(()), np.ones(0, bool)
        else:
            parts, is_usable = self._parts(table, self.schema.positions(table), warnings)
        is_wide = self.is_sparse and not self.columns
        step = max(
            _CELLS_AT_A_TIME // (1 if is_wide else self.n_inputs + 512 * bool(self.encoder) or 1), 1
        )
        batches = np.split(np.arange(len(is_usable)), range(step, len(is_usable), step))
        scaled = (self.scaled(parts.take(some)) for some in batches if len(some))
        notes = list(table.notes if table else ())
        return Prepared(map(self.finished, scaled), table, notes, warnings, is_usable, scaled)

    def of_texts(self, texts: Sequence[str]) -> Features:
        """Return the features of rows that have these texts, and a gap in every other column."""
        parts = self._of_contents(list(texts))[0]
        columns = np.full((len(texts), self.n_inputs), np.nan)
        return self.scaled(Features(columns, parts.counts, parts.embedding))

    def coded(self, rows: Any, given: dict[str, Any] | None = None) -> tuple[np.ndarray, list[str]]:
        """Return one unscaled number for each cell, and warnings.

        A category is its position, or -1 if it is unseen. A gap is NaN, as is an absent column.
        """
        warnings = list[str]()
        if self.schema is None:
            return as_matrix(rows), warnings
        if (table := self.schema.table(rows, self.keys, given or {})) is None:
            return np.empty((0, sum(column.length for column in self.plain_columns))), warnings
        table = self.schema.completed(table)
        values = read_as_trained(
            table, self.schema.positions(table), self.plain_columns, self.keys, warnings
        )
        return Parts(values).coded(), warnings

    def bundle(self, with_rows: bool = False) -> Bundle:
        """Return the stored form. A rare category loses its name, and then counts as unseen."""
        header, rare, arrays = asdict(self), set(() if with_rows else self.rare), {}
        for column, span in zip(header["columns"], self.features_by_column.values(), strict=False):
            if names := column["categories"]:
                column["categories"] = [
                    "" if j in rare else n for j, n in zip(span, names, strict=False)
                ]
        for part in ("scaling", "terms"):
            for name in [k for k, v in (header[part] or {}).items() if isinstance(v, np.ndarray)]:
                arrays[f"{part}.{name}"] = np.ascontiguousarray(header[part].pop(name))
        del header["rare"]
        return Bundle(header, arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        """Arrays under other names are ignored. A saved model of format 1 has this form too."""
        header, arrays = bundle

        def part(name: str) -> dict[str, Any]:
            own = {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{name}.")}
            return header[name] | own

        scaling = part("scaling")
        if (origin := scaling.pop("origin", None)) is not None:  # format 1 centred in two steps
            scaling["mean"] = origin + scaling["mean"]
        columns = [{"first_year": 1969} | column for column in header["columns"]]
        parts: dict[str, Any] = {
            "scaling": Scaling(**scaling),
            "schema": TypeAdapter(Schema | None).validate_python(header["schema"]),
            "columns": TypeAdapter(tuple[Column, ...]).validate_python(columns),
            "terms": header.get("terms") and Terms(**part("terms")),
        }
        return cls(**header | parts)

    def _beside_text(self, rows: Features) -> Features:
        """Bend standardised columns and shorten them, so that they do not drown a text."""
        if rows.terms is None and rows.embedding is None:
            return rows
        if self.scaling.spread is not None and self.n_inputs:
            rows = rows._replace(
                columns=np.arcsinh(rows.columns) * _BESIDE_TEXT / math.sqrt(self.n_inputs)
            )
        return rows._replace(terms=self.terms and self.terms.tf_idf(rows.terms))

    def _parts(
        self, table: Table, positions: list[int], warnings: list[str]
    ) -> tuple[Parts, np.ndarray]:
        values = read_as_trained(table, positions, self.plain_columns, self.keys, warnings)
        is_usable = np.array(list(map(bool, table.contents))) if table.contents else ~table.is_empty
        parts = Parts(values)
        if texts := positions[len(values) :]:
            if table.holds and self.takes_images != (table.holds == "images"):
                takes = "images" if self.takes_images else "texts"
                raise DataError(f"{table.path} holds {table.holds}, but this model takes {takes}.")
            parts, unreadable = self._of_contents(contents([table], texts, self.takes_images))
            parts, is_usable[list(unreadable)] = parts._replace(columns=values), False
            warnings += unreadable.values()
        gaps = {v.column.name: int(v.gaps[is_usable].sum()) for v in values if v.has_gaps}
        if gaps := {name: count for name, count in gaps.items() if count}:
            filler = "median" if self.keys.get("missing") == "median" else "mean"
            warnings.append(
                f"{sum(gaps.values()):,} gap(s) were filled with the training rows' {filler}, "
                f"in {listed(gaps)}."
            )
        return parts, is_usable

    def _of_contents(self, items: list[Any]) -> tuple[Parts, dict[int, str]]:
        parts = Parts((), self.terms and self.terms.counts(items))
        if not self.encoder:
            return parts, {}
        from torchbudget.data.encoders import Encoder

        vectors, unreadable = embedded(items, Encoder.recorded(self.encoder), self.takes_images)
        if self._embeds_its_inputs:
            return Parts((), matrix=vectors.astype(np.float64)), unreadable
        return parts._replace(embedding=vectors), unreadable

    def _matrix(self, rows: Any, given: dict[str, Any], warnings: list[str]) -> Any:
        from scipy import sparse

        is_file = isinstance(rows, str | os.PathLike)
        x = (
            self._libsvm(Path(rows), given.get("encoding"), warnings)
            if is_file
            else as_matrix(rows)
        )
        if x.shape[1] != self.n_inputs:
            raise DataError(
                f"the rows have {x.shape[1]} columns, but the model takes {self.n_inputs}."
            )
        if not np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
            raise DataError("the rows hold a value that is not finite.")
        if self.is_sparse:
            return sparse.csr_array(x)
        return x.toarray() if sparse.issparse(x) else x

    def _libsvm(self, path: Path, encoding: str | None, warnings: list[str]) -> Any:
        if self.first_column is None:
            raise DataError(
                f"this model did not learn from a file, so it cannot read {path}. In Python, give "
                "its predict method rows as its source makes them."
            )
        x = read_libsvm([stamp(path).path], encoding=encoding, first=0)[0]
        n_given, stop = x.nnz, self.first_column + self.n_inputs
        x.resize(x.shape[0], stop)
        x = x[:, self.first_column :]
        if x.nnz < n_given:
            warnings.append(
                f"{n_given - x.nnz:,} value(s) were left out: training had only columns "
                f"{self.first_column} to {stop - 1}."
            )
        return x
