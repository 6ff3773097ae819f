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
def draw(tree: Array, levels: Array, plane: int, offset: float, point: float, last: int) -> int:
    """Return the column at ``point`` along the sums of a plane, less ``offset`` for each COUNT."""
    node = 0
    for level in range(len(levels) - 2, -1, -1):
        start = (peek_level(levels, level) + node) * NODE
        before = simd.multiply_add(
            simd.load(tree, start + COUNT), -offset, simd.load(tree, start + plane)
        )
        child = max(simd.count_at_most(before, point) - 1, 0)
        point -= peek(tree, start + plane + child) - offset * peek(tree, start + COUNT + child)
        # Rounding can carry the point past the last column.
        node = min(node * WIDTH + child, last >> (_BITS * level))
    return node


@inlined
def peek_level(levels: Array, level: int) -> int:
    return levels[np.uint64(level)]


@inlined
def add_mass(tree: Array, levels: Array, column: int, mass: float) -> None:
    for level in range(len(levels) - 1):
        start = (levels[level] + (column >> _BITS)) * NODE
        simd.store(tree, start, simd.add_after(simd.load(tree, start), column & _LAST, mass))
        column >>= _BITS


@inlined
def change(tree: Array, levels: Array, column: int, mass: float, count: float, low: float) -> None:
    """Add to a column's mass and count, and set its magnitude."""
    poke(tree, leaf(column) + LOW, low)
    for level in range(len(levels) - 1):
        start, child = (levels[level] + (column >> _BITS)) * NODE, column & _LAST
        simd.store(tree, start, simd.add_after(simd.load(tree, start), child, mass))
        counts = simd.add_after(simd.load(tree, start + COUNT), child, count)
        simd.store(tree, start + COUNT, counts)
        if low < peek(tree, start + LOW + child):
            poke(tree, start + LOW + child, low)
        column >>= _BITS


@inlined
def find_at_most(tree: Array, levels: Array, bound: float) -> int:
    """Return a column whose magnitude is at most the bound, or -1. Tightens stale bounds."""
    top = level = len(levels) - 2
    node = 0
    while True:
        lows = simd.load(tree, (peek_level(levels, level) + node) * NODE + LOW)
        child = simd.first_at_most(lows, bound)
        if child < WIDTH:
            if level == 0:
                return node * WIDTH + child
            level, node = level - 1, node * WIDTH + child
        elif level == top:
            return -1
        else:
            level += 1
            poke(tree, peek_level(levels, level) * NODE + leaf(node) + LOW, simd.least(lows))
            node >>= _BITS
