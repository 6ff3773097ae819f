"""The sampled-gradient learners in Triton: one launch a block, and one program a run."""

from types import ModuleType
from typing import NamedTuple

import triton
import triton.language as tl

from torchbudget.engines import gpu, gradient
from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value, below, is_finite, pick, real, uniform, words
from torchbudget.engines.gradient import (
    Record,
    Settings,
    State,
    Variant,
    gpu_dense,
    gpu_grouped,
    reference,
)
from torchbudget.engines.gradient import gpu_parts as parts
from torchbudget.engines.gradient.gpu_parts import AER, Layout, Run

LARGEST_STEP = tl.constexpr(gradient.LARGEST_STEP)

WIDEST_DENSE = 128
MOST_SLOTS = 2048  # a step's reads are one tile; a larger k runs as plain torch
_LEAST_SLOTS = 8
_CELLS_A_THREAD, _MOST_WARPS = 4, 8


class Shape(NamedTuple):
    grouped: bool
    warps: int
    registers: int | None = None


def launch_shape(n_features: int, n_slots: int, variant: Variant, architecture: int) -> Shape:
    """Return as few warps as hold the form: each more adds a barrier to every reduction."""
    grouped, width = n_features > WIDEST_DENSE, _grouped_layout(n_features).width
    warps = min(max(max(width, n_slots) // (_CELLS_A_THREAD * gpu.WARP), 1), _MOST_WARPS)
    # Where float64 is slow, few programs keep a multiprocessor busy, and none need save registers.
    if architecture not in gpu.FLOAT64_MMA or n_slots > gpu.WARP or warps > 1:
        return Shape(grouped, warps, gpu.most_registers(warps))
    # Left to itself, the assembler spills in these, to fit more programs on a multiprocessor.
    registers = 168 if width > gpu.WARP else None
    if grouped and variant.rule == gradient.AELR:
        registers = 255 if variant.two_phase else registers or 128
    return Shape(grouped, warps, registers)


def _grouped_layout(n_features: int) -> Layout:
    bits = (n_features - 1).bit_length()
    return Layout(max(2 ** (bits // 2), gpu.WARP), max(2 ** (bits - bits // 2), gpu.WARP))


def advance(
    block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    (n_runs, n_features), (n_traced, most_reads) = state.iterate.shape, record.columns.shape[1:]
    if most_reads > MOST_SLOTS:
        reference.advance(block, settings, state, record, variant)
        return
    n_slots = max(triton.next_power_of_2(most_reads), _LEAST_SLOTS)
    grouped, warps, registers = launch_shape(n_features, n_slots, variant, gpu.architecture(block))
    form: ModuleType = gpu_grouped
    layout = _grouped_layout(n_features)
    if not grouped:
        threads = warps * gpu.WARP
        form, layout = gpu_dense, Layout(threads, triton.next_power_of_2(-(-n_features // threads)))
    boost = state.second_moment.sqrt() if variant.two_phase else state.second_moment
    gpu.launch(
        gradient_steps,
        (n_runs,),
        *(block, settings, state, record, gpu.constants(variant), gpu.constants(layout), boost),
        *(n_features, block.y.shape[1], block.n_steps, n_traced, most_reads),
        n_slots,
        *(form.enter, form.draw, form.update, form.settle),
        warps=warps,
        registers=registers,
    )


@triton.jit(do_not_specialize=["n_features", "n_rows", "n_steps", "n_traced", "most_reads"])
def gradient_steps(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    layout: Layout,
    boost: Value,
    n_features: Value,
    n_rows: Value,
    n_steps: Value,
    n_traced: Value,
    most_reads: Value,
    n_slots: tl.constexpr,
    enter: tl.constexpr,
    draw: tl.constexpr,
    update: tl.constexpr,
    settle: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    first = index * n_features
    run = Run(
        n_features,
        tl.load(settings.radius + index),
        state.iterate + first,
        state.weight_sum + first,
        state.square_sum + first,
        state.read_count + first,
        state.second_moment + first,
        boost + first,
    )
    order = block.order + tl.load(block.stream + index) * n_steps
    targets = block.y + tl.load(block.target + index) * n_rows
    seed, k = tl.load(settings.seed + index), tl.load(settings.k + index).to(tl.int32)
    pace = tl.load(settings.pace + index)
    gain = 2 / pace if variant.rule == AER else pace
    seen, read = tl.load(state.examples_seen + index), tl.load(state.attributes_read + index)
    last_affordable = tl.load(settings.max_attributes + index) - k
    alive = (tl.load(state.diverged + index) == 0) & (tl.load(record.fault + 2 * index) < 0)
    slots, half = tl.arange(0, n_slots), (k + 1) // 2
    for_x = slots < half
    tl.debug_barrier()  # every thread has read the counters before any writes them

    form = enter(run, variant, layout)
    for position in range(n_steps):
        row = tl.load(order + position)
        if alive & (row >= 0) & (read <= last_affordable):
            target, word = tl.load(targets + row), words(seed, seen + 1, slots)
            columns, rarity = _draw_for_x(form, word, half, run, variant, layout, draw)
            drawn, weight, total = draw(form, uniform(word), half, k, False, run, variant, layout)
            columns = tl.where(for_x, columns, drawn)
            paid = slots < tl.where(total > 0, k, half)
            x = tl.load(block.x + row * n_features + columns, paid, 0).to(tl.float64)

            mass = parts.mass_of(weight, drawn, False, run, variant)
            terms = tl.where((slots >= half) & (mass > 0), weight / mass * x, 0)
            lateness = tl.maximum(seen, 1) if variant.rule == AER else 1  # AER holds t·w
            margin = tl.sum(terms) * total / ((k - half) * lateness)
            moves = tl.where(for_x, gain * (target - margin) * x * rarity, 0)

            broken = tl.min(tl.where(is_finite(x), n_slots, slots))
            alive = (broken == n_slots) & (tl.sum(tl.abs(moves)) < real(LARGEST_STEP))
            if n_traced > 0:
                traced = index * n_steps + position
                tl.store(record.margin + traced, margin, alive)
                tl.store(record.columns + traced * most_reads + slots, columns, paid)
            if alive:
                seen, read = seen + 1, read + k
                form = update(form, columns, moves, half, seen.to(tl.float64), run, variant, layout)
                if variant.two_phase:
                    parts.count_reads(run, columns, x, for_x)
                    if parts.moments_are_due(run, seen, half, tl.load(settings.n_examples + index)):
                        parts.renew_moments(run)
                        form = settle(form, run, variant, layout)
            elif broken < n_slots:
                tl.store(record.fault + 2 * index, row)
                tl.store(record.fault + 2 * index + 1, pick(columns, slots == broken))
            else:
                read += k
                tl.store(state.diverged + index, True)

    settle(form, run, variant, layout)
    tl.store(state.examples_seen + index, seen)
    tl.store(state.attributes_read + index, read)


@triton.jit
def _draw_for_x(
    form: Parts,
    word: Value,
    half: Value,
    run: Run,
    variant: Variant,
    layout: Layout,
    draw: tl.constexpr,
) -> Parts:
    """Return a column for each slot, and one over the number of times that it is expected."""
    slots = tl.arange(0, word.shape[0])
    rarity = tl.full(word.shape, 1, tl.float64) * run.n_features / half
    if variant.rule == AER:  # Floyd's algorithm makes them distinct
        top = run.n_features - half + slots
        columns = below(word, top + 1)
        for slot in range(1, half):
            repeated = (columns == pick(columns, slots == slot)) & (slots < slot)
            columns = tl.where((slots == slot) & (tl.max(repeated.to(tl.int32)) > 0), top, columns)
    else:
        columns = below(word, run.n_features)
    if variant.two_phase:  # noqa: SIM102 (this test is settled when compiling, the next is not)
        if tl.load(run.boost) > 0:
            columns, weight, total = draw(form, uniform(word), 0, half, True, run, variant, layout)
            rarity = total / (half * parts.mass_of(weight, columns, True, run, variant))
    return columns, rarity
