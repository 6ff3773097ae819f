"""The two kernels that take the samplers' decisions. Each gives a run one program."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value, pick
from torchbudget.engines.sampler import Record, Settings, State, Variant
from torchbudget.engines.sampler.gpu_protocol import scan
from torchbudget.engines.sampler.gpu_rows import Sizes
from torchbudget.engines.sampler.gpu_run import Look, Place, close_run, open_run


class Products(NamedTuple):
    """What matrix products tell of a window's rows X, before any of them is stored."""

    margins: Any  # [runs, heads, size]
    gram: Any  # [runs, size, size]: XPXᵀ, where P is the identity for the first-order forms
    norm: Any  # [runs, size]


class Lessons(NamedTuple):
    """What a scan learnt. With U = mix·XP, P loses UᵀU and the weights gain steps·U."""

    steps: Any  # [runs, heads, size]
    mix: Any  # [runs, size, size], lower triangular; not for the first-order forms, where U = X
    places: Any  # [runs, size]: the number of rows stored before this one, or -1 if it was not
    listed: Any  # [runs, size]: the rows stored, in order, and then -1


def lengths(block: Block, record: Record) -> tuple[int, int, int]:
    """Return a kernel's last three arguments. Within a tuple, their values would cause compiles."""
    return block.y.shape[1], block.n_steps, record.queried.shape[1]


@triton.jit(do_not_specialize=["n_rows", "n_steps", "n_traced"])
def fused_steps(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    sizes: Sizes,
    rule: tl.constexpr,
    clock: tl.constexpr,
    n_parameters: tl.constexpr,
    size: tl.constexpr,
    width: tl.constexpr,
    padded_heads: tl.constexpr,
    n_rows: Value,
    n_steps: Value,
    n_traced: Value,
) -> None:
    """Advance the primal form over a whole block of dense rows, with P in registers."""
    run = tl.program_id(0).to(tl.int64)
    index, columns = tl.arange(0, size), tl.arange(0, width)[None, :]
    lines, heads = tl.arange(0, width)[:, None], tl.arange(0, padded_heads)[:, None]
    inside = columns < sizes.n_features
    in_inverse, in_weights = inside & (lines < sizes.n_features), inside & (heads < sizes.n_heads)
    inverse_home = state.inverse + (run * sizes.n_features + lines) * sizes.n_features + columns
    weights_home = state.weights + (run * sizes.n_heads + heads) * sizes.n_features + columns
    inverse, weights = tl.load(inverse_home, in_inverse, 0), tl.load(weights_home, in_weights, 0)
    order = block.order + tl.load(block.stream + run) * n_steps
    tally = open_run(state, record, run)

    for first in range(0, n_steps, size):
        rows = tl.load(order + first + index, first + index < n_steps, -1)
        cells = block.x + rows[:, None] * sizes.n_features + columns
        x = tl.load(cells, inside & (rows[:, None] >= 0), 0).to(tl.float64)
        if padded_heads == 1:
            margins = tl.sum(weights * x, 1)[None, :]
        else:
            margins = tl.dot(weights, tl.trans(x), out_dtype=tl.float64)
        variance = tl.sum(tl.dot(x, inverse, out_dtype=tl.float64) * x, 1)
        look, form = Look(margins, variance, tl.sum(x * x, 1)), (x, inverse, weights)
        tally, form = scan(
            *(block, settings, state, record, variant, sizes),
            *(Place(run, first, n_rows, n_steps, n_traced), rows, tally, look, form),
            *(rule, clock, n_parameters),
            _store_in_registers,
        )
        _, inverse, weights = form

    tl.store(inverse_home, inverse, in_inverse)
    tl.store(weights_home, weights, in_weights)
    close_run(tally, state, run)


@triton.jit
def _store_in_registers(
    form: Parts, at: Value, variance: Value, steps: Value, n_stored: Value
) -> Parts:
    x, inverse, weights = form
    row = pick(x, tl.arange(0, x.shape[0])[:, None] == at)
    gain = tl.sum(inverse * row[:, None], 0)
    root = gain / tl.sqrt(1 + variance)
    inverse -= root[:, None] * root[None, :]
    weights += steps[:, None] * gain[None, :]
    return (x, inverse, weights), tl.sum(x * gain[None, :], 1)


@triton.jit(do_not_specialize=["first", "n_rows", "n_steps", "n_traced"])
def scan_window(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    sizes: Sizes,
    products: Products,
    lessons: Lessons,
    window_rows: Value,
    first: Value,
    rule: tl.constexpr,
    clock: tl.constexpr,
    n_parameters: tl.constexpr,
    size: tl.constexpr,
    padded_heads: tl.constexpr,
    second_order: tl.constexpr,
    n_rows: Value,
    n_steps: Value,
    n_traced: Value,
) -> None:
    """Take a window's decisions from its products alone. ``lessons`` starts with nothing stored."""
    run = tl.program_id(0).to(tl.int64)
    index, heads = tl.arange(0, size), tl.arange(0, padded_heads)
    own, is_head = run * size + index, heads < sizes.n_heads
    head_start = (run * sizes.n_heads + heads) * size
    margins = tl.load(products.margins + head_start[:, None] + index[None, :], is_head[:, None], 0)
    tally = open_run(state, record, run)
    listed = lessons.listed + run * size - tally.learnt.stored
    outputs = (lessons.steps + head_start, is_head, lessons.places + run * size, listed)
    if second_order:
        variance = tl.load(products.gram + own * size + index)
        gram = tl.load(products.gram + own[:, None] * size + index[None, :])
        form = (outputs, gram, lessons.mix + run * size * size, index < 0)
    else:
        variance = tl.zeros((size,), tl.float64)
        form = (outputs, products.gram + run * size * size, index)  # type: ignore[assignment]
    look = Look(margins, variance, tl.load(products.norm + own))
    tally, _ = scan(
        *(block, settings, state, record, variant, sizes),
        Place(run, first, n_rows, n_steps, n_traced),
        *(tl.load(window_rows + own), tally, look, form),
        *(rule, clock, n_parameters),
        _eliminate if second_order else _note_step,
    )
    close_run(tally, state, run)


@triton.jit
def _report(outputs: Parts, at: Value, steps: Value, n_stored: Value) -> None:
    steps_home, is_head, places, listed = outputs
    tl.store(steps_home + at, steps, is_head)
    tl.store(places + at, n_stored)
    tl.store(listed + n_stored, at)


@triton.jit
def _note_step(form: Parts, at: Value, variance: Value, steps: Value, n_stored: Value) -> Parts:
    outputs, gram, index = form
    _report(outputs, at, steps, n_stored)
    return form, tl.load(gram + at * index.shape[0] + index)


@triton.jit
def _eliminate(form: Parts, at: Value, variance: Value, steps: Value, n_stored: Value) -> Parts:
    """Pivot on a stored row, in place.

    In a row of the tile, the columns still to come hold XPXᵀ under the current P. The columns of
    stored rows hold the row's Px as a combination of the rows of XP under the window's first P.
    """
    outputs, tile, mix, pivots = form
    index = tl.arange(0, tile.shape[0])
    here, root = index == at, tl.sqrt(1 + variance)
    pivots |= here
    line = tl.where(here, 1, pick(tile, here[:, None]))
    _report(outputs, at, steps * root, n_stored)
    tl.store(mix + at * tile.shape[0] + index, line / root, pivots)
    tile = tl.where(here[None, :], 0, tile) - (line / (1 + variance))[:, None] * line[None, :]
    return (outputs, tile, mix, pivots), line
