"""A tree over the columns, which draws in proportion to a mass in O(log d).

It starts with each column's own amount, sixteen to a leaf. A column's mass is its magnitude less
an offset, if AER has one. The nodes follow, numbered as in a heap, with eight children each. A node
holds, for each child, the MASS and the COUNT of all the children before it, and a lower bound (LOW)
on the magnitudes inside it that are not 0. A missing child has an infinite MASS and LOW.

Leaves keep no sums, since a step changes more of them than it draws from. So the part of the tree
that every step touches is small enough for the first-level cache.
"""

from typing import NamedTuple

import numpy as np

from torchbudget.engines import simd
from torchbudget.engines.host import Array, helper, inlined
from torchbudget.engines.simd import HALF, WIDTH, load_half, peek, poke

MASS, COUNT, LOW = 0, HALF, 2 * HALF
NODE = 3 * HALF
_LEAF_BITS, _BITS, _LAST = 4, 3, HALF - 1

# A point along the masses of the tree at `start`. `pick` is the flat place for its column.
DRAW = np.dtype(
    [(name, np.float64) for name in ("point", "offset")]
    + [(name, np.int64) for name in ("start", "node", "pick", "cells")]
)


class Shape(NamedTuple):
    n_features: int
    depth: int
    first_leaf: int  # its number in the heap
    nodes: int  # where they start
    size: int


@helper
def plan(n_features: int) -> Shape:
    n_leaves, depth, first_leaf = simd.padded(n_features) // WIDTH, 1, 1
    while 1 << _BITS * depth < n_leaves:
        depth, first_leaf = depth + 1, first_leaf * HALF + 1
    nodes, n_nodes = n_leaves * WIDTH, _parent(first_leaf + n_leaves - 1)[0] + 1
    return Shape(n_features, depth, first_leaf, nodes, nodes + n_nodes * NODE)


@inlined
def _parent(node: int) -> tuple[int, int]:
    """Return a node's parent, and which child it is."""
    return (node - 1) >> _BITS, (node - 1) & _LAST


@inlined
def _leaf(shape: Shape, column: int) -> int:
    return shape.first_leaf + (column >> _LEAF_BITS)


@helper
def build(tree: Array, shape: Shape) -> tuple[float, float, float]:
    """Fill in the nodes from the leaves; return the root's own mass, count and low."""
    mass, count, low, last = 0.0, 0.0, np.inf, _leaf(shape, shape.n_features - 1)
    first = shape.first_leaf
    for node in range(first, last + 1):
        leaf = simd.load(tree, (node - first) * WIDTH)
        sizes = simd.magnitudes(leaf)
        mass, low = simd.total(simd.excess(leaf, 0.0)), simd.least(sizes)
        count = np.float64(simd.count_bits(simd.bits_below(sizes, np.inf)))
        _hand_up(tree, shape, node, mass, count, low)
    while first:
        first, (last, last_child) = _parent(first)[0], _parent(last)
        for node in range(first, last + 1):
            at, mass, count, low = shape.nodes + node * NODE, 0.0, 0.0, np.inf
            for child in range(at, at + HALF):
                if node == last and child > at + last_child:
                    tree[child + MASS] = tree[child + LOW] = np.inf
                else:
                    tree[child + MASS], mass = mass, mass + tree[child + MASS]
                    tree[child + COUNT], count = count, count + tree[child + COUNT]
                    low = min(low, tree[child + LOW])
            if node:
                _hand_up(tree, shape, node, mass, count, low)
    return mass, count, low


@inlined
def _hand_up(tree: Array, shape: Shape, node: int, mass: float, count: float, low: float) -> None:
    parent, child = _parent(node)
    at = shape.nodes + parent * NODE + child
    tree[at + MASS], tree[at + COUNT], tree[at + LOW] = mass, count, low


@inlined
def descend(trees: Array, shape: Shape, draws: Array, has_offset: bool) -> None:
    """Take each draw from the root to a leaf, all a level at a time so that latencies overlap."""
    for _ in range(shape.depth):
        for draw in draws:
            at = draw.start + shape.nodes + draw.node * NODE
            before = load_half(trees, at + MASS)
            if has_offset:
                before = simd.multiply_add(load_half(trees, at + COUNT), -draw.offset, before)
            child = simd.count_bits(simd.bits_below(before, draw.point) >> 1)
            passed = peek(trees, at + MASS + child)
            if has_offset:
                passed -= draw.offset * peek(trees, at + COUNT + child)
            draw.point -= passed
            draw.node = draw.node * HALF + child + 1


@inlined
def prefetch_leaf(trees: Array, shape: Shape, draw: Array) -> None:
    for line in (0, simd.LINE_WIDTH):
        simd.prefetch(trees, draw.start + (draw.node - shape.first_leaf) * WIDTH + line)


@inlined
def column_of(trees: Array, shape: Shape, draw: Array) -> int:
    """Return the column of a draw that has reached its leaf."""
    first = (draw.node - shape.first_leaf) * WIDTH
    sums = simd.running_total(simd.excess(simd.load(trees, draw.start + first), draw.offset))
    # Rounding can carry the point past the last column.
    return min(first + simd.count_bits(simd.bits_below(sums, draw.point)), shape.n_features - 1)


@inlined
def _add_after(tree: Array, start: int, child: int, amount: float) -> None:
    simd.store(tree, start, simd.add_after(load_half(tree, start), child, amount))


@inlined
def set_mass(tree: Array, shape: Shape, column: int, mass: float) -> float:
    """Set a column's amount in a tree that has no offset; return the change."""
    node, change = _leaf(shape, column), mass - peek(tree, column)
    poke(tree, column, mass)
    while node:
        node, child = _parent(node)
        _add_after(tree, shape.nodes + node * NODE + MASS, child, change)
    return change


@inlined
def change(tree: Array, shape: Shape, column: int, mass: float, count: float, low: float) -> None:
    """Tell the nodes of what a column's mass and count have gained, and of its new magnitude."""
    node = _leaf(shape, column)
    while node:
        node, child = _parent(node)
        at = shape.nodes + node * NODE
        _add_after(tree, at + MASS, child, mass)
        _add_after(tree, at + COUNT, child, count)
        poke(tree, at + LOW + child, min(low, peek(tree, at + LOW + child)))


@inlined
def prefetch_parent(tree: Array, shape: Shape, column: int) -> None:
    """Fetch the node above a column's leaf, which a wide tree loses from the cache."""
    for plane in (MASS, COUNT, LOW):
        simd.prefetch(tree, shape.nodes + _parent(_leaf(shape, column))[0] * NODE + plane)


@inlined
def find_leaf(tree: Array, shape: Shape, bound: float) -> int:
    """Return the first column of the first leaf whose LOW is at most the bound; one must exist."""
    node = 0
    for _ in range(shape.depth):
        lows = load_half(tree, shape.nodes + node * NODE + LOW)
        node = node * HALF + (simd.first_at_most(lows, bound) & _LAST) + 1
    return (node - shape.first_leaf) * WIDTH


@inlined
def take_out(tree: Array, shape: Shape, first: int, bound: float) -> tuple[int, float, float]:
    """Clear an amount of that leaf which is at most the bound, and make LOW exact above it.

    Return its column, the amount (0 if LOW was stale), and the tree's new LOW.
    """
    sizes = simd.magnitudes(simd.load(tree, first))
    place = simd.first_at_most(sizes, bound)
    column, count = first + (place & WIDTH - 1), np.float64(place < WIDTH)
    amount = peek(tree, column) * count
    poke(tree, column, peek(tree, column) - amount)
    node, low = _leaf(shape, first), simd.least(simd.replace(sizes, place, np.inf))
    while node:
        node, child = _parent(node)
        at = shape.nodes + node * NODE
        _add_after(tree, at + MASS, child, -abs(amount))
        _add_after(tree, at + COUNT, child, -count)
        lows = simd.replace(load_half(tree, at + LOW), child, low)
        poke(tree, at + LOW + child, low)
        low = simd.least(lows)
    return column, amount, low
