"""Lead rows through their reads. Rows whose reads have agreed so far share one node."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from torchbudget.core.prices import within
from torchbudget.prediction.acquirer.reader import Nodes, Reader

# Returns the float64 cells at these rows and columns. The walk sees a row in no other way.
Read: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_BYTES_AT_A_TIME = {"cpu": 2**25, "cuda": 2**28}


class Limits(NamedTuple):
    """Each is [runs]. Unless the reader is plain, the runs must agree in k and budget."""

    k: Tensor
    budget: Tensor
    confidence: Tensor


class Visit(NamedTuple):
    """Some rows between two reads. The first axis of each field is the row."""

    rows: Tensor
    probabilities: Tensor  # [rows, classes]
    n_paid: Tensor
    spent: Tensor  # beyond what was given
    stops: Tensor  # [rows, runs]: the runs that end here
    column: Tensor  # the next read, or -1 if no run goes on


class _Branch(NamedTuple):
    """Children that are yet to be made from their parents."""

    parents: Nodes
    parent: Tensor  # [nodes]
    read: tuple[Tensor, ...]  # the column, value and outcome that lead to each; none at the root
    given: Tensor  # [nodes, features]: what is taken in before any choice
    goes_on: Tensor  # [nodes, runs]
    rows: Tensor
    node_of_row: Tensor  # in rising order
    depth: int


def walk(reader: Reader, limits: Limits, read: Read, given: Tensor) -> Iterator[Visit]:
    """Yield each row before each of its reads, and at its end. ``given`` is [rows, features]."""
    most = max(_BYTES_AT_A_TIME.get(given.device.type, 2**25) // reader.node_bytes, 1)
    stack = _split(_roots(reader, given | reader.listed.is_free, len(limits.k)), most)
    while stack:
        here = stack.pop()
        nodes = here.parents.take(here.parent)
        if here.read:
            nodes = reader.observe(nodes, *here.read)
        visit = _visit(reader, limits, nodes, here)
        yield Visit(here.rows, *(field[here.node_of_row] for field in visit[1:]))
        column = visit.column[here.node_of_row]
        if len(on := (column >= 0).nonzero()[:, 0]):
            here = here._replace(parents=nodes, goes_on=here.goes_on & ~visit.stops)
            stack += _split(_children(reader, here, on, column[on], read), most)


def _visit(reader: Reader, limits: Limits, nodes: Nodes, here: _Branch) -> Visit:
    """Return a visit with a row for each node."""
    listed, bought = reader.listed, nodes.bought
    given, verdict = here.given & ~bought, reader.belief.weigh(nodes.evidence)
    probabilities = reader.belief.probabilities(nodes.evidence, verdict)
    is_given, bill, n_paid = given.any(1), listed.bill(bought), (bought & ~listed.is_free).sum(1)
    may_buy = here.goes_on & (n_paid[:, None] < limits.k)
    may_buy &= ~reader.is_confident(probabilities, limits.confidence)
    column = torch.full_like(n_paid, -1)
    if (may_buy & ~is_given[:, None]).any():
        column = reader.choose(nodes, verdict, here.depth)
    column = given.byte().argmax(1).where(is_given, column)
    price = listed.next_prices(bought).gather(1, column.clamp_min(0)[:, None])
    may_buy &= (column[:, None] >= 0) & within(bill[:, None] + price, limits.budget)
    stops = here.goes_on & ~(is_given[:, None] | may_buy)
    column = column.where((here.goes_on & ~stops).any(1), -1)
    # Not a difference of two bills, in which a huge given price would swallow the rest.
    new_panels = listed.opened(bought) > listed.opened(here.given)
    spent = ((bought > here.given) * listed.prices).sum(1) + (new_panels * listed.fees).sum(1)
    return Visit(n_paid, probabilities, n_paid, spent, stops, column)


def _roots(reader: Reader, given: Tensor, n_runs: int) -> _Branch:
    if (given == given[:1]).all():
        masks, node_of_row = given[:1], given.new_zeros(len(given), dtype=torch.int64)
    else:
        masks, node_of_row = given.byte().unique(dim=0, return_inverse=True)
    root, goes_on = node_of_row.new_zeros(len(masks)), given.new_ones(len(masks), n_runs)
    node_of_row, rows = node_of_row.sort(stable=True)
    return _Branch(reader.start(), root, (), masks.bool(), goes_on, rows, node_of_row, 0)


def _children(reader: Reader, here: _Branch, on: Tensor, column: Tensor, read: Read) -> _Branch:
    """Read a column of each row that goes ``on``, and group the rows by node and result."""
    rows, node = here.rows[on], here.node_of_row[on]
    value = read(rows, column)
    outcome = reader.belief.outcomes.of(column, value)
    result = outcome if reader.goes_by_bins else value.nan_to_num(torch.inf)
    order = result.argsort(stable=True)
    order = order[node[order].argsort(stable=True)]
    is_first = torch.ones_like(node, dtype=torch.bool)
    is_first[1:] = (node[order].diff() != 0) | (result[order[1:]] != result[order[:-1]])
    first = order[is_first]
    parent, last_read = node[first], (column[first], value[first], outcome[first])
    its_rows = rows[order], is_first.cumsum(0) - 1
    own = here.given[parent], here.goes_on[parent]
    return _Branch(here.parents, parent, last_read, *own, *its_rows, here.depth + 1)


def _split(branch: _Branch, most: int) -> list[_Branch]:
    """Return even parts of at most this many nodes."""
    parents, parent, last_read, given, goes_on, rows, node_of_row, depth = branch
    if 0 < len(parent) <= most:
        return [branch]
    n_parts, parts = -(-len(parent) // most), []
    cuts = [len(parent) * part // n_parts for part in range(n_parts)] + [len(parent)]
    row_cuts = torch.searchsorted(node_of_row, node_of_row.new_tensor(cuts)).tolist()
    for own, its in zip(
        map(slice, cuts, cuts[1:]), map(slice, row_cuts, row_cuts[1:]), strict=True
    ):
        its_nodes = parent[own], tuple(part[own] for part in last_read), given[own], goes_on[own]
        parts.append(_Branch(parents, *its_nodes, rows[its], node_of_row[its] - own.start, depth))
    return parts
