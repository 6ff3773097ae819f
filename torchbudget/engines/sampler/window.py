"""A few rows of a stream, gathered once for all the runs that follow it."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from torchbudget.engines import dense, simd
from torchbudget.engines.host import Array, Parts, allocating, helper, inlined

_ROWS_AHEAD = 2  # how far ahead the whole of a long row is prefetched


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
    order, count = block.order[stream], 0
    window.clock_key[0] = -1
    while position < len(order) and count < len(window.row):
        window.row[uint64(count)], window.position[uint64(count)] = order[position], position
        count, position = count + (order[position] >= 0), position + 1
    if len(block.row_start):
        for index in range(count):
            window.norm[index] = _take_sparse(window, block, index, uint64(window.row[index]))
    elif len(block.single):
        _take_dense(window, block.single, count)
    else:
        _take_dense(window, block.double, count)
    return count, position


@inlined
def _take_dense(window: Window, data: Array, count: int) -> None:
    n_features, per_line = data.shape[1], simd.LINE_BYTES // data.itemsize
    # In a loop of their own, the waits for a shuffled stream's rows overlap. These are loads, since
    # a processor drops so many prefetches.
    for index in range(count):
        row = data[uint64(window.row[index])]
        window.norm[index] = row[0] + row[uint64(n_features // 2)] + row[uint64(n_features - 1)]
    for index in range(count):
        x, row = window.x[index], data[uint64(window.row[index])]
        ahead = window.row[uint64(min(index + _ROWS_AHEAD, count - 1))] * n_features
        for column in range(per_line, n_features - per_line, per_line):
            simd.prefetch(data, ahead + column)
        for column in range(n_features):
            x[column] = row[column]
        window.norm[index] = dense.dot(x, 0, x, 0, len(x))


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
