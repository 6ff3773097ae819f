"""Triton kernels that move rows: out of a block, into the dual form, and through sparse products.

No sum here depends on the order in which threads arrive, so equal calls give equal bits.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value, is_finite, real
from torchbudget.engines.sampler import State

# Compiled, `block.values` would find an attribute of Triton's own tuple.
VALUES = tl.constexpr(Block._fields.index("values"))
ENTRIES = tl.constexpr(256)  # of one row, handled at a time
PRODUCT_TILE = tl.constexpr(16)  # sparse rows that one program multiplies


class Sizes(NamedTuple):
    n_features: Any
    n_heads: Any
    is_sparse: Any  # a constant


class SparseRows(NamedTuple):
    """Some rows for each run, as stretches of two flat arrays."""

    columns: Any
    entries: Any
    start: Any  # [runs, rows]
    length: Any


@triton.jit
def _extent(block: Block, sizes: Sizes, row: Value) -> Parts:
    """Return where a row's entries start, and their number. Row -1 has none."""
    if sizes.is_sparse:
        start = tl.load(block.row_start + row, row >= 0, 0)
        length = tl.load(block.row_start + row + 1, row >= 0, 0) - start
    else:
        start, length = row * sizes.n_features, tl.where(row >= 0, sizes.n_features, 0)
    return start, length.to(tl.int32)


@triton.jit
def _entries(block: Block, sizes: Sizes, start: Value, entry: Value, present: Value) -> Parts:
    if sizes.is_sparse:
        columns = tl.load(block.columns + start + entry, present, 0).to(tl.int32)
        values = tl.load(block[VALUES] + start + entry, present, 0)
    else:
        columns, values = entry, tl.load(block.x + start + entry, present, 0).to(tl.float64)
    return columns, values


@triton.jit
def first_broken_column(block: Block, sizes: Sizes, row: Value) -> Value:
    """Return the first column of a row that is not finite, or the number of features."""
    start, length = _extent(block, sizes, row)
    broken = length * 0 + sizes.n_features
    for offset in range(0, length, 32):
        entry = offset + tl.arange(0, 32)
        columns, values = _entries(block, sizes, start, entry, entry < length)
        broken = tl.min(tl.where(is_finite(values), broken, tl.minimum(columns, broken)))
    return broken


@triton.jit
def gather_rows(block: Block, sizes: Sizes, rows: Value, x: Value, norm: Value) -> None:
    """Write ``rows`` [windows, size] into x [windows, features, size], which starts as zeros."""
    window, index, size = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    start, length = _extent(block, sizes, tl.load(rows + window * size + index))
    x += window * size * sizes.n_features
    squared = real(0)
    for offset in range(0, length, ENTRIES):
        entry = offset + tl.arange(0, ENTRIES)
        columns, values = _entries(block, sizes, start, entry, entry < length)
        place = columns.to(tl.int64) * size + index
        if sizes.is_sparse:  # a CSR row may name a column twice
            tl.atomic_add(x + place, values, entry < length, sem="relaxed")
        else:
            tl.store(x + place, values, entry < length)
        squared += tl.sum(values * values)
    tl.store(norm + window * size + index, squared)


@triton.jit(do_not_specialize=["n_sparse", "n_dense", "matrix_stride", "column_stride"])
def sparse_products(
    block: Block,
    sparse: SparseRows,
    dense: Value,
    matrix_of_run: Value,
    products: Value,
    n_sparse: Value,
    n_dense: Value,
    matrix_stride: Value,
    vector_stride: Value,
    column_stride: Value,
    width: tl.constexpr,
) -> None:
    """Fill products [runs, n_dense, n_sparse]: each dense vector of a run with each sparse row."""
    run = tl.program_id(0).to(tl.int64)
    index = tl.program_id(1) * PRODUCT_TILE + tl.arange(0, PRODUCT_TILE)[:, None]
    vectors = tl.arange(0, width)[None, :].to(tl.int64)
    start = tl.load(sparse.start + run * n_sparse + index, index < n_sparse, 0)
    length = tl.load(sparse.length + run * n_sparse + index, index < n_sparse, 0).to(tl.int32)
    dense += tl.load(matrix_of_run + run) * matrix_stride + vectors * vector_stride
    total = tl.zeros((PRODUCT_TILE, width), tl.float64)
    for entry in range(tl.max(length)):
        column = tl.load(sparse.columns + start + entry, entry < length, 0).to(tl.int64)
        value = tl.load(sparse.entries + start + entry, entry < length, 0)
        wanted = (entry < length) & (vectors < n_dense)
        total += value * tl.load(dense + column * column_stride, wanted, 0)
    place = (run * n_dense + vectors) * n_sparse + index
    tl.store(products + place, total, (index < n_sparse) & (vectors < n_dense))


@triton.jit(do_not_specialize=["n_sparse", "n_features"])
def add_rows(
    block: Block,
    sparse: SparseRows,
    amounts: Value,
    weights: Value,
    n_sparse: Value,
    n_features: Value,
) -> None:
    """Add to weights [runs, heads, features] the sparse rows times amounts [runs, heads, rows]."""
    run = tl.program_id(0).to(tl.int64)
    head = run * tl.num_programs(1) + tl.program_id(1)
    for index in range(n_sparse):
        amount = tl.load(amounts + head * n_sparse + index)
        if amount != 0:
            start = tl.load(sparse.start + run * n_sparse + index)
            length = tl.load(sparse.length + run * n_sparse + index).to(tl.int32)
            for offset in range(0, length, ENTRIES):
                entry = offset + tl.arange(0, ENTRIES)
                present = entry < length
                place = head * n_features + tl.load(sparse.columns + start + entry, present, 0)
                values = amount * tl.load(sparse.entries + start + entry, present, 0)
                tl.atomic_add(weights + place, values, present, sem="relaxed", scope="cta")
            tl.debug_barrier()  # the rows are added in order


@triton.jit(do_not_specialize=["capacity"])
def append_rows(
    block: Block,
    sizes: Sizes,
    state: State,
    rows: Value,
    places: Value,
    starts: Value,
    norm: Value,
    factor_rows: Value,
    capacity: Value,
) -> None:
    """Store each of ``rows`` [runs, size] that has a place, with its row of the factor."""
    run = tl.program_id(0).to(tl.int64)
    at = run * tl.num_programs(1) + tl.program_id(1)
    place = tl.load(places + at)
    if place >= 0:
        slot = run * capacity + place
        start, length = _extent(block, sizes, tl.load(rows + at))
        first, room, count = tl.load(starts + slot), tl.load(state.stored_length + slot), 0
        for offset in range(0, length, ENTRIES):
            entry = offset + tl.arange(0, ENTRIES)
            columns, values = _entries(block, sizes, start, entry, entry < length)
            kept = (values != 0).to(tl.int32)
            rank = count + tl.cumsum(kept, 0) - 1
            fits = (kept != 0) & (rank < room)
            tl.store(state.stored_columns + first + rank, columns, fits)
            tl.store(state.stored_values + first + rank, values, fits)
            count += tl.sum(kept)
        tl.store(state.stored_norm + slot, tl.load(norm + at))
        for offset in range(0, capacity, ENTRIES):
            entry = offset + tl.arange(0, ENTRIES)
            values = tl.load(factor_rows + at * capacity + entry, entry <= place)
            tl.store(state.factor + slot * capacity + entry, values, entry <= place)
