"""Dense linear algebra for the numba kernels. A BLAS would bring threads of its own.

A vector is an array and the flat index at which it starts.
"""

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.host import Array, helper, inlined
from torchbudget.engines.simd import (
    HALF,
    TILE_ROWS,
    WIDTH,
    load,
    load_half,
    load_up_to,
    multiply_add,
    peek,
    store_up_to,
)


@inlined
def clear(padded: Array) -> None:
    for i in range(0, len(padded), WIDTH):
        simd.store(padded, i, simd.splat(0.0))


@inlined
def dot(a: Array, a_start: int, b: Array, b_start: int, count: int) -> float:
    sums, whole = simd.splat(0.0), count & -WIDTH
    for i in range(0, whole, WIDTH):
        sums = multiply_add(load(a, a_start + i), load(b, b_start + i), sums)
    rest = count - whole
    if rest:
        left, right = load_up_to(a, a_start + whole, rest), load_up_to(b, b_start + whole, rest)
        sums = multiply_add(left, right, sums)
    return simd.total(sums)


@inlined
def add_scaled(
    target: Array, start: int, scale: float, source: Array, source_start: int, count: int
) -> None:
    for i in range(0, count, WIDTH):
        left = count - i
        old, new = load_up_to(target, start + i, left), load_up_to(source, source_start + i, left)
        store_up_to(target, start + i, left, multiply_add(new, scale, old))


@inlined
def sparse_dot(columns: Array, values: Array, first: int, end: int, b: Array, start: int) -> float:
    """Return the inner product of some entries with a vector, in two chains of additions."""
    even = odd = 0.0
    for entry in range(first, end - 1, 2):
        even += values[uint64(entry)] * peek(b, start + columns[uint64(entry)])
        odd += values[uint64(entry + 1)] * peek(b, start + columns[uint64(entry + 1)])
    if (end - first) & 1:
        even += values[uint64(end - 1)] * peek(b, start + columns[uint64(end - 1)])
    return even + odd


@inlined
def add_sparse(
    target: Array, scale: float, columns: Array, values: Array, first: int, end: int
) -> None:
    for entry in range(uint64(first), uint64(end)):
        target[uint64(columns[entry])] += scale * values[entry]


@helper
def through_triangle(out: Array, triangle: Array, first: int, n: int, x: Array) -> float:
    """Subtract ``MᵀMx``, and return ‖Mx‖². The vectors are padded.

    M is the rows from ``first``, which is even, of a lower triangle whose rows lie end to end.
    """
    squares = 0.0
    for row in range(first, n, 2):  # two rows share each load of x and store of the result
        a, b, whole = row * (row + 1) // 2, (row + 1) * (row + 2) // 2, row & -WIDTH
        b, n_b = (b, row + 2 - whole) if row + 1 < n else (a, 0)
        a_end = load_up_to(triangle, a + whole, row + 1 - whole)
        b_end, pack = load_up_to(triangle, b + whole, n_b), load_up_to(x, whole, n - whole)
        pa, pb = multiply_add(a_end, pack, 0.0), multiply_add(b_end, pack, 0.0)
        for j in range(0, whole, WIDTH):
            pack = load(x, j)
            pa = multiply_add(load(triangle, a + j), pack, pa)
            pb = multiply_add(load(triangle, b + j), pack, pb)
        sa, sb = -simd.total(pa), -simd.total(pb) if n_b else 0.0
        squares += sa * sa + sb * sb
        for j in range(0, whole, WIDTH):
            sums = multiply_add(load(triangle, a + j), sa, load(out, j))
            simd.store(out, j, multiply_add(load(triangle, b + j), sb, sums))
        sums = multiply_add(a_end, sa, load(out, whole))
        simd.store(out, whole, multiply_add(b_end, sb, sums))
    return squares


@helper
def many_through_triangle(out: Array, triangle: Array, n: int, x: Array, sums: Array) -> None:
    """Do the same from row 0 for the columns of ``x`` [n, 8], and set ``out``. 4 divides n.

    ``sums`` is [5, 8], and its last row gets the squared norms.
    """
    zero = simd.half_splat(0.0)
    squares = zero
    for row in range(0, n, 4):
        a = row * (row + 1) // 2
        b, c, d = a + row + 1, a + 2 * row + 3, a + 3 * row + 6
        sa = sb = sc = sd = zero
        for j in range(row):
            cells = load_half(x, j * HALF)
            sa = multiply_add(cells, peek(triangle, a + j), sa)
            sb = multiply_add(cells, peek(triangle, b + j), sb)
            sc = multiply_add(cells, peek(triangle, c + j), sc)
            sd = multiply_add(cells, peek(triangle, d + j), sd)
        for i, (start, total) in enumerate(((a, sa), (b, sb), (c, sc), (d, sd))):
            for j in range(row, row + i + 1):  # the corner, where the four rows end
                total = multiply_add(load_half(x, j * HALF), peek(triangle, start + j), total)
            squares, total = multiply_add(total, total, squares), multiply_add(total, -1.0, 0.0)
            simd.store(sums, i * HALF, total)
            simd.store(out, (row + i) * HALF, zero)
            for j in range(row, row + i + 1):
                old = load_half(out, j * HALF)
                simd.store(out, j * HALF, multiply_add(total, peek(triangle, start + j), old))
        sa, sb = load_half(sums, 0), load_half(sums, HALF)
        sc, sd = load_half(sums, 2 * HALF), load_half(sums, 3 * HALF)
        for j in range(row):
            cells = multiply_add(sa, peek(triangle, a + j), load_half(out, j * HALF))
            cells = multiply_add(sb, peek(triangle, b + j), cells)
            cells = multiply_add(sc, peek(triangle, c + j), cells)
            simd.store(out, j * HALF, multiply_add(sd, peek(triangle, d + j), cells))
    simd.store(sums, 4 * HALF, squares)


@helper
def combine_rows(out: Array, matrix: Array, rows: Array, scales: Array, count: int) -> None:
    """Add ``scales[i]·matrix[rows[i]]`` to ``out`` for i below ``count``."""
    n, whole = matrix.shape[1], count & -4
    for i in range(0, whole, 4):
        a, b, c, d = rows[i] * n, rows[i + 1] * n, rows[i + 2] * n, rows[i + 3] * n
        sa, sb, sc, sd = scales[i], scales[i + 1], scales[i + 2], scales[i + 3]
        for j in range(0, n, WIDTH):
            sums = load_up_to(out, j, n - j)
            sums = multiply_add(load_up_to(matrix, a + j, n - j), sa, sums)
            sums = multiply_add(load_up_to(matrix, b + j, n - j), sb, sums)
            sums = multiply_add(load_up_to(matrix, c + j, n - j), sc, sums)
            sums = multiply_add(load_up_to(matrix, d + j, n - j), sd, sums)
            store_up_to(out, j, n - j, sums)
    for i in range(whole, count):
        add_scaled(out, 0, scales[i], matrix, rows[i] * n, n)


@helper
def subtract_projections(out: Array, matrix: Array, count: int, x: Array) -> None:
    """Subtract ``UᵀUx``, where U is the first ``count`` rows. All three are padded to packs."""
    n, whole = len(x), count & -4
    for i in range(0, whole, 4):
        a, b, c, d = i * n, (i + 1) * n, (i + 2) * n, (i + 3) * n
        pa = pb = pc = pd = simd.splat(0.0)
        for j in range(0, n, WIDTH):
            pack = load(x, j)
            pa = multiply_add(load(matrix, a + j), pack, pa)
            pb = multiply_add(load(matrix, b + j), pack, pb)
            pc = multiply_add(load(matrix, c + j), pack, pc)
            pd = multiply_add(load(matrix, d + j), pack, pd)
        sa, sb, sc, sd = -simd.total(pa), -simd.total(pb), -simd.total(pc), -simd.total(pd)
        for j in range(0, n, WIDTH):
            sums = multiply_add(load(matrix, a + j), sa, load(out, j))
            sums = multiply_add(load(matrix, b + j), sb, sums)
            sums = multiply_add(load(matrix, c + j), sc, sums)
            simd.store(out, j, multiply_add(load(matrix, d + j), sd, sums))
    for i in range(whole, count):
        add_scaled(out, 0, -dot(matrix, i * n, x, 0, n), matrix, i * n, n)


@inlined
def tiled(row: int, k: int, depth: int) -> int:
    """Return a cell's place in the left factor of a product, where a tile's cells lie together."""
    within = np.int64(uint64(row) % uint64(TILE_ROWS))
    return (row - within) * depth + k * TILE_ROWS + within  # type: ignore[return-value]


@helper
def add_product(
    out: Array,
    out_rows: Array,
    span: tuple[int, int],
    a: Array,
    b: Array,
    b_rows: Array,
    depth: int,
    spare: Array,
) -> None:
    """Add ``a·b[b_rows]`` to ``out[out_rows]``, in the packs that cover this span of columns.

    ``out`` is a pack wide or more. ``a`` is ``tiled``, and is read a whole tile at a time, also
    past ``len(out_rows)``. ``b`` is walked ``depth`` rows at a time. ``spare`` holds a tile and a
    pack.
    """
    n, n_rows = min(out.shape[1], b.shape[1]), len(out_rows)
    n_slices = (len(b_rows) - 1) // depth + 1
    for part in range(n_slices):
        shallow, deep = len(b_rows) * part // n_slices, len(b_rows) * (part + 1) // n_slices
        for j in range(span[0] & -WIDTH, span[1], WIDTH):
            left = min(j, n - WIDTH)  # the last pack overlaps the one before
            for i in range(0, n_rows, TILE_ROWS):
                for lane in range(0, WIDTH, simd.TILE_WIDTH):
                    tile = simd.zero_tile()
                    for k in range(shallow, deep):
                        at = b_rows[uint64(k)] * b.shape[1] + left + lane
                        _prefetch(b, at + WIDTH, simd.TILE_WIDTH)
                        tile = simd.add_outer(tile, a, i * len(b_rows) + k * TILE_ROWS, b, at)
                    simd.store_tile(spare, lane, tile)
                for row in range(min(TILE_ROWS, n_rows - i)):
                    at = out_rows[uint64(i + row)] * out.shape[1] + j
                    _prefetch(out, at + WIDTH, WIDTH)
                    new, old = load(spare, row * WIDTH + j - left), load_up_to(out, at, n - j)
                    store_up_to(out, at, n - j, multiply_add(new, 1.0, old))


@helper
def sparse_product(
    out: Array, b: Array, b_rows: Array, depth: int, cuts: Array, starts: Array, values: Array
) -> None:
    """Set ``out`` to a sparse matrix times ``b``, which is two packs wide or more.

    Each entry has a value, and the start of its row of ``b``. They are ordered by slice, which is
    ``depth`` of ``b_rows``, and then by row of ``out``; ``cuts`` has the ends of those stretches.
    A slice of two packs stays in the first-level cache while all its entries are used.
    """
    n, n_rows = b.shape[1], len(out)
    n_ahead = (depth - 1) // n_rows + 1
    for j in range(0, n, 2 * WIDTH):
        left, entry = min(j, n - 2 * WIDTH), 0  # the last strip overlaps the one before
        for part in range(len(cuts) // n_rows):
            is_last = (part + 1) * depth >= len(b_rows)
            ahead, next_left = (0, left + 2 * WIDTH) if is_last else ((part + 1) * depth, left)
            for row in range(n_rows):
                for k in range(
                    ahead + row * n_ahead, min(ahead + (row + 1) * n_ahead, len(b_rows))
                ):
                    _prefetch(b, b_rows[uint64(k)] * n + next_left, 2 * WIDTH)
                at, first, second = row * out.shape[1] + left, simd.splat(0.0), simd.splat(0.0)
                if part:
                    first, second = load(out, at), load(out, at + WIDTH)
                end = cuts[uint64(part * n_rows + row)]
                while entry < end:
                    start, value = starts[uint64(entry)] + left, values[uint64(entry)]
                    first = multiply_add(load(b, start), value, first)
                    second = multiply_add(load(b, start + WIDTH), value, second)
                    entry += 1
                simd.store(out, at, first)
                simd.store(out, at + WIDTH, second)


@inlined
def _prefetch(array: Array, start: int, count: int) -> None:
    for last in range(simd.LINE_WIDTH - 1, count, simd.LINE_WIDTH):
        simd.prefetch(array, start + last)
