"""The primal form's products with P, of which a row that is not stored pays for half of one.

P is L + Lᵀ, where L has the tiles below the diagonal and half of each on it. Deciding a window X
needs only XPXᵀ, which is XLXᵀ plus its transpose: d² operations a row. The other half of XP, and
P's update, cost d² each and are made for the stored rows alone, which the scan lists.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value

TILE = tl.constexpr(32)  # each program takes this many of P's columns
_DEPTH = tl.constexpr(16)  # and goes down them this many lines at a time
# Stored rows are taken many at a time while that wastes little, and the rest a few at a time.
_MANY, _FEW = tl.constexpr(16), tl.constexpr(4)


class Matrices(NamedTuple):
    inverse: Any  # [runs, features, features]: P
    x: Any  # [runs, features, size]: the window, column by column
    gains: Any  # laid out as x: XL, and at last XP in the stored rows


@triton.jit
def _times_half(
    matrices: Matrices, n_features: Value, size: tl.constexpr, rows: Value, lower: tl.constexpr
) -> None:
    """Set the program's columns of these rows' gains to XL, or else add XLᵀ. Row -1 is none."""
    run, left = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64) * TILE
    columns, wanted = left + tl.arange(0, TILE)[None, :], rows[:, None] >= 0
    inside, cells = columns < n_features, run * n_features * size + rows[:, None]
    if lower:
        start, stop = left, n_features
    else:
        start, stop = 0, tl.minimum(left + TILE, n_features)
    across, down = tl.arange(0, _DEPTH)[None, :], tl.arange(0, _DEPTH)[:, None]
    x = matrices.x + cells + across * size
    inverse = matrices.inverse + (run * n_features + down) * n_features + columns
    total = tl.zeros((rows.shape[0], TILE), tl.float64)
    for top in range(start, stop, _DEPTH):
        tile = tl.load(inverse + top * n_features, inside & (down < stop - top), 0)
        if (top >= left) & (top < left + TILE):
            tile *= 0.5
        part = tl.load(x + top * size, wanted & (across < stop - top), 0)
        total = tl.dot(part, tile, total, out_dtype=tl.float64)
    home = matrices.gains + cells + columns * size
    if not lower:
        total += tl.load(home, wanted & inside, 0)
        tl.debug_barrier()  # a small tile is held by several threads, which must all have read it
    tl.store(home, total, wanted & inside)


@triton.jit
def half_gains(block: Block, matrices: Matrices, n_features: Value, size: tl.constexpr) -> None:
    _times_half(matrices, n_features, size, tl.arange(0, size), True)


@triton.jit
def _count(listed: Value, size: tl.constexpr) -> Parts:
    """Return the number of rows stored, and how many slots of the list go many at a time."""
    count = tl.sum((tl.load(listed + tl.arange(0, size)) >= 0).to(tl.int32))
    return count, (count + _FEW - 1) // _MANY * _MANY


@triton.jit
def _pack(listed: Value, first: Value, count: Value, length: tl.constexpr) -> Value:
    slots = first + tl.arange(0, length)
    return tl.load(listed + slots, slots < count, -1)


@triton.jit
def stored_roots(
    block: Block,
    matrices: Matrices,
    lessons: Parts,
    roots: Value,
    n_features: Value,
    size: tl.constexpr,
) -> None:
    """Fill the stored rows of U = mix·XP in ``roots`` [runs, size, features]."""
    run, index = tl.program_id(0).to(tl.int64), tl.arange(0, size)
    listed = lessons.listed + run * size
    count, in_bulk = _count(listed, size)
    for first in range(0, in_bulk, _MANY):
        _times_half(matrices, n_features, size, _pack(listed, first, count, _MANY), False)
    for first in range(in_bulk, count, _FEW):
        _times_half(matrices, n_features, size, _pack(listed, first, count, _FEW), False)
    tl.debug_barrier()

    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    stored, inside = tl.load(lessons.places + run * size + index) >= 0, columns < n_features
    cells = (run * n_features + columns[None, :]) * size + index[:, None]
    gains = tl.load(matrices.gains + cells, stored[:, None] & inside[None, :], 0)
    for slot in range(count):
        at = run * size + tl.load(listed + slot)
        mix = tl.load(lessons.mix + at * size + index)
        tl.store(roots + at * n_features + columns, tl.sum(mix[:, None] * gains, 0), inside)


@triton.jit
def subtract_roots(
    block: Block,
    inverse: Value,
    listed: Value,
    roots: Value,
    n_features: Value,
    size: tl.constexpr,
) -> None:
    """Take UᵀU from P: each tile below the diagonal is worked out once, and written twice."""
    run, left = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64) * TILE
    listed, roots = listed + run * size, roots + run * size * n_features
    count, in_bulk = _count(listed, size)
    inverse += run * n_features * n_features
    columns = left + tl.arange(0, TILE)[None, :]
    in_columns = columns < n_features
    for top in range(left, tl.where(count > 0, n_features, left), TILE):
        lines = top + tl.arange(0, TILE)[:, None]
        in_lines, loss = lines < n_features, tl.zeros((TILE, TILE), tl.float64)
        for first in range(0, in_bulk, _MANY):
            rows = _pack(listed, first, count, _MANY)
            starts, wanted = roots + rows * n_features, rows >= 0
            down = tl.load(starts[None, :] + lines, wanted[None, :] & in_lines, 0)
            across = tl.load(starts[:, None] + columns, wanted[:, None] & in_columns, 0)
            loss = tl.dot(down, across, loss, out_dtype=tl.float64)
        for slot in range(in_bulk, count):
            root = roots + tl.load(listed + slot) * n_features
            loss = tl.fma(
                tl.load(root + lines, in_lines, 0), tl.load(root + columns, in_columns, 0), loss
            )
        home, inside = inverse + lines * n_features + columns, in_lines & in_columns
        tile = tl.load(home, inside, 0) - loss
        tl.store(home, tile, inside)
        if top > left:
            tl.store(inverse + columns * n_features + lines, tile, inside)
