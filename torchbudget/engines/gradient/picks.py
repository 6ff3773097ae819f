"""Draw the columns that the lanes read next, and prefetch what those reads will touch."""

import numpy as np
from numba import uint64

from torchbudget.engines import simd
from torchbudget.engines.gradient import AER, tree
from torchbudget.engines.gradient.lane import Work, is_wide, total_mass
from torchbudget.engines.host import Array, Parts, below, helper, inlined, pasted, philox, uniform

_PAGE_BYTES = 4096


@pasted
def pick_columns(
    work: Work, n_lanes: int, position: int, block: Parts, state: Parts, rule: int
) -> None:
    n_draws = 0
    for index in range(n_lanes):
        s = work.scalars[index]
        can_pay = s.live and s.k <= s.reads_left
        s.row = block.order[uint64(s.stream), uint64(position)] if can_pay else -1
        if s.row >= 0:
            simd.prefetch(block.y, s.target * block.y.shape[1] + s.row)
            n_draws = _draw(work, s, index, n_draws, block, state, rule)
    draws = work.draws[:n_draws]
    tree.descend(work.trees, work.shape, draws, rule == AER)
    for draw in draws:
        tree.prefetch_leaf(work.trees, work.shape, draw)
    for draw in draws:
        column = tree.column_of(work.trees, work.shape, draw)
        simd.poke(work.picks, draw.pick, column)
        _prefetch_cell(block, draw.cells + column)
    if is_wide(work):
        _prefetch_lanes(work, n_lanes)


@pasted
def _draw(
    work: Work, s: Parts, index: int, n_draws: int, block: Parts, state: Parts, rule: int
) -> int:
    """Pick a lane's uniform columns, and queue its weighted draws; return the queue's length."""
    words, picks = work.words[uint64(s.words_of)], work.picks[index]
    n_features, total, half = len(work.scratch), total_mass(s, rule), uint64(s.half)
    now, cells = uint64(s.seen - s.words_from), s.row * n_features
    n_uniform = half if rule == AER or not s.x_mass > 0 else uint64(0)
    for slot in range(n_uniform):
        column = np.int64(words[slot, now]) if rule == AER else below(words[slot, now], n_features)
        picks[slot] = column
        _prefetch_cell(block, cells + column)
        simd.prefetch(state.weight_sum, s.run * n_features + column)
        simd.prefetch(work.lazy[index], column)
    s.n_reads = s.k if total > 0 else s.half
    for slot in range(n_uniform, uint64(s.n_reads)):
        draw, for_x = work.draws[uint64(n_draws)], slot < half
        draw.point = uniform(words[slot, now]) * (s.x_mass if for_x else total)
        draw.start = index * work.trees.shape[1] + (work.shape.size if for_x else 0)
        draw.offset, draw.node, draw.cells = s.offset, 0, cells
        draw.pick = index * len(picks) + np.int64(slot)
        n_draws += 1
    return n_draws


@helper
def renew_words(work: Work, n_lanes: int, rule: int) -> None:
    """Make the random words of the next steps, once for neighbours that would get the same."""
    for index in range(n_lanes):
        s, before = work.scalars[index], work.scalars[max(index - 1, 0)]
        s.words_from = s.seen
        if index and (s.seed, s.seen, s.k) == (before.seed, before.seen, before.k):
            s.words_of = before.words_of
            continue
        s.words_of = index
        _make_words(work.words[index], s.seed, s.seen + 1, s.k)
        if rule == AER:
            _make_distinct_columns(work.words[index], s.half, work.scratch)


@helper
def _make_distinct_columns(words: Array, half: int, taken: Array) -> None:
    """Turn each step's first words into columns, by Floyd's algorithm."""
    for step in range(words.shape[1]):
        for slot in range(half):
            top = len(taken) - half + slot
            column = below(words[slot, step], top + 1)
            column = words[slot, step] = top if taken[uint64(column)] else column
            taken[uint64(column)] = 1
        for slot in range(half):
            taken[words[slot, step]] = 0


@helper
def _make_words(words: Array, seed: int, first_step: int, k: int) -> None:
    for group in range((k + 3) // 4):
        a, b = words[4 * group], words[4 * group + 1]
        c, d = words[4 * group + 2], words[4 * group + 3]
        for step in range(words.shape[1]):
            a[step], b[step], c[step], d[step] = philox(seed, first_step + step, group)


@helper
def prefetch_pages(work: Work, n_lanes: int, span: tuple[int, int], block: Parts) -> None:
    """Touch the rows of the next steps. Else a step would stand still while its page is found."""
    n_features, a_page = len(work.scratch), _PAGE_BYTES // (4 if len(block.single) else 8)
    for index in range(n_lanes if n_features <= 2 * a_page else 0):
        stream = work.scalars[index].stream
        if index == 0 or stream != work.scalars[index - 1].stream:
            for row in block.order[stream, span[0] : span[1]]:
                for column in (0, n_features // 2, n_features - 1):
                    _prefetch_cell(block, row * n_features + column)


@inlined
def _prefetch_cell(block: Parts, cell: int) -> None:
    if len(block.single):
        simd.prefetch(block.single, cell)
    else:
        simd.prefetch(block.double, cell)


@helper
def _prefetch_lanes(work: Work, n_lanes: int) -> None:
    for index in range(n_lanes):
        s, picks = work.scalars[index], work.picks[index]
        for slot in range(s.n_reads if s.row >= 0 else 0):
            simd.prefetch(work.lazy[index], picks[slot])
            if slot < s.half:
                simd.prefetch(work.trees[index], picks[slot])
                tree.prefetch_parent(work.trees[index], work.shape, picks[slot])
