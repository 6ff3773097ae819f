"""A 16-way tree over the columns, which draws in proportion to a mass in O(log d).

A node is three packs: for each child, the MASS and the COUNT of all the children before it, and a
lower bound (LOW) on the magnitudes inside it. In a leaf LOW is exact, and infinite for a zero.
``levels[i]`` is the number of the first node on level i, from the leaves up to the root and one
past it.
"""

import numpy as np

from torchbudget.engines import simd
from torchbudget.engines.host import Array, allocating, helper, inlined
from torchbudget.engines.simd import WIDTH, peek, poke

MASS, COUNT, LOW = 0, WIDTH, 2 * WIDTH
NODE = 3 * WIDTH
_BITS, _LAST = 4, WIDTH - 1

# A point along the sums of the plane at `start`, less `offset` for each COUNT.
DRAW = np.dtype(
    [(name, np.float64) for name in ("point", "offset")]
    + [(name, np.int64) for name in ("start", "column", "lane", "slot")]
)


@allocating
def plan_levels(n_features: int) -> Array:
    levels, depth, n_nodes = np.zeros(16, np.int64), 0, n_features
    while depth == 0 or n_nodes > 1:
        n_nodes = (n_nodes + _LAST) >> _BITS
        depth += 1
        levels[depth] = levels[depth - 1] + n_nodes
    return levels[: depth + 1]


@inlined
def leaf(column: int) -> int:
    """Return the place of a column within the planes of the leaves."""
    return (column >> _BITS) * NODE + (column & _LAST)


@helper
def accumulate(tree: Array, levels: Array, plane: int, n_features: int) -> float:
    """Turn a plane whose leaves hold each column's own amount into sums; return the total."""
    total, n_children = 0.0, n_features
    for level in range(len(levels) - 1):
        n_nodes = levels[level + 1] - levels[level]
        for node in range(n_nodes):
            start, total = (levels[level] + node) * NODE + plane, 0.0
            for child in range(WIDTH):
                amount = peek(tree, start + child) if node * WIDTH + child < n_children else 0.0
                poke(tree, start + child, total)
                total += amount
            if level < len(levels) - 2:
                poke(tree, levels[level + 1] * NODE + leaf(node) + plane, total)
        n_children = n_nodes
    return total


@helper
def find_lows(tree: Array, levels: Array, n_features: int) -> float:
    """Fill the LOW plane upward from its leaves; return the least magnitude."""
    low, n_children = np.inf, n_features
    for level in range(len(levels) - 1):
        start, n_nodes = levels[level] * NODE + LOW, levels[level + 1] - levels[level]
        for child in range(n_children, n_nodes * WIDTH):
            poke(tree, start + leaf(child), np.inf)
        for node in range(n_nodes):
            low = simd.least(simd.load(tree, start + node * NODE))
            if level < len(levels) - 2:
                poke(tree, levels[level + 1] * NODE + leaf(node) + LOW, low)
        n_children = n_nodes
    return low


@inlined
def descend(trees: Array, levels: Array, draws: Array, last: int, has_offset: bool) -> None:
    """Find each draw's column. All go down a level together, so that their latencies overlap."""
    for level in range(len(levels) - 2, -1, -1):
        first, last_node = levels[np.uint64(level)], last >> (_BITS * level)
        for draw in draws:
            start = draw.start + (first + draw.column) * NODE
            before = simd.load(trees, start)
            if has_offset:
                before = simd.multiply_add(simd.load(trees, start + COUNT), -draw.offset, before)
            child = max(simd.count_at_most(before, draw.point) - 1, 0)
            passed = peek(trees, start + child)
            if has_offset:
                passed -= draw.offset * peek(trees, start + COUNT + child)
            draw.point -= passed
            # Rounding can carry the point past the last column.
            draw.column = min(draw.column * WIDTH + child, last_node)


@inlined
def _add_after(tree: Array, start: int, child: int, amount: float) -> None:
    simd.store(tree, start, simd.add_after(simd.load(tree, start), child, amount))


@inlined
def add_mass(tree: Array, levels: Array, column: int, mass: float) -> None:
    for level in range(len(levels) - 1):
        _add_after(tree, (levels[level] + (column >> _BITS)) * NODE, column & _LAST, mass)
        column >>= _BITS


@inlined
def change(tree: Array, levels: Array, column: int, mass: float, count: float, low: float) -> None:
    """Add to a column's mass and count, and set its magnitude."""
    poke(tree, leaf(column) + LOW, low)
    for level in range(len(levels) - 1):
        start, child = (levels[level] + (column >> _BITS)) * NODE, column & _LAST
        _add_after(tree, start, child, mass)
        _add_after(tree, start + COUNT, child, count)
        poke(tree, start + LOW + child, min(low, peek(tree, start + LOW + child)))
        column >>= _BITS


@inlined
def prefetch_path(tree: Array, levels: Array, column: int) -> None:
    """Fetch a column's leaf and the node above it, the two that a wide tree loses from cache."""
    for start in (column >> _BITS) * NODE, (levels[1] + (column >> 2 * _BITS)) * NODE:
        for line in range(0, NODE, simd.LINE_WIDTH):
            simd.prefetch(tree, start + line)


@inlined
def find_at_most(tree: Array, levels: Array, bound: float) -> int:
    """Return a place in the first leaf whose LOW is at most the bound; one such must exist.

    The place is that of a magnitude at most the bound, unless the leaf's LOW was stale.
    """
    node = 0
    for level in range(len(levels) - 2, -1, -1):
        lows = simd.load(tree, (levels[np.uint64(level)] + node) * NODE + LOW)
        node = node * WIDTH + (simd.first_at_most(lows, bound) & _LAST)
    return node


@inlined
def take_out(tree: Array, levels: Array, column: int, mass: float, count: float) -> float:
    """Remove a column (with a count of 0, none), and make LOW exact above it; return the least."""
    low = np.inf if count else peek(tree, leaf(column) + LOW)
    for level in range(len(levels) - 1):
        start, child = (levels[level] + (column >> _BITS)) * NODE, column & _LAST
        _add_after(tree, start, child, -mass)
        _add_after(tree, start + COUNT, child, -count)
        lows = simd.replace(simd.load(tree, start + LOW), child, low)
        simd.store(tree, start + LOW, lows)
        low = simd.least(lows)
        column >>= _BITS
    return low
