"""Packs of sixteen float64 for the numba kernels, which LLVM maps to the machine's vectors.

Loops of sixteen or so are too short for LLVM to vectorise by itself. Arrays are C-contiguous and
are indexed flat here, with no bounds check. What takes a pack takes half of one too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model
from numba.np.arrayobj import populate_array

from torchbudget.engines.host import Array, allocating, inlined

WIDTH, HALF = 16, 8
LINE_BYTES = 64  # of the cache
LINE_WIDTH = LINE_BYTES // 8  # in float64
# A tile is the sums of a matrix product that stay in registers, beside one row of each factor.
_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
TILE_ROWS, TILE_WIDTH = (12, WIDTH) if _HAS_AVX512 else (6, WIDTH // 2)

_I32, _I64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_VECTOR, _TILE_ROW = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(_DOUBLE, TILE_WIDTH)
_ZEROS = ir.Constant(_VECTOR, None)


class _InRegisters(types.Type):
    pass


@register_model(_InRegisters)
class _InRegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, _LAYOUTS[front_type.name])


_LAYOUTS = {
    "torchbudget.Pack": _VECTOR,
    "torchbudget.Half": ir.VectorType(_DOUBLE, HALF),
    "torchbudget.Tile": ir.ArrayType(_TILE_ROW, TILE_ROWS),
}
_PACK, _HALF, _TILE = map(_InRegisters, _LAYOUTS)


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba function from one that emits LLVM. An array reaches it as its data pointer."""

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if result == types.void else value

        def typed(*kinds: Any) -> Any:
            plain = (types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)
            return (_HALF if result is _PACK and _HALF in kinds else result)(*plain), lower

        # numba reads the number of arguments from the signature.
        by_arity = {
            0: lambda context: typed(),
            1: lambda context, a: typed(a),
            2: lambda context, a, b: typed(a, b),
            3: lambda context, a, b, c: typed(a, b, c),
            4: lambda context, a, b, c, d: typed(a, b, c, d),
            5: lambda context, a, b, c, d, e: typed(a, b, c, d, e),
        }
        return intrinsic(by_arity[emit.__code__.co_argcount - 1])

    return define


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _spread(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, width), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, width), None))


def _address(builder: Any, data: Any, index: Any, kind: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _multiply_add(builder: Any, *operands: Any) -> Any:
    kind = next(item.type for item in operands if isinstance(item.type, ir.VectorType))
    packs = (_spread(builder, operand, kind.count) for operand in operands)
    return _call(builder, f"fmuladd.v{kind.count}f64", kind, *packs)


def _lanes(builder: Any, relation: str, lane: Any, width: int = WIDTH) -> Any:
    numbers = ir.Constant(ir.VectorType(_I64, width), list(range(width)))
    return builder.icmp_signed(relation, numbers, _spread(builder, lane, width))


@_instruction(types.float64)
def real_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(address, _DOUBLE.as_pointer()), [index]))


@intrinsic
def call(context: Any, address: Any, parameters: Any, reals: Any) -> Any:
    """Call ``double f(double *parameters, double, ...)``. Both addresses are integers."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_DOUBLE, [_I64, *[_DOUBLE] * len(reals)])
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        return builder.call(function, [arguments[1], *cgutils.unpack_tuple(builder, arguments[2])])

    return types.float64(types.int64, types.int64, types.UniTuple(types.float64, len(reals))), lower


@_instruction(_PACK)
def splat(builder: Any, value: Any) -> Any:
    return _spread(builder, value)


@_instruction(_HALF)
def half_splat(builder: Any, value: Any) -> Any:
    return _spread(builder, value, HALF)


@_instruction(_PACK)
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_address(builder, data, index), align=8)


@_instruction(_HALF)
def load_half(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_address(builder, data, index, _LAYOUTS[_HALF.name]), align=8)


@_instruction(types.void)
def store(builder: Any, data: Any, index: Any, pack: Any) -> None:
    builder.store(pack, _address(builder, data, index, pack.type), align=8)


@_instruction(_PACK)
def _load_first(builder: Any, data: Any, index: Any, count: Any) -> Any:
    arguments = _address(builder, data, index), _I32(8), _lanes(builder, "<", count), _ZEROS
    return _call(builder, f"masked.load.v{WIDTH}f64.p0", _VECTOR, *arguments)


@_instruction(types.void)
def _store_first(builder: Any, data: Any, index: Any, count: Any, pack: Any) -> None:
    arguments = pack, _address(builder, data, index), _I32(8), _lanes(builder, "<", count)
    _call(builder, f"masked.store.v{WIDTH}f64.p0", ir.VoidType(), *arguments)


@_instruction(types.float64)
def peek(builder: Any, data: Any, index: Any) -> Any:
    """Return one element by its flat index."""
    return builder.load(builder.gep(data, [index]))


@_instruction(types.void)
def poke(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store(value, builder.gep(data, [index]))


@_instruction(_PACK)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, where each is a pack or a float."""
    return _multiply_add(builder, a, b, c)


@_instruction(_PACK)
def add_after(builder: Any, pack: Any, lane: Any, value: Any) -> Any:
    """Add a value to the lanes after the given one."""
    width, zeros = pack.type.count, ir.Constant(pack.type, None)
    # Selecting the sum instead would become a masked store, which the next load must wait for.
    added = builder.select(_lanes(builder, ">", lane, width), _spread(builder, value, width), zeros)
    return builder.fadd(pack, added)


@_instruction(_PACK)
def replace(builder: Any, pack: Any, lane: Any, value: Any) -> Any:
    width = pack.type.count
    return builder.select(_lanes(builder, "==", lane, width), _spread(builder, value, width), pack)


@_instruction(_PACK)
def excess(builder: Any, pack: Any, bound: Any) -> Any:
    """Return by how much each magnitude passes the bound, or 0."""
    over = builder.fsub(_call(builder, f"fabs.v{WIDTH}f64", _VECTOR, pack), _spread(builder, bound))
    return builder.select(builder.fcmp_ordered(">", over, _ZEROS), over, _ZEROS)


@_instruction(_PACK)
def magnitudes(builder: Any, pack: Any) -> Any:
    """Return the magnitudes, with infinity in place of 0."""
    size = _call(builder, f"fabs.v{WIDTH}f64", _VECTOR, pack)
    is_zero = builder.fcmp_ordered("==", pack, _ZEROS)
    return builder.select(is_zero, _spread(builder, _DOUBLE(np.inf)), size)


@_instruction(_PACK)
def running_total(builder: Any, pack: Any) -> Any:
    for span in (1, 2, 4, 8):  # the upper half of each 2·span lanes takes the lower half's total
        source = [lane // span * span - 1 if lane & span else WIDTH for lane in range(WIDTH)]
        # Adding −0 changes nothing, so LLVM leaves it out.
        nothing = ir.Constant(_VECTOR, [-0.0] * WIDTH)
        below = builder.shuffle_vector(pack, nothing, ir.VectorType(_I32, WIDTH)(source))
        pack = builder.fadd(pack, below)
    return pack


@_instruction(types.float64)
def total(builder: Any, pack: Any) -> Any:
    name = f"vector.reduce.fadd.v{WIDTH}f64"
    return _call(builder, name, _DOUBLE, _DOUBLE(-0.0), pack, fastmath=("reassoc",))


@_instruction(types.float64)
def least(builder: Any, pack: Any) -> Any:
    name = f"vector.reduce.fmin.v{pack.type.count}f64"
    return _call(builder, name, _DOUBLE, pack, fastmath=("nnan",))


def _lanes_where(builder: Any, relation: str, pack: Any, bound: Any) -> Any:
    lanes = builder.fcmp_ordered(relation, pack, _spread(builder, bound, pack.type.count))
    return builder.zext(builder.bitcast(lanes, ir.IntType(pack.type.count)), _I64)


@_instruction(types.int64)
def bits_below(builder: Any, pack: Any, bound: Any) -> Any:
    return _lanes_where(builder, "<", pack, bound)


@_instruction(types.int64)
def first_at_most(builder: Any, pack: Any, bound: Any) -> Any:
    """Return the first lane that is at most the bound, or 64 if none is."""
    return builder.cttz(_lanes_where(builder, "<=", pack, bound), ir.IntType(1)(0))


@_instruction(types.int64)
def bits_above(builder: Any, pack: Any, bound: Any) -> Any:
    """Return a bit for each lane, which is set if the lane is above the bound."""
    return _lanes_where(builder, ">", pack, bound)


@_instruction(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_instruction(_TILE)
def zero_tile(builder: Any) -> Any:
    return ir.Constant(_LAYOUTS[_TILE.name], None)


@_instruction(_TILE)
def add_outer(builder: Any, tile: Any, a: Any, a_start: Any, b: Any, b_start: Any) -> Any:
    """Add ``a[a_start + i]·b[b_start:]`` to each row i of the tile."""
    strip = builder.load(_address(builder, b, b_start, _TILE_ROW), align=8)
    for row in range(TILE_ROWS):
        scale = builder.load(builder.gep(a, [builder.add(a_start, _I64(row))]))
        operands = scale, strip, builder.extract_value(tile, row)
        sums = _multiply_add(builder, *operands)
        tile = builder.insert_value(tile, sums, row)
    return tile


@_instruction(types.void)
def store_tile(builder: Any, data: Any, start: Any, tile: Any) -> None:
    """Store the rows a pack apart."""
    for row in range(TILE_ROWS):
        address = _address(builder, data, builder.add(start, _I64(row * WIDTH)), _TILE_ROW)
        builder.store(builder.extract_value(tile, row), address, align=8)


@_instruction(types.void)
def prefetch(builder: Any, data: Any, index: Any) -> None:
    read, keep, is_data = _I32(0), _I32(3), _I32(1)
    _call(
        builder, "prefetch.p0", ir.VoidType(), _address(builder, data, index), read, keep, is_data
    )


@inlined
def load_up_to(array: Array, index: int, count: int) -> Any:
    """Load at most ``count`` elements; the other lanes are zero."""
    return load(array, index) if count >= WIDTH else _load_first(array, index, count)


@inlined
def store_up_to(array: Array, index: int, count: int, pack: Any) -> None:
    if count >= WIDTH:
        store(array, index, pack)
    else:
        _store_first(array, index, count, pack)


@inlined
def padded(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH * WIDTH


@intrinsic
def _as_matrix(context: Any, flat: Any, n_rows: Any, n_columns: Any) -> Any:
    """``reshape`` would take a second to compile, for its checks."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, (_, *shape) = context.make_array(flat)(context, builder, arguments[0]), arguments
        matrix, size = context.make_array(signature.return_type)(context, builder), source.itemsize
        strides = [builder.mul(shape[1], size), size]
        populate_array(matrix, source.data, shape, strides, size, source.meminfo)
        context.nrt.incref(builder, flat, arguments[0])
        return matrix._getvalue()

    return flat.copy(ndim=2)(flat, types.int64, types.int64), lower


@allocating
def aligned_zeros(n_rows: int, n_columns: int) -> Array:
    """Return a matrix that starts on a cache line, so that no pack straddles one more."""
    flat = np.zeros(n_rows * n_columns + LINE_WIDTH)
    start = -(np.int64(flat.ctypes.data) >> 3) & (LINE_WIDTH - 1)
    return _as_matrix(flat[start:], n_rows, n_columns)
