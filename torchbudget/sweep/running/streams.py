"""The rows that a batch of runs learns from and is scored on, stored or generated."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from torchbudget.core.inputs import csr_tensor
from torchbudget.data.source import DataError, Dataset, Generator
from torchbudget.data.split import stream_order
from torchbudget.sweep.spec.grid import Split

_MOST_VALIDATION_ROWS = 5_000
_MOST_VALIDATION_CELLS = 2**25


class Holdout(NamedTuple):
    runs: slice
    x: Tensor
    y: Tensor
    floor: Tensor | None = None  # [features]: if given, x is CSR, and holds the rows less this
    numbers: Tensor | None = None  # of test rows in their table, where each seed splits it anew


class StoredStreams:
    """One row order for each seed and split, over one copy of the rows."""

    def __init__(
        self,
        datasets: list[Dataset],
        seeds: np.ndarray,
        splits: list[Split],
        device: torch.device,
    ) -> None:
        """Take each run's data, seed and split. Runs that share them are side by side."""
        self._device = device
        self.data: Dataset | Generator = datasets[0]
        owners, sets = _spans([id(data) for data in datasets])
        distinct = [datasets[span.start] for span in sets]
        self._x = _stack([data.x for data in distinct]).to(device)
        self._y = torch.cat([data.y for data in distinct]).to(device, torch.float64)
        # A card's sparse products add in no fixed order, so sparse rows are scored on the host.
        self._scored_on = device if self._x.layout == torch.strided else torch.device("cpu")
        self._tests = [
            Holdout(
                span,
                data.x_test.to(self._scored_on),
                data.y_test.to(self._scored_on),
                numbers=data.test_numbers,
            )
            for span, data in zip(sets, distinct, strict=True)
            if data.x_test is not None and data.y_test is not None
        ]
        first_rows = np.cumsum([0] + [len(data.y) for data in distinct])
        stream, streams = _spans(list(zip(seeds.tolist(), splits, strict=True)))
        order = np.full((len(streams), max(len(data.y) for data in distinct)), -1)
        lengths, self._held_out, last_seed = [], [], None
        for index, span in enumerate(streams):
            data, first = datasets[span.start], first_rows[owners[span.start]]
            if (seed := int(seeds[span.start])) != last_seed:
                shuffled, last_seed = stream_order(len(data.y), seed), seed
            held = held_out(splits[span.start], len(shuffled))
            kept = shuffled[~held] if data.shuffle else np.sort(shuffled[~held])
            order[index, : len(kept)] = first + kept
            lengths.append(len(kept))
            if held.any():
                rows = torch.from_numpy(first + np.sort(shuffled[held]))
                self._held_out.append((span, rows, data.fill))
        self._order = torch.from_numpy(order).to(device)
        self._stream = torch.from_numpy(stream).to(device)
        self._first_runs = [span.start for span in streams]
        self.lengths = np.array(lengths)[stream]

    def end_at(self, ends: np.ndarray) -> None:
        limits = torch.from_numpy(ends[self._first_runs]).to(self._device)
        steps = torch.arange(self._order.shape[1], device=self._device)
        self._order.masked_fill_(steps >= limits[:, None], -1)

    def block(self, start: int, stop: int) -> dict[str, Tensor]:
        order = self._order[:, start:stop]
        return {"x": self._x, "y": self._y, "order": order, "stream": self._stream}

    def best_margins(self, block: dict[str, Tensor]) -> Tensor | None:
        return None

    def risk(self, seeds: np.ndarray, weight: Tensor, bias: Tensor) -> Tensor | None:
        return None

    def whole(self) -> tuple[Tensor, Tensor]:
        rows = self._order[0, : self.lengths[0]].sort().values
        return _take_rows(self._x, rows), self._y[rows]

    def tests(self) -> Iterator[Holdout]:
        return iter(self._tests)

    def validations(self, wanted: np.ndarray) -> Iterator[Holdout]:
        for span, rows, fill in self._held_out:
            if wanted[span.start]:
                rows = rows.to(self._device)
                x, y = _take_rows(self._x, rows), self._y[rows]
                x = x if fill is None else torch.where(x.isnan(), fill.to(x), x)
                yield Holdout(span, x.to(self._scored_on), y.to(self._scored_on))


class GeneratedStreams:
    """One stream for each seed, drawn a block at a time."""

    def __init__(
        self, generator: Generator, seeds: np.ndarray, share: float, device: torch.device
    ) -> None:
        self.generator, self._device = generator, device
        self.data: Dataset | Generator = generator
        stream, spans = _spans(seeds.tolist())
        self.seeds = [int(seeds[span.start]) for span in spans]
        self._stream = torch.from_numpy(stream).to(device)
        self.lengths = np.full(len(seeds), generator.n_examples)
        self._tests = [
            Holdout(span, *(part.to(device) for part in generator.test_rows(seed)))
            for span, seed in zip(spans, self.seeds, strict=True)
        ]
        self._validations = []
        if share:
            n_rows = _generated_rows(generator, max(round(share * generator.n_examples), 1))
            x, y = self._rows(generator.n_examples, generator.n_examples + n_rows)
            self._validations = [Holdout(*parts) for parts in zip(spans, x, y, strict=True)]

    def end_at(self, ends: np.ndarray) -> None:
        """Every stream has the same length, and is not asked for rows past its end."""

    def block(self, start: int, stop: int) -> dict[str, Tensor]:
        x, y = self._rows(start, stop)
        return {"x": x, "y": y, "stream": self._stream}

    def best_margins(self, block: dict[str, Tensor]) -> Tensor | None:
        return self.generator.best_margin(self.seeds, block["x"])

    def risk(self, seeds: np.ndarray, weight: Tensor, bias: Tensor) -> Tensor | None:
        return self.generator.risk(seeds.tolist(), weight, bias)

    def whole(self) -> tuple[Tensor, Tensor]:
        x, y = self._rows(0, self.generator.n_examples)
        return x[0], y[0]

    def tests(self) -> Iterator[Holdout]:
        return iter(self._tests)

    def validations(self, wanted: np.ndarray) -> Iterator[Holdout]:
        return iter(self._validations)

    def _rows(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        x, y = self.generator.rows(self.seeds, start, stop)
        return x.to(self._device), y.to(self._device)


Streams: TypeAlias = StoredStreams | GeneratedStreams


def held_out_bytes(generator: Generator) -> int:
    """Return a bound on one seed's test and validation rows."""
    return 2 * _generated_rows(generator, _MOST_VALIDATION_ROWS) * 8 * (generator.n_features + 1)


def held_out(split: Split, n_rows: int) -> np.ndarray:
    """Return which positions of a seed's permutation a split keeps for validation."""
    positions = np.arange(n_rows)
    if split.n_folds:
        held = positions % split.n_folds == split.fold
    else:
        held = positions >= n_rows - max(round(split.share * n_rows), bool(split.share))
    if held.all() or split.n_folds > n_rows:
        raise DataError(f"{n_rows} training rows are too few to hold that many out.")
    return held


def _spans(keys: list[object]) -> tuple[np.ndarray, list[slice]]:
    """Return the number of each item's stretch of equal keys, and those stretches."""
    starts = [0] + [i for i in range(1, len(keys)) if keys[i] != keys[i - 1]]
    stops = [*starts[1:], len(keys)]
    numbers = np.repeat(np.arange(len(starts)), np.subtract(stops, starts))
    return numbers, list(map(slice, starts, stops))


def _stack(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if parts[0].layout == torch.strided:
        return torch.cat(parts)
    widths = torch.cat([part.crow_indices().diff() for part in parts])
    columns = torch.cat([part.col_indices() for part in parts])
    return _csr(widths, columns, torch.cat([part.values() for part in parts]), parts[0].shape[1])


def _take_rows(x: Tensor, rows: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return x.index_select(0, rows)
    starts, widths = x.crow_indices()[rows], x.crow_indices().diff()[rows]
    entries = (starts - widths.cumsum(0) + widths).repeat_interleave(widths)
    entries += torch.arange(len(entries), device=x.device)
    return _csr(widths, x.col_indices()[entries], x.values()[entries], x.shape[1])


def _csr(widths: Tensor, columns: Tensor, values: Tensor, n_features: int) -> Tensor:
    row_start = torch.cat([widths.new_zeros(1), widths.cumsum(0)])
    return csr_tensor(row_start, columns, values, (len(widths), n_features))


def _generated_rows(generator: Generator, wanted: int) -> int:
    return min(wanted, _MOST_VALIDATION_ROWS, _MOST_VALIDATION_CELLS // generator.n_features)
