"""Weigh every training row by how well it matches the reads so far.

Each row stands for a distribution over each column's bins: a blend of its own bin, those of its
nearest rows in its class, and its class's. A read multiplies the row's weight by that chance.
"""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from torchbudget.core import memory
from torchbudget.prediction.acquirer.belief import LEAST_SHARE, State
from torchbudget.prediction.acquirer.bins import GAP, bin_of

N_NEIGHBOURS = 10

_BLOCK = 32  # rows are summed, and drawn, by blocks of one class
# Log weights are int16, at 128 to an octave. Their sums are exact in any order, and the same bits
# read as bfloat16 are the weights to within 3%, which spares an exponential for every row.
_AN_OCTAVE = 128
_HEAVIEST = (127 + 30) * _AN_OCTAVE
_STEP = 6  # of a log weight, for each unit of surprise
_ANY_BIN = 0.004
_EMBEDDING_WIDTH = 64
_CELLS_AT_A_TIME = 2**20
# Up to this many chances in all, gains are summed over every row; beyond it, over a sample.
_SUMMED_UP_TO = 2**20
# In a table with more chances than this, only the most varied columns have gains.
_MOST_CHANCES = 120_000_000
# (From this many reads, the leading classes to draw from, draws a class). Early weights are spread.
_DRAWS = ((12, 4, 16), (8, 4, 32), (5, 6, 48), (3, 10, 96), (0, 16, 256))


class Smoothing(NamedTuple):
    neighbours: float  # the share of a row's distribution that comes from its nearest rows
    whole_class: float  # the share of the result that its class's replaces


class Rows(NamedTuple):
    """The training rows, in order of class."""

    edges: Tensor  # [features, bins − 1]
    bins: Tensor  # [rows, features], uint8
    neighbours: Tensor  # [rows, N_NEIGHBOURS], int32, numbered within the row's class
    class_counts: Tensor  # [classes]


class WeightedRows:
    """A node's state is the log weight of every row, padded to whole blocks."""

    def __init__(self, rows: Rows, smoothing: Smoothing, with_gains: bool = True) -> None:
        self.edges, self.varies = rows.edges, rows.edges[:, 0].isfinite()
        (d, n_edges), device = rows.edges.shape, rows.edges.device
        n_blocks = -(-rows.class_counts // _BLOCK)
        self.block_ends = torch.nn.functional.pad(n_blocks.cumsum(0), (1, 0))
        self.ends: list[int] = (self.block_ends * _BLOCK).tolist()
        n_rows, n_bins = self.ends[-1], n_edges + 1
        self.is_summed = n_rows * n_bins * d <= _SUMMED_UP_TO
        n_candidates = min(d, _MOST_CHANCES // (n_rows * n_bins)) * with_gains
        self.candidates = _most_varied(rows.bins, n_bins, n_candidates)
        self.node_bytes = 4 * n_rows + 48 * n_bins * d
        memory.require(n_rows * n_bins * (d + 2 * n_candidates), device, "the Acquirer's tables")
        precision = torch.float32 if self.is_summed else torch.float16
        self.chances = rows.edges.new_zeros(n_rows, n_bins, n_candidates, dtype=precision)
        # A line for each bin of each column, and a last one, of no surprise, for an empty result.
        self.surprise = rows.bins.new_full((n_bins * d + 1, n_rows), 255)
        self.surprise[-1] = 0
        self.prior = rows.edges.new_zeros(1, n_rows, dtype=torch.int16)
        counts = rows.class_counts.tolist()
        parts = rows.bins.split(counts), rows.neighbours.split(counts)
        for first, bins, neighbours in zip(self.ends, *parts, strict=False):
            if len(bins):
                self._add_class(slice(first, first + len(bins)), bins, neighbours, smoothing)

    def _add_class(
        self, own: slice, bins: Tensor, neighbours: Tensor, smoothing: Smoothing
    ) -> None:
        n_bins, d = self.chances.shape[1], bins.shape[1]
        surprise = self.surprise[:-1].unflatten(0, (n_bins, d))
        width, candidates = (
            max(_CELLS_AT_A_TIME // (len(bins) * n_bins), 1),
            self.candidates.tolist(),
        )
        self.prior[0, own] = _HEAVIEST
        for first in range(0, d, width):
            some = slice(first, first + width)
            chances = _chances(bins[:, some], neighbours, n_bins, smoothing)
            kept = slice(bisect_left(candidates, some.start), bisect_left(candidates, some.stop))
            self.chances[own, :, kept] = chances.index_select(1, self.candidates[kept] - first).mT
            steps = chances.log2_().mul_(-_AN_OCTAVE / _STEP).round_().clamp_(max=255).byte()
            surprise[:, some, own] = steps.permute(2, 1, 0)

    def start(self) -> State:
        return (self.prior.clone(),)

    def outcome(self, column: Tensor, value: Tensor) -> Tensor:
        return bin_of(value, self.edges[column])

    def observe(self, state: State, column: Tensor, value: Tensor) -> State:
        place = self.outcome(column, value) * len(self.edges) + column
        for_each_row = self.surprise.index_select(0, place.clamp_(max=len(self.surprise) - 1))
        log_weights = state[0].sub_(for_each_row.short(), alpha=_STEP)
        return (log_weights.add_(_HEAVIEST - log_weights.amax(1, keepdim=True)).clamp_min_(0),)

    def judge(self, state: State, depth: int | None) -> tuple[Tensor, Tensor | None]:
        weights = state[0].view(torch.bfloat16)
        blocks = weights.unflatten(1, (-1, _BLOCK))
        running = torch.nn.functional.pad(blocks.sum(2).double().cumsum(1), (1, 0))
        shares = running[:, self.block_ends].diff()
        probabilities = shares / running[:, -1:]
        if depth is None:
            return probabilities, None
        if self.is_summed:
            leading, given_class = probabilities, self._summed(weights)
        else:
            n_classes, n_draws = next(draws for least, *draws in _DRAWS if depth >= least)
            leading, classes = probabilities.topk(min(n_classes, shares.shape[1]))
            drawn = self._draw(blocks, running, classes, n_draws)
            given_class = embedding_bag(drawn.flatten(0, 1), self.chances.flatten(1), mode="mean")
            given_class = given_class.float().view(*classes.shape, -1)
        gains = _gains(leading.float(), given_class, is_binary=shares.shape[1] == 2)
        gains = gains.unflatten(1, self.chances.shape[1:]).sum(1).double()
        for_all = gains.new_zeros(len(gains), len(self.edges))
        return probabilities, for_all.index_copy_(1, self.candidates, gains)

    def _summed(self, weights: Tensor) -> Tensor:
        """Return the chance of each bin in each class, [nodes, classes, bins × features]."""
        weights, chances = weights.float() + 1e-20, self.chances.flatten(1)  # denormals are slow
        classes = map(slice, self.ends, self.ends[1:])
        with torch.autocast(weights.device.type, enabled=False):
            joint = torch.stack([weights[:, own] @ chances[own] for own in classes], 1)
        return joint / joint.sum(2, keepdim=True).clamp_min(1e-30) * len(self.edges)

    def _draw(self, blocks: Tensor, running: Tensor, classes: Tensor, n_draws: int) -> Tensor:
        """Return the rows [nodes, classes, draws] at even steps through each class's weight."""
        first, stop = self.block_ends[classes], self.block_ends[classes + 1]
        steps = (torch.arange(n_draws, device=classes.device) + 0.5).double() / n_draws
        low, high = (running.gather(1, end)[..., None] for end in (first, stop))
        targets = low.lerp(high, steps).flatten(1)
        block = (torch.searchsorted(running, targets) - 1).clamp_(0, blocks.shape[1] - 1)
        nodes = torch.arange(len(blocks), device=classes.device)[:, None]
        within = blocks.flatten(0, 1).index_select(0, (block + nodes * blocks.shape[1]).flatten())
        within = within.float().cumsum(1)
        left = (targets - running.gather(1, block)).float().view(-1, 1).minimum(within[:, -1:])
        row = block.flatten() * _BLOCK + torch.searchsorted(within, left)[:, 0]
        return row.view(*classes.shape, n_draws)


def _gains(shares: Tensor, given_class: Tensor, is_binary: bool) -> Tensor:
    """Return each bin's part of the gain, for shares [nodes, classes] and their chances of it."""
    shares = shares.clamp_min(LEAST_SHARE)
    shares = (shares / shares.sum(1, keepdim=True))[..., None]
    joint = shares * given_class.add_(1e-9)
    overall = joint.sum(1)
    if is_binary:
        return 2 * (shares.prod(1) * (given_class[:, 0] - given_class[:, 1])).square() / overall
    return given_class.div_(overall[:, None]).log_().mul_(joint).sum(1)


def _most_varied(bins: Tensor, n_bins: int, n: int) -> Tensor:
    """Return, in order, the n columns in which two rows least often share a bin."""
    if n in (0, bins.shape[1]):
        return torch.arange(n, device=bins.device)
    some = bins[:: -(-len(bins) // 4096)]
    counts = torch.stack([(some == each).sum(0, dtype=torch.int32) for each in range(n_bins)])
    return (counts.sum(0).square() - counts.square().sum(0)).topk(n).indices.sort().values


def _chances(bins: Tensor, neighbours: Tensor, n_bins: int, smoothing: Smoothing) -> Tensor:
    """Return the distributions [rows, columns, bins] of the rows of one class."""
    every = torch.arange(n_bins, device=bins.device)
    blur = ((every[:, None] - every).abs() * (-6 / n_bins**0.5)).float().softmax(1)
    blur = torch.nn.functional.pad(blur, (0, 0, 0, GAP + 1 - n_bins))
    own = embedding(bins.int(), blur)
    whole_class = own.sum(0) + 1 / n_bins
    whole_class /= whole_class.sum(1, keepdim=True)
    if (is_gap := bins == GAP).any():
        own += is_gap[..., None] * whole_class
    near = embedding_bag(neighbours, own.flatten(1), mode="mean").view_as(own)
    whole_class = whole_class * smoothing.whole_class + _ANY_BIN / n_bins
    kept = 1 - smoothing.whole_class - _ANY_BIN
    return torch.add(whole_class, own.lerp_(near, smoothing.neighbours), alpha=kept, out=own)


def nearest_in_class(bins: Tensor, class_counts: Tensor) -> Tensor:
    """Return the rows nearest to each by their bins, itself among them."""
    found = []
    for own in bins.split(class_counts.tolist()):
        if len(own):
            points = _embedded(own)
            lengths, n = points.square().sum(1), min(N_NEIGHBOURS, len(own))
            for part in points.split(max(_CELLS_AT_A_TIME // len(own), 1)):
                distances = torch.addmm(lengths, part, points.T, alpha=-2)
                nearest = distances.topk(n, largest=False).indices.int()
                found.append(nearest.repeat(1, N_NEIGHBOURS)[:, :N_NEIGHBOURS])
    return torch.cat(found)


def _embedded(bins: Tensor) -> Tensor:
    """Return centred rows with gaps at 0, on about their leading principal axes if wide."""
    is_gap = bins == GAP
    points = bins.float().masked_fill_(is_gap, 0)
    points -= points.sum(0) / (len(bins) - is_gap.sum(0)).clamp_min(1)
    points.masked_fill_(is_gap, 0)
    if min(points.shape) <= _EMBEDDING_WIDTH:
        return points
    axes = points[:: len(points) // _EMBEDDING_WIDTH][:_EMBEDDING_WIDTH].T
    for _ in range(3):
        axes = torch.linalg.qr(points.T @ (points @ axes)).Q
    return points @ axes
