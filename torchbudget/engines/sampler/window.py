"""A few rows of a stream, gathered once for all the runs that follow it."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, allocating, helper, inlined

_ROWS_AHEAD = 4  # how far ahead the rows of a shuffled stream are prefetched
_LINES_AHEAD = 8  # and how much of each; the processor follows a longer row by itself


class Window(NamedTuple):
    x: Array  # [size, padded features]; no rows while the data stays sparse
    row: Array  # [size]: where each came from
    position: Array  # [size]: and its step within the block
    norm: Array  # [size]: squared
    label: Array  # [size]: the class number
    clock: Array  # [size]: the rule's clock for the steps that `clock_key` names
    clock_key: Array  # the steps seen before the window, and the clock's parameter


@allocating
def make_window(size: int, n_features: int, is_dense: bool) -> Window:
    x = simd.aligned_zeros(size if is_dense else 0, simd.padded(n_features))
    whole, real = np.empty((3, size), np.int64), simd.aligned_zeros(3, max(size, 2))
    return Window(x, whole[0], whole[1], real[0, :size], whole[2], real[1], real[2])


@helper
def fill(window: Window, block: Parts, stream: int, position: int) -> tuple[int, int]:
    """Gather the rows from ``position`` on. Return their number and the next position."""
    order, count, n_features = block.order[stream], 0, block.double.shape[1]
    window.clock_key[0] = -1
    while position < len(order) and count < len(window.row):
        row = order[uint64(position)]
        if row >= 0:
            ahead = max(order[uint64(min(position + _ROWS_AHEAD, len(order) - 1))], 0)
            if len(block.row_start):
                norm = _take_sparse(window, block, uint64(count), uint64(row))
            else:
                x = window.x[uint64(count)]
                if len(block.single):
                    _take_dense(x, block.single, uint64(row), ahead)
                else:
                    _take_dense(x, block.double, uint64(row), ahead)
                norm = dense.dot(x, 0, x, 0, simd.padded(n_features))
            at = uint64(count)
            window.row[at], window.position[at], window.norm[at] = row, position, norm
            count += 1
        position += 1
    return count, position


@inlined
def _take_dense(x: Array, data: Array, row: int, ahead: int) -> None:
    n_features, per_line = data.shape[1], simd.LINE_BYTES // data.itemsize
    for line in range(min(n_features // per_line + 1, _LINES_AHEAD)):
        simd.prefetch(data, ahead * n_features + line * per_line)
    for column in range(n_features):
        x[column] = data[row, column]


@inlined
def _take_sparse(window: Window, block: Parts, index: int, row: int) -> float:
    columns, values = entries(block, row)
    if len(window.x):
        window.x[index] = 0
        for entry, column in enumerate(columns):
            window.x[index, column] += values[entry]
    return dense.dot(values, 0, values, 0, len(values))


@inlined
def entries(block: Parts, row: int) -> tuple[Array, Array]:
    start, stop = block.row_start[row], block.row_start[np.int64(row) + 1]
    return block.columns[start:stop], block.values[start:stop]


@helper
def read_labels(window: Window, count: int, y: Array, binary: bool) -> None:
    for index in range(count):
        label = y[uint64(window.row[index])]
        window.label[index] = np.int64(label > 0) if binary else np.int64(label)


@inlined
def inner(window: Window, block: Parts, index: int, vectors: Array, start: int) -> float:
    """Return a row's inner product with the vector at a flat index of ``vectors``."""
    if len(window.x):
        return dense.dot(window.x, index * window.x.shape[1], vectors, start, block.double.shape[1])
    columns, values = entries(block, window.row[index])
    return dense.sparse_dot(columns, values, 0, len(columns), vectors, start)


@inlined
def dense_margin(work: Parts, s: Parts, index: int, head: int) -> float:
    x, (_, n_heads, n) = work.window.x, work.weights.shape
    return dense.dot(x, index * x.shape[1], work.weights, (s.run * n_heads + head) * n, n)


@helper
def non_zeros(window: Window, block: Parts, index: int, columns: Array, values: Array) -> int:
    """Copy out a row's non-zeros, and return their number."""
    count = uint64(0)
    if len(window.x):
        for column in range(block.double.shape[1]):
            columns[count], values[count] = column, window.x[uint64(index), column]
            count += uint64(values[count] != 0)
    else:
        row_columns, row_values = entries(block, window.row[index])
        for entry in range(min(len(row_columns), len(columns))):
            columns[count], values[count] = row_columns[entry], row_values[entry]
            count += uint64(values[count] != 0)
    return np.int64(count)  # type: ignore[return-value]


@helper
def broken_column(window: Window, block: Parts, index: int) -> int:
    """Return the first column of a row that is not finite, or -1."""
    if len(window.x):
        for column, value in enumerate(window.x[index]):
            if not np.isfinite(value):
                return column
        return -1
    columns, values = entries(block, window.row[index])
    for entry, value in enumerate(values):
        if not np.isfinite(value):
            return columns[entry]
    return -1
