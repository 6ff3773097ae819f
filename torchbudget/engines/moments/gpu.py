"""The adaptive engine in Triton: one program takes a run through all the phases of a block."""

import triton
import triton.language as tl

from torchbudget.engines import gpu
from torchbudget.engines.block import Block
from torchbudget.engines.gpu import Parts, Value, is_finite, pick, real, words
from torchbudget.engines.moments import parts, reference
from torchbudget.engines.moments.gpu_planning import Run, at, count_up_to, renew
from torchbudget.engines.moments.parts import Record, Settings, State, Variant

WARPS_BY_TILE = dict(zip(parts.READ_TILES, (1, 4, 8), strict=True))


def advance(
    block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    (n_runs, n_features), (n_traced, most_reads) = state.slot.shape, record.columns.shape[1:]
    if most_reads > max(WARPS_BY_TILE):
        reference.advance(block, settings, state, record, variant)
        return
    n_slots = parts.count_slots(state.pair_sums)
    freed = state.slot.new_empty(n_runs, n_slots)
    notes = state.cost.new_empty(n_runs, n_slots, parts.NOTES)
    smaller_tile = 0
    for tile, warps in WARPS_BY_TILE.items():
        if smaller_tile < most_reads:
            gpu.launch(
                adaptive_steps,
                (n_runs,),
                *(block, settings, state, record, gpu.constants(variant), freed, notes),
                *(n_features, n_slots, block.y.shape[1], block.n_steps, n_traced, most_reads),
                *(smaller_tile, tile, warps * gpu.WARP),
                warps=warps,
                registers=255,
            )
        smaller_tile = tile


@triton.jit(
    do_not_specialize=["n_features", "n_slots", "n_rows", "n_steps", "n_traced", "most_reads"]
)
def adaptive_steps(
    block: Block,
    settings: Settings,
    state: State,
    record: Record,
    variant: Variant,
    freed: Value,
    notes: Value,
    n_features: Value,
    n_slots: Value,
    n_rows: Value,
    n_steps: Value,
    n_traced: Value,
    most_reads: Value,
    smaller_tile: tl.constexpr,
    tile: tl.constexpr,
    threads: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    k = tl.load(settings.reads + index)
    if (k <= smaller_tile) | (k > tile):
        return
    first = index * n_features
    run = Run(
        index,
        n_features,
        n_slots,
        state.lots + first + index,
        state.slot + first,
        state.landmarks + first * at.LANDMARKS,
        state.column_sums + first * at.COLUMN_SUMS,
        state.pair_sums + index * n_slots * (n_slots - 1) // 2 * at.PAIR_SUMS,
        freed + index * n_slots,
        notes + index * n_slots * at.NOTES,
    )
    order = block.order + tl.load(block.stream + index) * n_steps
    targets = block.y + tl.load(block.target + index) * n_rows
    seen, read = tl.load(state.examples_seen + index), tl.load(state.attributes_read + index)
    cost, phase_end = tl.load(state.cost + index), tl.load(state.phase_end + index)
    target = state.target_sums + index * at.TARGET_SUMS
    origin, y_sum, yy_sum = (
        tl.load(target + at.ORIGIN),
        tl.load(target + at.Y),
        tl.load(target + at.YY),
    )
    diverged = tl.load(state.diverged + index)
    extra = tl.load(state.extra_targets + index)

    lane, step = tl.arange(0, tile), index * 0
    going = (diverged == 0) & (tl.load(record.fault + 2 * index) < 0)
    tl.debug_barrier()  # every thread has loaded these before any stores them
    while going & (step < n_steps):
        row = tl.load(order + step)
        if row >= 0:
            columns, n, spent = _draw(run, settings, seen + 1, k, tile)
            slack = tl.load(settings.cost_slack + index) * (read + n - 1)
            going = read + n <= tl.load(settings.max_attributes + index)
            going &= cost + spent <= tl.load(settings.max_cost + index) / (1 + slack)
            if not variant.peek:  # noqa: SIM102 (the outer test is made when compiling)
                if going:
                    x = tl.load(block.x + row * n_features + columns, lane < n, 0).to(tl.float64)
                    y = tl.load(targets + row)
                    broken = tl.min(tl.where(is_finite(x), tile, lane))
                    if broken < tile:
                        tl.store(record.fault + 2 * index, row)
                        tl.store(record.fault + 2 * index + 1, pick(columns, lane == broken))
                    else:
                        diverged = tl.maximum(tl.max(tl.abs(x)), tl.abs(y)) > at.LARGEST_VALUE
                    going = (broken == tile) & (diverged == 0)
                    if going:
                        origin = tl.where(seen + extra == 0, y, origin)
                        y -= origin
                        _add(run, columns, lane < n, n, x, y, tile)
                        y_sum, yy_sum = y_sum + y, yy_sum + y * y
                        seen, read, cost = seen + 1, read + n, cost + spent
                        if seen >= phase_end:
                            phase_end = renew(
                                run,
                                settings,
                                seen,
                                read,
                                cost,
                                seen + extra,
                                y_sum,
                                yy_sum,
                                threads,
                            )
            traced = record.columns + (index * n_traced + step) * most_reads + lane
            tl.store(traced, columns, (lane < n) & going & (n_traced > 0))
        step += 1

    tl.store(state.examples_seen + index, seen)
    tl.store(state.attributes_read + index, read)
    tl.store(state.cost + index, cost)
    tl.store(state.phase_end + index, phase_end)
    tl.store(state.diverged + index, diverged)
    tl.store(target + at.ORIGIN, origin)
    tl.store(target + at.Y, y_sum)
    tl.store(target + at.YY, yy_sum)


@triton.jit
def _draw(run: Run, settings: Settings, step: Value, k: Value, tile: tl.constexpr) -> Parts:
    """Return the columns, how many there are, and their price, as ``draws.by_lot`` does."""
    lane = tl.arange(0, tile)
    random = words(tl.load(settings.seed + run.index), step, lane)
    budget, slack = tl.load(settings.budget + run.index), tl.load(settings.budget_slack + run.index)
    ranks, gaps, widths = lane * 0, lane * 0, lane * 0
    n, spent, affordable, going = run.n_features * 0, real(0), run.n_features, k > 0
    while going & (n < k):
        room = budget / (1 + slack * n) - spent
        if tl.load(settings.sorted_prices + affordable - 1, affordable > 0, 0) > room:
            affordable = count_up_to(settings.sorted_prices, affordable, room)
        total = tl.load(run.lots + affordable) - pick(widths, ranks < affordable)
        going = total > 0
        if going:
            lot = gpu.below(pick(random, lane == n), total)
            uncut = lot + pick(widths, gaps <= lot)
            rank = count_up_to(run.lots + 1, run.n_features, uncut)
            start = tl.load(run.lots + rank).to(tl.int32)
            width = tl.load(run.lots + rank + 1).to(tl.int32) - start
            gaps = tl.where(gaps > lot, gaps - width, gaps)
            gaps = tl.where(lane == n, lot - (uncut - start), gaps)
            ranks, widths = tl.where(lane == n, rank, ranks), tl.where(lane == n, width, widths)
            spent += tl.load(settings.sorted_prices + rank)
            n += 1
    return tl.load(settings.by_price + ranks), n, spent


@triton.jit
def _add(
    run: Run, columns: Value, known: Value, n: Value, x: Value, y: Value, tile: tl.constexpr
) -> None:
    """The columns are distinct, so no two lanes meet, and the barriers order the steps."""
    sums, marks = run.column_sums + columns * at.COLUMN_SUMS, run.landmarks + columns * at.LANDMARKS
    is_new = tl.load(sums + at.READS, known, 0) == 0
    origin = tl.where(is_new, x, tl.load(marks + at.ORIGIN, known, 0))
    x -= origin
    least = tl.minimum(tl.load(marks + at.LEAST, known, 0), x)
    greatest = tl.maximum(tl.load(marks + at.GREATEST, known, 0), x)
    tl.debug_barrier()
    tl.store(marks + at.ORIGIN, origin, known)
    tl.store(marks + at.LEAST, least, known)
    tl.store(marks + at.GREATEST, greatest, known)
    _add_powers(sums + at.READS, real(1), y, y, known)
    _add_powers(sums + at.X, x, y, x, known)

    lane, low = tl.arange(0, tile), tl.load(run.slot + columns, known, -1)
    for i in range(n):
        high = pick(low, lane == i)
        if high > 0:
            u, paired = pick(x, lane == i), (low >= 0) & (low < high)
            pairs = run.pair_sums + (high * (high - 1) // 2 + low) * at.PAIR_SUMS
            _add_powers(pairs + at.READS, real(1), y, y, paired)
            _add_powers(pairs + at.X, u, y, u, paired)
            _add_powers(pairs + at.LOWER_X, x, y, x, paired)
            tl.atomic_add(pairs + at.PRODUCT, u * x, paired, sem="relaxed", scope="cta")
    tl.debug_barrier()


@triton.jit
def _add_powers(sums: Value, x: Value, y: Value, squared: Value, mask: Value) -> None:
    tl.atomic_add(sums, x, mask, sem="relaxed", scope="cta")
    tl.atomic_add(sums + 1, x * y, mask, sem="relaxed", scope="cta")
    tl.atomic_add(sums + 2, squared * squared, mask, sem="relaxed", scope="cta")
