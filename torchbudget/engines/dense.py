"""Dense linear algebra for the numba kernels. A BLAS would bring threads of its own.

A vector is an array and the flat index at which it starts.
"""

from torchbudget.engines import simd
from torchbudget.engines.host import Array, helper, inlined
from torchbudget.engines.simd import WIDTH, load, load_up_to, multiply_add, peek, store_up_to

_DEPTH_IN_CACHE = 64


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
def add_product(
    out: Array, n_rows: int, sign: float, a: Array, transposed: bool, b: Array, depth: int, n: int
) -> None:
    """Add ``sign·A·B`` to ``out[:n_rows, :n]``, where A is ``a`` or its transpose."""
    row_stride, depth_stride = (1, a.shape[1]) if transposed else (a.shape[1], 1)
    for shallow in range(0, depth, _DEPTH_IN_CACHE):
        deep = min(shallow + _DEPTH_IN_CACHE, depth)
        for i in range(0, n_rows, 4):
            last = n_rows - 1
            a0, a1 = i * row_stride, min(i + 1, last) * row_stride
            a2, a3 = min(i + 2, last) * row_stride, min(i + 3, last) * row_stride
            for j in range(0, n, WIDTH):
                s0 = s1 = s2 = s3 = simd.splat(0.0)
                for k in range(shallow, deep):
                    pack, at = load_up_to(b, k * b.shape[1] + j, n - j), k * depth_stride
                    s0 = multiply_add(pack, peek(a, a0 + at), s0)
                    s1 = multiply_add(pack, peek(a, a1 + at), s1)
                    s2 = multiply_add(pack, peek(a, a2 + at), s2)
                    s3 = multiply_add(pack, peek(a, a3 + at), s3)
                _add_pack(out, i, last, j, n, sign, s0)
                _add_pack(out, i + 1, last, j, n, sign, s1)
                _add_pack(out, i + 2, last, j, n, sign, s2)
                _add_pack(out, i + 3, last, j, n, sign, s3)


@inlined
def _add_pack(out: Array, i: int, last: int, j: int, n: int, sign: float, pack: Array) -> None:
    if i <= last:
        at = i * out.shape[1] + j
        store_up_to(out, at, n - j, multiply_add(pack, sign, load_up_to(out, at, n - j)))
