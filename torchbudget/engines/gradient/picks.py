"""Draw the columns that the lanes read next, and prefetch what those reads will touch."""

from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import AER, tree
from torchbudget.engines.gradient.lane import Work, is_wide, total_mass
from torchbudget.engines.host import Array, Parts, below, helper, inlined, pasted, philox, uniform


@pasted
def pick_columns(
    work: Work, n_lanes: int, position: int, block: Parts, state: Parts, rule: int
) -> None:
    n_draws = 0
    for index in range(n_lanes):
        s = work.scalars[index]
        can_pay = s.live and s.k <= s.reads_left
        s.row = block.order[uint64(s.stream), position] if can_pay else -1
        if s.row >= 0:
            simd.prefetch(block.y, s.target * block.y.shape[1] + s.row)
            n_draws = _draw(work, s, index, n_draws, block, state, rule)
    draws = work.draws[:n_draws]
    tree.descend(work.trees, work.levels, draws, len(work.scratch) - 1, rule == AER)
    for draw in draws:
        work.picks[uint64(draw.lane), uint64(draw.slot)] = draw.column
        _prefetch_cell(block, work.scalars[uint64(draw.lane)].row, draw.column)
    if is_wide(work):
        _prefetch_lanes(work, n_lanes)


@pasted
def _draw(
    work: Work, s: Parts, index: int, n_draws: int, block: Parts, state: Parts, rule: int
) -> int:
    """Pick a lane's uniform columns, and queue its weighted draws; return the queue's length."""
    words, picks, taken = work.words[index], work.picks[index], work.scratch
    n_features, total = len(taken), total_mass(s, rule)
    if s.seen >= s.words_to:
        s.words_from, s.words_to = s.seen, s.seen + words.shape[1]
        _make_words(words, s.seed, s.seen + 1, s.k)
    now, n_uniform = uint64(s.seen - s.words_from), 0 if s.x_mass > 0 else s.half
    for slot in range(n_uniform):
        if rule == AER:  # Floyd's algorithm makes them distinct
            top = n_features - s.half + slot
            column = below(words[slot, now], top + 1)
            column = top if taken[uint64(column)] else column
            taken[uint64(column)] = 1
        else:
            column = below(words[slot, now], n_features)
        picks[slot] = column
        _prefetch_cell(block, s.row, column)
        simd.prefetch(state.weight_sum, s.run * n_features + column)
        simd.prefetch(work.entries, index * 3 * n_features + column)
    if rule == AER:
        for slot in range(n_uniform):
            taken[uint64(picks[slot])] = 0
    s.n_reads = s.k if total > 0 else s.half
    for slot in range(uint64(n_uniform), uint64(s.n_reads)):
        draw, for_x = work.draws[uint64(n_draws)], slot < uint64(s.half)
        draw.point = uniform(words[slot, now]) * (s.x_mass if for_x else total)
        draw.start = index * work.trees.shape[1] + (tree.COUNT if for_x else tree.MASS)
        draw.offset, draw.column, draw.lane, draw.slot = s.offset, 0, index, slot
        n_draws += 1
    return n_draws


@helper
def _make_words(words: Array, seed: int, first_step: int, k: int) -> None:
    for group in range((k + 3) // 4):
        a, b = words[4 * group], words[4 * group + 1]
        c, d = words[4 * group + 2], words[4 * group + 3]
        for step in range(words.shape[1]):
            a[step], b[step], c[step], d[step] = philox(seed, first_step + step, group)


@inlined
def _prefetch_cell(block: Parts, row: int, column: int) -> None:
    if len(block.single):
        simd.prefetch(block.single, row * block.single.shape[1] + column)
    else:
        simd.prefetch(block.double, row * block.double.shape[1] + column)


@helper
def _prefetch_lanes(work: Work, n_lanes: int) -> None:
    for index in range(n_lanes):
        s, picks = work.scalars[index], work.picks[index]
        for slot in range(s.n_reads if s.row >= 0 else 0):
            simd.prefetch(work.entries[index, 0], picks[slot])
            if slot < s.half:
                tree.prefetch_path(work.trees[index], work.levels, picks[slot])
