"""Lead rows through their reads. Rows whose reads have agreed so far share one node."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from torchbudget.core.prices import PriceList, within
from torchbudget.prediction.acquirer import policy
from torchbudget.prediction.acquirer.belief import Belief, State

# Returns the float64 cells at these rows and columns. The walk sees a row in no other way.
Read: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_BYTES_AT_A_TIME = {"cpu": 2**24, "cuda": 2**27}


class Limits(NamedTuple):
    """Each is [runs]. Unless all reads cost the same, the runs must agree in k and budget."""

    k: Tensor
    budget: Tensor
    confidence: Tensor


class Visit(NamedTuple):
    """Some rows between two reads. The first axis of each field is the row."""

    rows: Tensor
    probabilities: Tensor  # [rows, classes]
    n_paid: Tensor
    bill: Tensor
    stops: Tensor  # [rows, runs]: the runs that end here
    column: Tensor  # the next read, or -1 if no run goes on
    price: Tensor  # what it adds to the bill
    is_given: Tensor  # whether that read is free or was bought before, and so is no choice


class _Nodes(NamedTuple):
    bought: Tensor  # [nodes, features]
    given: Tensor  # [nodes, features]: what is still to be taken in before any choice
    n_seen: Tensor  # [nodes]: the reads that were not empty
    goes_on: Tensor  # [nodes, runs]


class _Branch(NamedTuple):
    """Children that are yet to be made from their parents' states."""

    states: list[State]
    parent: Tensor | None  # [nodes], or None if each parent has just one child
    read: tuple[Tensor, Tensor] | None  # the column and value that lead to each
    nodes: _Nodes
    rows: Tensor
    node_of_row: Tensor  # in rising order
    depth: int


def walk(
    belief: Belief, listed: PriceList, limits: Limits, read: Read, given: Tensor
) -> Iterator[Visit]:
    """Yield each row before each of its reads, and at its end. ``given`` is [rows, features]."""
    node_bytes = sum(model.node_bytes for model in belief.models)
    most = max(_BYTES_AT_A_TIME.get(given.device.type, 2**24) // node_bytes, 1)
    decide = _Decider(belief, listed, limits)
    stack = _split(_roots(belief, given | listed.is_free, len(limits.k)), most)
    while stack:
        states, parent, last_read, nodes, rows, node_of_row, depth = stack.pop()
        if parent is not None:
            states = [tuple(part.index_select(0, parent) for part in state) for state in states]
        if last_read is not None:
            states = belief.observe(states, *last_read)
        verdict = decide(states, nodes, depth)
        yield Visit(rows, *(field[node_of_row] for field in verdict[1:]))
        nodes = nodes._replace(goes_on=nodes.goes_on & ~verdict.stops)
        reads_on = verdict.column[node_of_row] >= 0
        rows, node_of_row = rows[reads_on], node_of_row[reads_on]
        if len(rows):
            here = _Branch(states, None, None, nodes, rows, node_of_row, depth)
            stack += _split(_children(belief, here, verdict.column[node_of_row], read), most)


class _Decider:
    def __init__(self, belief: Belief, listed: PriceList, limits: Limits) -> None:
        self.belief, self.listed, self.limits = belief, listed, limits
        self.varies, self.is_flat = belief.varies, listed.is_flat()
        self.k, self.budget = int(limits.k.max()), float(limits.budget.max())

    def __call__(self, states: list[State], nodes: _Nodes, depth: int) -> Visit:
        """Return a visit with a row for each node."""
        listed, limits, (bought, given, n_seen, goes_on) = self.listed, self.limits, nodes
        is_given, bill = given.any(1), listed.bill(bought)
        n_paid = (bought & ~listed.is_free).sum(1)
        may_choose = bool((~is_given & (n_paid < self.k)).any())
        probabilities, gains = self.belief.judge(states, n_seen, depth if may_choose else None)
        column, is_open = torch.full_like(n_paid, -1), self.varies & ~bought
        if gains is not None and self.is_flat:
            column = gains.where(is_open, -1).argmax(1).where(is_open.any(1), -1)
        elif gains is not None:
            column = policy.choose(gains, is_open, bought, listed, self.k, self.budget)
        column = given.byte().argmax(1).where(is_given, column)
        price = listed.next_prices(bought).gather(1, column.clamp_min(0)[:, None])[:, 0]
        can_pay = (n_paid[:, None] < limits.k) & within((bill + price)[:, None], limits.budget)
        is_unsure = probabilities.amax(1, keepdim=True) < limits.confidence
        stops = goes_on & ~(is_given[:, None] | (column[:, None] >= 0) & can_pay & is_unsure)
        column = column.where((goes_on & ~stops).any(1), -1)
        return Visit(n_paid, probabilities, n_paid, bill, stops, column, price, is_given)


def _roots(belief: Belief, given: Tensor, n_runs: int) -> _Branch:
    if (given == given[:1]).all():
        masks, node_of_row = given[:1], given.new_zeros(len(given), dtype=torch.int64)
    else:
        masks, node_of_row = given.byte().unique(dim=0, return_inverse=True)
    masks, zeros = masks.bool(), node_of_row.new_zeros(len(masks))
    nodes = _Nodes(torch.zeros_like(masks), masks, zeros, masks.new_ones(len(masks), n_runs))
    node_of_row, rows = node_of_row.sort(stable=True)
    return _Branch(belief.start(), zeros, None, nodes, rows, node_of_row, 0)


def _children(belief: Belief, here: _Branch, column: Tensor, read: Read) -> _Branch:
    """Read the column [rows] of each row, and group the rows by their node and its outcome."""
    value = read(here.rows, column)
    outcome = belief.outcome(column, value)
    order = outcome.argsort(stable=True)
    order = order[here.node_of_row[order].argsort(stable=True)]
    node, outcome = here.node_of_row[order], outcome[order]
    is_first = torch.ones_like(node, dtype=torch.bool)
    is_first[1:] = (node[1:] != node[:-1]) | (outcome[1:] != outcome[:-1])
    first = order[is_first]
    parent, column, value = here.node_of_row[first], column[first], value[first]
    bought, given, n_seen, goes_on = (field[parent] for field in here.nodes)
    bought.scatter_(1, column[:, None], True)
    nodes = _Nodes(bought, given & ~bought, n_seen + ~value.isnan(), goes_on)
    # Sparing the copy of the states matters deep in the tree, where nodes seldom branch.
    is_same = len(parent) == len(here.nodes.bought) and bool((parent.diff() == 1).all())
    return _Branch(
        here.states,
        None if is_same else parent,
        (column, value),
        nodes,
        here.rows[order],
        is_first.cumsum(0) - 1,
        here.depth + 1,
    )


def _split(branch: _Branch, most: int) -> list[_Branch]:
    """Return even parts of at most this many nodes."""
    states, parent, last_read, nodes, rows, node_of_row, depth = branch
    n_nodes = len(nodes.bought)
    if parent is None or 0 < n_nodes <= most:
        return [branch]
    n_parts, parts = -(-n_nodes // most), []
    cuts = [n_nodes * part // n_parts for part in range(n_parts)] + [n_nodes]
    row_cuts = torch.searchsorted(node_of_row, node_of_row.new_tensor(cuts)).tolist()
    for own, its in zip(
        map(slice, cuts, cuts[1:]), map(slice, row_cuts, row_cuts[1:]), strict=True
    ):
        its_read = last_read and (last_read[0][own], last_read[1][own])
        its_nodes = _Nodes(*(field[own] for field in nodes))
        its_rows = rows[its], node_of_row[its] - own.start
        parts.append(_Branch(states, parent[own], its_read, its_nodes, *its_rows, depth))
    return parts
