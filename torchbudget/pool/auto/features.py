"""Describe rows by what the whole pool shows of their geometry, before any label.

A row gets three parts, each of mean squared length about 1: its scaled columns, Nyström features
of an RBF kernel, and the smooth functions of the neighbour graph. The labels choose their mix.
Where sparse rows hold an embedding beside their terms, the terms are the first part, and the other
two come from the embedding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchbudget.core import memory
from torchbudget.pool.auto import graph
from torchbudget.pool.auto.scaling import Columns, TermWeights, Vectors
from torchbudget.pool.auto.sparse import Sparse, count_rows, dense_rows

LINEAR, RBF, GRAPH, CONSTANT = range(4)

MAX_NODES = 20_000  # rows that shape the features. Any others are placed among these
N_LANDMARKS = 1000
GAMMA = 1.5
_N_COMPONENTS = 50  # in which distances are measured
_N_TERM_COMPONENTS = 100
_LINEAR_WIDTH = (128, 1024)  # the least and the most components of the linear part
_LINEAR_SHARE = 0.95  # of the variance, between those
_WIDEST_EXACT = 2048  # columns whose covariance is decomposed whole
_CHUNK_CELLS = 2**19
_WIDENED_CELLS = 2**18  # of the features, taken to float64 at a time
_PART_ROWS = 4096
_HALF = 0.5**0.5  # beside terms, an embedding's linear and RBF features share one part


class Features(NamedTuple):
    dense: Tensor  # [rows, width], float32
    part: Tensor  # [width]: LINEAR, RBF, GRAPH or CONSTANT, in that order
    terms: Sparse | None  # the linear part of sparse rows
    guess: "Guess | None" = None


class Weights(NamedTuple):
    dense: Tensor  # [runs, width, heads]
    terms: Tensor  # [runs, terms, heads]

    def margins(self, features: Features) -> Tensor:
        """Return [rows, runs, heads]."""
        n_runs, width, n_heads = self.dense.shape
        dense = self.dense.mT.flatten(0, 1).contiguous()
        chunks = features.dense.split(max(1, _WIDENED_CELLS // width))
        margins = torch.cat([dense @ chunk.double().T for chunk in chunks], 1).T
        if features.terms:
            margins += features.terms.times(self.terms.transpose(0, 1).flatten(1))
        return margins.unflatten(1, (n_runs, n_heads))


class Guess(NamedTuple):
    """What the classes' descriptions say before any label."""

    weights: Weights  # of one run
    margins: Tensor  # [rows, classes], on the pool


class Sphere(NamedTuple):
    """Rows as points of unit length, from their leading components."""

    centre: Tensor
    axes: Tensor  # [columns, components], the widest first
    height: Tensor  # one more coordinate: in few dimensions, a row's length matters

    @classmethod
    def fit(cls, scores: Tensor, axes: Tensor) -> Self:
        height = scores[:, 0].std(correction=0).clamp_min(1e-100)
        return cls(scores.mean(0), axes, height)

    def __call__(self, rows: Tensor | Sparse) -> Tensor:
        scores = times(rows, self.axes) - self.centre
        return normalize(torch.cat([scores, self.height.expand(len(scores), 1)], 1), eps=1e-200)


class Curved(NamedTuple):
    """The RBF and graph parts of points on the sphere."""

    landmarks: Tensor
    gamma: Tensor
    whiten: Tensor  # [landmarks, width]
    nodes: Tensor
    functions: Tensor  # [nodes, q]
    # [width, q]: the functions as the RBF part fits them. The mean of that fit and of the
    # neighbours' values places a row better than either does.
    fitted: Tensor

    @classmethod
    def fit(cls, points: Tensor) -> tuple[Self, graph.Neighbours]:
        """Also return the neighbours of each point."""
        nodes, node_of = distinct(points)
        landmarks = nodes[:N_LANDMARKS]
        gamma = GAMMA / points.var(0, correction=0).sum().clamp_min(1e-6)
        values, vectors = torch.linalg.eigh(rbf_kernel(landmarks, landmarks, gamma))
        kept = values > 1e-3
        whiten = vectors[:, kept] * values[kept].rsqrt()
        own = graph.nearest(nodes, nodes)
        functions = graph.smooth_functions(own).contiguous()
        moments = whiten.new_zeros(len(landmarks), len(landmarks))
        sums = whiten.new_zeros(len(landmarks), functions.shape[1])
        for some, targets in zip(nodes.split(2048), functions.split(2048), strict=True):
            kernel = rbf_kernel(some, landmarks, gamma)
            moments.addmm_(kernel.T, kernel)
            sums.addmm_(kernel.T, targets)
        moments = whiten.T @ moments @ whiten
        moments.diagonal().add_(0.01)
        fitted = torch.linalg.solve(moments, whiten.T @ sums)
        near = graph.Neighbours(*(part[node_of] for part in own))
        return cls(landmarks, gamma, whiten, nodes, functions, fitted), near

    def __call__(self, points: Tensor, near: graph.Neighbours | None) -> tuple[Tensor, Tensor]:
        rbf = rbf_kernel(points, self.landmarks, self.gamma) @ self.whiten
        near = near or graph.nearest(points, self.nodes)
        return normalize(rbf), normalize(near.mean(self.functions) + rbf @ self.fitted)


class FeatureMap(NamedTuple):
    """Rows have dense columns, terms, or both."""

    columns: Columns | Vectors | None
    terms: TermWeights | None
    straight: Columns | None  # for a real target, the linear part keeps the columns unbent
    linear: Tensor  # [columns, width]
    sphere: Sphere
    curved: Curved

    def __call__(self, x: Tensor | Sparse, known: graph.Neighbours | None = None) -> Features:
        """``known`` may give the neighbours of every row, to save the search."""
        device = self.linear.device
        widths = [self.linear.shape[1], *self.curved.fitted.shape, 1]
        n_rows = count_rows(x)
        memory.require(4 * n_rows * sum(widths), device, f"the features of {n_rows:,} rows")
        dense = torch.ones(n_rows, sum(widths), dtype=torch.float32, device=device)
        x = Sparse.of(x, device) if self.terms else x
        terms = self.terms and self.terms(Sparse.of(x, device))
        chunk = _CHUNK_CELLS // max(N_LANDMARKS, len(self.linear) if self.columns else 0)
        for rows in torch.arange(n_rows, device=device).split(max(chunk, 16)):
            if not len(rows):
                break
            scaled, linear = self._scaled_and_linear(x, terms, rows)
            near = known and graph.Neighbours(*(part[rows] for part in known))
            parts = (linear, self.curved_parts(self.sphere(scaled), near))
            dense[rows, :-1] = torch.cat([part.float() for part in parts], 1)
        if self.columns and self.terms:
            widths[LINEAR : RBF + 1] = 0, widths[LINEAR] + widths[RBF]
        return Features(dense, torch.repeat_interleave(torch.tensor(widths, device=device)), terms)

    def curved_parts(self, points: Tensor, near: graph.Neighbours | None = None) -> Tensor:
        rbf, smooth = self.curved(points, near)
        return torch.cat([rbf * _HALF if self.columns and self.terms else rbf, smooth], 1)

    def _scaled_and_linear(
        self, x: Tensor | Sparse, terms: Sparse | None, rows: Tensor
    ) -> tuple[Tensor | Sparse, Tensor]:
        if self.columns is None:
            assert terms is not None
            return terms.take(rows), self.linear.new_empty(len(rows), 0)
        scaled = self.columns.of(x, rows)
        return scaled, (self.straight.of(x, rows) if self.straight else scaled) @ self.linear

    def in_parts(self, x: Tensor | Sparse) -> Iterator[Features]:
        for rows in torch.arange(count_rows(x), device=self.linear.device).split(_PART_ROWS):
            yield self(x.take(rows) if isinstance(x, Sparse) else dense_rows(x, rows))


@dataclass(frozen=True)
class Pool:
    """A pool's features, and the map that gives those of other rows. Nothing ever changes it."""

    mapping: FeatureMap
    features: Features

    def to(self, device: torch.device) -> "Pool":
        if self.features.dense.device == device:
            return self
        return Pool(_moved(self.mapping, device), _moved(self.features, device))

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _moved(part: Any, device: torch.device) -> Any:
    if isinstance(part, tuple):
        return type(part)(*(_moved(item, device) for item in part))
    return part.to(device) if isinstance(part, Tensor) else part


def fit_pool(x: Tensor | Sparse, real_target: bool, device: torch.device) -> Pool:
    """Fit the map, and apply it to the pool."""
    n_rows = count_rows(x)
    shuffled = graph.fixed_noise(n_rows, 1, device)[:, 0].argsort(stable=True)
    sample = shuffled[:MAX_NODES]
    columns: Columns | Vectors | None = None
    scaled: Tensor | Sparse
    terms, straight = None, None
    if isinstance(x, Sparse) and (columns := Vectors.among(x, sample)):
        terms = TermWeights.fit(x.without(columns.columns))
        scaled = torch.cat([columns.of(x, part) for part in sample.split(1024)])
        axes, linear = _dense_axes(scaled)
        linear *= _HALF
    elif isinstance(x, Sparse) and x.width > _WIDEST_EXACT and x.values.any():
        terms = TermWeights.fit(x)
        scaled = terms(x.take(sample))
        axes = _leading_axes(scaled, _N_TERM_COMPONENTS)
        linear = axes[:, :0]
    else:
        raw = dense_rows(x, sample)
        columns = Columns.fit(raw)
        scaled = _scaled(columns, raw)
        axes, linear = _dense_axes(scaled)
        if real_target:
            straight = Columns.fit(raw, bend=False)
            linear = _dense_axes(_scaled(straight, raw))[1]
    sphere = Sphere.fit(times(scaled, axes), axes)
    curved, near = Curved.fit(sphere(scaled))
    del scaled
    mapping = FeatureMap(columns, terms, straight, linear, sphere, curved)
    known = graph.Neighbours(*(part[sample.argsort()] for part in near))
    return Pool(mapping, mapping(x, known if n_rows <= MAX_NODES else None))


def _scaled(scaling: Columns, raw: Tensor) -> Tensor:
    memory.require(8 * raw.numel(), raw.device, f"scaling rows of {raw.shape[1]:,} columns")
    scaled = raw.new_empty(raw.shape, dtype=torch.float64)
    for part, out in zip(raw.split(1024), scaled.split(1024), strict=True):
        out.copy_(scaling(part))
    return scaled


def times(rows: Tensor | Sparse, matrix: Tensor) -> Tensor:
    return rows.times(matrix) if isinstance(rows, Sparse) else rows @ matrix


def _dense_axes(scaled: Tensor) -> tuple[Tensor, Tensor]:
    """Return the axes that measure distance, and those of the linear part."""
    least, most = _LINEAR_WIDTH
    if scaled.shape[1] > _WIDEST_EXACT:
        axes = _leading_axes(scaled, most)
        variance = (scaled @ axes).square().mean(0)
    else:
        variance, axes = (p.flip(-1) for p in torch.linalg.eigh(scaled.T @ scaled / len(scaled)))
    total = variance.sum().clamp_min(1e-100)
    needed = int((variance.cumsum(0) < _LINEAR_SHARE * total).sum()) + 1
    return axes[:, :_N_COMPONENTS].clone(), axes[:, : min(max(needed, least), most)] / total.sqrt()


def _leading_axes(rows: Tensor | Sparse, n_axes: int) -> Tensor:
    """Return the leading right singular vectors, roughly, by a few rounds of power iteration."""
    across = rows.transposed() if isinstance(rows, Sparse) else rows.T
    device = (rows.values if isinstance(rows, Sparse) else rows).device
    left = graph.fixed_noise(count_rows(rows), min(n_axes + 10, count_rows(rows)), device)
    for _ in range(3):
        left = torch.linalg.qr(times(rows, times(across, left))).Q
    right = times(across, left)
    values, turn = (part.flip(-1)[..., :n_axes] for part in torch.linalg.eigh(right.T @ right))
    return right @ (turn * values.rsqrt().where(values > 1e-12 * values[0].abs(), 0))


def distinct(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points without repeats, in order, and each point's place among them."""
    key = points @ graph.fixed_noise(points.shape[1], 1, points.device)[:, 0]
    keys, group = (key * 1e11).round().unique(return_inverse=True)
    places = torch.arange(len(points), device=points.device)
    first = places.new_full(keys.shape, len(points)).scatter_reduce_(0, group, places, "amin")
    first, order = first.sort()
    return points[first], order.argsort()[group]


def rbf_kernel(points: Tensor, landmarks: Tensor, gamma: Tensor) -> Tensor:
    return (points @ landmarks.T).sub_(1).mul_(2 * gamma).exp_()
